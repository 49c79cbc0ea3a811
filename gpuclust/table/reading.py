"""CSV, TSV, Parquet and .npy files as typed tables, with their cells kept as written."""

import glob
import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import duckdb
import numpy as np

from gpuclust import parameters
from gpuclust.data.arrays import as_floats
from gpuclust.data.columns import BOOLEAN_LEVELS, Column, Kind, Table, position, read_columns
from gpuclust.table.cells import Findings, as_numbers, as_text
from gpuclust.table.database import Database, cause, connect, literal
from gpuclust.table.layout import Layout, find_layout
from gpuclust.table.margins import check_margins
from gpuclust.table.numbers import MISSING_WORDS

PARQUET_SUFFIXES = (".parquet", ".pq")
_TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".tab", ".data", "")
_TYPED_NUMBERS = ("TINYINT", "SMALLINT", "INTEGER", "BIGINT", "HUGEINT", "FLOAT", "DOUBLE", "DECIMAL")


class ReadOptions(NamedTuple):
    """What settles an ambiguous file."""

    header: bool | None = None
    decimal: str | None = None
    categorical: Collection[str] = ()


@dataclass(frozen=True)
class Source:
    """A file's rows. `database` holds a table's cells as `cells(c0, c1, ...)`; `array` holds a .npy's."""

    table: Table
    findings: Findings = field(default_factory=Findings)
    database: Database | None = None
    array: np.ndarray | None = None
    layout: Layout | None = None


def read_table(
    path: str | os.PathLike[str],
    *,
    header: bool | None = None,
    decimal: str | None = None,
    categorical: Collection[str] = (),
) -> Table:
    """The typed columns of a CSV, TSV, Parquet or .npy file, ready for `TableEncoder`.

    An ambiguous file raises ValueError, naming the row and column. `header` (whether the first row holds
    names), `decimal` ("." or ",") and `categorical` (columns to keep as text) settle it.
    """
    source = read_source(Path(path), ReadOptions(header, decimal, categorical))
    for doubt in source.findings.doubts.values():
        raise ValueError(doubt)
    return source.table


def read_source(path: Path, options: ReadOptions) -> Source:
    if options.decimal is not None:
        parameters.one_of("decimal", options.decimal, (".", ","))
    if not path.is_file():
        raise FileNotFoundError(f"{path} is a folder, not a file." if path.is_dir() else f"No file {path}.")
    suffix = path.suffix.lower()
    if suffix == ".npy":
        return _read_array(path, options)
    if suffix not in (*PARQUET_SUFFIXES, *_TEXT_SUFFIXES):
        raise ValueError(f"{path.name} is not a CSV, TSV, Parquet or .npy file. Save it as one of those.")
    database, findings = connect(), Findings()
    layout = None if suffix in PARQUET_SUFFIXES else find_layout(path, options.header, options.decimal)
    pattern = literal(glob.escape(str(path.resolve())))  # DuckDB takes patterns and URLs, not names
    try:
        names = (
            _load_text(database, pattern, layout, findings) if layout else _load_parquet(database, pattern)
        )
    except duckdb.Error as error:
        raise ValueError(f"{path.name} cannot be read. {_explained(error)}") from None
    if not database.sql("SELECT 1 FROM cells LIMIT 1").fetchall():
        raise ValueError(f"{path.name} has column names but no rows.")
    table = _typed(database, unique_names(names), layout, options, findings)
    check_margins(table, findings)
    return Source(table, findings, database, layout=layout)


def unique_names(names: Sequence[str]) -> list[str]:
    """Trimmed names that differ in more than case: blanks become x0, x1, ... and repeats get _2, _3, ..."""
    taken: dict[str, str] = {}
    for at, written in enumerate(names):
        name = stem = written.strip() or f"x{at}"
        copies = 1
        while name.casefold() in taken:
            copies += 1
            name = f"{stem}_{copies}"
        taken[name.casefold()] = name
    return list(taken.values())


def matching(names: list[str], asked: Collection[str]) -> list[str]:
    """The columns that a user means, whatever the letter case."""
    folded = {name.casefold(): name for name in names}
    return [names[position(names, folded.get(name.strip().casefold(), name))] for name in asked]


def _explained(error: duckdb.Error) -> str:
    text = cause(error)
    line = re.search(r"CSV Error on Line: (\d+)", text)
    if line and (counts := re.search(r"Expected Number of Columns: (\d+) Found: (\d+)", text)):
        side = "more" if int(counts[2]) > int(counts[1]) else "fewer"
        return f"Line {line[1]} has {side} cells than the table's {counts[1]} columns. Mend or delete it."
    if line and "Invalid unicode" in text:
        return f"Line {line[1]} is not UTF-8. Save the file as CSV in UTF-8."
    if "invalid state" in text:
        return "It mixes two kinds of line end, or has a stray quote. Save it again as CSV."
    return text


def _read_array(path: Path, options: ReadOptions) -> Source:
    try:
        with path.open("rb") as file:
            array = np.lib.format.read_array(file, allow_pickle=False)
    except ValueError as error:
        raise ValueError(f"{path.name} cannot be read as an array of numbers: {error}") from None
    array = array[:, None] if array.ndim == 1 else array
    table = read_columns(as_floats(array, path.name))
    return Source(read_columns(table, matching(table.columns, options.categorical)), array=array)


