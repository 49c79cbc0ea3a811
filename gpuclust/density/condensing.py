"""From a single-linkage tree to HDBSCAN's clusters (Campello et al., 2015), on the host for both devices.

Heights are distances; the papers' lambda is one over them. Merges of one height count as a single split
into many parts, so the order of the rows does not matter.
"""

from typing import NamedTuple

import numpy as np

from gpuclust.backend.protocol import Array
from gpuclust.density.fitting import NOISE, numbered
from gpuclust.density.heaps import find_heaps, weights_of_merges
from gpuclust.host.jit import inlined, kernel


class Selection(NamedTuple):
    """How clusters are selected from the tree."""

    min_cluster_size: int
    leaves: bool  # select the leaves, not by excess of mass
    epsilon: float
    max_cluster_size: int
    allow_single_cluster: bool


class Condensed(NamedTuple):
    """The condensed tree. Cluster 0 is the root, and a cluster comes after its parent."""

    parents: np.ndarray
    sizes: np.ndarray
    births: np.ndarray  # the height at which it splits from its parent
    deaths: np.ndarray  # the height at which it splits, or its last rows leave
    stabilities: np.ndarray
    point_cluster: np.ndarray  # by row: the last cluster that it is in
    point_height: np.ndarray  # by row: the height at which it leaves that


class Cut(NamedTuple):
    """What a selection of clusters says about each row."""

    labels: np.ndarray
    probabilities: np.ndarray
    outlier_scores: np.ndarray
    ceilings: np.ndarray  # the height below which a new row that reaches this one is in its cluster
    floors: np.ndarray  # the height of the densest place under its last cluster


@inlined
def _weight(weights: Array, node: int) -> int:
    """How many rows a node counts as."""
    return 1 if node <= len(weights) else int(weights[node - len(weights) - 1])


@inlined
def _is_tied(tree: Array, node: int, height: float) -> bool:
    """Whether `node` is a merge at this very height."""
    return node > len(tree) and tree[node - len(tree) - 1, 2] == height


@kernel
def _condense(
    tree: Array,
    weights: Array,
    min_cluster_size: int,
    parents: Array,
    sizes: Array,
    births: Array,
    deaths: Array,
    stabilities: Array,
    point_cluster: Array,
    point_height: Array,
) -> int:
    """Fill the arrays of a `Condensed`, and return the number of clusters.

    `point_cluster` and `point_height` go by node, and a node's height is -1 while it is still in a cluster.
    """
    n = len(tree) + 1
    count = 1
    large = np.zeros(n - 1, np.int8)  # a split's parts of at least `min_cluster_size` rows, up to 2
    for step in range(n - 1):
        for side in range(2):
            child = np.int64(tree[step, side])
            parts = (
                large[child - n]
                if _is_tied(tree, child, tree[step, 2])
                else _weight(weights, child) >= min_cluster_size
            )
            large[step] = min(2, large[step] + np.int64(parts))
    # Rows that leave at one height are counted before they are added, as their order is arbitrary.
    leaving = np.zeros(len(parents), np.int64)
    parents[0] = 0
    sizes[0] = n
    births[0] = np.inf
    deaths[0] = np.inf
    point_cluster[2 * n - 2] = 0
    point_height[2 * n - 2] = -1
    for step in range(n - 2, -1, -1):
        cluster = point_cluster[n + step]
        height = tree[step, 2]
        for side in range(2):
            child = np.int64(tree[step, side])
            point_cluster[child] = cluster
            point_height[child] = point_height[n + step]
            weight = _weight(weights, child)
            if point_height[child] >= 0:
                continue
            if _is_tied(tree, child, height):
                large[child - n] = large[step]
                continue
            if weight < min_cluster_size:
                point_height[child] = height
            elif large[step] == 2:
                parents[count] = cluster
                sizes[count] = tree[child - n, 3]
                births[count] = height
                deaths[count] = height
                point_cluster[child] = count
                count += 1
            else:
                continue
            if height < deaths[cluster]:
                stabilities[cluster] += leaving[cluster] * (1 / deaths[cluster] - 1 / births[cluster])
                deaths[cluster] = height
                leaving[cluster] = 0
            leaving[cluster] += weight
    for cluster in range(count):
        stabilities[cluster] += leaving[cluster] * (1 / deaths[cluster] - 1 / births[cluster])
    return count


