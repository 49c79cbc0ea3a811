"""Centres as moving averages of the batches' means."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpuclust.backend.families.kmeans import KMEANS, Progress
from gpuclust.backend.protocol import Array, Backend, Normalization, on_host
from gpuclust.centroid.assignment import Assigner
from gpuclust.centroid.dataset import Dataset

# A centre's t-th row counts in proportion to t ** (_PACE - 1), as early rows were assigned to poor centres.
_PACE = 2


class BatchMeans(NamedTuple):
    """Of the rows that are nearest to each centre. A centre that has none stands for itself."""

    points: Array  # (k, d) float64
    weights: np.ndarray  # (k,)


def summing(batch: Dataset, normalization: Normalization) -> Assigner:
    """An assigner for one batch. Any normalization will do, so the batches of a fit share one."""
    return Assigner(normalization, batch.geometry.formula, batch.fixed_point, batch.source.resident)


def batch_means(batch: Dataset, assigner: Assigner, centres: Array) -> BatchMeans:
    """One assignment to (1, k, d) `centres`, which the batch's shards remember."""
    backend = batch.backend
    xp = batch.backend.xp
    means = centres.copy()
    stage = xp.zeros(1, np.int32)
    iterations = xp.zeros(1, np.int32)
    mass = xp.zeros(centres.shape[:2])
    before = xp.empty(centres.shape)
    sums = batch.source.total(assigner.sums, centres, stage, exact=True)
    progress = Progress(
        stage=stage, iterations=iterations, shift=xp.zeros(1), limit=xp.zeros(1), mass=mass, before=before
    )
    backend.primitives(KMEANS).recentre(sums, batch.fixed_point, None, False, 1, means, progress)
    return BatchMeans(means[0], on_host(mass[0] / batch.fixed_point.scales[0, 1]))


def squared_lengths(vectors: Array) -> np.ndarray:
    return on_host((vectors * vectors).sum(axis=1))


def share(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """`part / whole`, and 0 of nothing."""
    return part / np.where(whole > 0, whole, np.inf)


def blend(backend: Backend, old: Array, new: Array, kept: np.ndarray) -> Array:
    """Row by row, the share `kept` of `old` and the rest of `new`. Equal rows stay as they are."""
    out = old - new
    out *= backend.to_device(kept[:, None])
    out += new
    return out


@dataclass
class Averages:
    """All that one step passes to the next. Its arrays are replaced, and never written to."""

    means: Array  # (k, d) float64. Under cosine they are shorter than the centres that point their way.
    mass: np.ndarray  # (k,) the weight that each centre stands for
    trust: np.ndarray  # (k,) the weight that its position rests on, which is less after a split

    def centres(self, data: Dataset) -> Array:
        """(1, k, d) centres: the means, under cosine at unit length."""
        if not data.geometry.spherical:
            return self.means[None]
        return (self.means / data.backend.to_device(self.lengths()[:, None]))[None]

    def lengths(self) -> np.ndarray:
        return np.sqrt(squared_lengths(self.means))

    def absorb(self, data: Dataset, batch: BatchMeans) -> None:
        """Move each mean towards that of its rows in the batch."""
        trust = self.trust + batch.weights
        means = blend(data.backend, self.means, batch.points, share(self.trust, trust) ** _PACE)
        self.mass = self.mass + batch.weights
        self.trust = trust
        self.place(data, means, batch.weights > 0)

    def place(self, data: Dataset, means: Array, wanted: np.ndarray) -> None:
        """Take over the `wanted` rows of `means`, which is used up."""
        if data.geometry.spherical:  # where members cancel, every direction is as good
            wanted = wanted & (squared_lengths(means) > 1e-200)
        if not wanted.all():
            stay = data.backend.to_device(np.flatnonzero(~wanted))
            means[stay] = self.means[stay]
        self.means = means
