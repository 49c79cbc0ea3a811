"""Starting rows. Every set of a batch uses the same draws, as separate fits with one seed would."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from gpuclust.backend.families.kmeans import KMEANS
from gpuclust.backend.protocol import Array, on_host
from gpuclust.centroid.dataset import Dataset, weighted
from gpuclust.data.sources.base import Shard
from gpuclust.data.sources.draws import with_replacement, without_replacement
from gpuclust.data.sources.statistics import power_of_two
from gpuclust.data.weighted_sums import CERTAINTY

_WIDEST_SPAN = 2.0**85


def default_trials(k: int) -> int:
    """The candidates that greedy k-means++ compares for each centre."""
    return 2 + int(math.log(k))


def greedy_rows(
    data: Dataset, k: int, streams: Sequence[np.random.Generator], trials: int | None = None
) -> Array:
    """(s, restarts * k) resident rows by greedy k-means++ (Arthur and Vassilvitskii, 2007)."""
    backend = data.backend
    source = data.source
    first = weighted_rows(data, np.array([stream.random() for stream in streams]))
    draws = np.stack([stream.random((k, trials or default_trials(k))) for stream in streams] * source.sets)
    # With the largest value near 2**50, float32 squares neither overflow nor vanish.
    scale = backend.to_device(power_of_two(50 - np.frexp(data.magnitudes[:, 0])[1], 100))
    dtype = np.float64 if _exceeds_float32(data) else source.dtype
    rows = data.rows._replace(values=data.rows.values.astype(dtype, copy=False))
    chosen = backend.primitives(KMEANS).seed(
        rows, scale, first.astype(np.int32).ravel(), backend.to_device(draws), data.geometry.formula
    )
    return chosen.reshape(source.sets, -1)


def _exceeds_float32(data: Dataset) -> bool:
    """Whether one scale cannot keep both an outlier's and typical rows' squares within float32."""
    if all(largest <= _WIDEST_SPAN * smallest for largest, smallest in data.magnitudes.tolist()):
        return False
    return bool((data.magnitudes[:, 0] * on_host(data.normalization.scale) > _WIDEST_SPAN).any())


def weighted_rows(data: Dataset, uniforms: np.ndarray) -> Array:
    """(s, m) rows, drawn with replacement in proportion to their weights."""
    source = data.source
    if source.weighted:
        return with_replacement(source, partial(_weight_counts, CERTAINTY / rough_mass(data)), uniforms)[0]
    rows = np.minimum((uniforms * source.n).astype(np.int64), source.n - 1)
    return data.backend.to_device(rows[None].repeat(source.sets, axis=0))


def rough_mass(data: Dataset) -> np.ndarray:
    """(s, 1) the total weight, to so few bits that its rounding, which follows the shards, does not show."""
    fractions, exponents = np.frexp(data.mass_and_variance[0][:, None])
    return np.ldexp(np.floor(fractions * 64 + 0.618) / 64, exponents)


def _weight_counts(units: np.ndarray, shard: Shard) -> Array:
    backend = shard.backend
    return weighted(shard.rows, backend.to_device(units) * backend.xp.ones(shard.n)).astype(np.int64)


def random_rows(data: Dataset, k: int, streams: Sequence[np.random.Generator]) -> Array:
    """(s, restarts * k) rows, drawn without replacement in proportion to their weights."""
    rows = [without_replacement(data.source, k, stream) for stream in streams]
    return data.backend.to_device(np.concatenate(rows, axis=1))
