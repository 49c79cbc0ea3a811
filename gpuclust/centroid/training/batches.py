"""The means of a batch's rows by their nearest centres, found at a cost of about the root of their number."""

import math

import numpy as np

from gpuclust.backend.families.training import TRAINING
from gpuclust.backend.protocol import Array, on_host
from gpuclust.centroid.dataset import Dataset
from gpuclust.centroid.training import index
from gpuclust.centroid.training.partition import Partition
from gpuclust.centroid.training.points import Points

_LISTED_PER_ROOT = 4
_NEIGHBOURS = 48


def approximate_means(
    batch: Dataset, whole: Dataset, centres: Array, stream: np.random.Generator
) -> tuple[Array, np.ndarray, np.ndarray]:
    """The (k, d) means of unweighted rows, their weights, and each row's squared distance to its centre.

    A row meets the centres that its cell lists, and then the neighbours of the best of those.
    """
    backend = batch.backend
    xp = backend.xp
    points = Points.of(batch, whole)
    centres = points.from_rows(centres)
    every = xp.arange(len(centres), dtype=np.int32)
    cells = index.build(backend, centres, every, _LISTED_PER_ROOT * math.isqrt(len(centres)), stream)
    grouping = index.grouped(xp, index.nearest(backend, cells, centres, points.values, points.weights))
    lists = index.neighbours(backend, cells, centres, every, min(_NEIGHBOURS, cells.lists.shape[1]))
    best, scores = backend.primitives(TRAINING).two_best(
        points.values, points.weights, grouping, centres, lists, None
    )
    labels = xp.empty(len(points.values), np.int32)
    labels[grouping.rows] = best[0]
    distances = xp.empty(len(points.values))
    distances[grouping.rows] = scores[0]
    partition = Partition(backend, points.values, points.weights, spherical=False, centres=centres)
    partition.assign(labels)
    mass = on_host(partition.clusters.mass)
    return points.to_rows(partition.means()), mass, on_host(distances) / points.scale / points.scale
