"""Facts about the rows that primitives need before they start."""

import math

import numpy as np

from gpuclust.backend.families.kmeans import FixedPointFormat
from gpuclust.backend.families.statistics import STATISTICS
from gpuclust.backend.protocol import Array, Normalization, on_host
from gpuclust.data.sources.base import RowSource, Shard, widest

# Wider rows are usually sparse, and each would be made dense.
_SAMPLED_ROWS = 63
_WIDE = 2**13
_TYPICAL_NORM = 5  # as a power of two; float16 then has room for rows a thousand times as far out


def power_of_two(exponents: np.ndarray, limit: int) -> np.ndarray:
    """2 to these exponents, which are clipped to within `limit` of 0."""
    return np.ldexp(1.0, np.minimum(np.maximum(exponents, -limit), limit))


def typical_normalization(source: RowSource) -> Normalization:
    """A normalization that suits most rows. It comes from medians, so outliers do not spoil it."""
    backend = source.backend
    m = min(source.n, _SAMPLED_ROWS if source.d < _WIDE else 3)
    # Steps of the golden ratio spread the rows evenly and fall in step with no period in the data.
    spots = np.arange(m) if m == source.n else (np.arange(m) * 0.6180339887498949 % 1 * source.n).astype(int)
    points = on_host(source.points(backend.to_device(np.tile(spots, (source.sets, 1)))))
    origin = np.sort(points, axis=1)[:, m // 2].astype(source.dtype).astype(np.float64)
    norms = np.sort(np.sqrt(np.square(points - origin[:, None]).sum(axis=2)), axis=1)
    typical = norms[np.arange(source.sets), m - 1 - (norms > 0).sum(axis=1) // 2]
    scale = power_of_two(_TYPICAL_NORM - np.frexp(typical)[1], 100)
    return Normalization(backend.to_device(origin), backend.to_device(scale))


def exact_format(source: RowSource, magnitudes: np.ndarray) -> FixedPointFormat:
    """The format in which any weighted sum of the rows is exact, given (s, 2) bounds on their magnitudes."""
    weights = widest(source.map(_weight_magnitudes)) if source.weighted else np.ones_like(magnitudes)
    top, bottom = _exponents(magnitudes)
    weight_top, weight_bottom = _exponents(weights)
    top = np.maximum(top, -900)
    weight_top = np.maximum(weight_top, -900)
    bits = min(52, 62 - source.n.bit_length())
    plain = source.dtype == np.float32 and not source.weighted and not source.has_factors
    span = int((top - bottom + weight_top - weight_bottom).max()) + 2 + (24 if plain else 53)
    scales = np.ldexp(1.0, np.stack([-top, bits - weight_top], axis=1))
    return FixedPointFormat(source.backend.to_device(scales), bits, math.ceil(min(span, 1200) / bits))


def mass_and_variance(source: RowSource, normalization: Normalization) -> tuple[np.ndarray, np.ndarray]:
    """Each set's total weight, and the mean of its columns' weighted variances."""
    sums = source.total(_moments, normalization.origin)
    means = sums[:, :-1] / sums[:, -1:]
    return sums[:, -1], np.maximum(means[:, -1] - np.square(means[:, :-1]).sum(axis=1), 0) / source.d


def _exponents(magnitudes: np.ndarray) -> np.ndarray:
    return np.frexp(np.fmin(magnitudes, magnitudes[:, :1]))[1].T


def _weight_magnitudes(shard: Shard) -> np.ndarray:
    weights = shard.rows.weights
    if weights is None:
        return np.ones((1, 2))
    return shard.backend.primitives(STATISTICS).magnitudes(weights[:, :, None])


def _moments(shard: Shard, origin: Array) -> np.ndarray:
    return shard.backend.primitives(STATISTICS).moments(shard.rows, shard.backend.to_device(origin))
