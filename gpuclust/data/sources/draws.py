"""Random rows from a source. A seed gives the same rows however the source is cut into shards."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpuclust.backend.protocol import Array, on_host
from gpuclust.data.sources.base import RowSource, Shard
from gpuclust.data.weighted_sums import hits, offsets_into

Counts = Callable[[Shard], Array]
"""Gives (s, n) int64 in proportion to each row's chance."""


class _Found(NamedTuple):
    start: int
    total: Array  # (s, 1)
    rows: Array | None  # (s, m) of the offsets that fall in the shard
    counts: Array | None


def stratified(stream: np.random.Generator, count: int, rounds: int = 1) -> np.ndarray:
    """A uniform draw from each of `count` equal parts of [0, 1), `rounds` times over."""
    return ((np.arange(count) + stream.random((rounds, count))) / count).ravel()


def with_replacement(source: RowSource, counts: Counts, uniforms: np.ndarray) -> tuple[Array, Array]:
    """The (s, m) rows that `uniforms` hit, and the chance of each."""
    xp = source.backend.xp
    order = np.argsort(uniforms)
    known: dict[int, Array] = {}
    while True:  # the first pass finds each shard's share, unless there is one shard
        found = list(source.map(_hits, counts, uniforms[order], known, source.n))
        if all(part.rows is not None for part in found):
            break
        sums = np.cumsum([0, *(int(part.total[0, 0]) for part in found)]).tolist()
        known = dict(zip([*(part.start for part in found), source.n], sums, strict=True))
    back = source.backend.to_device(np.argsort(order))
    # `take` gives C order in NumPy and CuPy alike, which `[:, back]` does not.
    rows = xp.concatenate([part.rows for part in found], axis=1).take(back, axis=1)
    own = xp.concatenate([part.counts for part in found], axis=1).take(back, axis=1)
    return rows, own / sum(part.total for part in found)


def _hits(shard: Shard, counts: Counts, rising: np.ndarray, before: dict[int, int], n: int) -> _Found:
    """`before` holds the counts before each row at which a shard starts, and before row n."""
    backend = shard.backend
    own = counts(shard)
    total = own.sum(axis=1, keepdims=True)
    if shard.n == n:
        offsets = offsets_into(backend, total, rising)
    elif shard.start in before:
        offsets = offsets_into(backend, backend.xp.full((1, 1), before[n]), rising) - before[shard.start]
        offsets = offsets[(offsets >= 0) & (offsets < total)][None]
    else:
        return _Found(start=shard.start, total=total, rows=None, counts=None)
    rows = hits(backend, own, offsets)
    sets = backend.xp.arange(len(own))[:, None]
    return _Found(start=shard.start, total=total, rows=rows + shard.start, counts=own[sets, rows])


def uniforms_of(shard: Shard, seed: int) -> np.ndarray:
    """A host number in [0, 1) for each row of the shard, which follows from its place in the source."""
    return np.random.Generator(np.random.PCG64(seed).advance(shard.start)).random(shard.n)


def without_replacement(source: RowSource, m: int, stream: np.random.Generator) -> np.ndarray:
    """Host (s, m) different rows, drawn in proportion to their weights."""
    if not source.weighted:
        return np.tile(stream.choice(source.n, m, replace=False), (source.sets, 1))
    parts = zip(*source.map(_first_clocks, m, int(stream.integers(2**63))), strict=True)
    rows, keys = (np.concatenate(field, axis=1) for field in parts)
    return np.take_along_axis(rows, np.lexsort((rows, keys))[:, :m], axis=1)


def _first_clocks(shard: Shard, m: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The first m of exponential clocks that run at the weights' rates, and keys that sort as their times."""
    rates = np.ones((1, shard.n)) if shard.rows.weights is None else on_host(shard.rows.weights)
    keys = -rates / (1e-30 - np.log1p(-uniforms_of(shard, seed)))
    rows = np.argpartition(keys, min(m, shard.n) - 1)[:, :m]
    return rows + shard.start, np.take_along_axis(keys, rows, axis=1)
