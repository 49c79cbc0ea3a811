"""Rows without clusters that otherwise resemble the data, in a form that the same metric takes.

They are drawn on the host from a sample of the data, so every device gets the same ones.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy.sparse import csr_array, issparse
from scipy.spatial.distance import cdist

from gpuclust.frames.columns import Table
from gpuclust.selection.levels import values_of
from gpuclust.selection.scored_rows import coded_columns, with_values

MOST_PRECOMPUTED_ROWS = 1500  # embedding them takes cubic time
_HALF_TURNS = {"geo": 180.0, "haversine": np.pi}
PLAIN_KINDS = ("uniform", "gaussian")
_ALL_KINDS = (*PLAIN_KINDS, "matched")
_MOST_SKEWED_COLUMNS = 100  # sums over more are as good as Gaussian, whatever each one's shape
_MOST_SKEW = 1.25  # the deviation of a lognormal column's logarithm
_NORMAL_DECILE = 1.2816
_LEAST_DIP = 0.8  # over √n; columns with one mode rarely depart so far from `_without_dips`

Maker: TypeAlias = Callable[[str, np.random.Generator], Any]
"""Draws a reference of the named kind, with as many rows as the sample has."""


class References(NamedTuple):
    kinds: tuple[str, ...]
    draw: Maker


def references_for(
    sample: Any, metric: str, metric_params: Mapping[str, Any], variables: list[list[int]]
) -> References:
    """References for a host `sample`, in which `variables` lists the columns that have few levels."""
    if issparse(sample):
        return References(PLAIN_KINDS, partial(_scattered, csr_array(sample)))
    if metric == "gower":
        return References(_ALL_KINDS, _mixed(sample, coded_columns(sample, metric_params), variables))
    if isinstance(sample, Table):  # of codes, under "hamming"
        sample = values_of(sample)
    if metric in ("hamming", "jaccard"):
        return References(PLAIN_KINDS, partial(_discrete, sample != 0 if metric == "jaccard" else sample))
    dtype = sample.dtype
    sample = sample.astype(np.float64)
    if metric == "precomputed":
        return References(PLAIN_KINDS, _from_distances(sample))
    if metric in _HALF_TURNS:
        return References(PLAIN_KINDS, _on_the_globe(sample, _HALF_TURNS[metric]))
    if metric == "jensenshannon":
        shares = sample / sample.sum(axis=1, keepdims=True)
        return References(PLAIN_KINDS, partial(_non_negative, _continuous(shares)))
    numbers = _numbers(sample, variables)
    is_plain = not variables and sample.shape[1] > _MOST_SKEWED_COLUMNS
    return References(PLAIN_KINDS if is_plain else _ALL_KINDS, lambda *how: numbers(*how).astype(dtype))


def _numbers(sample: np.ndarray, variables: list[list[int]]) -> Maker:
    """As `_continuous`. The "matched" kind shuffles the `variables`, and keeps the other columns' skew."""
    plain = _continuous(sample)
    discrete = {at for variable in variables for at in variable}
    others = [at for at in range(sample.shape[1]) if at not in discrete]
    skews = {at: _skew(sample[:, at]) for at in others} if len(others) <= _MOST_SKEWED_COLUMNS else {}

    def draw(kind: str, stream: np.random.Generator) -> np.ndarray:
        if kind != "matched":
            return plain(kind, stream)
        drawn = plain("gaussian", stream)
        for at, skew in skews.items():
            if skew:
                drawn[:, at] = _lognormal(drawn[:, at], skew)
        for variable in variables:
            drawn[:, variable] = stream.permutation(sample[:, variable])
        return drawn

    return draw


def _skew(column: np.ndarray) -> float:
    """Tukey's g, from the median and the outer deciles. It is 0 where a second mode may be the cause."""
    ordered = np.sort(column)
    low, median, high = np.quantile(ordered, [0.1, 0.5, 0.9])
    if not low < median < high:
        return 0.0
    n = len(ordered)
    dip = abs(np.searchsorted(_without_dips(ordered), ordered) - np.searchsorted(ordered, ordered)).max() / n
    if dip > _LEAST_DIP / np.sqrt(n):
        return 0.0
    return float(np.clip(np.log((high - median) / (median - low)) / _NORMAL_DECILE, -_MOST_SKEW, _MOST_SKEW))


def _lognormal(gaussian: np.ndarray, skew: float) -> np.ndarray:
    """A skewed column with the order, mean and variance of a Gaussian one."""
    skewed = np.expm1(skew * (gaussian - gaussian.mean()) / gaussian.std()) / skew
    return gaussian.mean() + gaussian.std() * (skewed - skewed.mean()) / skewed.std()


