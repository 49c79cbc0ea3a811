"""Rows made ready for a mixture, and the passes over them."""

import operator
from collections.abc import Iterator
from functools import reduce
from typing import Any

import numpy as np

from gpuclust.backend.budget import require
from gpuclust.backend.families.mixture import MIXTURE, Components, Moments, Request
from gpuclust.backend.protocol import Array, Backend, Rows
from gpuclust.backend.selection import select_backend
from gpuclust.data.arrays import as_weights, bytes_to_move, checked_magnitudes
from gpuclust.data.source import RowSource
from gpuclust.mixture.model import Mixture

_BYTES_PER_ROW = 64
_CELLS_WIDENED_AT_ONCE = 2**22
_CLOSE_CALL = 2.0**-11  # as a share of a float32 log's size; over ten times its rounding error


class Observations:
    """One set of rows, whose weights are at most 1. `unit` times a weight is what the user gave."""

    def __init__(self, source: RowSource, magnitudes: np.ndarray, unit: float = 1.0) -> None:
        self.source, self.backend, self.magnitudes, self.unit = source, source.backend, magnitudes, unit
        self.primitives, self.largest = source.backend.primitives(MIXTURE), float(magnitudes[0, 0])
        self.mass = source.total(_mass)

    def suits_single(self, mixture: Mixture) -> bool:
        return self.source.dtype == np.float32 and mixture.suits_single(self.largest)

    def moments(self, owners: Components | Array, request: Request) -> Moments:
        """Sums in the precision of `request.about`. `owners` may be (n,) labels."""

        def of_shard(rows: Rows, start: int) -> Moments:
            def of_piece(part: slice, piece: Rows) -> Moments:
                own = owners if isinstance(owners, Components) else owners[start:][part]
                return self.primitives.moments(piece, own, request)

            return reduce(operator.add, (of_piece(*each) for each in _pieces(rows, request.about.dtype)))

        return self.source.total(of_shard, self._starts())

    def log_densities(self, mixture: Mixture) -> Array:
        """(n,) float64."""
        xp, dtype = self.backend.xp, self._precision(mixture)

        def of_shard(rows: Rows) -> Array:
            out = xp.empty(rows.values.shape[1])
            for part, piece in _pieces(rows, dtype):
                top, total, _ = self.primitives.posterior(piece, mixture.components, None)
                out[part] = top.astype(np.float64, copy=False) + xp.log(total) + mixture.level
            return out

        return self.source.join(self.source.map(of_shard))

    def responsibilities(self, mixture: Mixture, for_host: bool = False) -> Array:
        """(n, k) in the rows' dtype. If they are `for_host`, they must fit there too."""
        xp, source, k, dtype = self.backend.xp, self.source, len(mixture.means), self._precision(mixture)
        needed = source.n * k * source.dtype.itemsize
        instead = "Pass fewer rows at once, or use predict."
        for backend in [self.backend, *[select_backend("cpu")] * for_host]:
            require(backend, needed, "The matrix of probabilities", instead)
        out = xp.empty((source.n, k), source.dtype)

        def fill(rows: Rows, start: int) -> None:
            for part, piece in _pieces(rows, dtype, k):
                own = out[start:][part]
                shares = own if dtype == out.dtype else xp.empty(own.shape)
                self.primitives.posterior(piece, mixture.components, shares)
                if shares is not own:
                    own[...] = shares

        source.map(fill, self._starts())
        return out

    def labels(self, mixture: Mixture) -> Array:
        """(n,) int32 most probable components. Float64 settles the calls that are close in float32."""
        xp, d, dtype = self.backend.xp, self.source.d, self._precision(mixture)

        def settled(rows: Rows) -> Array:
            top, total, labels = self.primitives.posterior(rows, mixture.components, None)
            if dtype == np.float32:
                # total - 1 bounds the runner-up's odds, give or take its own rounding.
                close = xp.flatnonzero(total - (1 - 2.0**-20) > xp.exp((top - d) * _CLOSE_CALL))
                step = max(1, _CELLS_WIDENED_AT_ONCE // d)
                for ids in (close[at : at + step] for at in range(0, len(close), step)):
                    wide = Rows(rows.values[0][ids].astype(np.float64)[None])
                    labels[ids] = self.primitives.posterior(wide, mixture.components, None).labels
            return labels

        join = self.source.join
        return join(self.source.map(lambda rows: join(settled(piece) for _, piece in _pieces(rows, dtype))))

    def _precision(self, mixture: Mixture) -> np.dtype:
        return np.dtype(np.float32 if self.suits_single(mixture) else np.float64)

    def _starts(self) -> list[int]:
        return np.cumsum([0, *self.source.map(lambda rows: rows.values.shape[1])[:-1]]).tolist()


def _mass(rows: Rows) -> float:
    return float(rows.values.shape[1] if rows.weights is None else rows.weights.sum())


def _pieces(rows: Rows, dtype: np.dtype, extra_columns: int = 0) -> Iterator[tuple[slice, Rows]]:
    """The rows in `dtype`: whole if they have it, and otherwise a bounded copy at a time."""
    _, n, d = rows.values.shape
    if rows.values.dtype == dtype:
        yield slice(0, n), rows
        return
    step = max(1, _CELLS_WIDENED_AT_ONCE // (d + extra_columns))
    for part in (slice(start, min(n, start + step)) for start in range(0, n, step)):
        weights = None if rows.weights is None else rows.weights[0, part][None]
        yield part, Rows(rows.values[:, part].astype(dtype), weights)


def load(backend: Backend, X: Array, sample_weight: Any, columns: list[str] | None) -> Observations:
    """Check an (n, d) float array and its weights, and put them on the backend's device."""
    what = f"A Gaussian mixture on an array of shape {X.shape}"
    require(
        backend,
        bytes_to_move(backend, X) + len(X) * _BYTES_PER_ROW,
        what,
        "Use fewer rows, or another device.",
    )
    values = backend.to_device(X)[None]
    magnitudes = checked_magnitudes(backend, values, "X", columns)
    weights, unit = as_weights(backend, sample_weight, X.shape[:1]), 1.0
    if weights is not None:
        unit = float(np.ldexp(1.0, np.frexp(float(weights.max()))[1]))
        weights = weights / unit
    return Observations(RowSource(backend, [Rows(values, weights)]), magnitudes, unit)
