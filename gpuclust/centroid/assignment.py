"""The passes that assign rows to centres, shard by shard."""

from dataclasses import dataclass

import numpy as np

from gpuclust.backend.protocol import Array, Formula, Frame, Grid, Tracker
from gpuclust.centroid.dataset import Dataset, blank_rows
from gpuclust.data.source import Shard


@dataclass(frozen=True)
class Assigner:
    """Its methods are mapped over shards, with (b, k, d) centres.

    A shard that has the room remembers its tracker, which skips work and changes no answer.
    """

    frame: Frame
    formula: Formula
    grid: Grid | None = None
    resident: bool = False  # then a remembered tracker has seen the latest centres

    @classmethod
    def of(cls, data: Dataset, summing: bool = False) -> "Assigner":
        grid = data.grid if summing else None
        return cls(data.frame, data.geometry.formula, grid, summing and data.source.resident)

    def tracker(self, shard: Shard, centres: Array) -> Tracker:
        """The shard's tracker, with sums."""
        (b, k, d), grid = centres.shape, self.grid
        assert grid is not None
        if (tracker := shard.recall((b, k))) is not None:
            return tracker
        size = 0 if self.resident else b * shard.backend.tracker_bytes(shard.n, d, k, grid.limbs)
        grid = grid._replace(scales=shard.backend.to_device(grid.scales))
        return shard.remember((b, k), lambda: self._new(shard, grid, b, k), size)

    def sums(self, shard: Shard, centres: Array, stage: Array) -> Array:
        """The sums of the rows nearest to each centre, as `Backend.recentre` takes them."""
        tracker = self.tracker(shard, centres)
        if self.resident:
            tracker.assign(centres, stage)
            return tracker.sums
        tracker.assign(shard.backend.to_device(centres), shard.backend.to_device(stage))
        return tracker.sums.sum(axis=1, keepdims=True)  # shards keep different numbers of copies

    def labels(self, shard: Shard, centres: Array) -> Array:
        """(b, n) each row's nearest centre."""
        backend, (b, k, _) = shard.backend, centres.shape
        tracker = shard.recall((b, k))
        if tracker is None or not self.resident:
            tracker = tracker or self._new(shard, None, b, k)
            tracker.assign(backend.to_device(centres), backend.xp.zeros(b, np.int32))
        return tracker.labels

    def measured(self, shard: Shard, centres: Array) -> tuple[Array, Array, np.ndarray]:
        """The labels, the formula's value from each row to its centre, and their weighted sums."""
        backend, labels = shard.backend, self.labels(shard, centres)
        return labels, *backend.own_distances(shard.rows, backend.to_device(centres), labels, self.formula)

    def inertia(self, shard: Shard, centres: Array) -> np.ndarray:
        return self.measured(shard, centres)[2]

    def published(self, shard: Shard, centres: Array) -> Array:
        """(n,) labels for one problem."""
        labels = self.labels(shard, centres)
        shard.forget()  # so that the labels of all rows can take the trackers' room
        return with_blanks_first(shard, labels)[0]

    def _new(self, shard: Shard, grid: Grid | None, b: int, k: int) -> Tracker:
        frame = self.frame if self.resident else Frame(*map(shard.backend.to_device, self.frame))
        return shard.backend.tracker(shard.rows, frame, grid, b, k, self.formula)


def with_blanks_first(shard: Shard, labels: Array) -> Array:
    """A row with no direction ties with every centre, so it goes to the first."""
    if (blank := blank_rows(shard)) is not None:
        labels[blank] = 0
    return labels