def _without_dips(ordered: np.ndarray) -> np.ndarray:
    """Sorted values whose density only falls away from its mode: the estimate of Grenander (1956)."""
    from sklearn.isotonic import isotonic_regression

    window = max(1, len(ordered) // 5)
    mode = int((ordered[window:] - ordered[:-window]).argmin()) + window // 2
    gaps = np.diff(ordered)
    if mode > 0:
        gaps[:mode] = isotonic_regression(gaps[:mode], increasing=False)
    gaps[mode:] = isotonic_regression(gaps[mode:], increasing=True)
    return ordered[0] + np.concatenate([[0.0], np.cumsum(gaps)])


def _continuous(sample: np.ndarray) -> Maker:
    """A box along the principal axes (Tibshirani, Walther and Hastie, 2001), or the matching Gaussian."""
    centre = sample[0] + (sample - sample[0]).mean(axis=0)
    left, lengths, axes = np.linalg.svd(sample - centre, full_matrices=False)
    low = left.min(axis=0)
    high = left.max(axis=0)
    shape = left.shape

    def draw(kind: str, stream: np.random.Generator) -> np.ndarray:
        if kind == "uniform":
            return stream.uniform(low, high, shape) * lengths @ axes + centre
        return stream.normal(0, (len(sample) - 1) ** -0.5, shape) * lengths @ axes + centre

    return draw


def _discrete(sample: np.ndarray, kind: str, stream: np.random.Generator) -> np.ndarray:
    """Independent columns: of equally likely levels, or with the levels' own frequencies."""
    if kind == "uniform":
        return np.stack([stream.choice(np.unique(column), len(sample)) for column in sample.T], axis=1)
    return stream.permuted(sample, axis=0)


def _scattered(sample: csr_array, kind: str, stream: np.random.Generator) -> csr_array:
    """Rows with as many values, dealt at random: to equally likely columns, or each in its own column."""
    order = stream.permutation(sample.nnz)
    columns = sample.indices[order]
    if kind == "uniform":
        columns = stream.choice(np.unique(columns), len(columns))
    return csr_array((sample.data[order], columns, sample.indptr), shape=sample.shape)


def _mixed(table: Table, coded: set[int], variables: list[list[int]]) -> Maker:
    """Numbers as in `_numbers` and `coded` levels as in `_discrete`, with the gaps where they were."""
    values = values_of(table)
    known = ~np.isnan(values)
    varying = [at for at, column in enumerate(table.typed) if len(np.unique(column.observed)) > 1]
    numeric = [at for at in varying if at not in coded]
    block = values[:, numeric]
    # Gower divides by each column's range, so the principal axes must not depend on its unit.
    centre = np.nanmean(block, axis=0)
    span = np.nanmax(block, axis=0) - np.nanmin(block, axis=0)
    few_levels = [[numeric.index(at)] for (at,) in variables if at in numeric]
    numbers = _numbers(np.nan_to_num((block - centre) / span), few_levels) if numeric else None

    def draw(kind: str, stream: np.random.Generator) -> Table:
        drawn = values.copy()
        for at in sorted(coded.intersection(varying)):
            drawn[known[:, at], at] = _discrete(values[known[:, at], at][:, None], kind, stream)[:, 0]
        if numbers:
            drawn[:, numeric] = np.where(known[:, numeric], numbers(kind, stream) * span + centre, np.nan)
        return with_values(table, drawn)

    return draw


def _non_negative(plain: Maker, kind: str, stream: np.random.Generator) -> np.ndarray:
    drawn = abs(plain(kind, stream))
    return drawn / drawn.sum(axis=1, keepdims=True)


def _on_the_globe(sample: np.ndarray, half_turn: float) -> Maker:
    """Drawn on a map that is centred on the data, so that the date line does not cut it."""
    radians = np.pi / half_turn
    meridian = np.angle(np.exp(1j * radians * sample[:, 1]).sum()) / radians
    stretch = np.cos(radians * sample[:, 0]).mean()

    def wrapped(longitudes: np.ndarray) -> np.ndarray:
        return (longitudes + half_turn) % (2 * half_turn) - half_turn

    plain = _continuous(np.stack([sample[:, 0], wrapped(sample[:, 1] - meridian) * stretch], axis=1))

    def draw(kind: str, stream: np.random.Generator) -> np.ndarray:
        north, east = plain(kind, stream).T
        return np.stack(
            [north.clip(-half_turn / 2, half_turn / 2), wrapped(east / stretch + meridian)], axis=1
        )

    return draw


def _from_distances(distances: np.ndarray) -> Maker:
    """References among points with these distances, which classical scaling (Torgerson, 1952) finds.

    Squared Euclidean and cosine distances are the squares of distances between points. They are known by
    needing far fewer axes when read that way, and their references are squared too.
    """
    distances = (distances + distances.T) / (distances.max() or 1)
    points, axes = _principal_coordinates(distances**2)
    roots, root_axes = _principal_coordinates(distances)
    formula = "sqeuclidean" if 2 * root_axes < axes else "euclidean"
    plain = _continuous(points if formula == "euclidean" else roots)

    def draw(kind: str, stream: np.random.Generator) -> np.ndarray:
        points = plain(kind, stream)
        return cdist(points, points, formula)

    return draw


def _principal_coordinates(squares: np.ndarray) -> tuple[np.ndarray, int]:
    """Points with about these squared distances, and how many axes, real or not, hold 99% of the spread."""
    means = squares.mean(axis=0)
    values, vectors = np.linalg.eigh((means + means[:, None] - means.mean() - squares) / 2)
    shares = np.cumsum(np.sort(abs(values))[::-1])
    # Positive eigenvalues no larger than the negative ones come from the metric's shape, not from the data.
    kept = values >= min(max(-values[0], 1e-6 * values[-1]), values[-1])
    return vectors[:, kept] * np.sqrt(abs(values[kept])), int(np.searchsorted(shares, 0.99 * shares[-1]))
