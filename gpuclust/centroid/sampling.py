"""A weighted sample that stands in for large data during seeding and refinement."""

import uuid
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from gpuclust.backend.families.sparse import Csr
from gpuclust.backend.protocol import Array, on_host
from gpuclust.centroid.assignment import Assigner
from gpuclust.centroid.dataset import Dataset, weighted
from gpuclust.centroid.seeding import greedy_rows, rough_mass, weighted_rows
from gpuclust.data.sources.base import Shard
from gpuclust.data.sources.draws import stratified, with_replacement
from gpuclust.data.weighted_sums import CERTAINTY, label_sums

_FEWEST_ROWS = 4096
_ROWS_PER_CENTRE = 96
_FEWEST_PER_CENTRE = 8
_MOST_CELLS = 2**26
_RINGS = 2048  # one for each float64 exponent


def sample_size(data: Dataset, k: int) -> int:
    """The rows to seed and refine on; all where a sample would save too little.

    It follows from the shape alone, so that the memory never changes a start.
    """
    source = data.source
    size = max(_FEWEST_ROWS, _ROWS_PER_CENTRE * k)
    size = size if source.n > 2 * size else source.n
    if source.resident and isinstance(data.rows.values, Csr):  # which are never streamed
        return size
    return min(size, max(_MOST_CELLS // source.d, _FEWEST_PER_CENTRE * k, _FEWEST_ROWS))


def drawn(data: Dataset, size: int, stream: np.random.Generator, count: int = 1) -> Dataset:
    """`count` batches of `size` unweighted rows, end to end, drawn in proportion to their weights.

    A batch has a row from each of `size` equal stretches of the source, so a sorted file is no handicap.
    """
    uniforms = stratified(stream, size, count)
    return data.of(data.source.take(weighted_rows(data, uniforms))._replace(weights=None))


def weighted_sample(data: Dataset, k: int, stream: np.random.Generator, size: int | None = None) -> Dataset:
    """`size` or `sample_size` resident rows, whose weighted cost estimates the whole data's.

    A uniform sample would miss small far groups. So k rough centres are seeded on one, and half of the
    draws are shared equally between their clusters and between rings of doubling distance from them.
    A far group fills a cluster or a ring of its own, however small it is and whatever lies farther out.
    """
    source = data.source
    size = size or sample_size(data, k)
    if size == source.n:
        return data.gathered()
    pilot = drawn(data, min(size, sample_size(data, k)) // 4, stream)
    groups = _Groups(Assigner.of(data), pilot.source.points(greedy_rows(pilot, k, [stream], trials=2)))
    heaviest = np.ones(source.sets)
    if source.weighted:
        heaviest = 2.0**data.fixed_point.bits / on_host(data.fixed_point.scales)[:, 1]
    totals = source.total(groups.totals, heaviest, source.n, exact=True)
    by_label, by_ring, ring_rows = np.split(totals, [k, k + _RINGS], axis=1)
    label_chances = _equal_shares(by_label) + 2 / rough_mass(data)
    ring_chances = _ring_shares(by_ring, ring_rows)
    counts = partial(groups.counts, label_chances, ring_chances)
    indices, chances = with_replacement(source, counts, stratified(stream, size))
    source.forget()
    rows = source.take(indices)
    return data.of(rows._replace(weights=weighted(rows, 1 / (chances * size))))


@dataclass(frozen=True)
class _Groups:
    """Each row's nearest rough centre, and its ring around that centre."""

    assigner: Assigner
    centres: Array
    key: uuid.UUID = field(default_factory=uuid.uuid4)

    def totals(self, shard: Shard, heaviest: np.ndarray, n: int) -> np.ndarray:
        """Side by side: each cluster's weight, each ring's weight, and each ring's number of rows."""
        backend = shard.backend
        weights = shard.rows.weights
        labels, rings = self._of(shard)
        rows = label_sums(backend, rings, None, _RINGS, heaviest)
        by_ring = rows if weights is None else label_sums(backend, rings, weights, _RINGS, heaviest, n)
        return np.hstack(
            [label_sums(backend, labels, weights, self.centres.shape[1], heaviest, n), by_ring, rows]
        )

    def counts(self, by_label: np.ndarray, by_ring: np.ndarray, shard: Shard) -> Array:
        """Each row's chance, given the chances for a unit of weight in each cluster and in each ring."""
        backend = shard.backend
        labels, rings = self._of(shard)
        chances = _looked_up(backend.xp, backend.to_device(by_label * CERTAINTY), labels)
        chances += _looked_up(backend.xp, backend.to_device(by_ring * CERTAINTY), rings)
        return weighted(shard.rows, chances).astype(np.int64)

    def _of(self, shard: Shard) -> tuple[Array, Array]:
        def find() -> tuple[Array, Array]:
            labels, distances, _ = self.assigner.measured(shard, self.centres)
            return labels, distances.view(np.int16)[:, 3::4] >> 4  # the exponent, as the sign is 0

        return shard.remember(self.key, find, 6 * shard.n)


def _looked_up(xp: Array, tables: Array, groups: Array) -> Array:
    return tables[0].take(groups) if len(tables) == 1 else xp.take_along_axis(tables, groups, axis=1)


def _equal_shares(mass: np.ndarray) -> np.ndarray:
    """(s, groups) chances for a unit of weight, such that every occupied group has the same total."""
    occupied = mass > 0
    return np.divide(1 / occupied.sum(axis=1, keepdims=True), mass, out=np.zeros_like(mass), where=occupied)


def _ring_shares(mass: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`_equal_shares`, where rows that are nearer than is typical all share one ring."""
    rings = np.arange(_RINGS)
    apart = np.maximum(rows[:, 1:].sum(axis=1, keepdims=True), 1)
    typical = (rows * rings).sum(axis=1, keepdims=True) // apart
    inner = np.where(rings <= typical, mass, 0).sum(axis=1, keepdims=True)
    shares = _equal_shares(np.where(rings > typical, mass, inner * (rings == typical)))
    return np.take_along_axis(shares, np.maximum(rings, typical.astype(int)), axis=1)