def condense(tree: np.ndarray, weights: np.ndarray, min_cluster_size: int) -> Condensed:
    """The tree of the splits into parts of `min_cluster_size`, from a linkage matrix of two or more rows.

    `weights` holds the int32 number of rows that each merge counts as.
    """
    n = len(tree) + 1
    room = 2 * (n // min_cluster_size) + 1
    parents = np.empty(room, np.int32)
    sizes = np.empty(room, np.int32)
    births = np.zeros(room)
    deaths = np.zeros(room)
    stabilities = np.zeros(room)
    point_cluster = np.empty(2 * n - 1, np.int32)
    point_height = np.empty(2 * n - 1)
    count = _condense(
        tree,
        weights,
        min_cluster_size,
        parents,
        sizes,
        births,
        deaths,
        stabilities,
        point_cluster,
        point_height,
    )
    return Condensed(
        parents=parents[:count],
        sizes=sizes[:count],
        births=births[:count],
        deaths=deaths[:count],
        stabilities=stabilities[:count],
        point_cluster=point_cluster[:n],
        point_height=point_height[:n],
    )


@kernel
def _select(
    parents: Array,
    sizes: Array,
    births: Array,
    stabilities: Array,
    leaves: bool,
    epsilon: float,
    max_cluster_size: int,
    allow_single_cluster: bool,
    owners: Array,
    floors: Array,
) -> None:
    """Fill `owners` with each cluster's selected ancestor or self, or NOISE.

    `floors` comes in as the clusters' deaths, and leaves as the lowest death under each.
    """
    count = len(parents)
    below = np.zeros(count)
    chosen = np.zeros(count, np.bool_)
    childless = np.ones(count, np.bool_)
    for cluster in range(count - 1, -1, -1):
        parent = parents[cluster]
        stable = stabilities[cluster] >= below[cluster] and sizes[cluster] <= max_cluster_size
        chosen[cluster] = (childless[cluster] if leaves else stable) and (cluster > 0 or allow_single_cluster)
        below[parent] += stabilities[cluster] if stable else below[cluster]
        childless[parent] = False
        floors[parent] = min(floors[parent], floors[cluster])
    for sweep in range(2):
        for cluster in range(count):
            inherited = owners[parents[cluster]] if cluster else NOISE
            owners[cluster] = inherited if inherited != NOISE or not chosen[cluster] else cluster
        # A cluster born below epsilon gives way to its first ancestor that was born above (Malzer, 2020).
        rising = np.zeros(count, np.bool_)
        for cluster in range(count - 1 if sweep == 0 else 0, 0, -1):
            parent = parents[cluster]
            if rising[cluster]:
                gives_way = births[cluster] <= epsilon
            else:
                gives_way = births[cluster] < epsilon and owners[cluster] == cluster
            if gives_way and (parent or allow_single_cluster):
                rising[parent] = True
                chosen[parent] = True


def cut(tree: np.ndarray, selection: Selection) -> Cut:
    """Condense a linkage matrix, select clusters, and label and score the rows.

    A heap of copies counts as one row if that row is in a cluster. Any other heap is a cluster of its own.
    """
    heaps = find_heaps(tree, selection.min_cluster_size)
    if heaps is None:
        return _weighted_cut(tree, tree[:, 3].astype(np.int32), selection)
    found = _weighted_cut(heaps.tree, weights_of_merges(tree, heaps.merges), selection)
    in_cluster = found.labels[heaps.rows] != NOISE
    if in_cluster.all():
        return found
    return _weighted_cut(heaps.tree, weights_of_merges(tree, heaps.merges[in_cluster]), selection)


def _weighted_cut(tree: np.ndarray, weights: np.ndarray, selection: Selection) -> Cut:
    parents, sizes, births, deaths, stabilities, point_cluster, point_height = condense(
        tree, weights, selection.min_cluster_size
    )
    owners = np.empty(len(parents), np.int32)
    floors = deaths.copy()
    root_may_win = selection.allow_single_cluster and int(weights[-1]) >= selection.min_cluster_size
    _select(
        parents,
        sizes,
        births,
        stabilities,
        selection.leaves,
        selection.epsilon,
        selection.max_cluster_size,
        root_may_win,
        owners,
        floors,
    )
    clusters = owners.take(point_cluster)
    if owners[0] == 0:  # the root holds every row, so only those that last are its members
        last = selection.epsilon or deaths[0]
        clusters[point_height > last] = NOISE
        births[0] = np.nextafter(last, np.inf)
    members = clusters != NOISE
    labels = np.full(len(point_cluster), NOISE, np.int32)
    labels[members] = numbered(np, clusters[members], len(parents))
    floors = floors.take(point_cluster)
    return Cut(
        labels=labels,
        probabilities=np.where(members, ratio(deaths.take(clusters), point_height), 0.0),
        outlier_scores=1 - ratio(floors, point_height),
        ceilings=np.where(members, births.take(clusters), 0.0),
        floors=floors,
    )


def ratio(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """low / high, up to 1. It is 1 where both are 0."""
    return np.divide(low, high, out=np.ones(len(low)), where=high > low)
