"""Parquet files of numbers, read a stretch of rows at a time."""

import re
import threading
from collections.abc import Sequence
from itertools import groupby
from typing import Any

import duckdb
import numpy as np

from gpuclust.backend.devices import thread_count
from gpuclust.data.arrays import MOST_ROWS
from gpuclust.data.database import NUMBER, Database, connect_frugally, literal, reading
from gpuclust.data.sources.parquet_files import ParquetTable, Paths, list_parquet
from gpuclust.data.sources.scans import Scan
from gpuclust.frames.columns import position

_SCALAR = rf"{NUMBER}|BOOLEAN"
_LIST = rf"({NUMBER}|BOOLEAN)\[\d*\]"
_VALUES_AT_ONCE = 2**18


def scan_parquet(paths: Paths, columns: Sequence[str] | None = None) -> "ParquetScan":
    """Parquet files as rows that an estimator reads a stretch at a time, so they need not fit in memory.

    Columns hold numbers, booleans, or lists of numbers of one length, which become `v[0]`, `v[1]`, ...
    The rows are float32 if every column of numbers is, and otherwise float64. Nulls become NaN.

    Parameters
    ----------
    paths : a file, a folder or a list of them
        A folder gives its files in order of name, and folders such as `year=2024` become columns.
    columns : list of str, optional
        The columns to read, in this order. By default, all.
    """
    listing = list_parquet(paths)
    with reading(listing.name), connect_frugally() as database:
        table = ParquetTable.open(database, listing)
        asked = table.names if columns is None else [columns] if isinstance(columns, str) else list(columns)
        chosen = [position(table.names, name) for name in asked]
        if not chosen or len(set(chosen)) < len(chosen):
            raise ValueError(f"columns must name at least one column, and none twice, not {asked}.")
        if len(table) > MOST_ROWS:
            raise ValueError(f"{listing.name} has {len(table):,} rows, and the limit is {MOST_ROWS:,}.")
        _refuse_others(table, chosen)
        return ParquetScan(table, {at: _width(database, table, at) for at in chosen})


def _refuse_others(table: ParquetTable, chosen: list[int]) -> None:
    if others := [at for at in chosen if not re.fullmatch(f"{_SCALAR}|{_LIST}", table.types[at])]:
        listed = ", ".join(f"{table.names[at]!r} ({table.types[at]})" for at in others)
        raise ValueError(
            f"{table.listing.name} has columns that are not numbers: {listed}. Name the others with "
            "scan_parquet(path, columns=[...]), or run gpuclust cluster, which encodes categories."
        )


def _width(database: Database, table: ParquetTable, at: int) -> int | None:
    """The length of a column's first list, or None if it holds single numbers."""
    if not re.fullmatch(_LIST, table.types[at]):
        return None
    for piece in table.pieces(0, len(table)):
        rows = table.select(database, [at], *piece)
        first = f"SELECT len(c{at}) FROM ({rows}) WHERE len(c{at}) > 0 LIMIT 1"
        for (width,) in database.sql(first).fetchall():
            return int(width)
    raise ValueError(f"Column {table.names[at]!r} of {table.listing.name} has no values. Leave it out.")


class _Cursor:
    """A query's one column, which has no nulls, read in order while DuckDB is still decoding the rest."""

    def __init__(self, database: Database, query: str) -> None:
        """The connection serves nothing else."""
        database.execute("SET enable_progress_bar = false")
        self._database = database
        self._batches = database.sql(query).to_arrow_reader(_VALUES_AT_ONCE)
        self._spare = np.empty(0)  # what is left of the last batch

    def fill(self, out: np.ndarray) -> None:
        """Write the next values over all of `out`, which is flat."""
        while len(out):
            if not len(self._spare):
                self._spare = self._next_batch()
            n = min(len(out), len(self._spare))
            out[:n] = self._spare[:n]
            out = out[n:]
            self._spare = self._spare[n:]

    def _next_batch(self) -> np.ndarray:
        try:
            return self._batches.read_next_batch().column(0).to_numpy()
        except StopIteration:
            raise duckdb.Error("It has fewer rows than when it was opened.") from None
        except OSError as error:  # as which pyarrow passes on DuckDB's errors
            raise duckdb.Error(str(error)) from None


class ParquetScan(Scan):
    """What `scan_parquet` gives.

    A query stays open from one stretch to the next: to find a row among lists, DuckDB must decode all before
    it in the row group, which may be the whole file.
    """

    def __init__(self, table: ParquetTable, widths: dict[int, int | None]) -> None:
        """`widths` has the columns to read, by position, with the length of those that hold lists."""
        self._table = table
        self._widths = widths
        self.columns = [
            table.names[at] + (f"[{part}]" if width else "")
            for at, width in widths.items()
            for part in range(width or 1)
        ]
        stored = {table.types[at].partition("[")[0] for at in widths} - {"BOOLEAN"}
        self.dtype = np.dtype(np.float32 if stored == {"FLOAT"} else np.float64)
        self.shape = len(table), len(self.columns)
        self._lock = threading.Lock()  # a Dask worker's threads share one scan
        self._database: Database | None = None
        self._open: tuple[_Cursor, int, int] | None = None  # with its file and its next row

    def __reduce__(self) -> tuple[Any, ...]:
        return ParquetScan, (self._table, self._widths)

    def __repr__(self) -> str:
        return f"ParquetScan({self._table.listing.name!r}, shape={self.shape}, dtype={self.dtype})"

    def read(self, start: int, stop: int) -> np.ndarray:
        stop = min(stop, len(self))
        out = np.empty((max(0, stop - start), self.shape[1]), self.dtype)
        with self._lock:
            for file, first, end in self._table.pieces(start, stop):
                with reading(self._table.listing.files[file].name):
                    self._fill(file, first, out[first - start : end - start])
        return out

    def _fill(self, file: int, start: int, out: np.ndarray) -> None:
        # It is forgotten meanwhile, as an error or Ctrl-C would leave it at an unknown row.
        cursor, own, at = self._open or (None, -1, 0)
        self._open = None
        if cursor and own == file and at <= start <= at + len(out):
            cursor.fill(out[: start - at].ravel())
        else:
            cursor = self._cursor(file, start)
        cursor.fill(out.ravel())
        if start + len(out) < self._table.starts[file + 1]:
            self._open = cursor, file, start + len(out)

    def _cursor(self, file: int, start: int) -> _Cursor:
        """The cells of the rest of a file, row by row."""
        self._database = self._database or connect_frugally(thread_count(None))
        own = self._database.cursor()
        table = self._table
        rows = table.select(own, list(self._widths), file, start, table.starts[file + 1])
        work = "FLOAT" if self.dtype == np.float32 else "DOUBLE"
        lists = []
        for width, run in groupby(self._widths, self._widths.get):
            if width:
                lists += [_even(f"c{at}::{work}[]", table.names[at], width) for at in run]
            else:
                lists.append("[" + ", ".join(f"coalesce(c{at}::{work}, 'NaN')" for at in run) + "]")
        row = lists[0] if len(lists) == 1 else f"flatten([{', '.join(lists)}])"
        return _Cursor(own, f"SELECT coalesce(unnest({row}), 'NaN')::{work} FROM ({rows})")


def _even(cell: str, name: str, width: int) -> str:
    """A list of `width` values, which are null if the cell is null or empty."""
    uneven = literal(f"Column {name!r} holds lists of {width} values and of ")
    return f"""CASE WHEN len({cell}) = {width} THEN {cell}
        WHEN len({cell}) > 0 THEN error({uneven} || len({cell}) || '. Mend it, or leave it out.')
        ELSE list_resize([], {width}) END"""
