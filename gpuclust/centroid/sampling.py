"""A weighted sample that stands in for large data during seeding and refinement."""

import numpy as np

from gpuclust.backend.protocol import Array
from gpuclust.centroid.dataset import Dataset
from gpuclust.centroid.lloyd import nearest
from gpuclust.centroid.seeding import greedy_rows, weighted_rows
from gpuclust.data.tally import draw, label_sums

_FEWEST_ROWS = 4096
_ROWS_PER_CENTRE = 96
_RINGS = 2048  # one for each float64 exponent


def sample_size(n: int, k: int) -> int:
    """The rows to seed and refine on; n where a sample would save too little."""
    size = max(_FEWEST_ROWS, _ROWS_PER_CENTRE * k)
    return size if n > 2 * size else n


def weighted_sample(data: Dataset, k: int, stream: np.random.Generator) -> Dataset:
    """Rows whose weighted cost estimates the whole data's, for any k centres.

    A uniform sample would miss small far groups. So rough centres are seeded on one, and half of the
    draws are shared equally between their clusters and between rings of doubling distance from them.
    A far group fills a cluster or a ring of its own, however small it is and whatever lies farther out.
    """
    backend, source, xp = data.backend, data.source, data.backend.xp
    size = sample_size(source.n, k)
    if size == source.n:
        return data
    pilot = data.subset(weighted_rows(data, _stratified(stream, size // 4)), None)
    labels, distances, _ = nearest(data, pilot.source.points(greedy_rows(pilot, k, [stream], trials=2)))
    rings = distances.view(np.int64) >> 52
    del distances
    # Rows nearer than is typical all share one ring.
    typical = rings.sum(axis=1, keepdims=True) // xp.maximum((rings > 0).sum(axis=1, keepdims=True), 1)
    rings = xp.maximum(rings, typical, out=rings)
    chances = _equal_shares(data, labels, k)
    chances += _equal_shares(data, rings, _RINGS)
    chances += backend.to_device(2 / data.mass_and_variance[0][:, None])
    rows, chance = draw(backend, data.weighted(chances), _stratified(stream, size))
    own = 1.0 if source.weights is None else source.weights[xp.arange(source.sets)[:, None], rows]
    return data.subset(rows, own / (chance * size))


def _stratified(stream: np.random.Generator, count: int) -> np.ndarray:
    return (np.arange(count) + stream.random(count)) / count


def _equal_shares(data: Dataset, groups: Array, count: int) -> Array:
    """(s, n) chances per unit of weight, such that every occupied group has the same total."""
    backend, total = data.backend, data.mass_and_variance[0]
    mass = label_sums(backend, groups, data.source.weights, count, total)
    shares = np.divide(
        1 / (mass > 0).sum(axis=1, keepdims=True), mass, out=np.zeros_like(mass), where=mass > 0
    )
    return backend.xp.take_along_axis(backend.to_device(shares), groups, axis=1)
