"""Exact silhouettes (Rousseeuw, 1987), in linear memory for any number of clusters."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from sklearn.utils import check_random_state

from gpuclust import parameters
from gpuclust.backend.fallback import falls_back
from gpuclust.backend.families.pairs import MUTUAL_TILE_ROWS
from gpuclust.backend.protocol import Array, on_host
from gpuclust.data.arrays import deliver
from gpuclust.distance.space import Space
from gpuclust.distance.sparse_space import SparseDistanceSums, SparseSpace, load_either
from gpuclust.selection.labels import NOISE, check_count, scored_codes
from gpuclust.warning import warn

_MOST_QUIET_NOISE = 0.2
# Sums to every cluster are held for all rows at once only up to this many cells, or this many clusters.
_CELLS = 1 << 23
_FEW_CLUSTERS = 24

_Sums: TypeAlias = Callable[[np.ndarray], Array]
"""From host row numbers to their sums of distances to each cluster."""


@falls_back
def silhouette_samples(
    X: Any,
    labels: Any,
    *,
    metric: Any = "euclidean",
    noise: str = "exclude",
    device: str = "auto",
    n_jobs: int | None = None,
    **metric_params: Any,
) -> Array:
    """Each row's silhouette: (b - a) / max(a, b), for its mean distances to its own cluster and the next.

    A row alone in its cluster gets 0. Rows labelled -1 get NaN and count for no other row, unless
    `noise="cluster"` makes them a cluster. X may be sparse under "euclidean", "sqeuclidean" and "cosine".
    """
    space = load_either(X, metric, metric_params, device, n_jobs)
    codes = _codes(labels, space.n, noise)
    return deliver(widths(space, codes).astype(space.dtype), space.gpu)


@falls_back
def silhouette_score(
    X: Any,
    labels: Any,
    *,
    metric: Any = "euclidean",
    sample_size: int | None = None,
    random_state: Any = None,
    noise: str = "exclude",
    device: str = "auto",
    n_jobs: int | None = None,
    **metric_params: Any,
) -> float:
    """The mean of `silhouette_samples`. With `sample_size`, that of a random subset on its own."""
    space = load_either(X, metric, metric_params, device, n_jobs)
    codes = _codes(labels, space.n, noise)
    if sample_size is not None:
        size = parameters.whole("sample_size", sample_size)
        legacy = not isinstance(random_state, np.random.Generator)
        random = check_random_state(random_state) if legacy else random_state
        codes[random.permutation(space.n)[size:]] = NOISE
    return float(np.nanmean(widths(space, codes)))


def _codes(labels: Any, n: int, noise: str) -> np.ndarray:
    codes = scored_codes(labels, n, noise)
    share = np.mean(codes == NOISE)
    if share > _MOST_QUIET_NOISE:
        message = f"{share:.0%} of rows are noise (-1) and are left out, which flatters the silhouette."
        warn(f"{message} Pass noise='cluster' to keep them.")
    return codes


def widths(space: Space | SparseSpace, codes: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
    """Host silhouettes of `rows` (None: all) against all rows, for host `codes`. NaN where a code is -1."""
    space.metric.require_symmetric("The silhouette")
    backend = space.backend
    clustered = np.flatnonzero(codes != NOISE)
    _, inverse, sizes = np.unique(codes[clustered], return_inverse=True, return_counts=True)
    n = len(clustered)
    k = len(sizes)
    check_count(k, n)
    labels = np.full(space.n, NOISE)
    result = np.full(space.n, np.nan)
    labels[clustered] = inverse
    order = clustered[np.argsort(inverse, kind="stable")].astype(np.int32)
    asked = order if rows is None else order[np.isin(order, rows)]
    with backend.active():
        counts = backend.to_device(sizes)
        step = max(_CELLS // k, 1024)
        if isinstance(space, SparseSpace):
            sums_of: _Sums = SparseDistanceSums(space, order, sizes)
        elif rows is None and _mutual_pays(space, n, k):
            sums_of = _mutual_sums(space, sizes)
            step = n
        else:
            sums_of = _walked_sums(space, order, sizes)
        for start in range(0, len(asked), step):
            part = asked[start : start + step]
            own = backend.to_device(labels[part])
            result[part] = on_host(_from_sums(backend.xp, sums_of(part), own, counts))
    return result if rows is None else result[rows]


def _mutual_pays(space: Space, n: int, k: int) -> bool:
    """Whether to take each pair once, which holds every row's sums at once and needs well filled tiles."""
    few = k * MUTUAL_TILE_ROWS <= 2 * n and (k <= _FEW_CLUSTERS or n * k <= _CELLS)
    return few and space.metric.measure.symmetric


def _mutual_sums(space: Space, sizes: np.ndarray) -> _Sums:
    """Sums that take each pair once. They must be asked for all clustered rows, in order of cluster."""
    walker = space.walker(exact=False)
    to_device = space.backend.to_device
    return lambda order: walker.mutual_label_sums(to_device(order), to_device(_tiles(sizes)), len(sizes))


def _walked_sums(space: Space, order: np.ndarray, sizes: np.ndarray) -> _Sums:
    """Sums for any rows, where `order` lists the rows of each cluster in turn."""
    walker = space.walker(exact=False)
    to_device = space.backend.to_device
    others = to_device(order)
    ends = to_device(np.cumsum(sizes, dtype=np.int32))
    return lambda part: walker.label_sums(to_device(part), others, ends)


def _tiles(sizes: np.ndarray) -> np.ndarray:
    """The start, length and label of tiles that cover the clusters in turn."""
    starts = np.cumsum(sizes) - sizes
    tiles = [
        (start + offset, min(MUTUAL_TILE_ROWS, size - offset), label)
        for label, (start, size) in enumerate(zip(starts.tolist(), sizes.tolist(), strict=True))
        for offset in range(0, size, MUTUAL_TILE_ROWS)
    ]
    return np.array(tiles, np.int32)


def _from_sums(xp: Any, sums: Array, labels: Array, sizes: Array) -> Array:
    """Silhouettes from rows' sums of distances to each cluster, which are overwritten."""
    own = (xp.arange(len(labels)), labels)
    others = sizes[labels] - 1
    inside = sums[own] / xp.maximum(others, 1)
    sums /= sizes
    sums[own] = np.inf
    outside = sums.min(axis=1)
    larger = xp.maximum(inside, outside)
    return xp.where(others > 0, (outside - inside) / xp.where(larger > 0, larger, 1), 0.0)
