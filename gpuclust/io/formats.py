"""Each format of file as chunks of Arrow cells. A new format is a function here, and a row of `_FORMATS`."""

import gzip
import io
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import narwhals
import numpy as np
import pyarrow as pa

from gpuclust.backend.protocol import on_host
from gpuclust.data.arrays import as_array, as_floats
from gpuclust.data.sources.parquet_files import PARQUET_SUFFIXES, ParquetReader, ParquetTable
from gpuclust.data.sources.scans import NpyScan
from gpuclust.errors import Message, Parameter, ParameterError
from gpuclust.frames.columns import Table, names_of
from gpuclust.io.csv_dialect import CsvLayout
from gpuclust.io.names import unique_names
from gpuclust.io.options import ReadOptions
from gpuclust.io.text_file import DelimitedText

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
_TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".tab", ".data", "")
# These follow neither the memory nor the threads, as sums over other chunks would round differently.
CHUNK_BYTES = 2**23
MOST_CHUNK_ROWS = 2**17


@dataclass(frozen=True)
class RawFile:
    """A table's cells as the file holds them. `chunks(positions)` reads those columns anew at each call."""

    name: str  # for messages
    schema: pa.Schema  # with the names as the file has them
    chunks: Callable[[Sequence[int]], Iterator[pa.Table]]
    notes: list[str] = field(default_factory=list)
    layout: CsvLayout | None = None  # if the cells are all text
    parquet: ParquetTable | None = None
    array: np.ndarray | None = None  # if the file is one array, whose columns have no names of their own
    path: Path | None = None

    @property
    def names(self) -> list[str]:
        """The names by which users and models know the columns."""
        return unique_names(self.schema.names)

    @property
    def least_bytes(self) -> int:
        """About the least memory that the cells take, judged without reading them."""
        if self.parquet:
            return len(self.parquet) * self.parquet.row_bytes // 2  # which counts float32 as 8 bytes
        return self.path.stat().st_size if self.path else 0


def open_file(path: Path, options: ReadOptions) -> RawFile:
    suffix = ".parquet" if path.is_dir() else path.suffix.lower()
    if options.decimal not in (None, ".", ","):
        raise ParameterError("decimal", "{decimal} must be . or , and not {given!r}.", given=options.decimal)
    if not (path.is_file() or path.is_dir()):
        raise FileNotFoundError(f"No file {path}.")
    if options.sheet is not None and suffix not in WORKBOOK_SUFFIXES:
        raise ParameterError("sheet", "{sheet} is for .xlsx files, and {name} is not one.", name=path.name)
    if options.skip_rows and suffix == ".npy":
        raise ParameterError("skip_rows", "{skip_rows} is for tables, and not for .npy files.")
    if suffix not in _FORMATS or (suffix == ".gz" and Path(path.stem).suffix.lower() not in _TEXT_SUFFIXES):
        raise ValueError(f"{path.name} is not a CSV, TSV, Parquet, xlsx or .npy file. Save it as one.")
    return _FORMATS[suffix](path, options)


