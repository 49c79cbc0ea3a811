"""A .npy or Parquet file, some rows at a time, each in the form that a whole file takes."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from gpuclust.backend.devices import thread_count
from gpuclust.data.database import Database, connect_frugally, reading
from gpuclust.data.sources.parquet_files import ParquetTable, list_parquet
from gpuclust.data.sources.scans import NpyScan
from gpuclust.errors import rows_numbered
from gpuclust.frames.columns import Kind
from gpuclust.host.memory import return_freed
from gpuclust.io.loading import Loaded
from gpuclust.io.options import ReadOptions
from gpuclust.io.reading import Source, last_filled_row, matching, rows_to_skip, split_na, unique_names
from gpuclust.io.sizing import decoded_bytes
from gpuclust.preprocess.documents import source_with_text
from gpuclust.preprocess.features import Preparation
from gpuclust.timing import phase

# These do not follow the memory, as sums over other stretches would round differently.
STRETCH_BYTES = 2**25
MOST_STRETCH_ROWS = 2**18


@dataclass(frozen=True)
class ChunkedFile:
    """It pickles small, so that a Dask worker can read a stretch itself."""

    path: Path
    options: ReadOptions
    n: int
    step: int  # the rows in a stretch
    names: list[str]
    parquet: ParquetTable | None
    skipped: list[int] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    widths: Mapping[str, int] = field(default_factory=dict)  # as in `Loaded`
    numeric: Collection[str] = ()
    text: str | None = None  # the column of documents

    @classmethod
    def open(cls, path: Path, options: ReadOptions) -> Self:
        if path.suffix.lower() == ".npy":
            n, d = (scan := NpyScan(path)).shape
            return cls(scan.path, options, n, _rows_of(scan.row_bytes), [f"x{at}" for at in range(d)], None)
        with reading(path.name), connect_frugally() as database:
            table = ParquetTable.open(database, list_parquet(path))
            step = _rows_of(decoded_bytes(database, table.listing) // len(table))
        file = cls(path.absolute(), options, len(table), step, unique_names(table.names), table)
        file.skipped.extend(rows_to_skip(options.skip_rows, table.__len__, file._last_filled, file.notes))
        return file

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_database"}

    @property
    def stretches(self) -> list[range]:
        """Of about one length, as a few last rows could show too little of their columns' types."""
        count = -(-self.n // self.step)
        return [range(at * self.n // count, (at + 1) * self.n // count) for at in range(count)]

    @property
    def files(self) -> list[Path]:
        return self.parquet.listing.files if self.parquet else [self.path]

    def following(self, steps: Preparation) -> Self:
        """With each stretch typed as the rows that `steps` was learnt from, and small enough once encoded."""
        parts = (re.fullmatch(r"(.*)\[\d+\]", learnt.name, re.DOTALL) for learnt in steps.schema.types)
        width = len(steps.encoder.get_feature_names_out() if steps.encoder else steps.schema.types)
        options = self.options._replace(
            categorical=[*self.options.categorical, *steps.options.categorical],
            na=[*self.options.na, *steps.options.na],
        )
        return replace(
            self,
            options=options,
            step=min(self.step, _rows_of(8 * width)),
            widths=dict(Counter(part[1].casefold() for part in parts if part)),
            numeric={name.casefold() for name, kind, _ in steps.schema.types if kind == Kind.NUMERIC},
            text=steps.columns[0] if steps.vocabulary else None,
        )

    @phase("read")
    def source(self, rows: range | np.ndarray, columns: Collection[str] | None = None) -> Source:
        """These rows, which rise, with at least these columns."""
        names = self.names if columns is None or self.parquet is None else matching(self.names, columns)
        numbers = np.arange(rows.start, rows.stop) if isinstance(rows, range) else rows
        loaded = Loaded(self.path, self._options_for(names), notes=list(self.notes), rows=numbers)
        if self.parquet:
            loaded.database = self._cells(rows, names)
            loaded.names = names
            loaded.widths = self.widths
            loaded.numeric = self.numeric
            loaded.skipped = np.flatnonzero(np.isin(numbers, self.skipped)).tolist()
        return source_with_text(loaded, self.text)

    def _options_for(self, names: list[str]) -> ReadOptions:
        def applies(column: str | None) -> bool:
            return column is None or matching(self.names, [column])[0] in names

        return self.options._replace(
            categorical=list(filter(applies, self.options.categorical)),
            na=[given for given in self.options.na if applies(split_na(given)[0])],
        )

    @cached_property
    def _database(self) -> Database:
        return connect_frugally(thread_count(None))

    def _cells(self, rows: range | np.ndarray, names: list[str]) -> Database:
        """A connection whose own table `cells` holds them."""
        table = self.parquet
        database = self._database.cursor()
        only = ""
        assert table is not None
        return_freed()  # over many stretches and threads it would add up to gigabytes
        columns = [self.names.index(name) for name in names]
        listed = ", ".join(f"c{at} {table.types[column]}" for at, column in enumerate(columns))
        database.execute(f"SET enable_progress_bar = false; CREATE TEMP TABLE cells({listed})")
        if not isinstance(rows, range):
            database.register(only := "wanted", {"place": rows})
        for file, start, stop in table.pieces(int(rows[0]), int(rows[-1]) + 1):
            with reading(table.listing.files[file].name):
                query = table.select(database, columns, file, start, stop, only)
                ((count,),) = database.execute(f"INSERT INTO cells {query}").fetchall()
            if not only and count != stop - start:
                raise ValueError(f"{self.path.name} has changed since it was opened.")
        return database

    def _last_filled(self) -> int:
        found = ((rows, last_filled_row(self._cells(rows, self.names))) for rows in reversed(self.stretches))
        return next((rows.start + last for rows, last in found if last), 0)


def _rows_of(row_bytes: int) -> int:
    return max(1, min(MOST_STRETCH_ROWS, STRETCH_BYTES // max(1, row_bytes)))


@contextmanager
def rows_named_as_in_file(rows: range | np.ndarray) -> Iterator[None]:
    """`rows_numbered`, and likewise for the refusal of one cell, which counts from 1."""
    try:
        yield
    except ValueError as error:
        if (own := refused_row(text := str(error))) is None:
            with rows_numbered(rows):
                raise
        error.args = (re.sub(rf"(^Data row |--skip-rows ){own + 1}\b", rf"\g<1>{rows[own] + 1}", text),)
        raise


def refused_row(message: str) -> int | None:
    """The row, from 0, that a message about one cell names."""
    found = re.match(r"Data row (\d+), column ", message)
    return int(found[1]) - 1 if found else None
