"""The decisions that turn a file into features.

Each is made from the exact statistics of the columns and from the one sample, so none depends on memory.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gpuclust import parameters
from gpuclust.errors import CellError
from gpuclust.frames.columns import Column, ColumnType, Kind, Schema, Table, read_columns
from gpuclust.frames.encoding import SCALES, encoder_from_statistics
from gpuclust.frames.statistics import ColumnStatistics
from gpuclust.io.chunks import Chunk, ChunkedFile
from gpuclust.io.names import matching, split_na
from gpuclust.io.options import LAST, ReadOptions, Selection
from gpuclust.preprocess import documents
from gpuclust.preprocess.column_selection import choose_columns, choose_text
from gpuclust.preprocess.features import Features, Form, Preparation, log_unit, respelt
from gpuclust.preprocess.sampling import draw_sample

_NO_ROWS = np.empty(0, np.int64)


@dataclass(frozen=True, kw_only=True)
class PreparedFile:
    """A file with its fitted steps. The rows that have values are the estimator's, and have indices there."""

    file: ChunkedFile
    preparation: Preparation
    left_out: dict[str, str]  # the reason, by column
    sample_chunk: Chunk
    sample: Features  # of that chunk
    unlabelled: np.ndarray  # the rising places in the file of the rows that lack values
    statistics: dict[str, ColumnStatistics]  # of the used columns after logarithms, where steps need them

    @property
    def n_labelled(self) -> int:
        return self.file.n_rows - len(self.unlabelled)

    @property
    def is_sampled(self) -> bool:
        return len(self.sample_chunk.rows) < self.file.n_rows

    @cached_property
    def extreme_rows(self) -> np.ndarray:
        """The places of the rows that hold the least and the greatest value of a used column."""
        known = {name: self.file.statistics[name] for name in self.preparation.columns} | self.statistics
        rows = [row for statistics in known.values() for row in statistics.extreme_rows]
        return np.setdiff1d(np.array(rows, np.int64), self.unlabelled)

    def indices_of(self, places: np.ndarray | int) -> np.ndarray:
        """For each place in the file, how many rows with values come before it."""
        return places - np.searchsorted(self.unlabelled, places)

    def places_of(self, indices: np.ndarray | int) -> np.ndarray:
        """The place in the file of each of the estimator's rows."""
        labelled_before = self.unlabelled - np.arange(len(self.unlabelled))
        return indices + np.searchsorted(labelled_before, indices, side="right")

    def features(self, places: np.ndarray) -> Features:
        """Of the rows at these rising places."""
        if np.array_equal(places, self.sample_chunk.rows):
            return self.sample
        return self.preparation.apply(self.file.take(places, self.preparation.columns))

    def sample_with(self, places: np.ndarray) -> Features:
        return self.features(np.union1d(self.sample_chunk.rows, places))

    def slices(self, rows: range) -> Iterator[Features]:
        """The features of one of the file's chunks."""
        return self.preparation.each_slice(self.file.chunk(rows, self.preparation.columns))

    def all_slices(self) -> Iterator[Features]:
        return (features for rows in self.file.ranges for features in self.slices(rows))


def prepare(file: ChunkedFile, selection: Selection, form: Form = "matrix", seed: int = 0) -> PreparedFile:
    """Choose the columns and rows, and fit the steps. Columns come in the order of `selection.columns`."""
    if selection.text is not None:
        return _prepare_documents(file, selection)
    sample = draw_sample(file, seed)
    names, left_out = choose_columns(file, sample, selection)
    as_vectors = file.is_array or all(map(file.is_embedding, names))
    scale = selection.scale or ("none" if as_vectors else "standard")
    parameters.one_of("--scale", scale, (*SCALES, "none"))
    schema = _schema(file, sample, names, selection)
    steps = Preparation(
        options=_for_next_file(file, names, schema),
        columns=names,
        schema=schema,
        logs={},
        weights=_weights(file, names, selection),
        scale=scale,
        whole_rows=file.is_array and not left_out,
        gower=False,
        encoder=None,
        raw=form == "raw",
    )
    unlabelled, has_gaps = _rows_without_values(file, steps)
    if len(unlabelled) == file.n_rows:
        raise ValueError(f"No row has a value in {', '.join(map(repr, names))}.")
    sample = _with_enough_values(file, sample, unlabelled, seed)
    features = steps.apply(sample)
    steps = replace(steps, logs=_log_units(file, names, features.table, selection.log))
    mixed = has_gaps or any(kind.has_levels for _, kind, _ in schema.types)
    if form == "gower" or (form == "either" and not as_vectors and mixed):
        steps = replace(steps, gower=True, scale="range")
    is_one_matrix = features.vectors is not None and not has_gaps
    as_they_are = steps.raw or (is_one_matrix and scale == "none" and not steps.weights and not steps.logs)
    statistics = (
        _statistics(file, steps, file.n_rows - len(unlabelled)) if steps.gower or not as_they_are else {}
    )
    if not (steps.gower or as_they_are):
        logged = replace(features, preparation=steps).logged
        with features.located():
            encoder = encoder_from_statistics(
                None if scale == "none" else scale, steps.weights or None, logged, list(statistics.values())
            )
        steps = replace(steps, encoder=encoder)
    return PreparedFile(
        file=file,
        preparation=steps,
        left_out=left_out,
        sample_chunk=sample,
        sample=replace(features, preparation=steps),
        unlabelled=unlabelled,
        statistics=statistics,
    )


