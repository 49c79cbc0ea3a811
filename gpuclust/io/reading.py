"""Files as typed tables, with their cells kept as written."""

import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import duckdb
import numpy as np

from gpuclust.backend.protocol import on_host
from gpuclust.data.arrays import as_array, as_floats
from gpuclust.data.database import NUMBER, Database, cause, connect
from gpuclust.data.sources.scans import NpyScan
from gpuclust.frames.columns import BOOLEAN_LEVELS, Column, Kind, Table, names_of, position, read_columns
from gpuclust.io import numbers
from gpuclust.io.csv_dialect import Layout
from gpuclust.io.loading import Loaded, load
from gpuclust.io.options import LAST, ReadOptions
from gpuclust.io.totals import check_margins
from gpuclust.io.type_inference import Cells, Findings


@dataclass(frozen=True)
class Source:
    """A file's rows. `database` holds a table's cells as `cells(c0, c1, ...)`; `array` holds a .npy's."""

    table: Table  # in which a list column `v` is spread over v[0], v[1], ...
    names: list[str]  # the file's own columns
    options: ReadOptions = field(default_factory=ReadOptions)
    findings: Findings = field(default_factory=Findings)
    database: Database | None = None
    layout: Layout | None = None
    array: np.ndarray | None = None
    embeddings: dict[str, np.ndarray] = field(default_factory=dict)
    nested: Collection[str] = ()  # columns of other lists and of structs, which are read as empty
    skipped: Collection[int] = ()  # rows that are read as empty
    rows: np.ndarray | None = None  # if these are only some of the file's rows, which
    counts: Mapping[str, int] = field(default_factory=dict)  # in a sample, each column's values in all rows

    def in_file(self, rows: Any) -> Any:
        """Where in the file these of its rows are."""
        return rows if self.rows is None else self.rows[rows]

    def own(self, in_file: Any) -> Any:
        """The reverse."""
        return in_file if self.rows is None else np.searchsorted(self.rows, in_file)

    def written(self, name: str, rows: Sequence[int]) -> list[str]:
        """A column's cells in these rows, as the file wrote them."""
        assert self.database is not None
        cell = f"coalesce(c{self.names.index(name)}::VARCHAR, '')"
        listed = ", ".join(map(str, rows))
        cells = dict(
            self.database.sql(f"SELECT rowid, {cell} FROM cells WHERE rowid IN ({listed})").fetchall()
        )
        return [cells[row] for row in rows]

    def parts(self, name: str) -> list[str]:
        """The columns of `table` that a column of the file gives."""
        return _part_names(name, self.embeddings[name]) if name in self.embeddings else [name]


def read_table(
    path: str | os.PathLike[str],
    *,
    header: bool | None = None,
    decimal: str | None = None,
    categorical: Collection[str] = (),
    encoding: str | None = None,
    na: Collection[str] = (),
    skip_rows: Collection[int | str] = (),
    keep_totals: bool = False,
    sheet: str | None = None,
) -> Table:
    """The typed columns of a CSV, TSV (also gzipped), xlsx, Parquet or .npy file, or of a Parquet folder.

    An ambiguous file raises ValueError, naming the row, the column and the option that settles it.

    Parameters
    ----------
    header : whether the first row holds names; by default, judged from the file
    decimal : "." or ","; by default, judged from the file
    categorical : columns to keep as text
    encoding : that of a text file; by default, UTF-8
    na : the words that are missing in every column, and "column=word" for one column only
    skip_rows : data rows to leave out, counted from 1, and "last"
    keep_totals : whether to take as data a row that looks like totals or a footnote
    sheet : the name of a workbook's sheet; by default, the first that is more than a cover
    """
    categorical, na = ([given] if isinstance(given, str) else given for given in (categorical, na))
    options = ReadOptions(header, decimal, categorical, encoding, na, skip_rows, keep_totals, sheet)
    source = read_source(Path(path), options)
    for doubt in source.findings.doubts.values():
        raise ValueError(doubt)
    if not source.skipped:
        return source.table
    return source.table.take(np.delete(np.arange(len(source.table)), list(source.skipped)))


def read_source(path: Path, options: ReadOptions) -> Source:
    return typed_source(load(path, options))


def memory_source(rows: Any, options: ReadOptions) -> Source:
    """A data frame, read as a Parquet file of it would be, or an array."""
    names = names_of(rows)
    options = options._replace(skip_rows=())
    if names is None:
        return _array_source(on_host(as_array(rows)), "X", options)
    if not len(rows):
        raise ValueError("The table has column names but no rows.")
    database = connect()
    aliases = ", ".join(f"c{at}" for at in range(len(names)))
    try:
        database.register("frame", rows.to_dict() if isinstance(rows, Table) else rows)
        database.execute(f"CREATE TABLE cells AS FROM frame AS given({aliases})")
    except duckdb.Error as error:
        raise ValueError(f"The {type(rows).__name__} cannot be read. {cause(error)}") from None
    return typed_source(Loaded(Path(), options, database, names))


