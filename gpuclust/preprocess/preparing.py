"""The decisions that turn a file into features.

Each is made from the exact statistics of the columns and from the one sample, so none depends on memory.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from gpuclust import parameters
from gpuclust.errors import CellError
from gpuclust.frames.columns import Column, ColumnType, Kind, Schema, Table, read_columns
from gpuclust.frames.encoding import SCALES, encoder_from_statistics
from gpuclust.frames.statistics import ColumnStatistics
from gpuclust.io.chunks import Chunk, ChunkedFile, rows_within
from gpuclust.io.names import matching, split_na
from gpuclust.io.options import LAST, ReadOptions, Selection
from gpuclust.preprocess import amounts, answers, documents, gaps, mending, set_aside
from gpuclust.preprocess.column_selection import choose_columns, choose_text
from gpuclust.preprocess.features import Features, Form, Preparation, log_unit, respelt
from gpuclust.preprocess.mending import some_of
from gpuclust.preprocess.repairs import Repairs
from gpuclust.preprocess.sampling import draw_sample
from gpuclust.preprocess.set_aside import NO_ROWS, FitPreparation
from gpuclust.selection.association import unrelated_columns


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
    aside: np.ndarray = field(default_factory=NO_ROWS.copy)  # the rising places of rows that are not fitted
    rounding: dict[str, float] = field(default_factory=dict)  # by column, the step that the fit spreads over
    repairs: Repairs = Repairs()  # noqa: RUF009
    notes: list[str] = field(default_factory=list)  # on what was done unasked

    def for_fit(self) -> "PreparedFile":
        """The file as the estimator is to see it, where the rows that are set aside have no values."""
        if not (len(self.aside) or self.rounding):
            return self
        steps = FitPreparation.of(self.preparation, self.aside, self.rounding)
        return replace(
            self,
            preparation=steps,
            sample=steps.apply(self.sample_chunk),
            unlabelled=np.union1d(self.unlabelled, self.aside),
            aside=NO_ROWS,
            rounding={},
        )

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

    def slices_of(self, places: np.ndarray) -> Iterator[Features]:
        """The features of the rows at these rising places, which may be many."""
        for rows in self.file.ranges:
            if len(own := rows_within(places, rows)):
                yield from self.preparation.each_slice(
                    self.file.take(own + rows.start, self.preparation.columns)
                )

    def all_slices(self) -> Iterator[Features]:
        return (features for rows in self.file.ranges for features in self.slices(rows))


def prepare(
    file: ChunkedFile,
    selection: Selection,
    form: Form = "matrix",
    seed: int = 0,
    repairs: Repairs = Repairs(),  # noqa: B008
) -> PreparedFile:
    """Choose the columns and rows, and fit the steps. Columns come in the order of `selection.columns`."""
    if selection.text is not None:
        return _prepare_documents(file, selection)
    sample = draw_sample(file, seed)
    ticks = _tick_boxes(file, sample, selection) if repairs.cells and not file.is_array else []
    names, left_out = choose_columns(file, sample, selection, ticks, repairs.cells)
    as_vectors = file.is_array or all(map(file.is_embedding, names))
    repairs = Repairs() if as_vectors else repairs
    steps = _plain_steps(file, sample, names, selection, form, as_vectors)
    if repairs.cells:
        steps = mending.with_mended_cells(steps, file, sample, ticks)
    if repairs.distances and (unrelated := _unrelated(file, steps.apply(sample).table, selection)):
        steps = mending.without_columns(steps, unrelated)
        left_out |= dict.fromkeys(unrelated, "unrelated to the other columns")
    if repairs.distances:
        steps = replace(steps, fewest_values=mending.fewest_values(steps.apply(sample).table))
    steps = replace(steps, options=_for_next_file(file, steps.columns, steps.schema))
    unlabelled, has_gaps = _rows_without_values(file, steps)
    if len(unlabelled) == file.n_rows:
        raise ValueError(f"No row has a value in {', '.join(map(repr, names))}.")
    sample = _with_enough_values(file, sample, unlabelled, seed)
    declared = matching(file.names, selection.ordinal or {})
    has_categories = any(
        kind in (Kind.NOMINAL, Kind.BINARY) or name in declared for name, kind, _ in steps.schema.types
    )
    is_mixed = has_categories or (has_gaps and not repairs.distances)
    if form == "gower" or (form == "either" and not as_vectors and is_mixed):
        steps = replace(steps, gower=True, scale="range")
    prepared = PreparedFile(
        file=file,
        preparation=steps,
        left_out={name: left_out[name] for name in file.names if name in left_out},
        sample_chunk=sample,
        sample=steps.apply(sample),
        unlabelled=unlabelled,
        statistics={},
        repairs=repairs,
        notes=list(mending.notes_on_cells(steps, declared)),
    )
    prepared = _with_logs(prepared, selection.log, repairs)
    far = set_aside.far_rows(file, prepared.sample, prepared.n_labelled) if repairs.distances else NO_ROWS
    prepared = _with_scales(prepared, far, has_gaps, repairs)
    return prepared if repairs.fits_all_rows else _with_rows_aside(prepared, far, has_gaps, repairs)


def _tick_boxes(file: ChunkedFile, sample: Chunk, selection: Selection) -> list[str]:
    declared = matching(file.names, selection.ordinal or {})
    gapped = (name for name in file.names if name in file.gapped and name not in declared)
    return answers.tick_boxes(
        [(sample.column(name), file.statistics[name]) for name in gapped if file.statistics[name].n_values]
    )


def _plain_steps(
    file: ChunkedFile, sample: Chunk, names: list[str], selection: Selection, form: Form, as_vectors: bool
) -> Preparation:
    """The columns as the file and the user give them, and as yet unscaled."""
    scale = selection.scale or ("none" if as_vectors else "standard")
    parameters.one_of("--scale", scale, (*SCALES, "none"))
    return Preparation(
        options=file.options,
        columns=names,
        schema=_schema(file, sample, names, selection),
        logs={},
        weights=_weights(file, names, selection),
        scale=scale,
        whole_rows=file.is_array and len(names) == len(file.names),
        gower=False,
        encoder=None,
        raw=form == "raw",
    )


def _unrelated(file: ChunkedFile, sample: Table, selection: Selection) -> list[str]:
    """The columns with few levels that are unrelated to every other, but for those that the user named."""
    if selection.columns:
        return []
    asked = (*file.options.categorical, *(selection.weights or {}), *selection.log)
    named = {name.strip().casefold() for name in asked}
    return [n for n in unrelated_columns(sample) if n in file.readers and n.casefold() not in named]


def _with_steps(prepared: PreparedFile, note: str | None = None, **changes: Any) -> PreparedFile:
    """With changes to the steps that leave the typed rows as they are."""
    steps = replace(prepared.preparation, **changes)
    notes = [*prepared.notes, note] if note else prepared.notes
    return replace(
        prepared, preparation=steps, sample=replace(prepared.sample, preparation=steps), notes=notes
    )


def _with_logs(prepared: PreparedFile, asked: Collection[str], repairs: Repairs) -> PreparedFile:
    names = prepared.preparation.columns
    table = prepared.sample.table
    if asked or not repairs.logs:
        return _with_steps(prepared, logs=_log_units(prepared.file, names, table, asked))
    skewed = [name for name in amounts.skewed_amounts(table) if name in prepared.file.readers]
    note = f"Took logarithms of {some_of(skewed)}, as a few large values would decide the clusters."
    return _with_steps(
        prepared,
        f"{note} --log none keeps the amounts." if skewed else None,
        logs={name: log_unit(table[name].stored) for name in skewed},
    )


def _with_scales(prepared: PreparedFile, far: np.ndarray, has_gaps: bool, repairs: Repairs) -> PreparedFile:
    """With the statistics, the encoder and what fills gaps. The `far` rows have no say in them."""
    steps = prepared.preparation
    is_one_matrix = prepared.sample.vectors is not None and not has_gaps
    is_unchanged = is_one_matrix and steps.scale == "none" and not steps.weights and not steps.logs
    if steps.raw or (is_unchanged and not steps.gower):
        return prepared
    near = replace(prepared, aside=far).for_fit()
    lacks_sparse_rows = steps.fewest_values > 1 and len(prepared.unlabelled) > 0
    statistics = _statistics(near, all_as_read=not (len(far) or lacks_sparse_rows))
    prepared = replace(prepared, statistics=statistics)
    if steps.gower:
        return prepared
    logged = near.sample.logged
    damped = mending.rare_flag_weights(logged, statistics) if repairs.flags else {}
    damped = {name: weight for name, weight in damped.items() if name not in steps.weights}
    weights = steps.weights | damped
    with near.sample.located():
        encoder = encoder_from_statistics(
            None if steps.scale == "none" else steps.scale, weights or None, logged, list(statistics.values())
        )
    prototypes = None
    if has_gaps and repairs.distances:
        prototypes = gaps.learn_prototypes(encoder.transform(logged), gaps.gap_counts(logged) == 0)
    note = f"Gave less weight to {some_of(list(damped))}, where nearly all rows have one value."
    return _with_steps(
        prepared, note if damped else None, weights=weights, encoder=encoder, prototypes=prototypes
    )


def _with_rows_aside(
    prepared: PreparedFile, far: np.ndarray, has_gaps: bool, repairs: Repairs
) -> PreparedFile:
    """With the rows that the fit is not to see, and the rounding that it is to undo."""
    file = prepared.file
    sample = prepared.sample
    rounding = set_aside.rounding_steps(sample) if repairs.densities else {}
    is_continuous = any(column.name not in rounding for column in amounts.numeric_columns(sample.table))
    # Gower's distance takes its ranges from the rows that are fitted.
    fits_far_rows = repairs.fits_far_rows and not prepared.preparation.gower
    aside = {
        "far from all others": NO_ROWS if fits_far_rows else far,
        "with gaps": set_aside.gapped_rows(file, sample) if has_gaps and repairs.distances else NO_ROWS,
        "that are copies": set_aside.copied_rows(file, sample)
        if repairs.densities and is_continuous
        else NO_ROWS,
    }
    notes = [
        f"{len(places):,} row(s) {why} had no say in the clusters, and were labelled afterwards: "
        f"data row(s) {some_of(places + 1)}."
        for why, places in aside.items()
        if len(places)
    ]
    if rounding:
        notes.append(f"For the fit, rounded values were spread over their step in {some_of(list(rounding))}.")
    places = np.unique(np.concatenate(list(aside.values())))
    return replace(prepared, aside=places, rounding=rounding, notes=[*prepared.notes, *notes])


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
    if list(asked) in (["all"], ["none"]) and set(asked).isdisjoint(map(str.casefold, file.names)):
        columns = amounts.numeric_columns(sample) if "all" in asked else []
    else:
        columns = [sample[part] for name in asked for part in file.parts(_used("--log", file, names, name))]
    for column in columns:
        if column.kind != Kind.NUMERIC:
            raise ValueError(f"--log needs numbers, and column {column.name!r} is {column.kind}.")
    return {column.name: log_unit(column.stored) for column in columns}


def _rows_without_values(file: ChunkedFile, steps: Preparation) -> tuple[np.ndarray, bool]:
    """The places of the rows that get no label, and whether any other row has a gap."""
    ranked = (name for name, kind, _ in steps.schema.types if kind == Kind.ORDINAL)  # "Don't know" is a gap
    gapped = {*file.gapped.intersection(steps.columns), *steps.unknown_codes}
    is_certain = not (steps.raw or steps.ticks or any(ranked))
    if is_certain and (not gapped or len(steps.columns) - len(gapped) >= steps.fewest_values):
        return NO_ROWS, bool(gapped)
    if steps.raw and not gapped:
        return NO_ROWS, False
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


def _statistics(prepared: PreparedFile, all_as_read: bool) -> dict[str, ColumnStatistics]:
    """Of each typed column as the steps leave it. Only those that reading did not see so take a pass.

    `all_as_read` says that no row with values is left out.
    """
    file = prepared.file
    steps = prepared.preparation
    n_labelled = prepared.n_labelled
    changed = {*steps.logs, *steps.ticks, *steps.unknown_codes}
    as_read = {
        name: file.statistics[name]
        for name, kind, _ in steps.schema.types
        if all_as_read
        and name in file.readers
        and file.array is None
        and not (file.is_open_text(name) or name in changed or kind == Kind.ORDINAL)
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