def open_rows(rows: Any, needed: Collection[str]) -> RawFile:
    """An array; or the `needed` columns of a data frame, as a Parquet file of it would hold them."""
    names = names_of(rows)
    if names is None:
        array = on_host(as_array(rows))
        as_floats(array[:1] if array.ndim == 2 else array)
        return _of_array("X", array, None)
    if isinstance(rows, Table):
        columns = list(rows.to_dict().values())
    else:
        columns = list(narwhals.from_native(rows, eager_only=True).iter_columns())
    folded = {name.casefold() for name in needed}
    named = zip(unique_names(names), columns, strict=True)
    table = pa.table({name: _as_arrow(cells) for name, cells in named if name.casefold() in folded})

    def chunks(positions: Sequence[int]) -> Iterator[pa.Table]:
        for some in chunk_ranges(len(table), table.nbytes // max(len(table), 1)):
            yield table.select(positions).slice(some.start, len(some))

    return RawFile(name="The table", schema=table.schema, chunks=chunks)


def chunk_ranges(n_rows: int, row_bytes: int) -> list[range]:
    step = max(1, min(MOST_CHUNK_ROWS, CHUNK_BYTES // max(1, row_bytes)))
    return [range(start, min(start + step, n_rows)) for start in range(0, n_rows, step)]


def _as_arrow(cells: Any) -> pa.Array:
    """A NumPy array or a series. One of mixed objects is taken as text."""
    try:
        return pa.array(cells, from_pandas=True) if isinstance(cells, np.ndarray) else cells.to_arrow()
    except (pa.ArrowInvalid, pa.ArrowTypeError):
        texts = [str(cell) for cell in cells.to_list()]
        return pa.array(texts, mask=cells.is_null().to_numpy())


def _of_text(path: Path, text: DelimitedText, options: ReadOptions, notes: list[str]) -> RawFile:
    layout = text.layout
    if layout.skipped:
        notes.append(f"Skipped {layout.skipped} line(s) above the table.")
    if layout.names is None and options.header is None:
        template = "The first row is read as data; pass {names} if it holds column names."
        notes.append(Message(template, names=Parameter("header", True)))
    schema = pa.schema([(name, pa.string()) for name in layout.names or [""] * layout.width])
    return RawFile(name=path.name, schema=schema, chunks=text.chunks, notes=notes, layout=layout, path=path)


def _open_text(path: Path, options: ReadOptions) -> RawFile:
    opener: Any = partial(gzip.open if path.suffix.lower() == ".gz" else open, path, "rb")
    return _of_text(path, DelimitedText(path.name, opener, options), options, [])


def _open_workbook(path: Path, options: ReadOptions) -> RawFile:
    try:
        from gpuclust.io.workbook import sheet_as_csv
    except ImportError as error:  # the conda package does not bring it
        raise ValueError(f'To read {path.name}, run: pip install "python-calamine>=0.12"') from error

    data, notes = sheet_as_csv(path, options.sheet)
    text = DelimitedText(path.name, partial(io.BytesIO, data), options._replace(encoding=None), ",")
    return _of_text(path, text, options, notes)


def _open_parquet(path: Path, options: ReadOptions) -> RawFile:
    table = ParquetTable.open(path)

    def chunks(positions: Sequence[int]) -> Iterator[pa.Table]:
        reader = ParquetReader(table, positions)
        return (reader.read(rows.start, rows.stop) for rows in chunk_ranges(len(table), table.row_bytes))

    return RawFile(name=path.name, schema=table.schema, chunks=chunks, parquet=table, path=path)


def _open_npy(path: Path, options: ReadOptions) -> RawFile:
    scan = NpyScan(path)
    return _of_array(path.name, scan.array, scan.path)


def _of_array(name: str, array: np.ndarray, path: Path | None) -> RawFile:
    # Arrow has neither long doubles nor another byte order.
    native = array.dtype.kind in "biuf" and array.dtype.char not in "eg"
    dtype = array.dtype.newbyteorder("=") if native else as_floats(array[:1]).dtype
    names = [f"x{at}" for at in range(array.shape[1])]

    def chunks(positions: Sequence[int]) -> Iterator[pa.Table]:
        for rows in chunk_ranges(len(array), 8 * len(names)):
            by_column = np.ascontiguousarray(array[rows.start : rows.stop].T[list(positions)], dtype)
            yield pa.table(list(by_column), [names[at] for at in positions])

    schema = pa.schema([(each, pa.from_numpy_dtype(dtype)) for each in names])
    return RawFile(name=name, schema=schema, chunks=chunks, array=array, path=path)


_FORMATS: dict[str, Callable[[Path, ReadOptions], RawFile]] = {
    **dict.fromkeys((*_TEXT_SUFFIXES, ".gz"), _open_text),
    **dict.fromkeys(WORKBOOK_SUFFIXES, _open_workbook),
    **dict.fromkeys(PARQUET_SUFFIXES, _open_parquet),
    ".npy": _open_npy,
}
