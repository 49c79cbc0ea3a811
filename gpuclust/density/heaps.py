"""Heaps: sets of at least `min_cluster_size` rows that a linkage matrix joins at height 0.

Taken at its word, a heap of copies is infinitely dense. It would outlast the cluster around it, and next to
it every other row would be infinitely sparse. So it is given a finite height, and may count as one row.
"""

from typing import NamedTuple

import numpy as np

from gpuclust.backend.protocol import Array
from gpuclust.host.jit import kernel

_NO_HEAP = -1


class Heaps(NamedTuple):
    """The heaps of one tree."""

    tree: np.ndarray  # a copy in which each heap is joined at half the height of its nearest other row
    merges: np.ndarray  # the merge that completes each heap
    rows: np.ndarray  # one row of each heap


def find_heaps(tree: np.ndarray, min_cluster_size: int) -> Heaps | None:
    """The heaps of a sorted linkage matrix, or None. Rows that are all equal are no heap."""
    n = len(tree) + 1
    flat = int(np.searchsorted(tree[:, 2], 0, side="right"))  # the merges at height 0 come first
    if flat == len(tree) or not (tree[:flat, 3] >= min_cluster_size).any():
        return None
    heap_of = np.full(2 * n - 1, _NO_HEAP, np.int32)
    raised = tree.copy()
    _raise_heaps(raised, flat, min_cluster_size, heap_of)
    rows = np.flatnonzero(heap_of[:n] != _NO_HEAP)
    merges, firsts = np.unique(heap_of[rows], return_index=True)
    return Heaps(tree=raised, merges=merges, rows=rows[firsts])


@kernel
def _raise_heaps(tree: Array, flat: int, min_cluster_size: int, heap_of: Array) -> None:
    """Lift the merges within heaps, and give each node in a heap the merge that completes it."""
    n = len(tree) + 1
    for step in range(n - 2, -1, -1):
        for side in range(2):
            child = np.int64(tree[step, side])
            merge = child - n
            if heap_of[n + step] != _NO_HEAP:
                heap_of[child] = heap_of[n + step]
                if merge >= 0:
                    tree[merge, 2] = tree[step, 2]
            elif 0 <= merge < flat and tree[merge, 3] >= min_cluster_size:
                heap_of[child] = merge
                # A heap that is infinitely far from all else has no scale, and harms no other row.
                tree[merge, 2] = tree[step, 2] / 2 if tree[step, 2] < np.inf else 0.0


def weights_of_merges(tree: np.ndarray, counted_once: np.ndarray) -> np.ndarray:
    """The rows under each merge, if each of the merges `counted_once` holds a single row."""
    weights = np.zeros(len(tree), np.int32)
    weights[counted_once] = 1
    _add_up(tree, weights)
    return weights


@kernel
def _add_up(tree: Array, weights: Array) -> None:
    n = len(tree) + 1
    for step in range(n - 1):
        if weights[step] == 0:
            for side in range(2):
                child = np.int64(tree[step, side])
                weights[step] += 1 if child < n else weights[child - n]
