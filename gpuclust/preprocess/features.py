"""From a file's rows to what an algorithm is given, in a form that next month's file can follow."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from scipy.sparse import csr_matrix

from gpuclust import parameters
from gpuclust.data.arrays import as_floats
from gpuclust.distance.gower import Gower
from gpuclust.errors import CellError, rows_numbered
from gpuclust.frames.columns import Column, Kind, Schema, Table, conform, read_columns
from gpuclust.frames.encoding import SCALES, TableEncoder
from gpuclust.io.loading import WORKBOOK_SUFFIXES, load
from gpuclust.io.options import LAST, ReadOptions, Selection
from gpuclust.io.reading import Source, matching, split_na, unique_names
from gpuclust.io.type_inference import level_key
from gpuclust.preprocess import documents
from gpuclust.preprocess.column_selection import choose_columns, choose_text

# either: Gower if there are categories or gaps. raw: the cells as they are, of the rows without a gap.
Form = Literal["matrix", "gower", "either", "raw"]


@dataclass(frozen=True)
class Preparation:
    """The fitted steps from a file to features.

    A model file holds these fields, so a new one needs a default.
    """

    options: ReadOptions  # for the next file
    columns: list[str]  # those of the file that are used
    schema: Schema  # the same, with each embedding spread out
    logs: dict[str, float]  # by column, the unit u of log(1 + x / u)
    weights: dict[str, float]
    scale: str
    whole_rows: bool  # whether the columns are all those of an array, whose names are only positions
    gower: bool
    encoder: TableEncoder | None  # None under Gower, and for vectors that are used as they are
    raw: bool = False
    vocabulary: documents.Vocabulary | None = None  # if the one column holds documents

    @classmethod
    def of_column(cls, column: Column) -> Self:
        """Steps that only read one column, with the same levels."""
        return cls(ReadOptions(), [column.name], Table((column,)).schema, {}, {}, "none", False, True, None)

    def options_for(self, path: Path, **changes: Any) -> ReadOptions:
        """How to read another file as the first was, but for `changes`."""
        suffix = path.suffix.lower()
        options = self.options
        options = options if suffix in WORKBOOK_SUFFIXES else options._replace(sheet=None)
        options = options._replace(skip_rows=()) if suffix == ".npy" else options
        return options._replace(**changes)

    def read(self, path: Path, **changes: Any) -> Source:
        """Another file, under `options_for` it."""
        loaded = load(path, self.options_for(path, **changes))
        if loaded.database:
            self.require(unique_names(loaded.names))
        return documents.source_with_text(loaded, self.columns[0] if self.vocabulary else None)

    def require(self, names: list[str]) -> None:
        known = {name.casefold() for name in names}
        if absent := [name for name in self.columns if name.casefold() not in known]:
            raise ValueError(f"The table lacks columns that the model needs: {', '.join(map(repr, absent))}.")

    def apply(self, source: Source) -> "Features":
        """The features of other rows. Columns are matched by name, and levels by any spelling."""
        self.require(source.names)
        names = matching(source.names, self.columns)
        if self.vocabulary:
            texts = documents.texts_in(source, names[0])
            return _of_documents(self, texts, self.vocabulary.rows(texts), {})
        for name in names:
            if name in source.findings.doubts:
                raise ValueError(source.findings.doubts[name])
        found = [source.table[part] for name in names for part in source.parts(name)]
        whole_array = source.array is not None and self.whole_rows
        if (width := len(source.names if whole_array else found)) != len(self.schema.types):
            raise ValueError(
                f"The file's rows have {width} values; the model needs {len(self.schema.types)}."
            )
        typed = []
        unseen = {}
        for column, (name, _, levels) in zip(found, self.schema.types, strict=True):
            column = _respelt(replace(column, name=name), levels)
            if levels and (new := set(column.levels) - set(levels)):
                unseen[name] = new
            typed.append(column)
        table = conform(Table(tuple(typed)), self.schema)
        return Features(self, *_observed(source, names, table, self.raw), {}, unseen)


@dataclass(frozen=True)
class Features:
    """The columns in use, for the rows that have a value in one of them."""

    preparation: Preparation
    table: Table  # typed, in the original units
    observed: np.ndarray  # for each row of the file, whether it is in `table`
    vectors: np.ndarray | None  # `table` as the file held it, if that was one array without gaps
    left_out: dict[str, str]  # the reason, by column
    unseen: dict[str, set[str]]  # by column, the levels that were not there at fit
    sparse_rows: csr_matrix | None = None  # of documents, for which `table` holds only row numbers
    n_empty: int = 0  # documents

    @cached_property
    def logged(self) -> Table:
        """`table` after --log."""
        logs = self.preparation.logs
        typed = (
            replace(c, stored=logged(c.stored, logs[c.name])) if c.name in logs else c
            for c in self.table.typed
        )
        return Table(tuple(typed))

    @cached_property
    def rows(self) -> Table | np.ndarray | csr_matrix:
        """The estimator's input: the typed table if the metric reads categories, or else a matrix."""
        if self.sparse_rows is not None:
            return self.sparse_rows
        if self.preparation.gower or (self.preparation.raw and any(c.levels for c in self.table.typed)):
            return self.logged
        if self.preparation.encoder:
            return self.preparation.encoder.transform(self.logged)
        return np.asarray(self.table) if self.vectors is None else self.vectors

    @property
    def gower(self) -> Gower | None:
        """The metric that goes with `rows`, if they are a table."""
        ordinal = {c.name: list(c.levels) for c in self.table.typed if c.kind == Kind.ORDINAL}
        return (
            Gower(self.preparation.weights or None, ordinal=ordinal or None)
            if self.preparation.gower
            else None
        )

    @contextmanager
    def located(self, numbers: Sequence[int] | np.ndarray | None = None) -> Iterator[None]:
        """For work on `rows`: a `CellError` gets its place among all rows read, and its column's name.

        For work on other rows with the same columns, `numbers` are their places.
        """
        try:
            yield
        except CellError as error:
            if isinstance(error.column, int) and self.sparse_rows is None:
                encoder = self.preparation.encoder
                names = encoder.get_feature_names_out() if encoder else self.table.columns
                error.column = names[error.column]
            with rows_numbered(np.flatnonzero(self.observed) if numbers is None else numbers):
                raise

    def part(self, rows: np.ndarray | slice) -> Self:
        """As if the file had only these rows."""
        wanted = np.zeros(len(self.observed), bool)
        wanted[rows] = True
        own = np.flatnonzero(wanted[self.observed])
        vectors, sparse = (None if each is None else each[own] for each in (self.vectors, self.sparse_rows))
        table = self.table.take(own)
        observed = self.observed[wanted]
        return replace(self, table=table, observed=observed, vectors=vectors, sparse_rows=sparse)

    def spread(self, values: np.ndarray, fill: Any) -> np.ndarray:
        """A value for each row of `table`, as one for each row of the file."""
        result = np.full(len(self.observed), fill, values.dtype)
        result[self.observed] = values
        return result

    def gaps(self) -> dict[str, int]:
        """For each column with gaps that `rows` fills, how many there are."""
        columns = self.table.typed if self.preparation.encoder else ()
        return {c.name: count for c in columns if (count := int(np.count_nonzero(c.missing)))}

    def imputed(self) -> dict[str, tuple[int, str]]:
        """The same, with what stands in their place."""
        return {name: (count, _filling(self.table[name])) for name, count in self.gaps().items()}


