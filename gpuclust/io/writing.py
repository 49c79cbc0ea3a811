"""The input's rows with their labels."""

import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

import duckdb
import numpy as np

from gpuclust.data.database import Database, cause, connect, connect_frugally, identifier, literal
from gpuclust.data.sources.parquet_files import PARQUET_SUFFIXES, Listing
from gpuclust.frames.columns import Column, Kind
from gpuclust.io.reading import Source, unique_names
from gpuclust.outputs import atomic_write
from gpuclust.timing import phase

_FORMULA = literal(r"^(\s*[-=+@]|[\t\r])")
_HARMLESS = literal(r"\s*[-+]\p{Sc}?[0-9.,' ]*([eE][-+]?[0-9]+)?\s*[%\p{Sc}]?\s*")
Part = tuple[Source | None, Mapping[str, np.ndarray]]  # some rows, and their added columns
_Tally = tuple[list[str], int, int]  # notes, and the formulas among the names and among the cells


def needs_cells(path: Path | None) -> bool:
    """Whether the parts that go to `path` need their `Source`."""
    return path is not None and path.suffix.lower() != ".npy"


def write_labelled(path: Path, source: Source, added: Mapping[str, np.ndarray]) -> list[str]:
    """Write the rows with the `added` columns, and give notes on what differs from the input."""
    return write_parts(path, len(added["cluster"]), [(source, added)])


def write_parts(path: Path, n_rows: int, parts: Iterable[Part]) -> list[str]:
    """The same for `n_rows` rows that come a part at a time, of which one is held at once."""
    with phase("write"), atomic_write(path) as draft:
        if not needs_cells(path):
            _write_labels(draft, n_rows, parts)
            return []
        try:
            tallies = (_write_parquet if draft.suffix in PARQUET_SUFFIXES else _write_text)(draft, parts)
        except duckdb.Error as error:
            raise OSError(f"{path} cannot be written. {cause(error)}") from None
    notes, n_formulas, _ = tallies[0]
    if n_formulas := n_formulas + sum(count for *_, count in tallies):
        notes.append(f"{n_formulas:,} cell(s) that a spreadsheet would run got a leading apostrophe.")
    return notes


def _write_labels(path: Path, n_rows: int, parts: Iterable[Part]) -> None:
    with path.open("wb") as file:
        for _, added in parts:
            if not file.tell():
                header = np.lib.format.header_data_from_array_1_0(added["cluster"])
                np.lib.format.write_array_header_1_0(file, header | {"shape": (n_rows,)})
            file.write(added["cluster"].tobytes())


def _write_text(path: Path, parts: Iterable[Part]) -> list[_Tally]:
    """DuckDB cannot append, so later parts go through a file of their own."""
    later = path.with_stem("part")
    tallies = list[_Tally]()
    for source, added in parts:
        tallies.append(_write_table(later if tallies else path, source, added, not tallies))
        if len(tallies) > 1:
            with later.open("rb") as part, path.open("ab") as whole:
                shutil.copyfileobj(part, whole)
    return tallies


def _write_parquet(path: Path, parts: Iterable[Part]) -> list[_Tally]:
    """Each part becomes a file, and then a row group of the whole."""
    files = list[Path]()
    tallies = []
    longest = 0
    for source, added in parts:
        files.append(path.with_stem(f"part{len(files)}"))
        tallies.append(_write_table(files[-1], source, added))
        longest = max(longest, len(added["cluster"]))
    if len(files) == 1:
        files[0].replace(path)
        return tallies
    with connect_frugally() as database:  # with one thread, as each would hold several row groups
        rows = Listing(path.name, files, False).table()
        options = f"FORMAT parquet, ROW_GROUP_SIZE {longest}"
        database.execute(f"COPY (FROM {rows}) TO {literal(str(path))} ({options})")
    return tallies


