"""First medoids."""

from typing import Any

import numpy as np

from gpuclust import parameters
from gpuclust.backend.families.medoids import Search
from gpuclust.backend.protocol import on_host
from gpuclust.centroid.medoids.pool import Pool
from gpuclust.centroid.medoids.swaps import all_merits, first_best, new_search
from gpuclust.data.arrays import as_array
from gpuclust.data.weighted_sums import draw
from gpuclust.distance.space import Space, load_new
from gpuclust.errors import ParameterError
from gpuclust.progress import reporter

INITS = "k-medoids++", "random", "build", "heuristic", "first"


def starts_for(
    pool: Pool, init: str | np.ndarray, k: int, count: int, stream: np.random.Generator, verbose: bool = False
) -> np.ndarray:
    """(count, k) distinct places; (1, k) unless `init` is random."""
    if not isinstance(init, str):
        return init[None]
    if init == "k-medoids++":
        return _spread_out(pool, stream.random((k, count, 1)))
    if init == "random":
        keys = (stream.exponential(size=pool.n) / pool.host_weights for _ in range(count))
        return np.stack([np.argsort(each)[:k] for each in keys])
    if init == "build":
        return _build(pool, k, verbose)[None]
    if init == "heuristic":
        return np.argsort(-on_host(all_merits(pool, _without_medoids(pool))), kind="stable")[None, :k]
    return np.arange(k)[None]


def _spread_out(pool: Pool, uniforms: np.ndarray) -> np.ndarray:
    """Each medoid is drawn in proportion to its share of the cost so far. All starts advance together."""
    xp = pool.backend.xp
    k, count, _ = uniforms.shape
    chosen = xp.empty((count, k), np.int32)
    problems = xp.arange(count)
    near = xp.zeros((count, pool.n))
    free = xp.tile(pool.weights, (count, 1))
    uniforms = pool.backend.to_device(uniforms)
    for slot in range(k):
        shares = near * free
        shares = xp.where(shares.any(axis=1, keepdims=True), shares, free)  # at first, and among copies
        drawn = draw(pool.backend, shares, uniforms[slot])[:, 0]
        chosen[:, slot] = drawn
        free[problems, drawn] = 0
        near = xp.minimum(pool.distances_to(drawn).T, near if slot else pool.cap)
    return on_host(chosen)


def _without_medoids(pool: Pool) -> Search:
    """A search in which a candidate's merit is minus its cost as the only medoid."""
    search = new_search(pool, np.zeros((1, 1), np.int32), 1)
    search.near.fill(0)
    search.second.fill(pool.cap)
    return search


def _build(pool: Pool, k: int, verbose: bool) -> np.ndarray:
    """PAM's BUILD: add the medoid that lowers the cost most, k times."""
    xp = pool.backend.xp
    search = _without_medoids(pool)
    report = reporter(verbose, "first medoid", k)
    chosen = np.empty(k, np.int32)
    for slot in range(k):
        merits = all_merits(pool, search)
        merits[pool.to_device(chosen[:slot])] = -np.inf
        chosen[slot] = first_best(merits)
        # With `second` equal to `near`, no removal loses anything, and a merit is the gain alone.
        added = pool.distances_to(pool.to_device(chosen[slot : slot + 1])).T
        search.near[:] = search.second[:] = xp.minimum(search.second, added)
        if report:
            report(slot + 1)
    return chosen


def given_rows(pool: Pool, init: Any, k: int) -> np.ndarray:
    """The places that a user's `init` names: k row numbers, or k points, each for its nearest free row."""
    shape = np.shape(init)
    space = pool.space
    if len(shape) == 2 and shape[0] == k and not space.metric.precomputed:
        return _nearest_rows(pool, load_new(init, space.metric, device=pool.backend.name, user="init"))
    rows = on_host(as_array(init, "init")) if shape == (k,) else None
    if rows is None or rows.dtype.kind not in "iu":
        points = "" if space.metric.precomputed else " or as many points"
        raise parameters.refusal("init", f"a name, or {k} row numbers{points}", init)
    for row in rows[~np.isin(rows, pool.host_rows)][:1]:
        raise ParameterError(
            "init",
            "{init} names row {row}, which is not among the {n:,} rows or has weight 0.",
            row=row,
            n=space.n,
        )
    if len(np.unique(rows)) < k:
        raise ParameterError("init", "{init} names a row twice: {rows}.", rows=rows.tolist())
    return np.searchsorted(pool.host_rows, rows).astype(np.int32)


def _nearest_rows(pool: Pool, points: Space) -> np.ndarray:
    choices = on_host(points.walker(pool.space.values).nearest(points.everyone, pool.rows, points.n)[0])
    chosen: dict[int, None] = {}
    for places in choices.tolist():
        chosen[next(place for place in places if place not in chosen)] = None
    return np.array(list(chosen), np.int32)
