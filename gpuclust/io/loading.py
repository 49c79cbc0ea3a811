"""A file's cells, as written, in DuckDB. Nothing slow to import is needed, so this can start at once."""

import gzip
import re
import tempfile
import zlib
from collections.abc import Collection, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import duckdb

from gpuclust.data.database import Database, cause, connect, literal, pattern
from gpuclust.data.sources.parquet_files import PARQUET_SUFFIXES, list_parquet
from gpuclust.io.csv_dialect import Layout, find_layout, not_utf8
from gpuclust.io.options import ReadOptions

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
_TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".tab", ".data", "")
# Outside quoted cells, what DuckDB's strict reader refuses: mixed line ends, and lines of spaces.
_UNTIDY = re.compile(rb'((?<![^,;|\s])"(?:[^"]|"")*+")|\r(?=\n)|^[ \t]+(?=\r?$)', re.MULTILINE)


@dataclass
class Loaded:
    """`database` holds the table as `cells(c0, c1, ...)`. A .npy file needs none."""

    path: Path
    options: ReadOptions
    database: Database | None = None
    names: list[str] = field(default_factory=list)
    layout: Layout | None = None  # for cells that are all text
    notes: list[str] = field(default_factory=list)
    # If these are only some of the file's rows:
    rows: Any = None  # which, as a rising array
    skipped: list[int] | None = None  # where among them those of --skip-rows are
    widths: Mapping[str, int] = field(default_factory=dict)  # of embeddings, by name in lower case
    numeric: Collection[str] = ()  # the columns that other rows have shown to be numbers, likewise


def is_parquet(path: Path) -> bool:
    return path.is_dir() or path.suffix.lower() in PARQUET_SUFFIXES


def check_readable(path: Path, options: ReadOptions) -> None:
    if options.decimal not in (None, ".", ","):
        raise ValueError(f"--decimal must be . or , and not {options.decimal!r}.")
    if not (path.is_file() or path.is_dir()):
        raise FileNotFoundError(f"No file {path}.")
    if options.sheet is not None and path.suffix.lower() not in WORKBOOK_SUFFIXES:
        raise ValueError(f"--sheet is for .xlsx files, and {path.name} is not one.")
    if options.skip_rows and path.suffix.lower() == ".npy":
        raise ValueError("--skip-rows is for tables, and not for .npy files.")


def load(path: Path, options: ReadOptions) -> Loaded:
    check_readable(path, options)
    loaded = Loaded(path, options)
    if path.suffix.lower() == ".npy":
        return loaded
    loaded.database = database = connect()
    try:
        if is_parquet(path):
            loaded.names = _load_parquet(database, path)
        else:
            _load_written(database, loaded)
    except duckdb.Error as error:
        raise ValueError(f"{path.name} cannot be read. {_explained(error)}") from None
    if not database.sql("SELECT 1 FROM cells LIMIT 1").fetchall():
        raise ValueError(f"{path.name} has column names but no rows.")
    return loaded


def _load_parquet(database: Database, path: Path) -> list[str]:
    table = list_parquet(path).table()
    names = database.sql(f"FROM {table}").columns
    aliases = ", ".join(f"c{at}" for at in range(len(names)))
    database.execute(f"CREATE TABLE cells AS FROM {table} AS file({aliases})")
    return names


def _load_written(database: Database, loaded: Loaded) -> None:
    """A text file or a workbook. What is not plain UTF-8 goes through a copy that is."""
    path = loaded.path
    options = loaded.options
    zipped = path.suffix.lower() == ".gz"
    workbook = path.suffix.lower() in WORKBOOK_SUFFIXES
    if not workbook and Path(path.stem if zipped else path).suffix.lower() not in _TEXT_SUFFIXES:
        raise ValueError(f"{path.name} is not a CSV, TSV, Parquet, xlsx or .npy file. Save it as one.")
    with ExitStack() as stack:

        def scratch() -> Path:
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="gpuclust-"))
            return Path(folder, path.name)  # messages name it

        text = scratch() if zipped or workbook or options.encoding else path
        if workbook:
            try:
                from gpuclust.io.workbook import copy_sheet
            except ImportError as error:  # the conda package does not bring it
                raise ValueError(f'To read {path.name}, run: pip install "python-calamine>=0.12"') from error

            loaded.notes += copy_sheet(path, options.sheet, text)
        elif text != path:
            text.write_bytes(_as_utf8(path, zipped, options.encoding))
        try:
            _load_text(database, loaded, text, "," if workbook else None)
        except duckdb.Error as error:
            if not re.search(r"invalid state|unterminated quote|Found: 1\b", str(error)):
                raise
            tidy = scratch()
            tidy.write_bytes(_UNTIDY.sub(rb"\1", text.read_bytes()))
            _load_text(database, loaded, tidy)


def _as_utf8(path: Path, zipped: bool, encoding: str | None) -> bytes:
    data = path.read_bytes()
    try:
        data = gzip.decompress(data) if zipped else data
        return data.decode(encoding).encode() if encoding else data
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"{path.name} is damaged, or is not gzipped: {error}.") from None
    except LookupError:
        raise ValueError(f"--encoding {encoding} is unknown. Common ones are cp1252 and utf-16.") from None
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(error.encoding, "replace").count("\n") + 1
        raise ValueError(f"Line {line} of {path.name} is not {encoding}. Pass another --encoding.") from None


def _load_text(database: Database, loaded: Loaded, path: Path, separator: str | None = None) -> None:
    loaded.layout = layout = find_layout(path, loaded.options.header, loaded.options.decimal, separator)
    columns = ", ".join(f"c{at}: 'VARCHAR'" for at in range(layout.width))
    database.execute(
        f"""CREATE TABLE cells AS FROM read_csv({pattern(path)}, auto_detect = false,
            columns = {{{columns}}}, delim = {literal(layout.separator)}, quote = '"', escape = '"',
            skip = {layout.skipped}, header = {layout.names is not None}, strict_mode = true,
            hive_partitioning = false, compression = 'none')"""
    )
    if layout.skipped:
        loaded.notes.append(f"Skipped {layout.skipped} line(s) above the table.")
    if layout.names is None and loaded.options.header is None:
        loaded.notes.append("The first row is read as data; pass --header if it holds column names.")
    loaded.names = names = list(layout.names or [""] * layout.width)
    while len(names) > 1 and not names[-1].strip():  # a separator that ends each line starts no column
        if database.sql(f"SELECT 1 FROM cells WHERE trim(c{len(names) - 1}) != '' LIMIT 1").fetchall():
            break
        names.pop()


def _explained(error: duckdb.Error) -> str:
    text = cause(error)
    line = re.search(r"CSV Error on Line: (\d+)", text)
    if line and (counts := re.search(r"Expected Number of Columns: (\d+) Found: (\d+)", text)):
        side = "more" if int(counts[2]) > int(counts[1]) else "fewer"
        return f"Line {line[1]} has {side} cells than the table's {counts[1]} columns. Mend or delete it."
    if line and "Invalid unicode" in text:
        return not_utf8(int(line[1]))
    if "Maximum line size" in text:
        return "A row is longer than 2 MB. If no quote is left open, save the table as Parquet."
    if line and "unterminated quote" in text:
        return f"A quote in line {line[1]} is left open, or is followed by more text. Mend it."
    if "invalid state" in text:
        return "It has a stray quote or line end. Save it again as CSV."
    return text