def _write_table(
    path: Path, source: Source | None, added: Mapping[str, np.ndarray], header: bool = True
) -> _Tally:
    assert source is not None
    database = source.database or connect()
    notes = []
    in_names = 0
    in_cells = 0
    if source.array is not None:
        native = np.float32 if source.array.dtype.char == "e" else source.array.dtype.newbyteorder("=")
        by_column = np.ascontiguousarray(source.array.T, native)
        database.register("cells", {f"c{at}": values for at, values in enumerate(by_column)})
    extra = [_registered(f"a{at}", values) for at, values in enumerate(added.values())]
    database.register("added", {f"a{at}": values for at, (values, _) in enumerate(extra)})
    names = list(source.names)
    taken = {name.casefold() for name in added}
    for at, name in enumerate(names):
        if name.casefold() in taken:
            names[at] = unique_names([*names, f"{name}_input"])[-1]
            notes.append(f"The input's column {name!r} is kept as {names[at]!r}.")
    cells = [f"c{at}" for at in range(len(names))]
    if path.suffix in PARQUET_SUFFIXES:
        options = "FORMAT parquet"
        if source.layout:
            cells = [_narrowed(database, *pair) for pair in zip(cells, source.table.typed, strict=True)]
    else:
        commas = source.layout and source.layout.decimal == ","
        separator = "\t" if path.suffix == ".tsv" else ";" if commas else ","
        options = f"FORMAT csv, HEADER {header}, DELIMITER {literal(separator)}"
        names, cells, in_names, in_cells = _defused(database, source, names, cells)
    cells += [cell for _, cell in extra]
    listed = ", ".join(
        f"{cell} AS {identifier(name)}" for cell, name in zip(cells, [*names, *added], strict=True)
    )
    rows = f"SELECT {listed} FROM cells POSITIONAL JOIN added"
    database.execute(f"COPY ({rows}) TO {literal(str(path))} ({options})")
    return notes, in_names, in_cells


def _registered(cell: str, values: np.ndarray) -> tuple[np.ndarray, str]:
    """An added column as numbers for DuckDB, and the cell that reads it. NaN and blank text are NULL."""
    if values.dtype.kind == "U":
        words, codes = np.unique(values, return_inverse=True)
        return codes, f"nullif([{', '.join(map(literal, words.tolist()))}][{cell} + 1], '')"
    return values, f"nullif({cell}, 'NaN')" if values.dtype.kind == "f" else cell


def _count(database: Database, condition: str) -> int:
    return int(database.sql(f"SELECT count(*) FROM cells WHERE {condition}").fetchall()[0][0])


def _narrowed(database: Database, cell: str, column: Column) -> str:
    """A text file's column as numbers, where that loses nothing."""
    if column.kind != Kind.NUMERIC:
        return cell
    altered = f"try_cast({cell} AS BIGINT)::VARCHAR IS DISTINCT FROM {cell}"
    if not database.sql(f"SELECT 1 FROM cells WHERE {altered} LIMIT 1").fetchall():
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
) -> tuple[list[str], list[str], int, int]:
    """The names and cells with an apostrophe before each formula, and the formulas among each."""
    tests = ", ".join(_is_formula(literal(name)) for name in names)
    risky = database.sql(f"SELECT {tests}").fetchall()[0]
    names = ["'" + name if formula else name for name, formula in zip(names, risky, strict=True)]
    cells = list(cells)
    total = 0
    unread = source.skipped or source.options.na  # such cells may hold anything
    for at, name in enumerate(source.names):
        text = f"{cells[at]}::VARCHAR"
        numeric = name in source.embeddings or (
            source.table[name].kind == Kind.NUMERIC and not unread and name not in source.findings.doubts
        )
        if not numeric and (count := _count(database, _is_formula(text))):
            cells[at] = f"CASE WHEN {_is_formula(text)} THEN '''' || {text} ELSE {text} END"
            total += count
    return names, cells, sum(risky), total
