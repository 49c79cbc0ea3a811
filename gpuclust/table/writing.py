"""The input's rows with their labels, written whole or not at all."""

import os
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb
import numpy as np

from gpuclust.data.columns import Column, Kind
from gpuclust.table.database import Database, cause, connect, identifier, literal
from gpuclust.table.reading import PARQUET_SUFFIXES, Source, unique_names

_SUFFIXES = (".csv", ".tsv", *PARQUET_SUFFIXES, ".npy")
_FORMULA = literal(r"^(\s*[-=+@]|[\t\r])")
_HARMLESS = literal(r"\s*[-+]\p{Sc}?[0-9.,' ]*([eE][-+]?[0-9]+)?\s*[%\p{Sc}]?\s*")


def check_output(path: Path, input_path: Path, suffixes: Collection[str] = _SUFFIXES) -> None:
    """Refuse, before any work is done, a path that could not or must not be written."""
    if path.is_dir():
        raise ValueError(f"The output {path} is a folder. Name a file in it.")
    if path.suffix.lower() not in suffixes:
        raise ValueError(f"The output {path} must end in one of {', '.join(suffixes)}.")
    if path.exists() and input_path.exists() and path.samefile(input_path):
        raise ValueError(f"The output {path} is the input file. Choose another name.")
    folder = path.resolve().parent
    if not folder.is_dir():
        raise ValueError(f"The output's folder {path.parent} does not exist.")
    if not os.access(folder, os.W_OK) or (path.exists() and not os.access(path, os.W_OK)):
        raise ValueError(f"The output {path} cannot be written: permission denied.")


@contextmanager
def drafted(path: Path) -> Iterator[Path]:
    """A place to write to, which takes the place of `path` if all goes well."""
    target = path.resolve()
    with tempfile.TemporaryDirectory(prefix=".gpuclust-", dir=target.parent) as folder:
        draft = Path(folder, "draft" + path.suffix.lower())
        yield draft
        if target.exists():
            draft.chmod(target.stat().st_mode)
        draft.replace(target)


def write_labelled(path: Path, source: Source, labels: np.ndarray) -> list[str]:
    """Write the file, and return notes on what differs from the input."""
    with drafted(path) as draft:
        if draft.suffix == ".npy":
            np.save(draft, labels)
            return []
        try:
            return _write_table(draft, source, labels)
        except duckdb.Error as error:
            raise OSError(f"{path} cannot be written. {cause(error)}") from None


def _write_table(path: Path, source: Source, labels: np.ndarray) -> list[str]:
    database, notes = source.database or connect(), []
    if source.array is not None:
        native = np.float32 if source.array.dtype.char == "e" else source.array.dtype.newbyteorder("=")
        by_column = np.ascontiguousarray(source.array.T, native)
        database.register("cells", {f"c{at}": values for at, values in enumerate(by_column)})
    database.register("labels", {"label": labels})
    names = source.table.columns
    for at, name in enumerate(names):
        if name.casefold() == "cluster":
            names[at] = unique_names([*names, f"{name}_input"])[-1]
            notes.append(f"The input's column {name!r} is kept as {names[at]!r}.")
    cells = [f"c{at}" for at in range(len(names))]
    if path.suffix in PARQUET_SUFFIXES:
        options = "FORMAT parquet"
        if source.layout:
            cells = [_narrowed(database, *pair) for pair in zip(cells, source.table.typed, strict=True)]
    else:
        commas = source.layout and source.layout.decimal == ","
        options = "FORMAT csv, HEADER, DELIMITER " + literal(
            "\t" if path.suffix == ".tsv" else ";" if commas else ","
        )
        names, cells, n_formulas = _defused(database, source, names, cells)
        if n_formulas:
            notes.append(f"{n_formulas:,} cell(s) that a spreadsheet would run got a leading apostrophe.")
    listed = ", ".join(f"{cell} AS {identifier(name)}" for cell, name in zip(cells, names, strict=True))
    rows = f"SELECT {listed}, label AS cluster FROM cells POSITIONAL JOIN labels"
    database.execute(f"COPY ({rows}) TO {literal(str(path))} ({options})")
    return notes


def _count(database: Database, condition: str) -> int:
    return int(database.sql(f"SELECT count(*) FROM cells WHERE {condition}").fetchall()[0][0])


def _narrowed(database: Database, cell: str, column: Column) -> str:
    """A text file's column as numbers, where that loses nothing."""
    if column.kind != Kind.NUMERIC:
        return cell
    if not _count(database, f"try_cast({cell} AS BIGINT)::VARCHAR IS DISTINCT FROM {cell}"):
        return f"{cell}::BIGINT"
    cast = f"try_cast({cell} AS DOUBLE)"
    plain = database.sql(f"SELECT coalesce({cast}, 'NaN') AS value FROM cells").fetchnumpy()["value"]
    same = np.array_equal(plain, column.values, equal_nan=True) and not (abs(plain) >= 2**53).any()
    lost = _count(database, f"{cell} IS NOT NULL AND {cast} IS NULL")
    return cast if same and not lost else cell


def _is_formula(text: str) -> str:
    return f"regexp_matches({text}, {_FORMULA}) AND NOT regexp_full_match({text}, {_HARMLESS})"


def _defused(
    database: Database, source: Source, names: list[str], cells: list[str]
) -> tuple[list[str], list[str], int]:
    """The names and cells with an apostrophe before each formula, and the number of formulas."""
    tests = ", ".join(_is_formula(literal(name)) for name in names)
    risky = database.sql(f"SELECT {tests}").fetchall()[0]
    names = ["'" + name if formula else name for name, formula in zip(names, risky, strict=True)]
    cells, total = list(cells), sum(risky)
    for at, column in enumerate(source.table.typed):
        text = f"{cells[at]}::VARCHAR"
        numeric = column.kind == Kind.NUMERIC and column.name not in source.findings.doubts
        if not numeric and (count := _count(database, _is_formula(text))):
            cells[at] = f"CASE WHEN {_is_formula(text)} THEN '''' || {text} ELSE {text} END"
            total += count
    return names, cells, total
