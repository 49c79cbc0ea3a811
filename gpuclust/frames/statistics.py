"""Exact statistics of a column, which merge across chunks of its rows."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from gpuclust.frames.columns import Column

_HEAD_ROWS = 100


@dataclass(frozen=True, kw_only=True)
class ColumnStatistics:
    """For a column with levels, the values are the codes. A column without values has the defaults."""

    n_values: int = 0
    n_missing: int = 0
    low: float = math.inf
    high: float = -math.inf
    extreme_rows: tuple[int, ...] = ()  # the first that hold `low` and `high`
    mean: float = 0.0
    deviation: float = 0.0  # the standard deviation
    whole: bool = True  # whether all values are whole numbers
    level_counts: np.ndarray | None = None

    @classmethod
    def of(cls, column: Column, start: int = 0) -> Self:
        """Of a chunk whose first row is `start`."""
        values = np.ascontiguousarray(column.observed)
        n_missing = len(column.stored) - len(values)
        counts = None
        if column.kind.has_levels:
            counts = np.bincount(values.astype(np.intp), minlength=len(column.levels))
        if not len(values):
            return cls(n_missing=n_missing, level_counts=counts)
        ends = [int(values.argmin()), int(values.argmax())]
        low, high = values[ends].tolist()
        rows = np.flatnonzero(~column.missing)[ends].tolist() if n_missing else ends
        mean, deviation = _moments(values, low, high - low)
        return cls(
            n_values=len(values),
            n_missing=n_missing,
            low=low,
            high=high,
            extreme_rows=(start + rows[0], start + rows[1]),
            mean=mean,
            deviation=deviation,
            whole=is_whole(values),
            level_counts=counts,
        )

    def merged(self, later: "ColumnStatistics") -> "ColumnStatistics":
        """Of these rows and `later` ones with the same levels (Chan, Golub and LeVeque, 1979)."""
        n_missing = self.n_missing + later.n_missing
        if not later.n_values:
            return replace(self, n_missing=n_missing)
        if not self.n_values:
            return replace(later, n_missing=n_missing)
        n_values = self.n_values + later.n_values
        share = self.n_values / n_values
        later_share = later.n_values / n_values
        shift = later.mean - self.mean
        lower = later if later.low < self.low else self
        higher = later if later.high > self.high else self
        counts = self.level_counts
        return ColumnStatistics(
            n_values=n_values,
            n_missing=n_missing,
            low=lower.low,
            high=higher.high,
            extreme_rows=(*lower.extreme_rows[:1], *higher.extreme_rows[1:]),
            mean=self.mean + shift * later_share,
            deviation=math.hypot(
                self.deviation * math.sqrt(share),
                later.deviation * math.sqrt(later_share),
                shift * math.sqrt(share * later_share),
            ),
            whole=self.whole and later.whole,
            level_counts=None if counts is None else counts + later.level_counts,
        )


def is_whole(values: np.ndarray) -> bool:
    """Whether all are whole numbers. The first few usually settle it."""
    return all((part == np.rint(part)).all() for part in (values[:_HEAD_ROWS], values))


def _moments(values: np.ndarray, low: float, span: float) -> tuple[float, float]:
    """The mean and the standard deviation, computed between 0 and 1, so that squares stay in range."""
    if not 0 < span < math.inf:  # a constant is known by its range: its computed variance is not 0
        return low, 0.0
    unit = np.subtract(values, low, dtype=np.float64)
    unit /= span
    mean = float(unit.sum()) / len(unit)
    unit -= mean
    variance = float(np.square(unit, out=unit).sum()) / len(unit)
    return low + span * mean, span * variance**0.5
