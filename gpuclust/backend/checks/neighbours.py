"""Neighbour searches, under one formula. The tests cover the other formulas."""

import numpy as np
from numpy.testing import assert_array_equal
from scipy.sparse.csgraph import connected_components

from gpuclust.backend.families.neighbours import LEAF, MIXED, NEIGHBOURS, NOBODY, Screen, Terms, Tree
from gpuclust.backend.families.pairs import PAIRS, Measure, PairFormula
from gpuclust.backend.protocol import Array, Backend, on_host

_N, _REACH, _NEED = 2 * LEAF, 2.0, 1000


def _rows() -> tuple[np.ndarray, np.ndarray]:
    """Rows full of ties, and their squared distances."""
    X = 1000.0 + np.random.default_rng(0).integers(8, size=(_N, 3))
    return X, np.square(X[:, None] - X).sum(axis=2)


def _compare(levels: np.ndarray, counts: Array, parents: Array, lists: tuple[Array, Array]) -> None:
    assert_array_equal(on_host(counts), (levels <= _REACH).sum(axis=1))
    groups = connected_components(levels <= _REACH)[1]
    assert_array_equal(on_host(parents), (groups[:, None] == groups).argmax(axis=1))
    assert_array_equal(on_host(lists[0]), levels.argsort(axis=1, kind="stable")[:, :4])
    assert_array_equal(on_host(lists[1]), np.sort(levels, axis=1)[:, :4])


def check_tree_of_boxes(backend: Backend) -> None:
    (X, levels), to, primitives = _rows(), backend.to_device, backend.primitives(NEIGHBOURS)
    order, slots = primitives.kd_order(to(X)), backend.xp.arange(_N, dtype=np.int32)
    assert sorted(order.tolist()) == list(range(_N))
    tiles, leaves = primitives.pack(to(X), order)
    root = [X.min(axis=0), X.max(axis=0)]
    boxes = to(np.array([root, root, *on_host(leaves)]))
    tree = Tree(PairFormula.SQUARES, tiles, slots, boxes, to(np.array([0, 0, 0, LEAF], np.int32)))
    counts = primitives.tree_count(tree, _REACH, None, to(np.array([0, _N, LEAF, LEAF], np.int64)), _NEED)
    parents = slots.copy()
    for high in range(2):
        primitives.tree_unite(tree, _REACH, 0, high, backend.xp.full(4, MIXED, np.int32), parents)
    primitives.flatten(parents)
    lists = primitives.tree_nearest(tree, tiles, slots, 4, None)
    _compare(levels[np.ix_(on_host(order), on_host(order))], counts, parents, lists)


def check_neighbour_walk(backend: Backend) -> None:
    (X, levels), xp, primitives = _rows(), backend.xp, backend.primitives(NEIGHBOURS)
    walker = backend.primitives(PAIRS).walker(Measure(PairFormula.SQUARES), backend.to_device(X), None)
    screen, rows = Screen(walker, walker, 1e-9, 0.0), xp.arange(_N, dtype=np.int32)
    parents = rows.copy()
    primitives.walk_unite(screen, rows, _REACH, parents)
    primitives.flatten(parents)
    lists = primitives.walk_nearest(screen, rows, rows, 4, None)
    _compare(levels, primitives.walk_count(screen, rows, rows, _REACH, None, _NEED), parents, lists)

    targets, costs = xp.full(_N, NOBODY, np.int32), xp.zeros(_N)
    primitives.review_edges(*lists, Terms(rows, xp.zeros(_N), xp.full(_N, np.inf)), targets, costs)
    np.fill_diagonal(levels, np.inf)
    assert_array_equal(on_host(targets), levels.argmin(axis=1))
    assert_array_equal(on_host(costs), levels.min(axis=1))
