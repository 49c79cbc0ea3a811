"""From a file's rows to what an algorithm is given."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpuclust import parameters
from gpuclust.data.arrays import as_floats
from gpuclust.data.columns import Column, Kind, Table
from gpuclust.data.encoding import SCALES, TableEncoder
from gpuclust.table.reading import Source, matching
from gpuclust.table.screening import is_written_date, reason_to_leave_out


class Selection(NamedTuple):
    """Which columns to use, and how. With no `scale`, tables are standardised and arrays are not."""

    columns: Collection[str] = ()
    ignore: Collection[str] = ()
    scale: str | None = None


@dataclass(frozen=True)
class Features:
    """The columns in use, for the rows that have a value in one of them."""

    table: Table  # typed and unencoded, in the original units
    observed: np.ndarray  # for each row of the file, whether it is in `table`
    left_out: dict[str, str]  # the reason, by column
    scale: str
    ready: np.ndarray | None  # `table` as an array, if it needs no encoding

    @cached_property
    def encoder(self) -> TableEncoder:
        return TableEncoder(None if self.scale == "none" else self.scale).fit(self.table)

    @cached_property
    def matrix(self) -> np.ndarray:
        """`table` as scaled numbers with nothing missing."""
        return self.encoder.transform(self.table) if self.ready is None else self.ready

    def imputed(self) -> dict[str, tuple[int, str]]:
        """For each column with gaps, how many there are and what `matrix` holds in their place."""
        if self.ready is not None:
            return {}
        gaps = {column: int(column.missing.sum()) for column in self.table.typed}
        return {column.name: (count, self._filling(column)) for column, count in gaps.items() if count}

    def _filling(self, column: Column) -> str:
        if column.kind == Kind.NOMINAL:
            return "the share of each level"
        median = self.encoder.fill_values_[column.name]
        return f"the median, {median:g}" if column.kind == Kind.NUMERIC else "the median"


def prepare(source: Source, selection: Selection, categorical: Collection[str] = ()) -> Features:
    """Choose the columns and rows. Columns named in `selection.columns` or `categorical` are not screened."""
    table, is_array = source.table, source.array is not None
    scale = selection.scale or ("none" if is_array else "standard")
    parameters.one_of("--scale", scale, (*SCALES, "none"))
    chosen, ignored = matching(table.columns, selection.columns), matching(table.columns, selection.ignore)
    forced = matching(table.columns, categorical)
    trusted = set(table.columns if is_array else [*chosen, *forced])
    left_out = {}
    for column in table.typed:
        name = column.name
        if name in ignored or (chosen and name not in chosen):
            left_out[name] = "ignored" if name in ignored else "not in --columns"
            continue
        reason = None if name in trusted else reason_to_leave_out(column)
        # A word among numbers can make a column look constant, so only an identifier's doubts are moot.
        if name in source.findings.doubts and reason != "identifier":
            raise ValueError(source.findings.doubts[name])
        if reason:
            left_out[name] = reason
        elif name not in forced and is_written_date(column):
            raise ValueError(f"Column {name!r} holds dates such as {column.levels[0]!r}. Write 2024-01-31.")
    used = Table(tuple(column for column in table.typed if column.name not in left_out))
    if not used.typed:
        reasons = ", ".join(f"{name!r} ({reason})" for name, reason in left_out.items())
        raise ValueError(f"No column is left to cluster: {reasons}. Name some with --columns.")
    if is_array and scale == "none" and not left_out and not categorical:
        ready = as_floats(source.array)
        if not np.isnan(ready.min()):
            return Features(used, np.ones(len(used), bool), left_out, scale, ready)
    observed = np.zeros(len(used), bool)
    for column in used.typed:
        observed |= ~column.missing
    return Features(used if observed.all() else used.take(observed), observed, left_out, scale, None)