def prepare(source: Source, selection: Selection, form: Form = "matrix") -> Features:
    """Choose the columns and rows, and fit the steps. Columns come in the order of `selection.columns`."""
    if selection.text is not None:
        return _prepare_documents(source, selection)
    names, left_out = choose_columns(source, selection)
    raw = form == "raw"
    as_vectors = source.array is not None or all(name in source.embeddings for name in names)
    scale = selection.scale or ("none" if as_vectors else "standard")
    parameters.one_of("--scale", scale, (*SCALES, "none"))
    table = Table(tuple(source.table[part] for name in names for part in source.parts(name)))
    for name, levels in (selection.ordinal or {}).items():
        table = _ranked(table, _used("--ordinal", source, names, name), levels)
    table, observed, vectors = _observed(source, names, table, raw)
    if not len(table):
        raise ValueError(f"No row has a value in {', '.join(map(repr, names))}.")
    weights = {
        part: parameters.non_negative(f"--weight {name}", weight)
        for name, weight in (selection.weights or {}).items()
        for part in source.parts(_used("--weight", source, names, name))
    }
    logs = _log_units(source, names, table, selection.log)
    mixed = (c.kind.has_levels or c.missing.any() for c in table.typed)
    gower = form == "gower" or (form == "either" and not as_vectors and any(mixed))
    options = _for_next_file(source, names, table)
    scale = "range" if gower else scale
    whole_rows = source.array is not None and not left_out
    steps = Preparation(options, names, table.schema, logs, weights, scale, whole_rows, gower, None, raw)
    features = Features(steps, table, observed, vectors, left_out, {})
    if gower or raw or (vectors is not None and scale == "none" and not weights and not logs):
        return features
    with features.located():
        encoder = TableEncoder(None if scale == "none" else scale, weights or None).fit(features.logged)
    return replace(features, preparation=replace(steps, encoder=encoder))


def _prepare_documents(source: Source, selection: Selection) -> Features:
    name, left_out = choose_text(source, selection)
    texts = documents.texts_in(source, name)
    vocabulary, rows = documents.learn(texts, name)
    options = _for_next_file(source, [name], Table((source.table[name],)))
    options = options._replace(na=documents.missing_words(source, name))
    schema = Schema((), True)  # its levels would be the documents themselves
    steps = Preparation(options, [name], schema, {}, {}, "none", False, False, None, vocabulary=vocabulary)
    return _of_documents(steps, texts, rows, left_out)


