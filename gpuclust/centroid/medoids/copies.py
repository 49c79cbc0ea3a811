"""Copies of a row become weight. That saves work, and makes weights and repeated rows search alike."""

import numpy as np

from gpuclust.backend.protocol import on_host
from gpuclust.centroid.medoids.pool import Pool

_WORDS_AT_ONCE = 1 << 20


def without_copies(pool: Pool, k: int, start: np.ndarray | None) -> tuple[Pool, np.ndarray | None]:
    """The distinct rows in order of first appearance, and the places among them of `start`, whose rows stay.

    The pool is left as it is if k different medoids would need some of the copies.
    """
    firsts = None if pool.space.metric.precomputed else _first_copies(pool)
    if firsts is None:
        return pool, start
    kept, groups = np.unique(firsts, return_inverse=True)
    if (len(kept) if start is None else len(set(groups[start]))) < k:
        return pool, start
    if start is not None:
        kept[groups[start]], start = start, groups[start]
    return pool.subset(kept, np.bincount(groups, pool.host_weights)), start


def _first_copies(pool: Pool) -> np.ndarray | None:
    """For each place, the first whose row has the same bits and is at distance 0. None if all rows differ."""
    words = pool.space.values.view(np.uint32)
    step, places = _WORDS_AT_ONCE // words.shape[1] + 1, np.arange(pool.n)
    factors = pool.backend.to_device(
        np.random.default_rng(0).integers(2**64, size=words.shape[1], dtype="u8")
    )
    pieces = [(words[pool.rows[at : at + step]] * factors).sum(axis=1) for at in range(0, pool.n, step)]
    hashes = pool.backend.xp.concatenate(pieces)
    if not (pool.backend.xp.diff(pool.backend.xp.sort(hashes)) == 0).any():
        return None
    _, heads, groups = np.unique(on_host(hashes), return_index=True, return_inverse=True)
    firsts = heads[groups]
    later = np.flatnonzero(firsts != places)
    for some in np.split(later, range(step, len(later), step)):
        own, first = (words[pool.to_device(pool.host_rows[each])] for each in (some, firsts[some]))
        firsts[some] = np.where(on_host((own == first).all(axis=1)), firsts[some], some)
    return np.where(_is_apart_from_its_copies(pool, firsts)[firsts], places, firsts)


def _is_apart_from_its_copies(pool: Pool, firsts: np.ndarray) -> np.ndarray:
    """Equal rows are at 1 under cosine if they are zero, and under Gower if no column counts for them."""
    last, apart = np.zeros(pool.n, int), np.zeros(pool.n, bool)
    np.maximum.at(last, firsts, np.arange(pool.n))
    heads = np.flatnonzero(last > np.arange(pool.n))
    if len(heads):
        tasks = np.zeros((len(heads), 5), np.int32)  # one for each pair
        tasks[:, [0, 2]], tasks[:, [1, 3]] = np.arange(len(heads))[:, None], 1
        one, other = (pool.to_device(pool.host_rows[each]) for each in (heads, last[heads]))
        ones = pool.backend.xp.ones(len(heads))
        apart[heads] = (
            on_host(pool.primitives.member_sums(pool.walker, one, other, ones, tasks, pool.cap))[0] > 0
        )
    return apart