def _load_parquet(database: Database, pattern: str) -> list[str]:
    scan = f"read_parquet({pattern}, hive_partitioning = false)"
    names = database.sql(f"FROM {scan}").columns
    aliases = ", ".join(f"c{at}" for at in range(len(names)))
    database.execute(f"CREATE TABLE cells AS FROM {scan} AS file({aliases})")
    return names


def _load_text(database: Database, pattern: str, layout: Layout, findings: Findings) -> list[str]:
    columns = ", ".join(f"c{at}: 'VARCHAR'" for at in range(layout.width))
    database.execute(
        f"""CREATE TABLE cells AS FROM read_csv({pattern}, auto_detect = false, columns = {{{columns}}},
            delim = {literal(layout.separator)}, quote = '"', escape = '"', skip = {layout.skipped},
            header = {layout.names is not None}, strict_mode = true, hive_partitioning = false)"""
    )
    if layout.skipped:
        findings.notes.append(f"Skipped {layout.skipped} line(s) above the table.")
    if layout.names is None:
        findings.notes.append("The first row is read as data; pass --header if it holds column names.")
    names = list(layout.names or [""] * layout.width)
    while len(names) > 1 and not names[-1].strip():  # a separator that ends each line starts no column
        if database.sql(f"SELECT 1 FROM cells WHERE trim(c{len(names) - 1}) != '' LIMIT 1").fetchall():
            break
        names.pop()
    return names


def _typed(
    database: Database, names: list[str], layout: Layout | None, options: ReadOptions, findings: Findings
) -> Table:
    categorical = matching(names, options.categorical)
    decimal = layout.decimal if layout else options.decimal or "."
    typed: dict[str, Column] = {}
    texts: dict[str, list[str]] = {}
    for at, (name, stored) in enumerate(zip(names, database.table("cells").types, strict=False)):
        cell, forced = f"c{at}", name in categorical
        direct = not forced and (layout or str(stored) != "VARCHAR")
        if direct and (column := _direct(database, name, cell, str(stored), decimal, findings)):
            typed[name] = column
            continue
        cells = _fetch(database, f"coalesce({cell}::VARCHAR, '')").tolist()
        # Digits that a Parquet file stores as text are codes.
        coded = forced or (not layout and all(text.isdigit() for text in cells if text))
        if not coded and (column := as_numbers(name, cells, decimal, findings)):
            typed[name] = column
        else:
            texts[name] = cells
    typed |= {name: as_text(name, cells, findings, name in categorical) for name, cells in texts.items()}
    if findings.missing_words:
        findings.notes.append(f"Read as missing: {', '.join(map(repr, sorted(findings.missing_words)))}.")
    return Table(tuple(typed[name] for name in names))


def _direct(
    database: Database, name: str, cell: str, stored: str, decimal: str | None, findings: Findings
) -> Column | None:
    """The column, if its type or its plain spelling lets DuckDB convert it."""
    if stored == "VARCHAR":
        return _plain_numbers(database, name, cell, decimal, findings)
    if stored.endswith(("]", ")")) and not stored.startswith(("DECIMAL", "ENUM")):
        findings.doubt(name, 0, f"{stored} values cannot be clustered. Pass --ignore.")
        return Column(name, Kind.NUMERIC, _fetch(database, "'NaN'::DOUBLE"))
    if stored.startswith(("DATE", "TIMESTAMP")):
        return Column(name, Kind.DATE, _fetch(database, f"coalesce(epoch({cell}), 'NaN')"))
    if stored == "BOOLEAN" or stored.removeprefix("U").startswith(_TYPED_NUMBERS):
        values = _fetch(database, f"coalesce({cell}::{'FLOAT' if stored == 'FLOAT' else 'DOUBLE'}, 'NaN')")
        if np.isinf(values).any():
            findings.doubt(name, int(np.isinf(values).argmax()), "infinity. Mend it, or pass --ignore.")
        column = Column(name, Kind.NUMERIC, values)
        return replace(column, kind=Kind.BINARY, levels=BOOLEAN_LEVELS) if stored == "BOOLEAN" else column
    return None


def _plain_numbers(
    database: Database, name: str, cell: str, decimal: str | None, findings: Findings
) -> Column | None:
    """What `as_numbers` would give, much sooner, if every cell is missing or spelt as programs spell it."""
    odd = literal(r"^\s*[-+]?0\d+\s*$|_" + ("" if decimal == "." else r"|\."))
    plain = f"isfinite(try_cast({cell} AS DOUBLE)) AND NOT regexp_matches({cell}, {odd})"
    word = f"lower({cell}) IN ({', '.join(map(literal, MISSING_WORDS))})"
    cases = f"WHEN {plain} THEN {cell} WHEN {cell} IS NULL OR {word} THEN 'NaN' ELSE 'inf'"
    values = _fetch(database, f"CASE {cases} END::DOUBLE")
    if np.isinf(values).any() or np.isnan(values).all():
        return None
    if np.isnan(values).any():
        used = database.sql(f"SELECT DISTINCT {cell} FROM cells WHERE {word}").fetchall()
        findings.missing_words |= {text for (text,) in used}
    return Column(name, Kind.NUMERIC, values)


def _fetch(database: Database, expression: str) -> np.ndarray:
    return np.asarray(database.sql(f"SELECT {expression} AS value FROM cells").fetchnumpy()["value"])
