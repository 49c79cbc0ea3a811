"""Checks and float64 transforms that fold a metric into one of the few formulas.

Sums over a row go through the pair walk, so that equal rows get equal bits wherever they stand.
"""

from collections.abc import Callable
from numbers import Real
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gpuclust.backend.families.pairs import PAIRS, Measure, PairFormula
from gpuclust.backend.protocol import Array, Backend, on_host
from gpuclust.data.arrays import SMALLEST_SCALE, as_floats
from gpuclust.data.columns import Table

State: TypeAlias = dict[str, Any]
"""What a metric has learnt: numbers, text and NumPy arrays."""

_CHUNK_CELLS = 1 << 22


class Cells(NamedTuple):
    """An input's numbers on the device, as stored."""

    values: Array  # (n, d)
    name: str
    columns: list[str] | None
    table: Table | None = None  # its typed columns, for metrics that take more than numbers

    def refuse(self, xp: Any, bad: Array, why: str, first_column: int = 0) -> None:
        """Raise, naming the first cell of the 2-D mask `bad`, if there is one."""
        if bad.any():
            row, column = divmod(int(xp.argmax(bad)), bad.shape[1])
            column += first_column
            label = repr(self.columns[column]) if self.columns else column
            raise ValueError(
                f"{self.name} holds {float(self.values[row, column]):g} at row {row}, column {label}. {why}"
            )


def _against(backend: Backend, formula: PairFormula, rows: Array, others: np.ndarray) -> Array:
    walker, xp = (
        backend.primitives(PAIRS).walker(Measure(formula), rows, backend.to_device(others)),
        backend.xp,
    )
    return walker.matrix(
        xp.arange(len(rows), dtype=np.int32), xp.arange(len(others), dtype=np.int32), np.dtype(float)
    )


def _row_totals(backend: Backend, formula: PairFormula, rows: Array) -> Array:
    """(n, 1): the formula from each row to the origin, or its product with ones."""
    return _against(
        backend, formula, rows, np.full((1, rows.shape[1]), float(formula == PairFormula.PRODUCT))
    )


def widened(backend: Backend, rows: Array) -> Array:
    """The rows in float64. CuPy's own casts and arithmetic take subnormal float32 values for zero."""
    if rows.dtype == np.float64:
        return rows
    ids = (backend.xp.arange(size, dtype=np.int32) for size in rows.shape)
    walker = backend.primitives(PAIRS).walker(Measure(PairFormula.STORED), rows, rows)
    return walker.matrix(next(ids), next(ids), np.dtype(float))


def learn_power(backend: Backend, tables: list[Cells], p: Any = 2) -> State:
    if not isinstance(p, Real) or not float(p) > 0:
        raise ValueError(f"p must be a positive number, not {p!r}.")
    return {"p": float(p)}


def _unit_length(backend: Backend, rows: Array) -> Array:
    """A row with no direction becomes NaN, which `Finish.HALF` puts at distance 1 from all others."""
    xp = backend.xp
    if rows.dtype == np.float64:  # squares of float32 values neither overflow nor vanish
        exponents = xp.frexp(_row_totals(backend, PairFormula.MAXIMUM, rows))[1]
        rows = xp.ldexp(rows, -exponents) if (abs(exponents) > 300).any() else rows
    lengths = xp.sqrt(_row_totals(backend, PairFormula.SQUARES, rows))
    return rows / xp.where(lengths > 0, lengths, np.nan)


def directions(backend: Backend, cells: Cells, state: State) -> Array:
    return _unit_length(backend, cells.values)


def centred_directions(backend: Backend, cells: Cells, state: State) -> Array:
    # Taking off the first value is exact far from the origin, and leaves a constant row exactly zero.
    rows = cells.values - cells.values[:, :1].astype(np.float64)
    rows -= _row_totals(backend, PairFormula.PRODUCT, rows) / rows.shape[1]
    return _unit_length(backend, rows)


def presence(backend: Backend, cells: Cells, state: State) -> Array:
    return (cells.values != 0).astype(np.float32)


def distributions(backend: Backend, cells: Cells, state: State) -> Array:
    why = "Divergences compare rows of counts or probabilities. Shift the values, or use 'cosine'."
    cells.refuse(backend.xp, cells.values < 0, why)
    totals = _row_totals(backend, PairFormula.ABSOLUTE, cells.values)
    if not totals.all():
        raise ValueError(
            f"Row {int(totals.argmin())} of {cells.name} is all zero, so it is no distribution. Drop it."
        )
    return cells.values / totals