def _prepare_documents(file: ChunkedFile, selection: Selection) -> PreparedFile:
    """A vocabulary is learnt from all documents, so they are all the sample."""
    name, left_out = choose_text(file, selection)
    chunk = file.take(np.arange(file.n_rows), [name])
    texts = documents.texts_in(chunk, name, file.options.na)
    vocabulary, rows = documents.learn(texts, name)
    schema = Schema((), named=True)  # its levels would be the documents themselves
    options = _for_next_file(file, [name], schema)
    steps = Preparation(
        options=options._replace(categorical=[name], na=documents.missing_words(file.options.na, name)),
        columns=[name],
        schema=schema,
        logs={},
        weights={},
        scale="none",
        whole_rows=False,
        gower=False,
        encoder=None,
        vocabulary=vocabulary,
    )
    features = steps.of_documents(chunk, texts, rows)
    return PreparedFile(
        file=file,
        preparation=steps,
        left_out=left_out,
        sample_chunk=chunk,
        sample=features,
        unlabelled=np.flatnonzero(~features.observed),
        statistics={},
    )


def check_places(prepared: PreparedFile) -> None:
    """Refuse what is not a latitude and a longitude in degrees."""
    if len(prepared.preparation.schema.types) != 2:
        raise ValueError("--lat and --lon each take one column of degrees, which is not ignored or compared.")
    features = prepared.sample_with(prepared.extreme_rows)
    for option, column, limit in zip(("--lat", "--lon"), features.table.typed, (90, 360), strict=True):
        if column.kind != Kind.NUMERIC:
            raise ValueError(f"{option} needs degrees as numbers, and column {column.name!r} is not numbers.")
        beyond = np.flatnonzero(abs(column.stored) > limit)
        if len(beyond):
            raise CellError(
                features.places[beyond[0]],
                column.name,
                f"holds {column.stored[beyond[0]]:g}",
                f"{option} takes degrees from -{limit} to {limit}. Are --lat and --lon swapped?",
            )


def _used(option: str, file: ChunkedFile, names: list[str], asked: str) -> str:
    (name,) = matching(file.names, [asked])
    if name not in names:
        raise ValueError(f"{option} names column {name!r}, which is not used.")
    return name


def _schema(file: ChunkedFile, sample: Chunk, names: list[str], selection: Selection) -> Schema:
    """The kind and the levels of each used column, over all rows."""
    types = {
        column.name: ColumnType(column.name, column.kind, column.levels)
        for column in sample.table(names).typed
    }
    for name in filter(file.is_open_text, names):
        levels = {level for chunk in file.chunks([name]) for level in chunk.column(name).levels}
        types[name] = ColumnType(name, Kind.NOMINAL, tuple(sorted(levels)))
    for asked, given in (selection.ordinal or {}).items():
        name = _used("--ordinal", file, names, asked)
        types[name] = _ordinal(file, name, given)
    return Schema(tuple(types.values()), named=True)


