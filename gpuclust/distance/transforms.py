"""Checks and float64 transforms that fold a metric into one of the few formulas.

Sums over a row go through the pair walk, so that equal rows get equal bits wherever they stand.
"""

from collections.abc import Callable
from numbers import Real
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gpuclust.backend.families.pairs import PAIRS, Finish, Measure, PairFormula
from gpuclust.backend.protocol import Array, Backend, on_host
from gpuclust.data.arrays import SMALLEST_SCALE, as_floats, checked_magnitudes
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
    rough: bool = False  # whether they serve only a float32 matrix, so that a transform may round to float32

    def refuse(self, xp: Any, bad: Array, why: str, first_column: int = 0) -> None:
        """Raise, naming the first cell of the 2-D mask `bad`, if there is one."""
        if bad.any():
            row, column = divmod(int(xp.argmax(bad)), bad.shape[1])
            column += first_column
            label = repr(self.columns[column]) if self.columns else column
            raise ValueError(
                f"{self.name} holds {float(self.values[row, column]):g} at row {row}, column {label}. {why}"
            )


def _against(backend: Backend, formula: PairFormula | Measure, rows: Array, others: np.ndarray) -> Array:
    measure, xp = formula if isinstance(formula, Measure) else Measure(formula), backend.xp
    walker = backend.primitives(PAIRS).walker(measure, rows, backend.to_device(others))
    return walker.matrix(
        xp.arange(len(rows), dtype=np.int32), xp.arange(len(others), dtype=np.int32), np.dtype(float)
    )


def _row_totals(backend: Backend, formula: PairFormula | Measure, rows: Array) -> Array:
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


def learn_power(backend: Backend, tables: list[Cells], p: Any = 2, w: Any = None) -> State:
    if not isinstance(p, Real) or not float(p) > 0:
        raise ValueError(f"p must be a positive number, not {p!r}.")
    if w is None:
        return {"p": float(p)}
    weights = _by_column("w", w, tables)
    factors = np.where(weights > 0, weights ** (1 / float(p)), 0)
    return _scaling(_sorted_columns(backend, tables), float(p), factors)


def learn_variances(backend: Backend, tables: list[Cells], V: Any = None) -> State:
    """A column of variance 0 does not count, as under the pseudo-inverse of a covariance."""
    columns = _sorted_columns(backend, tables)
    if V is not None:
        variances = _by_column("V", V, tables)
    elif columns.shape[1] < 2:
        raise ValueError("metric='seuclidean' cannot learn variances from 1 sample. Pass V.")
    else:
        gaps = columns - columns[:, columns.shape[1] // 2, None]
        gaps -= gaps.mean(axis=1, keepdims=True)
        variances = on_host((gaps * gaps).sum(axis=1)) / (columns.shape[1] - 1)
        _refuse_slight_columns(variances, gaps.T)
    return _scaling(columns, 2.0, 1 / np.sqrt(np.where(variances > 0, variances, np.inf)))


def _refuse_slight_columns(variances: np.ndarray, gaps: Array) -> None:
    for column in np.flatnonzero(variances < SMALLEST_SCALE**2).tolist():
        if gaps[:, column].any():
            raise ValueError(f"Column {column} varies by too little to be squared. Rescale it.")


def _by_column(name: str, given: Any, tables: list[Cells]) -> np.ndarray:
    values, d = on_host(as_floats(given, name, ndim=1)).astype(np.float64), tables[0].values.shape[1]
    if values.shape != (d,) or not ((values >= 0) & (values < np.inf)).all():
        raise ValueError(f"{name} must hold a finite number of at least 0 for each of the {d} columns.")
    return values


def _sorted_columns(backend: Backend, tables: list[Cells]) -> Array:
    """(d, n) float64. What is learnt from them does not depend on the order of the rows."""
    for cells in tables:
        checked_magnitudes(backend, cells.values[None], cells.name, cells.columns)
    xp = backend.xp
    rows = xp.concatenate([widened(backend, cells.values) for cells in tables])
    return xp.sort(xp.ascontiguousarray(rows.T), axis=1)


def _scaling(columns: Array, p: float, factors: np.ndarray) -> State:
    return {"p": p, "centre": on_host(columns[:, columns.shape[1] // 2].copy()), "factors": factors}


def power_measure(state: State) -> Measure:
    folded = {
        1: Measure(PairFormula.ABSOLUTE),
        2: Measure(PairFormula.SQUARES, Finish.ROOT),
        np.inf: Measure(PairFormula.MAXIMUM),
    }
    return folded.get(state["p"], Measure(PairFormula.POWER, parameter=state["p"]))


def scaled(backend: Backend, cells: Cells, state: State) -> Array:
    """The rows, less their median and times a factor for each column if the metric has those."""
    rows, name = cells.values, cells.name
    if "factors" in state:
        with np.errstate(over="ignore", invalid="ignore"):
            rows = (rows - backend.to_device(state["centre"])) * backend.to_device(state["factors"])
        name = f"{name}, once scaled,"
    largest = checked_magnitudes(backend, rows[None], name, cells.columns)[0, 0]
    if state["p"] == 2 and 0 < largest < SMALLEST_SCALE:
        raise ValueError(f"The values of {name} are at most {largest:g}, too small to square. Rescale them.")
    return rows


def polish_scaled(backend: Backend, matrix: Array, left: Array, right: Array, state: State) -> None:
    """Scaling's rounding grows with the distance from the centre, so close pairs are scaled as gaps."""
    if "factors" not in state:
        return

    def exact(x: Array, y: Array) -> Array:
        gaps = (x.astype(np.float64) - y) * backend.to_device(state["factors"])
        return _row_totals(backend, power_measure(state), gaps)[:, 0]

    sizes = exact(left, backend.to_device(state["centre"]))
    replace_where(backend.xp, matrix, left, right, lambda part, rows: part < 3e-6 * sizes[rows, None], exact)


def _unit_length(backend: Backend, rows: Array, rough: bool = False) -> Array:
    """A row with no direction becomes NaN, which `Finish.HALF` puts at distance 1 from all others."""
    xp = backend.xp
    if rows.dtype == np.float64:  # squares of float32 values neither overflow nor vanish
        exponents = xp.frexp(_row_totals(backend, PairFormula.MAXIMUM, rows))[1]
        rows = xp.ldexp(rows, -exponents) if (abs(exponents) > 300).any() else rows
    lengths = xp.sqrt(_row_totals(backend, PairFormula.SQUARES, rows))
    rough = rough and rows.dtype == np.float32 and bool(((lengths > 1e-15) & (lengths < 1e15)).all())
    return rows * (1 / lengths).astype(np.float32) if rough else rows / xp.where(lengths > 0, lengths, np.nan)


def directions(backend: Backend, cells: Cells, state: State) -> Array:
    return _unit_length(backend, cells.values, cells.rough)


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
        _refuse_slight_columns(matrix.diagonal(), gaps)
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
