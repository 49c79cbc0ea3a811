"""Rows made ready for k-means under a metric."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gpuclust.backend.protocol import Array, Backend, Formula, Frame, Grid, Rows, on_host
from gpuclust.data import survey
from gpuclust.data.arrays import as_weights, checked_magnitudes
from gpuclust.data.source import RowSource


class Geometry(NamedTuple):
    """What a metric means to k-means. Sums of squares have means for centres, and absolute sums medians."""

    formula: Formula
    spherical: bool = False  # rows and centres are taken at unit length

    @property
    def gain(self) -> float:
        """A row's cost over the formula's value. Between unit vectors, 1 - cos is half the squared gap."""
        return 0.5 if self.spherical else 1.0


_EUCLIDEAN, _MANHATTAN = Geometry(Formula.SQUARES), Geometry(Formula.ABSOLUTE)
GEOMETRIES = {
    "euclidean": _EUCLIDEAN,
    "l2": _EUCLIDEAN,
    "cosine": Geometry(Formula.SQUARES, spherical=True),
    "manhattan": _MANHATTAN,
    "l1": _MANHATTAN,
    "cityblock": _MANHATTAN,
}


@dataclass(frozen=True)
class Dataset:
    """A row source, and what is learnt about it once for all the runs of a fit."""

    source: RowSource
    geometry: Geometry
    magnitudes: np.ndarray  # (s, 2) bounds on the largest and smallest non-zero magnitude
    blank: Array | None = None  # (s, n) rows with no direction, where cosine meets some; they weigh nothing
    blank_cost: np.ndarray | float = 0.0  # their given weight: they are at distance 1 from every centre

    @property
    def backend(self) -> Backend:
        return self.source.backend

    @cached_property
    def frame(self) -> Frame:
        return survey.typical_frame(self.source)

    @cached_property
    def grid(self) -> Grid:
        return survey.exact_grid(self.source, self.magnitudes)

    @cached_property
    def mass_and_variance(self) -> tuple[np.ndarray, np.ndarray]:
        return survey.mass_and_variance(self.source, self.frame)

    @cached_property
    def sorted_columns(self) -> tuple[Array, Array, Array]:
        """The values, order and counts that `Backend.medians` takes."""
        xp, source = self.backend.xp, self.source
        (values,) = source.map(lambda rows: rows.values)  # medians do not add up across shards
        order = xp.empty((source.sets, source.d, source.n), np.int32)
        # Sorting needs several times the room of what it sorts, so it takes a small share at a time.
        rows = source.sets * source.n
        step = max(1, min(rows * source.d // 16, 2**22) // rows, 2**15 // rows)
        for j in range(0, source.d, step):
            columns = xp.ascontiguousarray(values[:, :, j : j + step].transpose(0, 2, 1))
            order[:, j : j + step] = xp.argsort(columns, axis=2)
        if source.weights is None:
            return values, order, xp.ones((source.sets, source.n), np.int64)
        # A power of two keeps whole weights whole, and rounding up keeps every weighted row in play.
        scale = self.grid.scales[:, 1:] / 2
        return values, order, xp.ceil(source.weights * scale).astype(np.int64)

    def subset(self, indices: Array, weights: Array | None) -> "Dataset":
        """The rows at (s, m) `indices`, with new weights."""
        rows = self.source.take(indices)._replace(weights=weights)
        return Dataset(RowSource(self.backend, [rows]), self.geometry, self.magnitudes)

    def weighted(self, values: Array) -> Array:
        """(s, n) `values` times the rows' weights."""
        return values if self.source.weights is None else values * self.source.weights


def prepare(
    backend: Backend, X: Array, sample_weight: Any, geometry: Geometry, columns: list[str] | None = None
) -> Dataset:
    """Check a float array of shape (n, d) or (s, n, d), and put it on the backend's device."""
    values = backend.to_device(X).reshape(-1, *X.shape[-2:])
    magnitudes = checked_magnitudes(backend, values, "X", columns)
    weights = as_weights(backend, sample_weight, X.shape[:-1])
    if not geometry.spherical:
        return Dataset(RowSource(backend, [Rows(values, weights)]), geometry, magnitudes)

    xp, (sets, n, d) = backend.xp, values.shape
    # Norms are taken at a scale where the largest value is near 2**400, so that small rows do not underflow.
    lift = backend.to_device(survey.power_of_two(400 - np.frexp(magnitudes[:, :1])[1], 400)) * xp.ones(n)
    origin, zeros = xp.zeros((sets, 1, d)), xp.zeros((sets, n), np.int32)
    squares, _ = backend.own_distances(Rows(values, None, lift), origin, zeros, Formula.SQUARES)
    blank = squares < 1e-290
    factors = xp.where(blank, 0.0, lift / xp.sqrt(xp.where(blank, 1.0, squares)))
    smallest = np.minimum(magnitudes[:, 1] / np.maximum(magnitudes[:, 0], 1e-300) / np.sqrt(d) / 2, 1)
    magnitudes = np.stack([np.full(sets, 1.5), np.maximum(smallest, 1e-320)], axis=1)
    if not blank.any():
        return Dataset(RowSource(backend, [Rows(values, weights, factors)]), geometry, magnitudes)
    weights = xp.ones((sets, n)) if weights is None else weights
    source = RowSource(backend, [Rows(values, xp.where(blank, 0.0, weights), factors)])
    return Dataset(source, geometry, magnitudes, blank, on_host((weights * blank).sum(axis=1)))
