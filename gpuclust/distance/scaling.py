"""Minkowski and standardised Euclidean distances, which give each column a factor."""

from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from gpuclust.backend.families.pairs import Finish, Measure, PairFormula
from gpuclust.backend.protocol import Array, Backend, on_host
from gpuclust.data.arrays import as_floats, check_scale, checked_magnitudes
from gpuclust.distance.cells import (
    Cells,
    refuse_slight_columns,
    replace_where,
    row_totals,
    widened,
)
from gpuclust.errors import CellError, Parameter, ParameterError
from gpuclust.parameters import refusal

_MOST_DIGITS = 130  # of a root; times any value that is taken, it leaves room for weighted sums of distances


class Scaling(NamedTuple):
    """What "minkowski" and "seuclidean" learn: the power, and how columns are shifted and scaled."""

    p: float
    centre: np.ndarray | None  # the columns' medians; None, like `factors`, if rows are taken as they are
    factors: np.ndarray | None


def learn_power(backend: Backend, tables: list[Cells], p: Any = 2, w: Any = None) -> Scaling:
    """Minkowski's power `p`, and factors for the columns if they have weights `w`."""
    if not isinstance(p, Real) or not float(p) > 0:
        raise refusal("p", "a positive number", p)
    weights = np.ones(tables[0].values.shape[1]) if w is None else _by_column("w", w, tables)
    _check_roots(float(p), weights)
    if w is None:
        return Scaling(p=float(p), centre=None, factors=None)
    factors = np.where(weights > 0, weights ** (1 / float(p)), 0)
    return _scaling(_sorted_columns(backend, tables), float(p), factors)


def _check_roots(p: float, weights: np.ndarray) -> None:
    """Distances grow with the pth roots of the number of columns and of each weight."""
    digits = abs(np.log10([len(weights), *weights[weights > 0]])).max()
    least = min(1.0, float(np.ceil(1000 * digits / _MOST_DIGITS)) / 1000)
    if p < least:
        what = f"{len(weights):,} columns" + ("" if (weights == 1).all() else " with these weights")
        raise ParameterError(
            "p",
            "{p}={given:g} takes distances out of float64's range. For {what}, use {p} >= {least:g}.",
            given=p,
            what=what,
            least=least,
        )


def learn_variances(backend: Backend, tables: list[Cells], V: Any = None) -> Scaling:
    """Factors from the variances V, or the rows' own. A column of variance 0 does not count."""
    columns = _sorted_columns(backend, tables)
    if V is not None:
        variances = _by_column("V", V, tables)
    elif columns.shape[1] < 2:
        raise ParameterError(
            "metric",
            "{metric} cannot learn variances from 1 sample. Pass {V}.",
            metric=Parameter("metric", "seuclidean"),
        )
    else:
        gaps = columns - columns[:, columns.shape[1] // 2, None]
        gaps -= gaps.mean(axis=1, keepdims=True)
        variances = on_host((gaps * gaps).sum(axis=1)) / (columns.shape[1] - 1)
        refuse_slight_columns(variances, gaps.T)
    return _scaling(columns, 2.0, 1 / np.sqrt(np.where(variances > 0, variances, np.inf)))


def _by_column(name: str, given: Any, tables: list[Cells]) -> np.ndarray:
    """The parameter `name`, checked to hold one number for each column."""
    values = on_host(as_floats(given, name, ndim=1)).astype(np.float64)
    d = tables[0].values.shape[1]
    if values.shape != (d,) or not ((values >= 0) & (values < np.inf)).all():
        raise ParameterError(
            name,
            "{name} must hold a finite number of at least 0 for each of the {d} columns.",
            name=Parameter(name),
            d=d,
        )
    return values


def _sorted_columns(backend: Backend, tables: list[Cells]) -> Array:
    """Each column's values, sorted, as (d, n) float64, so that the order of the rows does not matter."""
    for cells in tables:
        checked_magnitudes(backend, cells.values[None], cells.name, cells.columns)
    xp = backend.xp
    rows = xp.concatenate([widened(backend, cells.values) for cells in tables])
    return xp.sort(xp.ascontiguousarray(rows.T), axis=1)


def _scaling(columns: Array, p: float, factors: np.ndarray) -> Scaling:
    return Scaling(p=p, centre=on_host(columns[:, columns.shape[1] // 2].copy()), factors=factors)


def power_measure(state: Scaling) -> Measure:
    """The formula for this power. 1, 2 and infinity have quicker ones of their own."""
    folded = {
        1: Measure(PairFormula.ABSOLUTE),
        2: Measure(PairFormula.SQUARES, Finish.ROOT),
        np.inf: Measure(PairFormula.MAXIMUM),
    }
    return folded.get(state.p, Measure(PairFormula.POWER, parameter=state.p))


def scaled(backend: Backend, cells: Cells, state: Scaling) -> Array:
    """The rows, less their median and times a factor for each column if the metric has those."""
    rows = cells.values
    name = cells.name
    if state.factors is not None:
        with np.errstate(over="ignore", invalid="ignore"):
            rows = (rows - backend.to_device(state.centre)) * backend.to_device(state.factors)
        name = f"{name} (once scaled)"
    try:
        largest = checked_magnitudes(backend, rows[None], cells.name, cells.columns)[0, 0]
    except CellError as error:  # the cells as given have been checked
        error.cause = f"(once scaled) {error.cause}"
        raise
    if state.p == 2:
        check_scale(largest, name)
    return rows


def polish_scaled(backend: Backend, matrix: Array, left: Array, right: Array, state: Scaling) -> None:
    """Scaling's rounding grows with the distance from the centre, so close pairs are scaled as gaps."""
    if state.factors is None:
        return

    def exact(x: Array, y: Array) -> Array:
        gaps = (x.astype(np.float64) - y) * backend.to_device(state.factors)
        return row_totals(backend, power_measure(state), gaps)[:, 0]

    sizes = exact(left, backend.to_device(state.centre))
    # A power below 1 magnifies a single small gap, however far apart the rows are.
    limits = 3e-6 * sizes if state.p >= 1 else sizes + np.inf
    replace_where(backend.xp, matrix, left, right, lambda part, rows: part < limits[rows, None], exact)
