"""Rows that are about the table and not of it: totals and footnotes."""

import re

import numpy as np

from gpuclust.frames.columns import Column, Kind, Table
from gpuclust.io.options import LAST
from gpuclust.io.type_inference import Findings

_LABEL = re.compile(r"(grand |sub-?)?(totals?|sum|summe|gesamt|mean|average|avg|all)\b.{0,12}", re.IGNORECASE)
_FIRST_ROWS = 1000
_FEWEST_ADDENDS = 5  # with fewer, an unlabelled row can be the sum of the others by chance


def check_margins(table: Table, findings: Findings) -> None:
    """Refuse a totals row at either end, and doubt a column that ends in a footnote."""
    empty = table.typed[0].missing
    for column in table.typed[1:]:
        empty = empty & column.missing if empty.any() else empty
    (rows,) = np.nonzero(~empty)
    if len(rows) < 3:
        return
    for row in (rows[-1], rows[0]):
        if summed := _summed_column(table, row):
            raise ValueError(
                f"Data row {row + 1} looks like a totals row: column {summed.name!r} holds "
                f"{summed.values[row]:.15g}, the sum or mean of the other rows. "
                f"Pass --skip-rows {LAST if row == len(table) - 1 else row + 1}, "
                "or --keep-totals if it is data."
            )
    first = table.typed[0]
    last = rows[-1]
    repeats = len(first.levels) * 2 <= len(rows)  # among identifiers, it is just a row with no values
    alone = len(table.typed) > 1 and all(np.isnan(column.stored[last]) for column in table.typed[1:])
    if alone and repeats and (text := _unique_text(first, last)):
        advice = f"Pass --skip-rows {last + 1}, or --keep-totals if it is data."
        findings.doubt(first.name, last, f"{text!r} looks like a footnote. {advice}")


def _unique_text(column: Column, row: int) -> str:
    """The text in this cell, if no other row has it."""
    code = column.stored[row]
    alone = column.kind == Kind.NOMINAL and np.count_nonzero(column.stored == code) == 1
    return column.levels[int(code)] if alone else ""


def _summed_column(table: Table, row: int) -> Column | None:
    labelled = any(_LABEL.fullmatch(_unique_text(column, row)) for column in table.typed)
    numeric = [c for c in table.typed if c.kind == Kind.NUMERIC and np.isfinite(c.stored[row])]
    summed = [column for column in numeric if _sums_up(column.values, row, labelled)]
    return summed[0] if summed and (labelled or len(summed) * 2 > len(numeric)) else None


def _sums_up(values: np.ndarray, row: int, labelled: bool) -> bool:
    value = values[row]
    if not labelled and abs(value) < abs(values[:_FIRST_ROWS]).max():  # which spares most tables a pass
        return False
    others = np.delete(values, row)
    others = others[np.isfinite(others)]
    if labelled:
        return bool(len(others) and np.isclose(value, [others.sum(), others.mean()], 5e-3, 0).any())
    # In a centred column, every value is minus the sum of the others, and a total stands out from them.
    enough = np.count_nonzero(others) >= _FEWEST_ADDENDS
    return bool(enough and abs(value) > abs(others).max() and np.isclose(value, others.sum(), 1e-4, 0))