def _of_documents(
    steps: Preparation, texts: list[str], rows: csr_matrix, left_out: dict[str, str]
) -> Features:
    observed = rows.getnnz(axis=1) > 0
    table = Table((Column(steps.columns[0], Kind.NUMERIC, np.flatnonzero(observed).astype(float)),))
    rows = rows if observed.all() else rows[observed]
    return Features(steps, table, observed, None, left_out, {}, rows, texts.count(""))


def check_places(features: Features) -> None:
    """Refuse what is not a latitude and a longitude in degrees, by the file's own row."""
    if len(features.table.typed) != 2:
        raise ValueError("--lat and --lon each take one column of degrees, which is not ignored or compared.")
    for option, column, limit in zip(("--lat", "--lon"), features.table.typed, (90, 360), strict=True):
        if column.kind != Kind.NUMERIC:
            raise ValueError(f"{option} needs degrees as numbers, and column {column.name!r} is not numbers.")
        if (beyond := abs(column.stored) > limit).any():
            row = np.flatnonzero(features.observed)[beyond.argmax()]
            raise CellError(
                row,
                column.name,
                f"holds {column.stored[beyond.argmax()]:g}",
                f"{option} takes degrees from -{limit} to {limit}. Are --lat and --lon swapped?",
            )


def logged(values: np.ndarray, unit: float) -> np.ndarray:
    """A logarithm that any later value has too, be it zero or negative."""
    return np.copysign(np.log1p(abs(values) / unit), values)


def log_unit(values: np.ndarray) -> float:
    """1, or less for small values, on which log(1 + x) would be a straight line."""
    sizes = abs(values[abs(values) > 0])
    return min(1.0, float(np.percentile(sizes, 1))) if len(sizes) else 1.0


def _used(option: str, source: Source, names: list[str], asked: str) -> str:
    (name,) = matching(source.names, [asked])
    if name not in names:
        raise ValueError(f"{option} names column {name!r}, which is not used.")
    return name


def _log_units(source: Source, names: list[str], table: Table, asked: Collection[str]) -> dict[str, float]:
    if list(asked) == ["all"] and "all" not in map(str.casefold, source.names):
        columns = [column for column in table.typed if column.kind == Kind.NUMERIC]
    else:
        columns = [
            table[part] for name in asked for part in source.parts(_used("--log", source, names, name))
        ]
    for column in columns:
        if column.kind != Kind.NUMERIC:
            raise ValueError(f"--log needs numbers, and column {column.name!r} is {column.kind}.")
    return {column.name: log_unit(column.stored) for column in columns}


def _respelt(column: Column, levels: Collection[str]) -> Column:
    spelt = {level_key(level): level for level in levels}
    # Whole numbers turn into floats in a data frame once one is missing.
    spelt = {
        key.removesuffix(".0") if key.endswith(".0") else f"{key}.0": level
        for key, level in spelt.items()
        if key.removesuffix(".0").isdecimal()
    } | spelt
    return replace(column, levels=tuple(spelt.get(level_key(level), level) for level in column.levels))


def _ranked(table: Table, name: str, levels: Collection[str]) -> Table:
    column = _respelt(read_columns(Table((table[name],)), [name])[name], levels)
    if strange := [code for code, level in enumerate(column.levels) if level not in levels]:
        row = np.argmax(column.stored == strange[0])
        raise CellError(int(row), name, f"holds {column.levels[strange[0]]!r}", "--ordinal lacks that level.")
    table = Table(tuple(column if other.name == name else other for other in table.typed))
    return read_columns(table, ordinal={name: list(levels)})


def _observed(
    source: Source, names: list[str], table: Table, whole: bool
) -> tuple[Table, np.ndarray, np.ndarray | None]:
    """The rows that have a value (all, if `whole`), which those are, and the file's array of them, if any."""
    observed = np.zeros(len(table), bool)
    vectors = None
    for column in table.typed:
        observed |= ~column.missing
        if observed.all():
            break
    for column in table.typed if whole else ():
        observed &= ~column.missing
    if source.array is not None and names == source.names and not source.options.na:
        vectors = None if any(column.levels for column in table.typed) else as_floats(source.array)
    elif len(names) == 1:
        vectors = source.embeddings.get(names[0])
    if not observed.all():
        table = table.take(observed)
        vectors = None if vectors is None else vectors[observed]
    return table, observed, None if vectors is None or np.isnan(vectors.min(initial=0)) else vectors


def _for_next_file(source: Source, names: list[str], table: Table) -> ReadOptions:
    """Options under which the same cells are categories and missing again, whatever else that file holds."""
    own = [
        given
        for given in source.options.na
        if (only := split_na(given)[0]) is None or matching(source.names, [only])[0] in names
    ]
    return source.options._replace(
        categorical=[column.name for column in table.typed if column.kind in (Kind.NOMINAL, Kind.ORDINAL)],
        na=sorted({"", *own, *source.findings.missing_text}) if source.database else own,
        skip_rows=[row for row in source.options.skip_rows if row in (1, LAST)],  # others are one file's
    )


def _filling(column: Column) -> str:
    if column.kind == Kind.NOMINAL:
        return "the share of each level"
    known = column.kind == Kind.NUMERIC
    return f"the median, {np.nanmedian(column.stored):g}" if known else "the median"