def typed_source(loaded: Loaded) -> Source:
    database = loaded.database
    options = loaded.options
    if database is None:
        return _read_array(loaded)
    names = unique_names(loaded.names)
    findings = Findings(list(loaded.notes))
    sql = {name: f"c{at}" for at, name in enumerate(names)}
    skipped = _skip(loaded, database, list(sql.values()), findings)
    decimal = loaded.layout.decimal if loaded.layout else options.decimal or "."
    cells = Cells(database, sql, _na_by_column(names, options.na), decimal, findings, loaded.rows is not None)
    stored = dict(zip(names, map(str, database.table("cells").types), strict=False))
    lists = [name for name in names if re.fullmatch(rf"{NUMBER}\[\d*\]", stored[name])]
    found = {name: _vectors(cells, name, stored[name], loaded.widths.get(name.casefold())) for name in lists}
    embeddings = {name: rows for name, rows in found.items() if rows is not None}
    simple = {name: stored[name] for name in names if name not in embeddings}
    typed = _typed(cells, simple, loaded)
    if loaded.layout and not options.keep_totals:
        check_margins(Table(tuple(typed[name] for name in names)), findings)
    columns: list[Column] = []
    for name in names:
        columns += _spread(name, embeddings[name]) if name in embeddings else [typed[name]]
    table = Table(tuple(columns))
    nested = [name for name in simple if _is_nested(stored[name])]
    source = Source(table, names, options, findings, database, loaded.layout)
    return replace(source, embeddings=embeddings, nested=nested, skipped=skipped, rows=loaded.rows)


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
    return [folded.get(name.strip().casefold()) or names[position(names, name)] for name in asked]


def rows_to_skip(
    asked: Collection[int | str], count: Callable[[], int], last_filled: Callable[[], int], notes: list[str]
) -> list[int]:
    """The rows that --skip-rows means, from 0. A note on them is added."""
    rows = set()
    for row in asked:
        last = last_filled() if row == LAST else count()
        number = last if row == LAST else row
        if not isinstance(number, int) or not 1 <= number <= last:
            raise ValueError(f"--skip-rows takes data rows from 1 to {last}, or {LAST}, and not {row!r}.")
        rows.add(number - 1)
    if rows:
        notes.append(f"Skipped data row(s) {', '.join(str(row + 1) for row in sorted(rows))}.")
    return sorted(rows)


def last_filled_row(database: Database) -> int:
    """Counted from 1, and 0 if all are empty."""
    cells = ", ".join(f"{cell}::VARCHAR" for cell in database.table("cells").columns)
    query = f"SELECT coalesce(max(rowid) + 1, 0) FROM cells WHERE trim(concat({cells})) != ''"
    return int(database.sql(query).fetchall()[0][0])


def _skip(loaded: Loaded, database: Database, cells: list[str], findings: Findings) -> list[int]:
    """Make the view `data`, and give the rows that are empty in it. Rows keep their numbers."""
    rows = loaded.skipped
    if rows is None:
        rows = rows_to_skip(
            loaded.options.skip_rows,
            lambda: database.sql("SELECT count(*) FROM cells").fetchall()[0][0],
            lambda: last_filled_row(database),
            findings.notes,
        )
    if rows:
        cells = [f"if(rowid IN ({', '.join(map(str, rows))}), NULL, {cell}) AS {cell}" for cell in cells]
    listed = ", ".join(cells)
    database.execute(f"CREATE OR REPLACE TEMP VIEW data AS SELECT rowid AS place, {listed} FROM cells")
    return rows


def split_na(given: str) -> tuple[str | None, str]:
    """The column that a word for missing is meant for, if only one, and the word."""
    name, equals, word = given.partition("=")
    return (name, word.strip()) if name and equals else (None, given.strip())


def _na_by_column(names: list[str], na: Collection[str]) -> dict[str, list[str]]:
    words: dict[str, list[str]] = {name: [] for name in names}
    for only, word in map(split_na, na):
        for name in matching(names, [only]) if only else names:
            words[name].append(word)
    return words


def _without(column: Column, words: Collection[str]) -> Column:
    """With the numbers among `words` missing, however the cells spell them."""
    sentinels = [number.value for word in words if (number := numbers.parse(word))]
    if column.kind != Kind.NUMERIC or not sentinels:
        return column
    hit = np.isin(column.stored, np.array(sentinels, column.stored.dtype))
    return replace(column, stored=np.where(hit, np.nan, column.stored))


