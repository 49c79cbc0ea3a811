"""Sparse rows against sparse rows. Products come from an index by column, and visit only shared columns."""

from typing import Any

import numpy as np

from gpuclust.backend.cpu.lanes import BLOCK, load_block, splat, store
from gpuclust.backend.families.pairs import Finish
from gpuclust.backend.families.sparse import EPSILON64, SHORTEST, TOLERANCE
from gpuclust.backend.protocol import Array
from gpuclust.host.jit import helper, inlined, kernel

_ROOT = int(Finish.ROOT)
_HALF = int(Finish.HALF)
_TILE = 4096  # rows of the right side, whose sums stay in the nearest cache


@helper
def _reference(left: Any, row: int, right: Any, other: int) -> float:
    i = left[0][row]
    j = right[0][other]
    total = 0.0
    while i < left[0][row + 1] or j < right[0][other + 1]:
        mine = left[1][i] if i < left[0][row + 1] else 2**31
        theirs = right[1][j] if j < right[0][other + 1] else 2**31
        gap = (left[2][i] if mine <= theirs else 0.0) - (right[2][j] if theirs <= mine else 0.0)
        total += gap * gap
        i = i + (mine <= theirs)
        j = j + (theirs <= mine)
    return total


@helper
def _first_at_least(values: Array, low: int, high: int, wanted: int) -> int:
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if values[middle] < wanted else (low, middle)
    return low


@inlined
def _cancels(value: float, both: float, stored: int) -> bool:
    return (stored + 8) * EPSILON64 * both + SHORTEST * SHORTEST > TOLERANCE * value


@helper
def _finish(
    left: Any, row: int, square: float, right: Any, squares: Array, top: int, finish: int, line: Array
) -> None:
    """From products with the rows from `top` on to distances, in place."""
    stored = left[0][row + 1] - left[0][row]
    starts = right[0][top:]
    theirs = squares[top:]
    doubts = 0
    for i in range(len(line)):
        both = square + theirs[i]
        value = both - 2 * line[i]
        doubtful = _cancels(value, both, stored + starts[i + 1] - starts[i])
        line[i] = -1.0 if doubtful else value
        doubts += doubtful
    for i in range(len(line) if doubts else 0):
        if line[i] < 0:
            line[i] = _reference(left, row, right, top + i)
    if finish == _ROOT:
        for i in range(len(line)):
            line[i] = np.sqrt(line[i])
    elif finish == _HALF:
        for i in range(len(line)):
            line[i] = min(line[i] / 2, 2.0) if square * theirs[i] > 0 else 1.0


@helper
def _total(line: Array, start: int, stop: int, lanes: Array) -> float:
    total = 0.0
    middle = stop - (stop - start) % BLOCK
    if middle > start:
        sums = splat(0.0, load_block(line, start))
        for i in range(start, middle, BLOCK):
            sums = sums + load_block(line, i)
        store(lanes, 0, sums)
        for i in range(BLOCK):
            total += lanes[i]
    for i in range(middle, stop):
        total += line[i]
    return total


@kernel
def pair_distances(
    first: int,
    last: int,
    left: Any,
    left_squares: Array,
    chosen: Array,
    right: Any,
    squares: Array,
    terms: Array,
    holders: Array,
    amounts: Array,
    same: bool,
    finish: int,
    ends: Array,
    out: Array,
) -> None:
    """`left` and `right` are (starts, columns, data)."""
    m = len(squares)
    zero: Any = np.int64(0)  # a literal would compile the helpers a second time
    room = np.empty(min(m, _TILE), np.float64)
    lanes = np.empty(BLOCK, np.float64)
    for item in range(first, last):
        row = np.int64(chosen[item])
        mine = out[item]
        run = 0
        begin = left[0][row]
        stored = left[0][row + 1] - left[0][row]
        cursors = np.empty(stored, np.int64)
        stops = np.empty(stored, np.int64)
        for t in range(stored):
            column = np.int64(left[1][begin + t])
            cursors[t] = _first_at_least(terms, zero, len(terms), column)
            stops[t] = _first_at_least(terms, cursors[t], min(len(terms), cursors[t] + m), column + 1)
        for c in range(len(ends)):
            mine[c] = 0
        for top in range(0, m, _TILE):
            line = room[: min(_TILE, m - top)]
            for i in range(len(line)):
                line[i] = 0.0
            for t in range(stored):
                value = left[2][begin + t]
                at = np.uint64(cursors[t])
                stop = np.uint64(stops[t])
                while at < stop and holders[at] < top + _TILE:
                    line[np.uint64(holders[at] - top)] += value * amounts[at]
                    at += np.uint64(1)
                cursors[t] = at
            _finish(left, row, left_squares[row], right, squares, top, finish, line)
            if same and top <= row < top + _TILE:
                line[row - top] = 0.0
            if not ends.size:
                target = mine[top:]
                for i in range(len(line)):
                    target[i] = line[i]
                continue
            start = zero
            while start < len(line):
                stop_at = min(ends[run] - top, len(line))
                mine[run] += _total(line, start, stop_at, lanes)
                start = stop_at
                run = run + (ends[run] == top + stop_at)
