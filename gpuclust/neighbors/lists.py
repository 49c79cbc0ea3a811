"""Lists of neighbours, and the array operations on them."""

from typing import Any, NamedTuple

import numpy as np

from gpuclust.backend.protocol import Array


class Neighbours(NamedTuple):
    """Each row's nearest rows, nearest first. Among equal distances, lower ids come first."""

    ids: Array  # (n, m) int32
    distances: Array  # (n, m) float64


def merged(xp: Any, low: Neighbours, high: Neighbours, m: int) -> Neighbours:
    """The m nearest of two sets of lists, where every id of `low` is below those of `high`."""
    ids = xp.concatenate([low.ids, high.ids], axis=1)
    distances = xp.concatenate([low.distances, high.distances], axis=1)
    order = xp.argsort(distances, axis=1, kind="stable")[:, :m]
    lines = xp.arange(len(ids))[:, None]
    return Neighbours(ids[lines, order], distances[lines, order])


def put_self_first(xp: Any, found: Neighbours) -> None:
    """Start each row's list with that row, in place. Copies of it may have come first, or filled the list."""
    n, m = found.ids.shape
    rows = xp.flatnonzero(found.ids[:, 0] != xp.arange(n, dtype=np.int32))[:, None]
    if not len(rows):
        return
    is_past_self = xp.cumsum(found.ids[rows[:, 0]] == rows, axis=1)[:, :-1]
    others = xp.arange(m - 1) + is_past_self
    for array, own in ((found.ids, rows.astype(np.int32)), (found.distances, xp.zeros(rows.shape))):
        array[rows[:, 0]] = xp.concatenate([own, array[rows, others]], axis=1)


def with_copies(xp: Any, found: Neighbours, firsts: Array) -> Neighbours:
    """Lists of the same length in which each row is followed by its copies. An id of -1 has none.

    `firsts` gives each row the first that equals it, and `found` lists only such rows.
    """
    n, m = found.ids.shape
    by_first = xp.argsort(firsts, kind="stable").astype(np.int32)
    sizes = xp.bincount(firsts, minlength=len(firsts))
    starts = xp.cumsum(sizes) - sizes
    out = Neighbours(xp.empty_like(found.ids), xp.empty_like(found.distances))
    lines = xp.arange(n)
    source = xp.zeros(n, np.int64)  # the place in each old list that is being spelt out
    given = xp.zeros(n, np.int64)  # how many of its copies are in the new list
    for column in range(m):
        ids = found.ids[lines, source]
        out.ids[:, column] = xp.where(ids < 0, ids, by_first[(starts[ids] + given) % len(firsts)])
        out.distances[:, column] = found.distances[lines, source]
        given += 1
        is_spent = (given >= sizes[ids]) | (ids < 0)
        source += is_spent
        given *= ~is_spent
    return out
