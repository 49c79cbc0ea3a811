"""Clusters as a matrix of distances that is only ever read and written along its rows.

A merge is written to a log. A row applies the merges that it has missed when it is next needed, and is then
in the cache anyway. So no column is walked. A row's own cell, and a dead cluster's, is infinite or NaN.
"""

from typing import NamedTuple

import numpy as np

from gpuclust.backend.cpu.lanes import any_lane, load
from gpuclust.backend.cpu.tiles import WIDTH64
from gpuclust.backend.families.linkage import Rule
from gpuclust.backend.protocol import Array
from gpuclust.host.jit import helper, inlined, kernel

COMPLETE, WEIGHTED, WARD, CENTROID, MEDIAN = (
    int(Rule[name]) for name in ("COMPLETE", "WEIGHTED", "WARD", "CENTROID", "MEDIAN")
)


class Table(NamedTuple):
    cells: Array  # (n, n), of which the first m columns are in use
    lines: Array  # (m,) the line of `cells` that each slot has
    sizes: Array  # (m,)
    seen: Array  # (m + 1,) how much of the log each row has applied; then the log's length
    pairs: Array  # (m, 2) the log: kept, gone
    terms: Array  # (m, 4) the log: the share of the one that goes, the value, and both sizes
    rule: int


def new_table(cells: Array, lines: Array, sizes: Array, rule: int) -> Table:
    m = len(lines)
    return Table(
        cells, lines, sizes, np.zeros(m + 1, np.int64), np.empty((m, 2), np.uint32), np.empty((m, 4)), rule
    )


@inlined
def _combined(
    rule: int, x: float, y: float, size: float, share: float, value: float, a: float, b: float
) -> float:
    """The value from a cluster of `size` to a union, given those to its parts, of sizes a and b."""
    if rule == COMPLETE:
        return y if y > x else x
    if rule == WARD:
        return ((a + size) * x + (b + size) * y - size * value) / (a + b + size)
    mixed = x + (y - x) * share
    if rule == CENTROID or rule == MEDIAN:  # noqa: SIM109
        return mixed - share * (1 - share) * value
    return mixed


@helper
def _current_row(table: Table, slot: int, until: int) -> Array:
    row = table.cells[table.lines[slot]][: len(table.lines)]
    size = table.sizes[slot]
    rule = table.rule
    pairs = table.pairs
    terms = table.terms
    for t in range(np.uint64(table.seen[slot]), np.uint64(until)):
        a = pairs[t, 0]
        b = pairs[t, 1]
        row[a] = _combined(rule, row[a], row[b], size, terms[t, 0], terms[t, 1], terms[t, 2], terms[t, 3])
        row[b] = np.inf
    table.seen[slot] = until
    return row


@helper
def search_table(table: Table, slot: int) -> tuple[int, float, int]:
    """The nearest cluster, its value, and the cycles spent."""
    m = len(table.lines)
    row = _current_row(table, slot, table.seen[m])
    best = np.inf
    found = -1
    for left in range(0, m, WIDTH64):
        if left + WIDTH64 > m or any_lane(load(row, left) < best):
            for j in range(left, min(m, left + WIDTH64)):
                if row[j] < best:
                    best = row[j]
                    found = j
    return found, best, 100 + 3 * m


@helper
def _note(table: Table, kept: int, gone: int, value: float) -> None:
    t = table.seen[-1]
    a = table.sizes[kept]
    b = table.sizes[gone]
    table.pairs[t, 0] = kept
    table.pairs[t, 1] = gone
    table.terms[t, 0] = 0.5 if table.rule == WEIGHTED or table.rule == MEDIAN else b / (a + b)
    table.terms[t, 1] = value
    table.terms[t, 2] = a
    table.terms[t, 3] = b
    table.seen[-1] = t + 1


@helper
def _join_rows(table: Table, t: int) -> None:
    """Make the row of merge t's union. Every cell has the bits that its mirror image will get."""
    kept = np.int64(table.pairs[t, 0])
    gone = np.int64(table.pairs[t, 1])
    row = _current_row(table, kept, t)
    other = _current_row(table, gone, t)
    sizes = table.sizes
    rule = table.rule
    share = table.terms[t, 0]
    value = table.terms[t, 1]
    a = table.terms[t, 2]
    b = table.terms[t, 3]
    for j in range(len(row)):
        row[j] = _combined(rule, row[j], other[j], sizes[j], share, value, a, b)
    row[kept] = row[gone] = np.inf
    sizes[kept] = a + b
    sizes[gone] = 0.0
    table.seen[kept] = t + 1


@helper
def unite_in_table(table: Table, kept: int, gone: int, value: float) -> None:
    _note(table, kept, gone, value)
    _join_rows(table, table.seen[-1] - 1)


@kernel
def note_merges(table: Table, kept: Array, gone: Array, values: Array) -> None:
    for i in range(len(kept)):
        _note(table, np.int64(kept[i]), np.int64(gone[i]), values[i])


@kernel
def join_noted(first: int, last: int, table: Table, start: int) -> None:
    for t in range(start + first, start + last):
        _join_rows(table, t)


@kernel
def close_gaps(first: int, last: int, table: Table, slots: Array) -> None:
    for i in range(first, last):
        row = _current_row(table, np.int64(slots[i]), table.seen[-1])
        for j in range(len(slots)):
            row[j] = row[np.uint32(slots[j])]
