"""Rows that would distort the clusters of the others, and so are labelled after the fit."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from scipy.spatial.distance import cdist

from gpuclust.frames.columns import Kind, Table
from gpuclust.io.chunks import ChunkedFile
from gpuclust.preprocess import amounts, gaps
from gpuclust.preprocess.features import Features, Preparation

NO_ROWS = np.empty(0, np.int64)
_FEWEST_ROWS = 50
_FAR = 2.0  # widths of the bulk of a column; a long tail reaches nearly so far
# In one column, more far values than 1% of the rows, or than the greater of these two, are a cluster.
_MOST_FAR = 20
_MOST_FAR_SHARE = 1e-4
_MOST_FAR_SHARE_IN_ALL = 0.02
_FEW_GAPS = 0.05  # a share of the rows
_MOST_UNLIKE = 0.1  # of the rows with gaps; more are a group of their own
_FEWEST_COPIES = 10
_MOST_SHARE_OF_A_HEAP = 0.1  # more rows are no accident, and their place is truly dense
_MOST_HEAPS = 20
_COMPARED_ROWS = 2000
_NEIGHBOUR = 5


@dataclass(frozen=True)
class FitPreparation(Preparation):
    """The steps as the fit alone takes them: without some rows of its file, and with rounding undone."""

    aside: np.ndarray = field(default_factory=NO_ROWS.copy)  # rising places in the file
    rounding: dict[str, float] = field(default_factory=dict)  # by column, the step to spread values over

    @classmethod
    def of(cls, steps: Preparation, aside: np.ndarray, rounding: dict[str, float] | None = None) -> Self:
        return cls(**vars(steps), aside=aside, rounding=rounding or {})

    def takes_part(self, places: np.ndarray) -> np.ndarray:
        return ~np.isin(places, self.aside)

    def for_distances(self, table: Table, places: np.ndarray) -> Table:
        """Each rounded value moves within its step, by a hash of its place."""
        typed = list(table.typed)
        for at, column in enumerate(typed):
            if step := self.rounding.get(column.name):
                moves = step * _offsets(places * len(typed) + at)
                typed[at] = replace(column, stored=(column.stored + moves).astype(column.stored.dtype))
        return super().for_distances(Table(tuple(typed)), places)


def _offsets(keys: np.ndarray) -> np.ndarray:
    """Uniform from -0.5 to 0.5, by SplitMix64 (Steele, Lea and Flood, 2014)."""
    mixed = (keys.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    return (mixed >> np.uint64(11)) / 2.0**53 - 0.5


def far_rows(file: ChunkedFile, sample: Features, n_labelled: int) -> np.ndarray:
    """The places of the few rows with a value far from the bulk of its column."""
    steps = sample.preparation
    most = int(min(n_labelled // 100, max(_MOST_FAR, n_labelled * _MOST_FAR_SHARE))) or 1
    trimmed = -(-most * len(sample.table) // n_labelled)
    bulks = {}
    for column in amounts.numeric_columns(sample.logged):
        values = column.observed
        if column.name in file.statistics and len(values) >= max(_FEWEST_ROWS, 10 * trimmed):
            low, high = amounts.bulk(values, trimmed)
            exact = file.statistics[column.name]
            may_be_far = column.name in steps.logs or max(exact.high - high, low - exact.low) > _FAR * (
                high - low
            )
            if low < high and may_be_far:
                bulks[column.name] = (low, high)
    if not bulks:
        return NO_ROWS
    beyond: dict[str, list[np.ndarray]] = {name: [] for name in bulks}
    whole_file = len(sample.table) == n_labelled
    for features in [sample] if whole_file else map(steps.apply, file.chunks(steps.columns)):
        for name, (low, high) in bulks.items():
            values = features.logged[name].values
            widths = np.maximum(values - high, low - values) / (high - low)
            far = np.flatnonzero(widths > _FAR)
            beyond[name].append(np.stack([features.places[far], widths[far]]))
    by_column = (np.hstack(parts) for parts in beyond.values())
    places, widths = np.hstack([np.empty((2, 0)), *(far for far in by_column if far.shape[1] <= 2 * most)])
    farthest_first = places[np.argsort(-widths, kind="stable")].astype(np.int64)
    firsts = np.sort(np.unique(farthest_first, return_index=True)[1])
    return np.sort(farthest_first[firsts[: max(1, int(_MOST_FAR_SHARE_IN_ALL * n_labelled))]])


def gapped_rows(file: ChunkedFile, sample: Features) -> np.ndarray:
    """The places of all rows with gaps, if the others can stand for them; or else of those that lack half."""
    steps = sample.preparation
    counts = gaps.gap_counts(sample.table)
    half = -(-len(sample.table.typed) // 2)
    if _others_stand_for_gaps(sample, counts):
        fewest = 1
    elif _leaves_enough(counts >= half):
        fewest = half
    else:
        return NO_ROWS
    chunks = map(steps.apply, file.chunks(steps.columns))
    return np.concatenate([each.places[gaps.gap_counts(each.table) >= fewest] for each in chunks])


def _leaves_enough(aside: np.ndarray) -> bool:
    return int(np.count_nonzero(~aside)) >= max(gaps.FEWEST_WHOLE_ROWS, len(aside) / 2)


def _others_stand_for_gaps(sample: Features, counts: np.ndarray) -> bool:
    """Not if the gaps mark a group, such as customers who never ordered: it would get no cluster."""
    prototypes = sample.preparation.prototypes
    if not _leaves_enough(counts > 0):
        return False
    if prototypes is None:
        return bool(np.mean(counts > 0) <= _FEW_GAPS)
    some = np.random.default_rng(0).permutation(len(counts))
    gapped = some[counts[some] > 0][:_COMPARED_ROWS]
    rows = np.concatenate([gapped, some[counts[some] == 0][:_COMPARED_ROWS]])
    lacking = gaps.encoded_gaps(sample.table, sample.preparation.schema, rows)
    _, squares = gaps.nearest_prototypes(np.asarray(sample.rows)[rows], lacking, prototypes)
    n_unlike = np.count_nonzero(squares[: len(gapped)] > np.quantile(squares[len(gapped) :], 0.99))
    return int(n_unlike) <= max(_NEIGHBOUR, _MOST_UNLIKE * len(gapped))


def rounding_steps(sample: Features) -> dict[str, float]:
    """By column, the step to which it was rounded. Gower's distance needs its ranks whole."""
    kinds = (Kind.NUMERIC,) if sample.preparation.gower else (Kind.NUMERIC, Kind.ORDINAL)
    steps = {c.name: amounts.rounding_step(c) for c in sample.table.typed if c.kind in kinds}
    return {name: step for name, step in steps.items() if step}


