"""Figures that the report needs beyond the fit, each within a fixed amount of work."""

from typing import NamedTuple

import numpy as np

from gpuclust.backend.protocol import on_host
from gpuclust.distance.space import Space
from gpuclust.plot.projection import stratified
from gpuclust.selection.silhouette import widths

_WORK = 2e9  # pairs of rows, times columns
_SCORED_ROWS = 5000
_FEWEST_ROWS = 500
_NARROWEST = 16  # fewer columns save no time


class Silhouettes(NamedTuple):
    values: np.ndarray
    labels: np.ndarray
    means: dict[int, float]  # by cluster; a sample may miss some
    mean: float
    sampled: bool


def _affordable(space: Space, partners: int) -> int:
    """How many rows may each meet `partners` others."""
    return max(int(_WORK / partners / max(space.values.shape[1], _NARROWEST)), _FEWEST_ROWS)


def silhouettes(space: Space, labels: np.ndarray) -> Silhouettes | None:
    """None where they are not defined. A sample of each cluster gives the mean distances to it unbiased."""
    clustered = np.flatnonzero(labels >= 0)
    if not len(clustered) or space.metric.name == "kl":
        return None
    others = clustered[stratified(labels[clustered], max(_affordable(space, _SCORED_ROWS), _SCORED_ROWS))]
    if not 1 < len(np.unique(labels[others])) < len(others):
        return None
    rows = others[stratified(labels[others], _affordable(space, len(others)))]
    codes = np.full(space.n, -1)
    codes[others] = labels[others]
    values = widths(space, codes, rows)
    own = labels[rows]
    found, at, counts = np.unique(own, return_inverse=True, return_counts=True)
    means = np.bincount(at, values) / counts
    mean = float(np.average(means, weights=np.bincount(labels[clustered])[found]))
    by_cluster = dict(zip(found.tolist(), means.tolist(), strict=True))
    return Silhouettes(
        values=values, labels=own, means=by_cluster, mean=mean, sampled=len(rows) < len(clustered)
    )


def k_distances(space: Space, min_samples: int) -> np.ndarray:
    """From a sample of rows to their `min_samples`th nearest among all rows, themselves included."""
    size = min(space.n, _affordable(space, space.n), _SCORED_ROWS)
    rows = np.sort(np.random.default_rng(0).choice(space.n, size, replace=False)).astype(np.int32)
    rank = min(max(2, min_samples), space.n)
    with space.backend.active():
        _, distances = space.walker().nearest(space.backend.to_device(rows), space.everyone, rank)
        return on_host(distances[:, -1])
