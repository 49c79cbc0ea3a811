"""Exact minimum spanning trees by Borůvka's rounds, under the metric or under mutual reachability."""

from typing import Any, NamedTuple

import numpy as np

from gpuclust.backend.families.neighbours import NEIGHBOURS, NOBODY, Terms
from gpuclust.backend.protocol import Array, on_host
from gpuclust.distance.index_search import Search, nearest_in_parts, search_for
from gpuclust.distance.space import Space
from gpuclust.graph.merges import contract
from gpuclust.progress import reporter

# Each row keeps its nearest rows, which settle most edges without a search. Searches cost more in more columns.
_FEW_COLUMNS, _SHORT_LIST, _LONG_LIST = 3, 6, 16


class Edges(NamedTuple):
    """Host arrays, sorted by (weight, low, high)."""

    low: np.ndarray  # int32
    high: np.ndarray  # int32
    weights: np.ndarray  # float64


def spanning_tree(space: Space, core_distances: Array | None = None, verbose: bool = False) -> Edges:
    """The tree under max(distance, both rows' core distances). Without those, ties go to the lowest rows."""
    space.metric.require_symmetric("A spanning tree")
    backend = space.backend
    with backend.active():
        search = search_for(space)
        ids, levels, cores = _neighbour_lists(search, 1, verbose)
        if core_distances is not None:
            cores = search.levels(backend.to_device(core_distances).astype(np.float64))
        found = _boruvka(search, ids, levels, cores, verbose)
        del ids, levels
        return _sorted_edges(search, *found, 1.0)


def reachability_tree(
    space: Space, min_samples: int, alpha: float, verbose: bool
) -> tuple[Edges, np.ndarray]:
    """The tree under max(distance / alpha, both rows' core distances), and the host core distances."""
    with space.backend.active():
        search = search_for(space)
        ids, levels, cores = _neighbour_lists(search, min_samples, verbose)
        core_distances = search.distances(cores)
        found = _boruvka(
            search, ids, levels, cores if alpha == 1 else search.levels(core_distances * alpha), verbose
        )
        del ids, levels
        return _sorted_edges(search, *found, alpha), on_host(core_distances)


def _neighbour_lists(search: Search, rank: int, verbose: bool) -> tuple[Array, Array, Array]:
    """Ids and levels of each row's nearest few, and the level of its `rank`th nearest, itself included."""
    xp, (n, d) = search.space.backend.xp, search.space.values.shape
    width = min(n, _SHORT_LIST if d <= _FEW_COLUMNS else _LONG_LIST)
    ids, levels, cores = xp.empty((n, width), np.int32), xp.empty((n, width)), xp.empty(n)
    for rows, some_ids, some_levels in nearest_in_parts(search, max(width, rank), verbose):
        ids[rows], levels[rows], cores[rows] = (
            some_ids[:, :width],
            some_levels[:, :width],
            some_levels[:, rank - 1],
        )
    return ids, levels, abs(cores)  # -0.0 in a precomputed matrix would sort last by its bits


def _boruvka(
    search: Search, ids: Array, levels: Array, cores: Array, verbose: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Host edges, as low << 32 | high, and their levels.

    A row remembers its cheapest edge out while that lasts, and then its cost as a lower bound. It searches
    only if that bound leaves it a chance in its component.
    """
    backend, n = search.space.backend, search.space.n
    xp, primitives = backend.xp, backend.primitives(NEIGHBOURS)
    components, sizes = xp.arange(n, dtype=np.int32), np.ones(n, np.float32)
    targets, costs = xp.full(n, NOBODY, np.int32), xp.zeros(n)
    tree_pairs, tree_levels = np.empty(n - 1, np.uint64), np.empty(n - 1)
    report, rounds = reporter(verbose, "spanning tree round", (n - 1).bit_length()), 0
    while (count := len(sizes)) > 1:
        terms = Terms(components, cores, xp.full(count, np.inf))
        primitives.review_edges(ids, levels, terms, targets, costs)
        # The largest component has the most rows to ask, and the others' edges reach it anyway.
        terms.bounds[int(sizes.argmax())] = -1
        hopeful = costs <= terms.bounds.take(components)
        rows = search.order[(hopeful & (targets == NOBODY)).take(search.order)]
        if len(rows):
            targets[rows], costs[rows] = (found[:, 0] for found in search.nearest(rows, 1, terms))
        rows = xp.flatnonzero(hopeful & (targets != NOBODY)).astype(np.int32)
        pairs, least = _cheapest_of_each(xp, count, components, rows, targets, costs)
        # Equal costs may close a cycle, of which any one edge can go.
        numbers, kept = contract(count, *(on_host(components.take(ends)) for ends in _ends(pairs)))
        sizes = np.bincount(numbers, sizes)
        added = slice(n - count, n - len(sizes))
        tree_pairs[added], tree_levels[added] = on_host(pairs)[kept], on_host(least)[kept]
        components, rounds = backend.to_device(numbers).take(components), rounds + 1
        if report:
            report(rounds)
    return tree_pairs, tree_levels


def _cheapest_of_each(
    xp: Any, count: int, components: Array, rows: Array, targets: Array, costs: Array
) -> tuple[Array, Array]:
    """Each component's first edge by (cost, low, high). Costs are not negative, so their bits sort alike."""
    none = np.uint64(2**64 - 1)
    least, pairs = xp.full(count, none, np.uint64), xp.full(count, none, np.uint64)
    owners, bits = components.take(rows), abs(costs.take(rows)).view(np.uint64)
    xp.minimum.at(least, owners, bits)
    best = bits == least.take(owners)
    rows, owners = rows[best], owners[best]
    keys = xp.minimum(rows, targets.take(rows)).astype(np.uint64) << np.uint64(32)
    keys |= xp.maximum(rows, targets.take(rows)).astype(np.uint64)
    xp.minimum.at(pairs, owners, keys)
    found = pairs != none
    return pairs[found], least[found].view(np.float64)


def _ends(pairs: Array) -> tuple[Array, Array]:
    return (pairs >> np.uint64(32)).astype(np.int32), (pairs & np.uint64(2**32 - 1)).astype(np.int32)


def _sorted_edges(search: Search, pairs: np.ndarray, levels: np.ndarray, alpha: float) -> Edges:
    backend = search.space.backend
    xp, weights = backend.xp, search.distances(backend.to_device(levels)) / alpha
    # Two sorts of distinct keys, which vectorise, in place of one stable sort on two keys.
    keys = backend.to_device(pairs)
    by_pair = xp.argsort(keys)
    keys, weights = keys.take(by_pair), weights.take(by_pair)
    order = xp.argsort(weights)
    weights = weights.take(order)
    ranks = xp.zeros(len(order), np.int64)
    ranks[1:] = xp.cumsum(weights[1:] != weights[:-1])
    order = xp.sort(ranks << 32 | order) & (2**32 - 1)
    low, high = _ends(keys.take(order))
    return Edges(on_host(low), on_host(high), on_host(weights))
