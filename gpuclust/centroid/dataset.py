"""Rows made ready for k-means under a metric."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from gpuclust.backend.families.kmeans import KMEANS, FixedPointFormat
from gpuclust.backend.protocol import Array, Backend, Formula, Normalization, Rows, on_host
from gpuclust.data.sources import statistics
from gpuclust.data.sources.base import ResidentRows, RowSource, Shard


class Geometry(NamedTuple):
    """What a metric means to k-means. Sums of squares have means for centres, and absolute sums medians."""

    formula: Formula
    spherical: bool = False  # rows and centres are taken at unit length

    @property
    def gain(self) -> float:
        """A row's cost over the formula's value. Between unit vectors, 1 - cos is half the squared gap."""
        return 0.5 if self.spherical else 1.0


_EUCLIDEAN = Geometry(Formula.SQUARES)
_MANHATTAN = Geometry(Formula.ABSOLUTE)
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
    # Under cosine, rows with no direction weigh nothing in the fit, and are at distance 1 from every centre.
    blank_cost: np.ndarray | float = 0.0

    @property
    def backend(self) -> Backend:
        return self.source.backend

    @property
    def rows(self) -> Rows:
        """All rows, if they are resident."""
        assert isinstance(self.source, ResidentRows)
        return self.source.shard.rows

    @cached_property
    def normalization(self) -> Normalization:
        return statistics.typical_normalization(self.source)

    @cached_property
    def fixed_point(self) -> FixedPointFormat:
        return statistics.exact_format(self.source, self.magnitudes)

    @cached_property
    def mass_and_variance(self) -> tuple[np.ndarray, np.ndarray]:
        return statistics.mass_and_variance(self.source, self.normalization)

    @cached_property
    def sorted_columns(self) -> tuple[Array, Array, Array]:
        """The values, order and counts that `KMeansPrimitives.medians` takes."""
        xp = self.backend.xp
        source = self.source
        values, weights, _ = self.rows
        order = xp.empty((source.sets, source.d, source.n), np.int32)
        # Sorting needs several times the room of what it sorts, so it takes a small share at a time.
        rows = source.sets * source.n
        step = max(1, min(rows * source.d // 16, 2**22) // rows, 2**15 // rows)
        for j in range(0, source.d, step):
            columns = xp.ascontiguousarray(values[:, :, j : j + step].transpose(0, 2, 1))
            order[:, j : j + step] = xp.argsort(columns, axis=2)
        if weights is None:
            return values, order, xp.ones((source.sets, source.n), np.int64)
        # A power of two keeps whole weights whole, and rounding up keeps every weighted row in play.
        scale = self.fixed_point.scales[:, 1:] / 2
        return values, order, xp.ceil(weights * scale).astype(np.int64)

    def of(self, rows: Rows) -> "Dataset":
        """Some of the rows, as `source.take` gives them, but perhaps with other weights."""
        return Dataset(ResidentRows(self.backend, rows), self.geometry, self.magnitudes)

    def one_set(self, s: int) -> "Dataset":
        """Set `s` of resident rows."""
        rows = Rows(*(None if field is None else field[s : s + 1] for field in self.rows))
        return Dataset(ResidentRows(self.backend, rows), self.geometry, self.magnitudes[s : s + 1])

    def gathered(self) -> "Dataset":
        """All rows, resident."""
        source = self.source
        return self if source.resident else self.of(source.take(self.backend.xp.arange(source.n)[None]))


def weighted(rows: Rows, values: Array) -> Array:
    """(s, n) `values` times the rows' weights."""
    return values if rows.weights is None else values * rows.weights


def blank_rows(shard: Shard) -> Array | None:
    """(s, n) which rows have no direction, where cosine meets some."""
    factors = shard.rows.factors
    return None if factors is None or shard.rows.weights is shard.given.weights else factors == 0


def prepare(source: RowSource, geometry: Geometry, columns: list[str] | None = None) -> Dataset:
    """Check the rows, and under cosine give them unit length."""
    magnitudes = source.checked_magnitudes(columns)
    if not geometry.spherical:
        return Dataset(source, geometry, magnitudes)
    # Norms are taken at a scale where the largest value is near 2**400, so that small rows do not underflow.
    source.change(partial(_on_the_sphere, statistics.power_of_two(400 - np.frexp(magnitudes[:, :1])[1], 400)))
    blank_cost, blanks = source.total(_blank_weight_and_count)
    source.has_factors = True
    source.weighted = source.weighted or bool(blanks.any())
    smallest = np.minimum(magnitudes[:, 1] / np.maximum(magnitudes[:, 0], 1e-300) / np.sqrt(source.d) / 2, 1)
    magnitudes = np.stack([np.full(source.sets, 1.5), np.maximum(smallest, 1e-320)], axis=1)
    return Dataset(source, geometry, magnitudes, blank_cost)


def _on_the_sphere(lifts: np.ndarray, backend: Backend, rows: Rows) -> Rows:
    """The rows with factors that give them unit length. Those without a direction get no weight."""
    xp = backend.xp
    sets, n, d = rows.values.shape
    lift = backend.to_device(lifts) * xp.ones(n)
    origin = xp.zeros((sets, 1, d))
    zeros = xp.zeros((sets, n), np.int32)
    squares, _ = backend.primitives(KMEANS).own_distances(
        Rows(rows.values, None, lift), origin, zeros, Formula.SQUARES
    )
    blank = squares < 1e-290
    factors = xp.where(blank, 0.0, lift / xp.sqrt(xp.where(blank, 1.0, squares)))
    if not blank.any():
        return rows._replace(factors=factors)
    return Rows(rows.values, xp.where(blank, 0.0, 1.0 if rows.weights is None else rows.weights), factors)


def _blank_weight_and_count(shard: Shard) -> np.ndarray:
    if (blank := blank_rows(shard)) is None:
        return np.zeros((2, shard.rows.values.shape[0]))
    return np.array([on_host(each.sum(axis=1)) for each in (weighted(shard.given, blank), blank)], np.float64)
