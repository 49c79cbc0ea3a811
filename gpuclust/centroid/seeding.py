"""Starting rows. Every set of a batch uses the same draws, as separate fits with one seed would."""

import math
from collections.abc import Sequence

import numpy as np

from gpuclust.backend.protocol import Array, on_host
from gpuclust.centroid.dataset import Dataset
from gpuclust.data.survey import power_of_two
from gpuclust.data.tally import draw

_WIDEST_SPAN = 2.0**85


def default_trials(k: int) -> int:
    return 2 + int(math.log(k))


def greedy_rows(
    data: Dataset, k: int, streams: Sequence[np.random.Generator], trials: int | None = None
) -> Array:
    """(s, restarts * k) rows by greedy k-means++ (Arthur and Vassilvitskii, 2007), a stream a restart."""
    backend, source = data.backend, data.source
    first = weighted_rows(data, np.array([stream.random() for stream in streams]))
    draws = np.stack([stream.random((k, trials or default_trials(k))) for stream in streams] * source.sets)
    # With the largest value near 2**50, float32 squares neither overflow nor vanish.
    scale = backend.to_device(power_of_two(50 - np.frexp(data.magnitudes[:, 0])[1], 100))
    arguments = scale, first.astype(np.int32).ravel(), backend.to_device(draws), data.geometry.formula
    dtype = np.float64 if _dwarfed(data) else source.dtype
    (chosen,) = source.map(
        lambda rows: backend.seed(rows._replace(values=rows.values.astype(dtype, copy=False)), *arguments)
    )
    return chosen.reshape(source.sets, -1)


def _dwarfed(data: Dataset) -> bool:
    """Whether one scale cannot keep both an outlier's and typical rows' squares within float32."""
    if all(largest <= _WIDEST_SPAN * smallest for largest, smallest in data.magnitudes.tolist()):
        return False
    return bool((data.magnitudes[:, 0] * on_host(data.frame.scale) > _WIDEST_SPAN).any())


def weighted_rows(data: Dataset, uniforms: np.ndarray) -> Array:
    """(s, m) rows, drawn with replacement in proportion to their weights."""
    source = data.source
    if source.weights is not None:
        return draw(data.backend, source.weights, uniforms)[0]
    rows = np.minimum((uniforms * source.n).astype(np.int64), source.n - 1)
    return data.backend.to_device(rows[None].repeat(source.sets, axis=0))


def random_rows(data: Dataset, k: int, streams: Sequence[np.random.Generator]) -> Array:
    """(s, restarts * k) rows, drawn without replacement in proportion to their weights."""
    source = data.source
    if source.weights is None:
        rows = [np.tile(stream.choice(source.n, k, replace=False), (source.sets, 1)) for stream in streams]
    else:
        # The first k of exponential clocks that run at the weights' rates.
        rates = on_host(source.weights)
        rows = [
            np.argpartition(-rates / (stream.exponential(size=source.n) + 1e-30), k - 1)[:, :k]
            for stream in streams
        ]
    return data.backend.to_device(np.concatenate(rows, axis=1))
