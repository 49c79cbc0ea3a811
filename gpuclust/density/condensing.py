"""From a single-linkage tree to HDBSCAN's clusters (Campello et al., 2015), on the host for both devices.

Heights are distances; the papers' lambda is one over them. Merges of one height count as a single split
into many parts, so the order of the rows does not matter.
"""

from typing import NamedTuple

import numpy as np

from gpuclust.backend.protocol import Array
from gpuclust.density.fitting import NOISE, numbered
from gpuclust.host.jit import inlined, kernel


class Settings(NamedTuple):
    min_cluster_size: int
    leaves: bool  # select the leaves, not by excess of mass
    epsilon: float
    max_cluster_size: int
    allow_single_cluster: bool


class Condensed(NamedTuple):
    """Cluster 0 is the root, and a cluster comes after its parent."""

    parents: np.ndarray
    sizes: np.ndarray
    births: np.ndarray  # the height at which it splits from its parent
    deaths: np.ndarray  # the height at which it splits, or its last rows leave
    stabilities: np.ndarray
    homes: np.ndarray  # by row: the last cluster that it is in
    exits: np.ndarray  # by row: the height at which it leaves that


class Cut(NamedTuple):
    """By row."""

    labels: np.ndarray
    probabilities: np.ndarray
    outlier_scores: np.ndarray
    ceilings: np.ndarray  # the height below which a new row that reaches this one is in its cluster
    floors: np.ndarray  # the height of the densest place under its home


@inlined
def _size(tree: Array, node: int) -> int:
    return 1 if node <= len(tree) else int(tree[node - len(tree) - 1, 3])


@inlined
def _is_tied(tree: Array, node: int, height: float) -> bool:
    return node > len(tree) and tree[node - len(tree) - 1, 2] == height


@kernel
def _condense(
    tree: Array,
    least: int,
    parents: Array,
    sizes: Array,
    births: Array,
    deaths: Array,
    stabilities: Array,
    homes: Array,
    exits: Array,
) -> int:
    """`homes` and `exits` go by node; a node's exit is -1 while it is still in a cluster."""
    n = len(tree) + 1
    count = 1
    large = np.zeros(n - 1, np.int8)  # a split's parts of at least `least` rows, up to 2
    for step in range(n - 1):
        for side in range(2):
            child = np.int64(tree[step, side])
            parts = large[child - n] if _is_tied(tree, child, tree[step, 2]) else _size(tree, child) >= least
            large[step] = min(2, large[step] + np.int64(parts))
    # Rows that leave at one height are counted before they are added, as their order is arbitrary.
    leaving = np.zeros(len(parents), np.int64)
    parents[0] = 0
    sizes[0] = n
    births[0] = np.inf
    deaths[0] = np.inf
    homes[2 * n - 2] = 0
    exits[2 * n - 2] = -1
    for step in range(n - 2, -1, -1):
        home = homes[n + step]
        height = tree[step, 2]
        for side in range(2):
            child = np.int64(tree[step, side])
            homes[child] = home
            exits[child] = exits[n + step]
            size = _size(tree, child)
            if exits[child] >= 0:
                continue
            if _is_tied(tree, child, height):
                large[child - n] = large[step]
                continue
            if size < least:
                exits[child] = height
            elif large[step] == 2:
                parents[count] = home
                sizes[count] = size
                births[count] = height
                deaths[count] = height
                homes[child] = count
                count = count + 1
            else:
                continue
            if height < deaths[home]:
                stabilities[home] += leaving[home] * (1 / deaths[home] - 1 / births[home])
                deaths[home] = height
                leaving[home] = 0
            leaving[home] += size
    for cluster in range(count):
        stabilities[cluster] += leaving[cluster] * (1 / deaths[cluster] - 1 / births[cluster])
    return count


def condense(tree: np.ndarray, min_cluster_size: int) -> Condensed:
    """`tree` is a linkage matrix of at least one merge."""
    n = len(tree) + 1
    room = 2 * (n // min_cluster_size) + 1
    clusters = np.empty(room, np.int32), np.empty(room, np.int32), *np.zeros((3, room))
    homes = np.empty(2 * n - 1, np.int32)
    exits = np.empty(2 * n - 1)
    count = _condense(tree, min_cluster_size, *clusters, homes, exits)
    parents, sizes, births, deaths, stabilities = (column[:count] for column in clusters)
    return Condensed(parents, sizes, births, deaths, stabilities, homes[:n], exits[:n])


@kernel
def _select(
    parents: Array,
    sizes: Array,
    births: Array,
    stabilities: Array,
    leaves: bool,
    epsilon: float,
    most: int,
    single: bool,
    owners: Array,
    floors: Array,
) -> None:
    """Each cluster's selected ancestor or self, or NOISE. `floors` go from deaths to each subtree's least."""
    count = len(parents)
    below = np.zeros(count)
    chosen = np.zeros(count, np.bool_)
    childless = np.ones(count, np.bool_)
    for cluster in range(count - 1, -1, -1):
        parent = parents[cluster]
        stable = stabilities[cluster] >= below[cluster] and sizes[cluster] <= most
        chosen[cluster] = (childless[cluster] if leaves else stable) and (cluster > 0 or single)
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
            gives_way = births[cluster] <= epsilon if rising[cluster] else births[cluster] < epsilon
            if gives_way and (rising[cluster] or owners[cluster] == cluster) and (parents[cluster] or single):
                rising[parents[cluster]] = chosen[parents[cluster]] = True


def cut(tree: np.ndarray, settings: Settings) -> Cut:
    size, leaves, epsilon, most, single = settings
    parents, sizes, births, deaths, stabilities, homes, exits = condense(tree, size)
    owners = np.empty(len(parents), np.int32)
    floors = deaths.copy()
    single = single and len(homes) >= size
    _select(parents, sizes, births, stabilities, leaves, epsilon, most, single, owners, floors)
    clusters = owners.take(homes)
    if owners[0] == 0:  # the root holds every row, so only those that last are its members
        last = epsilon or deaths[0]
        clusters[exits > last] = NOISE
        births[0] = np.nextafter(last, np.inf)
    members = clusters != NOISE
    labels = np.full(len(homes), NOISE, np.int32)
    labels[members] = numbered(np, clusters[members], len(parents))
    floors = floors.take(homes)
    return Cut(
        labels,
        np.where(members, ratio(deaths.take(clusters), exits), 0.0),
        1 - ratio(floors, exits),
        np.where(members, births.take(clusters), 0.0),
        floors,
    )


def ratio(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """low / high, up to 1. It is 1 where both are 0."""
    return np.divide(low, high, out=np.ones(len(low)), where=high > low)