def _ordinal(file: ChunkedFile, name: str, levels: Sequence[str]) -> ColumnType:
    """The column with these levels, lowest first, if it has no others."""
    if file.is_embedding(name):
        raise ValueError(f"--ordinal needs a column of categories, and {name!r} holds lists.")
    for chunk in file.chunks([name]):
        column = respelt(read_columns(chunk.table([name]), [name])[name], levels)
        strange = [code for code, level in enumerate(column.levels) if level not in levels]
        rows = np.flatnonzero(np.isin(column.stored, strange))
        if len(rows):
            level = column.levels[int(column.stored[rows[0]])]
            raise CellError(chunk.rows[rows[0]], name, f"holds {level!r}", "--ordinal lacks that level.")
    empty = Table((Column(name, Kind.NOMINAL, np.empty(0)),))
    return read_columns(empty, ordinal={name: list(levels)}).schema.types[0]


def _weights(file: ChunkedFile, names: list[str], selection: Selection) -> dict[str, float]:
    return {
        part: parameters.non_negative(f"--weight {name}", weight)
        for name, weight in (selection.weights or {}).items()
        for part in file.parts(_used("--weight", file, names, name))
    }


def _log_units(
    file: ChunkedFile, names: list[str], sample: Table, asked: Collection[str]
) -> dict[str, float]:
    """The columns whose logarithms are taken, each with its unit."""
    if list(asked) == ["all"] and "all" not in map(str.casefold, file.names):
        columns = [column for column in sample.typed if column.kind == Kind.NUMERIC]
    else:
        columns = [sample[part] for name in asked for part in file.parts(_used("--log", file, names, name))]
    for column in columns:
        if column.kind != Kind.NUMERIC:
            raise ValueError(f"--log needs numbers, and column {column.name!r} is {column.kind}.")
    return {column.name: log_unit(column.stored) for column in columns}


def _rows_without_values(file: ChunkedFile, steps: Preparation) -> tuple[np.ndarray, bool]:
    """The places of the rows that get no label, and whether any other row has a gap."""
    gapped = file.gapped.intersection(steps.columns)
    if not gapped or (len(gapped) < len(steps.columns) and not steps.raw):
        return _NO_ROWS, bool(gapped)
    unlabelled = []
    has_gaps = False
    for chunk in file.chunks(steps.columns):
        features = steps.apply(chunk)
        unlabelled.append(chunk.rows[~features.observed])
        if features.vectors is None:
            has_gaps = has_gaps or any(column.missing.any() for column in features.table.typed)
    return np.concatenate(unlabelled), has_gaps


def _with_enough_values(file: ChunkedFile, sample: Chunk, unlabelled: np.ndarray, seed: int) -> Chunk:
    """If most rows lack values, the sample is drawn again from those that have some."""
    if len(sample.rows) == file.n_rows or 2 * len(unlabelled) <= file.n_rows:
        return sample
    labelled = np.delete(np.arange(file.n_rows), unlabelled)
    size = min(len(labelled), len(sample.rows))
    return file.take(np.sort(np.random.default_rng(seed).choice(labelled, size, replace=False)))


def _statistics(file: ChunkedFile, steps: Preparation, n_labelled: int) -> dict[str, ColumnStatistics]:
    """Of each typed column as the steps leave it. Only those that reading did not see so take a pass."""
    as_read = {
        name: file.statistics[name]
        for name, kind, _ in steps.schema.types
        if name in file.readers
        and file.array is None
        and not (file.is_open_text(name) or name in steps.logs or kind == Kind.ORDINAL)
    }
    found: dict[str, ColumnStatistics] = {}
    if len(as_read) < len(steps.schema.types):
        for features in map(steps.apply, file.chunks(steps.columns)):
            for column in features.logged.typed:
                if column.name not in as_read:
                    own = ColumnStatistics.of(column)
                    own = replace(own, extreme_rows=tuple(features.places[list(own.extreme_rows)].tolist()))
                    found[column.name] = found[column.name].merged(own) if column.name in found else own
    found |= as_read
    return {
        name: replace(found[name], n_missing=n_labelled - found[name].n_values)
        for name, _, _ in steps.schema.types
    }


def _for_next_file(file: ChunkedFile, names: list[str], schema: Schema) -> ReadOptions:
    """Options under which the same cells are categories and missing again, whatever else that file holds."""
    own = [
        given
        for given in file.options.na
        if (only := split_na(given)[0]) is None or matching(file.names, [only])[0] in names
    ]
    return file.options._replace(
        categorical=[name for name, kind, _ in schema.types if kind in (Kind.NOMINAL, Kind.ORDINAL)],
        na=own if file.is_array else sorted({"", *own, *file.findings.missing_text}),
        skip_rows=[row for row in file.options.skip_rows if row in (1, LAST)],  # others are one file's
    )