def stored(backend: Backend, cells: Cells, state: State) -> Array:
    if float(cells.values.min()) < 0:
        cells.refuse(
            backend.xp,
            cells.values < 0,
            "Negative values in data: a precomputed distance cannot be negative.",
        )
    return cells.values


def learn_whitening(backend: Backend, tables: list[Cells], V: Any = None, VI: Any = None) -> State:
    """A centre, and the rows W for which |W (x - y)| is the Mahalanobis distance."""
    xp, d = backend.xp, tables[0].values.shape[1]
    rows = xp.concatenate([cells.values for cells in tables]) if len(tables) > 1 else tables[0].values
    first = rows[0].astype(np.float64)
    gaps = rows - first
    mean = gaps.mean(axis=0)
    if V is not None and VI is not None:
        raise ValueError("Give either the covariance V or its inverse VI, not both.")
    if V is None and VI is None:
        if len(rows) < 2:
            raise ValueError("metric='mahalanobis' cannot learn a covariance from 1 sample. Pass VI.")
        gaps -= mean
        matrix = on_host(gaps.T @ gaps) / (len(rows) - 1)
        for column in np.flatnonzero(matrix.diagonal() < SMALLEST_SCALE**2).tolist():
            if gaps[:, column].any():
                raise ValueError(f"Column {column} varies by too little to be squared. Rescale it.")
    else:
        name = "V" if VI is None else "VI"
        matrix = on_host(as_floats(V if VI is None else VI, name)).astype(np.float64)
        if matrix.shape != (d, d) or not np.isfinite(matrix).all():
            raise ValueError(
                f"{name} must be a finite matrix of shape {(d, d)}, and has shape {matrix.shape}."
            )
    # In units of each column's own spread, the cut below drops only true dependence between columns.
    spread = np.sqrt(np.where(matrix.diagonal() > 0, matrix.diagonal(), 1))
    strengths, axes = np.linalg.eigh((matrix + matrix.T) / 2 / spread / spread[:, None])
    if strengths[0] < -1e-5 * abs(strengths[-1]):
        raise ValueError("V and VI must be positive semi-definite, and this one has a negative eigenvalue.")
    kept = strengths > strengths[-1] * d * 1e-14
    power = -1 if VI is None else 1
    whitening = axes[:, kept].T * np.sqrt(strengths[kept, None]) ** power * spread**power
    return {
        "centre": on_host(first + mean),
        "whitening": np.ascontiguousarray(whitening) if kept.any() else np.zeros((1, d)),
    }


def whitened(backend: Backend, cells: Cells, state: State) -> Array:
    return _against(
        backend, PairFormula.PRODUCT, cells.values - backend.to_device(state["centre"]), state["whitening"]
    )


def polish_whitened(backend: Backend, matrix: Array, left: Array, right: Array, state: State) -> None:
    """Whitening's rounding grows with the distance from the centre, so close pairs are whitened as gaps."""
    xp, whitening = backend.xp, state["whitening"]
    sizes = abs(left - backend.to_device(state["centre"])) @ backend.to_device(
        np.linalg.norm(whitening, axis=0)
    )

    def exact(x: Array, y: Array) -> Array:
        gaps = _against(backend, PairFormula.PRODUCT, x.astype(np.float64) - y, whitening)
        return xp.sqrt(_row_totals(backend, PairFormula.SQUARES, gaps))[:, 0]

    replace_where(xp, matrix, left, right, lambda part, rows: part < 3e-6 * sizes[rows, None], exact)


def replace_where(
    xp: Any, matrix: Array, left: Array, right: Array, poor: Callable[[Array, slice], Array],
    exact: Callable[[Array, Array], Array],
) -> None:  # fmt: skip
    """Where `poor(part of matrix, its rows)` holds, put `exact(left rows, right rows)`."""
    step = max(1, _CHUNK_CELLS // (matrix.shape[1] * max(1, left.shape[1] // 8)))
    for start in range(0, len(matrix), step):
        rows = slice(start, start + step)
        i, j = xp.nonzero(poor(matrix[rows], rows))
        if len(i):
            matrix[i + start, j] = exact(left[i + start], right[j])
