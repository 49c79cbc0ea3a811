"""Rows made ready for a mixture, and the passes over them."""

import operator
from collections.abc import Callable, Iterator
from functools import partial, reduce

import numpy as np

from gpuclust.backend.budget import require
from gpuclust.backend.devices import select_backend
from gpuclust.backend.families.mixture import MIXTURE, Components, Moments, Request
from gpuclust.backend.protocol import Array, Backend, Rows
from gpuclust.data.sources.base import RowSource, Shard
from gpuclust.mixture.model import Mixture

Labeller = Callable[[Shard], Array]
"""Gives a shard's (n,) int32 labels."""

# Each piece also pays for laying out the parameters.
_LEAST_CELLS_WIDENED = 2**19
_CELLS_PER_PARAMETER = 16
_CLOSE_CALL = 2.0**-11  # as a share of a float32 log's size; over ten times its rounding error


class Observations:
    """One set of rows, checked, whose weights are at most 1. `unit` times a weight is what the user gave."""

    def __init__(self, source: RowSource, columns: list[str] | None = None) -> None:
        self.source = source
        self.backend = source.backend
        self.magnitudes = source.checked_magnitudes(columns)
        self.primitives = source.backend.primitives(MIXTURE)
        self.largest = float(self.magnitudes[0, 0])
        self.unit = 1.0
        self.mass = float(source.n)
        if source.weighted:
            heaviest, masses = zip(*source.map(_heaviest_and_mass), strict=True)
            self.unit = float(np.ldexp(1.0, np.frexp(max(heaviest))[1]))
            self.mass = sum(masses) / self.unit
            source.change(partial(_in_units, self.unit))

    def suits_single(self, mixture: Mixture) -> bool:
        return self.source.dtype == np.float32 and mixture.suits_single(self.largest)

    def moments(self, owners: Components | Labeller, request: Request) -> Moments:
        """Sums in the precision of `request.about`."""
        return self.source.total(_moments, owners, request)

    def likelihood(self, mixture: Mixture) -> float:
        """The weighted mean of `log_densities`."""
        return self.source.total(_likelihood, mixture, self._precision(mixture)) / self.mass

    def log_densities(self, mixture: Mixture) -> Array:
        """(n,) in the rows' dtype."""
        return self.source.collect(_published_logs, mixture, self._precision(mixture))

    def responsibilities(self, mixture: Mixture, for_host: bool = False) -> Array:
        """(n, k) in the rows' dtype. If they are `for_host`, they must fit there too."""
        needed = self.source.n * len(mixture.means) * self.source.dtype.itemsize
        instead = "Pass fewer rows at once, or use predict."
        backends = [self.backend, select_backend("cpu")] if for_host else [self.backend]
        for backend in backends:
            require(backend, needed, "The matrix of probabilities", instead)
        return self.source.collect(_responsibilities, mixture.components, self._precision(mixture))

    def labels(self, mixture: Mixture) -> Array:
        """(n,) int32 most probable components."""
        return self.source.collect(_labels, mixture.components, self._precision(mixture))

    def _precision(self, mixture: Mixture) -> np.dtype:
        return np.dtype(np.float32 if self.suits_single(mixture) else np.float64)


def _heaviest_and_mass(shard: Shard) -> tuple[float, float]:
    assert shard.rows.weights is not None
    return float(shard.rows.weights.max()), float(shard.rows.weights.sum())


def _in_units(unit: float, backend: Backend, rows: Rows) -> Rows:
    assert rows.weights is not None
    return rows._replace(weights=rows.weights / unit)


def _moments(shard: Shard, owners: Components | Labeller, request: Request) -> Moments:
    moments = shard.backend.primitives(MIXTURE).moments
    labels = owners(shard) if callable(owners) else None
    k, d = request.about.shape
    parameters = k * d * d if request.full else k * d
    pieces = _pieces(shard.rows, request.about.dtype, _piece_rows(shard, parameters))
    return reduce(
        operator.add,
        (moments(piece, owners if labels is None else labels[part], request) for part, piece in pieces),
    )


def _logs(shard: Shard, mixture: Mixture, dtype: np.dtype) -> Array:
    """(n,) float64 log densities of a shard's rows, computed in `dtype`."""
    xp = shard.backend.xp
    out = shard.backend.xp.empty(shard.n)
    for part, piece in _pieces(shard.rows, dtype, _piece_rows(shard, mixture.components.roots.size)):
        top, total, _ = shard.backend.primitives(MIXTURE).posterior(piece, mixture.components, None)
        out[part] = top.astype(np.float64, copy=False) + xp.log(total) + mixture.level
    return out


def _likelihood(shard: Shard, mixture: Mixture, dtype: np.dtype) -> float:
    logs = _logs(shard, mixture, dtype)
    weights = shard.rows.weights
    return float((logs if weights is None else logs * weights).sum())


def _published_logs(shard: Shard, mixture: Mixture, dtype: np.dtype) -> Array:
    """Log densities in the rows' own dtype, where the lowest stay finite."""
    own = shard.rows.values.dtype
    return shard.backend.xp.maximum(_logs(shard, mixture, dtype), float(np.finfo(own).min)).astype(own)


def _responsibilities(shard: Shard, components: Components, dtype: np.dtype) -> Array:
    xp = shard.backend.xp
    k = len(components.means)
    out = xp.empty((shard.n, k), shard.rows.values.dtype)
    for part, piece in _pieces(shard.rows, dtype, _piece_rows(shard, components.roots.size, k)):
        own = out[part]
        shares = own if dtype == out.dtype else xp.empty(own.shape)
        shard.backend.primitives(MIXTURE).posterior(piece, components, shares)
        if shares is not own:
            own[...] = shares
    return out


def _labels(shard: Shard, components: Components, dtype: np.dtype) -> Array:
    """Each row's most probable component. Float64 settles the calls that are close in float32."""
    xp = shard.backend.xp
    d = shard.rows.values.shape[2]
    posterior = shard.backend.primitives(MIXTURE).posterior
    parts = []
    step = _piece_rows(shard, components.roots.size)
    for _, piece in _pieces(shard.rows, dtype, step):
        top, total, labels = posterior(piece, components, None)
        if dtype == np.float32:
            # total - 1 bounds the runner-up's odds, give or take its own rounding.
            close = xp.flatnonzero(total - (1 - 2.0**-20) > xp.exp((top - d) * _CLOSE_CALL))
            for ids in (close[at : at + step] for at in range(0, len(close), step)):
                widened = Rows(piece.values[0][ids].astype(np.float64)[None])
                labels[ids] = posterior(widened, components, None).labels
        parts.append(labels)
    return xp.concatenate(parts) if len(parts) > 1 else parts[0]


def _piece_rows(shard: Shard, parameters: int, extra_columns: int = 0) -> int:
    """How many rows to convert at once, for a mixture of so many parameters."""
    cells = max(shard.backend.piece_cells, _LEAST_CELLS_WIDENED, _CELLS_PER_PARAMETER * parameters)
    return max(1, cells // (shard.rows.values.shape[2] + extra_columns))


def _pieces(rows: Rows, dtype: np.dtype, step: int) -> Iterator[tuple[slice, Rows]]:
    """The rows in `dtype`: whole if they have it, and otherwise a copy of `step` at a time."""
    n = rows.values.shape[1]
    if rows.values.dtype == dtype:
        yield slice(0, n), rows
        return
    for part in (slice(start, min(n, start + step)) for start in range(0, n, step)):
        weights = None if rows.weights is None else rows.weights[0, part][None]
        yield part, Rows(rows.values[:, part].astype(dtype), weights)
