"""The order of merges: mutual nearest pairs in rounds, then a chain; or strictly the closest pair."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from gpuclust.backend.devices import select_backend
from gpuclust.backend.families.linkage import LINKAGE, Means, Merges, Rule
from gpuclust.backend.families.neighbours import NEIGHBOURS
from gpuclust.backend.protocol import Backend, on_host
from gpuclust.progress import reporter

# Slots are closed up when this share of them is left. A matrix pays a whole pass for that.
_MEANS_SHRINK_AT = 0.7
_MATRIX_SHRINK_AT = 0.5
_FEWEST_TO_SHRINK = 64
_FEWEST_TO_SORT = 1024
_PATIENCE = 0.05  # rounds may fall behind the chain by this share of the merges that are left


def joined(merges: Iterable[Merges]) -> Merges:
    """Several runs of merges as one."""
    return Merges(*map(np.concatenate, zip(*merges, strict=True)))


class Forest:
    """The clusters on a device, and what the host knows of each slot."""

    def __init__(self, backend: Backend, clusters: Any, rows: np.ndarray, rule: Rule, verbose: bool) -> None:
        self.backend = backend
        self.clusters = clusters
        self.rows = rows
        self.rule = rule
        self.count = len(rows)  # of living clusters
        self._first_count = self.count
        self._sorted_at = self.count  # the count when the slots were last put in k-d order
        self.alive = np.ones(self.count, bool)
        self.neighbours = np.full(self.count, -1, np.int32)  # -1 where it is not known
        self.values = np.full(self.count, np.inf)
        self.merges: list[Merges] = []  # by row number
        self._report = reporter(verbose, "merge", self.count - 1)
        self._of_means = hasattr(clusters, "means")

    def search(self) -> np.ndarray:
        """Find the neighbours that are not known, and return whose they are."""
        slots = np.flatnonzero(self.alive & (self.neighbours < 0)).astype(np.int32)
        if len(slots):
            self.neighbours[slots], self.values[slots] = self.clusters.nearest(slots)
        return slots

    def record(self, merges: Merges) -> None:
        """Note merges that the clusters have made, and close up the slots when enough are empty."""
        self.merges.append(
            Merges(kept=self.rows[merges.kept], gone=self.rows[merges.gone], values=merges.values)
        )
        self.alive[merges.gone] = False
        self.count -= len(merges.gone)
        if self._report:
            self._report(self._first_count - self.count)
        if 1 < self.count <= self._shrink_at:
            self._shrink()

    @property
    def _shrink_at(self) -> int:
        share = _MEANS_SHRINK_AT if self._of_means else _MATRIX_SHRINK_AT
        return int(share * len(self.rows)) if len(self.rows) >= _FEWEST_TO_SHRINK else 1

    @property
    def merges_in_reach(self) -> int:
        """How many merges to make before the slots are next closed up."""
        return self.count - self._shrink_at

    def _shrink(self) -> None:
        slots = np.flatnonzero(self.alive).astype(np.int32)
        if self._of_means and _FEWEST_TO_SORT <= self.count <= self._sorted_at // 4:
            means = self.clusters.means.at(self.backend.to_device(slots))
            points = (means.anchors - means.origin) + means.offsets
            slots = slots[on_host(self.backend.primitives(NEIGHBOURS).kd_order(points))]
            self._sorted_at = self.count
        places = np.full(len(self.rows) + 1, -1, np.int32)
        places[slots] = np.arange(len(slots))
        self.clusters = self.clusters.subset(slots)
        self.rows = self.rows[slots]
        self.alive = self.alive[slots]
        self.neighbours = places[self.neighbours[slots]]
        self.values = self.values[slots]

    def hand_means_to_host(self) -> None:
        """Means take little room, and a loop in which each step waits for the last suits a processor."""
        if self._of_means and self.count > 1:
            held = self.clusters.means
            self.backend = select_backend("cpu", 1)
            means = Means(
                anchors=on_host(held.anchors),
                offsets=on_host(held.offsets),
                sizes=on_host(held.sizes),
                origin=on_host(held.origin),
                scale=held.scale,
            )
            self.clusters = self.backend.primitives(LINKAGE).means(means, self.rule)


def merge_mutual_pairs(forest: Forest) -> None:
    """Merge to one cluster under a reducible linkage: no union is nearer to a cluster than both its parts.

    So every pair of mutual nearest neighbours merges sooner or later, and other neighbours stay as they are.
    Ties and chains leave few such pairs in a round; the nearest-neighbour chain is quadratic on any input.
    """
    debt = 0.0
    while forest.count > 1 and debt <= _PATIENCE * forest.count:
        searched = forest.search()
        neighbours = forest.neighbours
        # A new mutual pair has a member that has just searched.
        mutual = searched[neighbours[neighbours[searched]] == searched]
        changed = np.zeros(len(neighbours), bool)
        changed[np.minimum(mutual, neighbours[mutual])] = True
        kept = np.flatnonzero(changed).astype(np.int32)
        if not len(kept):
            break
        merges = Merges(kept=kept, gone=neighbours[kept], values=forest.values[kept])
        debt = max(0.0, debt + forest.clusters.price(len(searched)) - len(kept))
        forest.clusters.merge(merges)
        changed[merges.gone] = True
        neighbours[changed[neighbours]] = -1
        forest.record(merges)
    forest.hand_means_to_host()
    while forest.count > 1:
        forest.record(forest.clusters.chain(forest.merges_in_reach))


def merge_in_strict_order(forest: Forest) -> None:
    """Merge the closest pair until one cluster is left, under any linkage. A matrix must be on the host."""
    forest.search()
    forest.hand_means_to_host()
    while forest.count > 1:
        forest.record(forest.clusters.closest_first(forest.merges_in_reach, forest.neighbours, forest.values))
