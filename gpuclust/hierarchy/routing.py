"""Where new rows go in a cut tree: to the nearest fitted row, or down the tree to the nearer mean."""

import numpy as np
import scipy.sparse

from gpuclust.backend.families.pairs import Finish
from gpuclust.backend.protocol import Array
from gpuclust.distance.index_search import nearest_in_parts, search_for
from gpuclust.distance.space import Space
from gpuclust.graph.linkage_tree import Tree

_CELLS_AT_ONCE = 1 << 22


def label_of_nearest(space: Space, fitted: np.ndarray, labels: np.ndarray) -> Array:
    """For each row of the space, the label of the nearest of the `fitted` rows."""
    on_device = space.backend.to_device(labels)
    found = space.backend.xp.empty(space.n, np.int32)
    for rows, ids, _ in nearest_in_parts(search_for(space, fitted), 1):
        found[rows] = on_device[ids[:, 0]]
    if space.metric.measure.finish == Finish.HALF:
        # A row with no direction is at 1 from all rows, but belongs with a fitted one of its kind.
        zero_rows = np.flatnonzero(np.isnan(fitted[:, 0]))
        if len(zero_rows):
            found[space.backend.xp.isnan(space.values[:, 0])] = int(labels[zero_rows[0]])
    return found


def forks_of(
    tree: Tree, labels: np.ndarray, undone: np.ndarray, fitted: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The top of a tree: (k - 1, 2) children, where those below k are labels, and (2 k - 1, d) means."""
    n, d = fitted.shape
    k = int(undone.sum()) + 1
    numbers = np.empty(2 * n - 1, np.int64)
    members = np.empty(k, np.int64)
    numbers[tree.tops(undone)[:n]] = labels
    numbers[n + np.flatnonzero(undone)] = np.arange(k, 2 * k - 1)
    members[labels] = np.arange(n)
    forks = numbers[tree.children[undone]]
    means = np.zeros((2 * k - 1, d))
    sizes = np.bincount(labels, minlength=2 * k - 1)
    anchors = fitted[members].astype(np.float64)
    step = _CELLS_AT_ONCE // d + 1
    for at in range(0, n, step):  # summed about a member, so that nothing is lost far from the origin
        some = labels[at : at + step]
        owners = scipy.sparse.csc_array((np.ones(len(some)), some, np.arange(len(some) + 1)), (k, len(some)))
        means[:k] += owners @ (fitted[at : at + step] - anchors[some])
    means[:k] = anchors + means[:k] / sizes[:k, None]
    for node, (a, b) in enumerate(forks.tolist(), k):
        sizes[node] = sizes[a] + sizes[b]
        means[node] = means[a] + (means[b] - means[a]) * (sizes[b] / sizes[node])
    return forks, means


def label_by_descent(space: Space, forks: np.ndarray, means: np.ndarray) -> Array:
    """For each row of the space, the label that it reaches by taking the nearer mean at every fork."""
    backend = space.backend
    k = len(forks) + 1
    walker = space.walker(means)
    labels = backend.xp.empty(space.n, np.int32)
    waiting = [(2 * k - 2, space.everyone)]
    while waiting:
        node, rows = waiting.pop()
        if node < k:
            labels[rows] = node
        elif len(rows):
            sides = walker.nearest(rows, backend.to_device(forks[node - k].astype(np.int32)), 1)[0][:, 0]
            waiting += [(child, rows[sides == side]) for side, child in enumerate(forks[node - k].tolist())]
    return labels
