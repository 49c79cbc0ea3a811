"""The tiled walk over pairs of rows: any metric, with one of a few reductions."""

from enum import IntEnum
from typing import NamedTuple, Protocol

import numpy as np

from gpuclust.backend.protocol import Array, Family, Normalization


class PairFormula(IntEnum):
    """What is gathered over the columns of x and y. The reference is float64, left to right, unfused."""

    SQUARES = 0  # the sum of (x - y)^2
    ABSOLUTE = 1  # the sum of |x - y|
    MAXIMUM = 2  # the largest |x - y|
    POWER = 3  # the p-th root of the sum of |x - y|^p, scaled as it goes so that no power overflows
    MISMATCH = 4  # the share of columns that differ
    JACCARD = 5  # of zeros and ones: the sum of |x - y| over that of max(x, y); 0 for two empty rows
    GOWER = 6  # the weighted mean of min(1, |x - y| scale) where x + y > floor; 1 if that is nowhere
    GOWER_FARTHEST = 7  # the same, but a missing value counts as far from the other as its range allows
    KL = 8  # the sum of x log(x / y) - x + y, whose terms cannot cancel
    JENSEN = 9  # the mean KL of x and y from their midpoint
    PRODUCT = 10  # the sum of x y; no distance, but a linear map that treats equal rows alike
    STORED = 11  # left[i, j] itself

    @property
    def is_plain_norm(self) -> bool:
        """Whether this is the L1, L2 or maximum norm of x - y, which boxes bound and float32 can screen."""
        return self in (PairFormula.SQUARES, PairFormula.ABSOLUTE, PairFormula.MAXIMUM)


class Finish(IntEnum):
    """From a formula's value s to the distance. Each is increasing in s."""

    NONE = 0
    ROOT = 1
    HALF = 2  # min(s / 2, 2); 1 where s is NaN, which marks a row with no direction
    ARC = 3  # 2 asin(sqrt(s) / 2) times the parameter: from a chord to a great circle


class Measure(NamedTuple):
    """A metric as kernels compute it: a formula over the columns, then a finish."""

    formula: PairFormula
    finish: Finish = Finish.NONE
    parameter: float = 0.0  # p, or a sphere's radius
    # For Gower, on the host, (4, d): each column's weight, scale, floor, and the low end of its range.
    columns: np.ndarray | None = None

    @property
    def symmetric(self) -> bool:
        """Whether swapping x and y is certain to change no bit."""
        return self.formula not in (PairFormula.KL, PairFormula.STORED)


class Tolerance(NamedTuple):
    """Permission to miss each reference distance by 1e-4 (if `single`) or 1e-9 of itself, for speed.

    A pair's value still depends on that pair and this tolerance alone.
    """

    single: bool
    normalization: Normalization  # of one set
    float_scale: float  # a power of two at which float32 differences of these rows are good enough, or 0


MUTUAL_TILE_ROWS = 256


class Walker(Protocol):
    """Distances from rows of `left` to rows of `right`, both chosen by int32 device arrays of row numbers.

    When left and right are the same set, a row is at distance 0 from itself under every formula.
    """

    def matrix(self, rows: Array, others: Array, dtype: np.dtype) -> Array:
        """(len(rows), len(others)). Symmetric work is done once if `rows is others` within one set."""

    def nearest(self, rows: Array, others: Array, m: int) -> tuple[Array, Array]:
        """(len(rows), m) int32 places in `others`, nearest first and lowest first, and float64 distances."""

    def label_sums(self, rows: Array, others: Array, ends: Array, weights: Array | None = None) -> Array:
        """(len(rows), k) float64 sums of distances to the k runs of `others` that stop at int32 `ends`.

        No run is empty. `weights`, float64, go with `others`.
        """

    def mutual_label_sums(self, rows: Array, tiles: Array, k: int) -> Array:
        """`label_sums` of `rows` to themselves under a symmetric measure, taking each pair once.

        `tiles`, (t, 3) int32, cover `rows` by a start, a length of at most MUTUAL_TILE_ROWS, and one label.
        """


class PairPrimitives(Protocol):
    """What a backend provides for distances between pairs of rows."""

    def walker(
        self, measure: Measure, left: Array, right: Array | None, tolerance: Tolerance | None = None
    ) -> Walker:
        """A walker between two (n, d) float32 or float64 sets of rows.

        `right` is None for `left` against itself. STORED never reads `right`.
        """


PAIRS: Family[PairPrimitives] = Family("pairs")


def meetings(tiles: int, turn: int) -> int:
    """How many pairs of tiles meet in one of `tiles` turns. No tile meets twice in a turn.

    Meeting t is between tiles (turn + 1) // 2 + t and turn // 2 - t, modulo `tiles`.
    """
    return (tiles - turn % 2) // 2 + 1