def _typed(cells: Cells, stored: dict[str, str], loaded: Loaded) -> dict[str, Column]:
    options = loaded.options
    findings = cells.findings
    categorical = matching(list(cells.sql), options.categorical)
    free = [name for name in stored if name not in categorical]
    typed = _native(cells, {name: stored[name] for name in free})
    texts = [name for name in free if stored[name] == "VARCHAR"]
    if not loaded.layout:  # digits that a Parquet file stores as text are codes
        tests = [
            f"coalesce(bool_and(regexp_full_match({cells.sql[name]}, '[0-9]*')), true)" for name in texts
        ]
        judged = zip(texts, cells.fetch(tests), strict=True)
        texts = [name for name, (coded,) in judged if not coded or name.casefold() in loaded.numeric]
    typed |= cells.plain_numbers(texts)
    typed |= {name: column for name in texts if name not in typed and (column := cells.as_numbers(name))}
    everywhere = {word for only, word in map(split_na, options.na) if only is None}
    findings.missing_text = everywhere or findings.missing_words
    for name in stored:
        if name not in typed:
            dates = cells.as_dates(name) if name in texts else None
            typed[name] = dates or cells.as_levels(name, name in categorical)
    for where, words in (
        ("every column", findings.missing_text - {""}),
        ("numeric columns", findings.missing_words - findings.missing_text),
    ):
        if words:
            findings.notes.append(f"Read as missing in {where}: {', '.join(map(repr, sorted(words)))}.")
    return {name: _without(column, cells.na[name]) for name, column in typed.items()}


def _is_nested(stored: str) -> bool:
    return stored.endswith(("]", ")")) and not re.fullmatch(rf"{NUMBER}|ENUM.*\)", stored)


def _native(cells: Cells, stored: dict[str, str]) -> dict[str, Column]:
    """The columns whose type the file itself gives."""
    plans = {}
    for name, kept in stored.items():
        cell = cells.sql[name]
        if _is_nested(kept):
            plans[name] = Kind.NUMERIC, "NULL::DOUBLE"
        elif kept.startswith(("DATE", "TIMESTAMP")):
            plans[name] = Kind.DATE, f"epoch({cell})"
        elif kept == "BOOLEAN":
            plans[name] = Kind.BINARY, f"{cell}::DOUBLE"
        elif re.fullmatch(NUMBER, kept):
            plans[name] = Kind.NUMERIC, cell if kept == "FLOAT" else f"{cell}::DOUBLE"
    fetched = cells.fetch([f"coalesce({value}, 'NaN')" for _, value in plans.values()])
    typed = {}
    for (name, (kind, _)), values in zip(plans.items(), fetched, strict=True):
        if np.isinf(values).any():
            cells.findings.doubt(name, int(np.isinf(values).argmax()), "infinity. Mend it, or pass --ignore.")
        typed[name] = Column(name, kind, values, BOOLEAN_LEVELS if kind == Kind.BINARY else ())
    return typed


def _vectors(cells: Cells, name: str, stored: str, known: int | None) -> np.ndarray | None:
    """A column of lists as a matrix, if most have one length, or if there are none and it is `known`.

    A row without a list is all NaN.
    """
    cell = cells.sql[name]
    work = "FLOAT" if stored.startswith("FLOAT") else "DOUBLE"
    (lengths,) = cells.fetch([f"coalesce(len({cell}), 0)"])
    counts = np.bincount(lengths, minlength=2)[1:]
    width = int(counts.argmax()) + 1 if counts.any() else known or 0
    if width < 2 or counts.max() < 0.9 * counts.sum():
        return None
    full = lengths == width
    if (odd := ~full & (lengths > 0)).any():
        cause = f"it has {lengths[odd][0]} values, and other rows have {width}."
        cells.findings.doubt(name, int(odd.argmax()), f"{cause} Pass --skip-rows {odd.argmax() + 1}.")
    (flat,) = cells.fetch([f"coalesce(unnest({cell})::{work}, 'NaN')"], f"WHERE len({cell}) = {width}")
    if full.all():
        return flat.reshape(-1, width)
    rows = np.full((len(full), width), np.nan, flat.dtype)
    rows[full] = flat.reshape(-1, width)
    return rows


def _part_names(name: str, rows: np.ndarray) -> list[str]:
    return [f"{name}[{at}]" for at in range(rows.shape[1])]


def _spread(name: str, rows: np.ndarray) -> list[Column]:
    return [Column(part, Kind.NUMERIC, rows[:, at]) for at, part in enumerate(_part_names(name, rows))]


def _read_array(loaded: Loaded) -> Source:
    array = NpyScan(loaded.path).array
    array = np.array(array) if loaded.rows is None else array[loaded.rows]
    return replace(_array_source(array, loaded.path.name, loaded.options), rows=loaded.rows)


def _array_source(array: np.ndarray, name: str, options: ReadOptions) -> Source:
    table = read_columns(as_floats(array, name))
    na = _na_by_column(table.columns, options.na)
    table = replace(table, typed=tuple(_without(column, na[column.name]) for column in table.typed))
    table = read_columns(table, matching(table.columns, options.categorical))
    return Source(table, table.columns, options, array=array)
