"""The passes that assign rows to centres, shard by shard."""

from dataclasses import dataclass

import numpy as np

from gpuclust.backend.families.kmeans import KMEANS, FixedPointFormat, Tracker
from gpuclust.backend.protocol import Array, Formula, Normalization
from gpuclust.centroid.dataset import Dataset, blank_rows
from gpuclust.data.sources.base import Shard


@dataclass(frozen=True)
class Assigner:
    """Its methods are mapped over shards, with (b, k, d) centres.

    A shard that has the room remembers its tracker, which skips work and changes no answer.
    """

    normalization: Normalization
    formula: Formula
    fixed_point: FixedPointFormat | None = None
    resident: bool = False  # then a remembered tracker has seen the latest centres

    @classmethod
    def of(cls, data: Dataset, summing: bool = False) -> "Assigner":
        fixed_point = data.fixed_point if summing else None
        return cls(data.normalization, data.geometry.formula, fixed_point, summing and data.source.resident)

    def tracker(self, shard: Shard, centres: Array) -> Tracker:
        """The shard's tracker, with sums."""
        b, k, d = centres.shape
        fixed_point = self.fixed_point
        assert fixed_point is not None
        if (tracker := shard.recall((b, k))) is not None:
            return tracker
        size = 0
        if not self.resident:
            size = b * shard.backend.primitives(KMEANS).tracker_bytes(shard.n, d, k, fixed_point.limbs)
        fixed_point = fixed_point._replace(scales=shard.backend.to_device(fixed_point.scales))
        return shard.remember((b, k), lambda: self._new(shard, fixed_point, b, k), size)

    def sums(self, shard: Shard, centres: Array, stage: Array) -> Array:
        """The sums of the rows nearest to each centre, as `KMeansPrimitives.recentre` takes them."""
        tracker = self.tracker(shard, centres)
        if self.resident:
            tracker.assign(centres, stage)
            return tracker.sums
        tracker.assign(shard.backend.to_device(centres), shard.backend.to_device(stage))
        return tracker.sums.sum(axis=1, keepdims=True)  # shards keep different numbers of copies

    def labels(self, shard: Shard, centres: Array) -> Array:
        """(b, n) each row's nearest centre."""
        backend = shard.backend
        b, k, _ = centres.shape
        tracker = shard.recall((b, k))
        if tracker is None or not self.resident:
            tracker = tracker or self._new(shard, None, b, k)
            tracker.assign(backend.to_device(centres), backend.xp.zeros(b, np.int32))
        return tracker.labels

    def measured(self, shard: Shard, centres: Array) -> tuple[Array, Array, np.ndarray]:
        """The labels, the formula's value from each row to its centre, and their weighted sums."""
        backend = shard.backend
        labels = self.labels(shard, centres)
        distances, inertia = backend.primitives(KMEANS).own_distances(
            shard.rows, backend.to_device(centres), labels, self.formula
        )
        return labels, distances, inertia

    def inertia(self, shard: Shard, centres: Array) -> np.ndarray:
        return self.measured(shard, centres)[2]

    def published(self, shard: Shard, centres: Array) -> Array:
        """(n,) labels for one problem."""
        labels = self.labels(shard, centres)
        shard.forget()  # so that the labels of all rows can take the trackers' room
        return with_blanks_first(shard, labels)[0]

    def _new(self, shard: Shard, fixed_point: FixedPointFormat | None, b: int, k: int) -> Tracker:
        normalization = self.normalization
        if not self.resident:
            normalization = Normalization(*map(shard.backend.to_device, normalization))
        return shard.backend.primitives(KMEANS).tracker(
            shard.rows, normalization, fixed_point, b, k, self.formula
        )


def with_blanks_first(shard: Shard, labels: Array) -> Array:
    """A row with no direction ties with every centre, so it goes to the first."""
    if (blank := blank_rows(shard)) is not None:
        labels[blank] = 0
    return labels
