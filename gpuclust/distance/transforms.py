"""Checks and transforms of single rows, which learn nothing, that fold a metric into one of the formulas."""

import numpy as np

from gpuclust.backend.budget import require
from gpuclust.backend.families.pairs import PairFormula
from gpuclust.backend.protocol import Array, Backend
from gpuclust.data.arrays import LARGEST_VALUE
from gpuclust.distance.cells import Cells, row_totals
from gpuclust.errors import CellError

INFINITELY_FAR = LARGEST_VALUE
"""What stands for infinity in a precomputed matrix, since searches keep infinity for "nothing found"."""

NEGATIVE_ROUNDING = 1e-4
"""How far below 0 rounding may leave a precomputed distance, as a share of the largest beside it."""


def _unit_length(backend: Backend, rows: Array, rough: bool = False) -> Array:
    """A row with no direction becomes NaN, which `Finish.HALF` puts at distance 1 from all others."""
    xp = backend.xp
    if rows.dtype == np.float64:  # squares of float32 values neither overflow nor vanish
        exponents = xp.frexp(row_totals(backend, PairFormula.MAXIMUM, rows))[1]
        rows = xp.ldexp(rows, -exponents) if (abs(exponents) > 300).any() else rows
    lengths = xp.sqrt(row_totals(backend, PairFormula.SQUARES, rows))
    if rough and rows.dtype == np.float32 and ((lengths > 1e-15) & (lengths < 1e15)).all():
        return rows * (1 / lengths).astype(np.float32)
    return rows / xp.where(lengths > 0, lengths, np.nan)


def directions(backend: Backend, cells: Cells, state: None) -> Array:
    """The rows at unit length, for the cosine distance."""
    return _unit_length(backend, cells.values, cells.rough)


def centred_directions(backend: Backend, cells: Cells, state: None) -> Array:
    """The rows less their own means, at unit length, for the correlation distance."""
    # Taking off the first value is exact far from the origin, and leaves a constant row exactly zero.
    rows = cells.values - cells.values[:, :1].astype(np.float64)
    rows -= row_totals(backend, PairFormula.PRODUCT, rows) / rows.shape[1]
    return _unit_length(backend, rows)


def presence(backend: Backend, cells: Cells, state: None) -> Array:
    """1 where a cell is not 0, for Jaccard's distance."""
    return (cells.values != 0).astype(np.float32)


def distributions(backend: Backend, cells: Cells, state: None) -> Array:
    """The rows scaled to sum to 1, for divergences."""
    why = "Divergences compare rows of counts or probabilities. Shift the values, or use 'cosine'."
    cells.refuse(backend.xp, cells.values < 0, why)
    totals = row_totals(backend, PairFormula.ABSOLUTE, cells.values)
    if not totals.all():
        raise CellError(
            int(totals.argmin()), None, "is all zero, so it is no distribution", "Drop it.", array=cells.name
        )
    return cells.values / totals


def stored(backend: Backend, cells: Cells, state: None) -> Array:
    """A precomputed matrix. Negative cells count as 0 if they are only rounding, and are refused if not."""
    matrix = cells.values
    if float(matrix.min()) >= 0:
        return matrix
    why = "Negative values in data: a precomputed distance cannot be negative."
    cells.refuse(backend.xp, matrix < -NEGATIVE_ROUNDING * largest_finite(matrix)[:, None], why)
    return backend.xp.maximum(matrix, 0)


def largest_finite(matrix: Array) -> Array:
    """The largest distance in each row of a precomputed matrix, but for those that stand for infinity."""
    largest = matrix.max(axis=1)
    if float(largest.max()) < INFINITELY_FAR:
        return largest
    return (matrix * (matrix < INFINITELY_FAR)).max(axis=1)


def with_infinity_replaced(backend: Backend, cells: Cells) -> Cells:
    """A precomputed matrix with INFINITELY_FAR for infinity: a float64 copy, if it has any."""
    if float(cells.values.max()) != np.inf:
        return cells
    require(backend, 9 * cells.values.size, "A matrix with infinite distances", "Pass a sparse graph.")
    matrix = cells.values.astype(np.float64)
    matrix[matrix == np.inf] = INFINITELY_FAR
    return cells._replace(values=matrix)