def copied_rows(file: ChunkedFile, sample: Features) -> np.ndarray:
    """The places of rows heaped on one point among other rows. A heap that lies apart is a cluster."""
    steps = sample.preparation
    if steps.gower or len(sample.table) < _FEWEST_ROWS:
        return NO_ROWS
    matrix = np.asarray(sample.rows)
    _, firsts, counts = np.unique(_keys(matrix), return_index=True, return_counts=True)
    largest = np.argsort(-counts, kind="stable")[:_MOST_HEAPS]
    is_heap = (counts[largest] >= _FEWEST_COPIES) & (counts[largest] <= _MOST_SHARE_OF_A_HEAP * len(matrix))
    heaps = matrix[firsts[largest[is_heap]]]
    singles = firsts[counts < _FEWEST_COPIES]
    if not len(heaps) or 2 * len(singles) < len(matrix):
        return NO_ROWS
    others = matrix[np.random.default_rng(0).permutation(np.sort(singles))[:_COMPARED_ROWS]]
    reach = np.sort(cdist(np.vstack([heaps, others[:500]]), others), axis=1)[:, _NEIGHBOUR]
    among_others = _keys(heaps[reach[: len(heaps)] <= 2 * np.quantile(reach[len(heaps) :], 0.99)])
    slices = (each for chunk in file.chunks(steps.columns) for each in steps.each_slice(chunk))
    found = (
        each.places[np.isin(_keys(np.asarray(each.rows)), among_others)] for each in slices if len(each.table)
    )
    return np.concatenate([NO_ROWS, *found])


def _keys(matrix: np.ndarray) -> np.ndarray:
    """One value for each row, equal where the rows are."""
    return np.ascontiguousarray(matrix).view(f"V{matrix.shape[1] * matrix.itemsize}").ravel()
