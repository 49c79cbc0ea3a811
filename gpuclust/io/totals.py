"""Rows that are about the table and not of it: totals and footnotes."""

import math
import re

import numpy as np

from gpuclust.data import arrow
from gpuclust.errors import Message, Parameter
from gpuclust.frames.columns import Kind
from gpuclust.io.cell_errors import FileCellError
from gpuclust.io.chunks import Chunk, ChunkedFile
from gpuclust.io.options import LAST

_LABEL = re.compile(r"(grand |sub-?)?(totals?|sum|summe|gesamt|mean|average|avg|all)\b.{0,12}", re.IGNORECASE)
_FEWEST_ROWS = 3
_FEWEST_ADDENDS = 5  # with fewer, an unlabelled row can be the sum of the others by chance
_KEEP = Parameter("keep_totals", True)


def check_totals(file: ChunkedFile) -> None:
    """Refuse a totals row at either end, and note a footnote as an error in its cell."""
    last_rows = _filled_rows(file, backwards=True)
    if len(last_rows) < _FEWEST_ROWS:
        return
    last = file.take(np.array(last_rows[:1]))
    first = file.take(np.array(_filled_rows(file, backwards=False)[:1]))
    _refuse_totals(file, last)
    _refuse_totals(file, first)
    name, *others = file.names
    # Among identifiers, it is just a row with no values.
    repeats = not file.is_open_text(name) and 2 * len(file.readers[name].levels) <= file.n_rows
    alone = others and all(last.column(other).missing[0] for other in others)
    if alone and repeats and (text := _unique_text(file, last, name)):
        row = last_rows[0]
        template = "{text!r} looks like a footnote. Pass {skip}, or {keep} if it is data."
        cause = Message(template, text=text, skip=Parameter("skip_rows", [row + 1]), keep=_KEEP)
        file.findings.refuse_cell(row, name, cause)


def _filled_rows(file: ChunkedFile, backwards: bool) -> list[int]:
    """The first few rows from one end that have a value."""
    step = -1 if backwards else 1
    found = list[int]()
    for rows in file.ranges[::step]:
        filled = np.zeros(len(rows), bool)
        for name in file.names:
            values = file.chunk(rows, [name]).values[name]
            filled |= arrow.as_mask(values.is_valid()) if file.is_open_text(name) else ~np.isnan(values)
            if filled.all():
                break
        found += (rows.start + np.flatnonzero(filled)[::step][:_FEWEST_ROWS]).tolist()
        if len(found) >= _FEWEST_ROWS:
            break
    return found


def _refuse_totals(file: ChunkedFile, row: Chunk) -> None:
    labelled = any(_LABEL.fullmatch(_unique_text(file, row, name)) for name in file.names)
    numeric = {
        name: value
        for name in file.names
        if file.readers[name].kind == Kind.NUMERIC and math.isfinite(value := float(row.values[name][0]))
    }
    summed = [name for name, value in numeric.items() if _sums_up(file, name, value, labelled)]
    if summed and (labelled or 2 * len(summed) > len(numeric)):
        number = int(row.rows[0]) + 1
        cause = Message(
            "looks like a totals row: column {name!r} holds {value:.15g}, the sum or mean of the other rows. "
            "Pass {skip}, or {keep} if it is data.",
            name=summed[0],
            value=numeric[summed[0]],
            skip=Parameter("skip_rows", [LAST if number == file.n_rows else number]),
            keep=_KEEP,
        )
        raise FileCellError(number - 1, None, cause)


def _unique_text(file: ChunkedFile, row: Chunk, name: str) -> str:
    """The text in this cell, unless another row is known to have it."""
    if file.readers[name].kind != Kind.NOMINAL or row.column(name).missing[0]:
        return ""
    code = int(row.column(name).stored[0])
    counts = file.statistics[name].level_counts
    return row.column(name).levels[code] if counts is None or counts[code] == 1 else ""


def _sums_up(file: ChunkedFile, name: str, value: float, labelled: bool) -> bool:
    """Whether a cell's value is the sum of the column's others, or in a `labelled` row their mean."""
    statistics = file.statistics[name]
    n_others = statistics.n_values - 1
    if not labelled and abs(value) < max(-statistics.low, statistics.high):  # which spares most tables a pass
        return False
    total = -value
    n_as_large = 0
    n_nonzero = 0
    for chunk in file.chunks([name]):
        values = chunk.values[name][np.isfinite(chunk.values[name])]
        total += float(values.sum())
        n_as_large += int(np.count_nonzero(abs(values) >= abs(value)))
        n_nonzero += int(np.count_nonzero(values))
    if labelled:
        return bool(n_others and np.isclose(value, [total, total / n_others], rtol=5e-3, atol=0).any())
    # In a centred column, every value is minus the sum of the others, and a total stands out from them.
    stands_out = n_as_large == 1 and n_nonzero > _FEWEST_ADDENDS
    return bool(stands_out and np.isclose(value, total, rtol=1e-4, atol=0))
