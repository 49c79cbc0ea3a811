"""Mahalanobis distances, as Euclidean ones between whitened rows."""

from typing import Any, NamedTuple

import numpy as np

from gpuclust.backend.families.pairs import PairFormula
from gpuclust.backend.protocol import Array, Backend, on_host
from gpuclust.data.arrays import as_floats
from gpuclust.distance.cells import Cells, against, refuse_slight_columns, replace_where, row_totals
from gpuclust.errors import Parameter, ParameterError


class Whitening(NamedTuple):
    """What "mahalanobis" learns."""

    centre: np.ndarray
    whitening: np.ndarray  # the rows W for which |W (x - y)| is the Mahalanobis distance


def learn_whitening(backend: Backend, tables: list[Cells], V: Any = None, VI: Any = None) -> Whitening:
    """The whitening of the covariance V, or of its inverse VI, or else of the rows' own covariance."""
    xp = backend.xp
    d = tables[0].values.shape[1]
    rows = xp.concatenate([cells.values for cells in tables]) if len(tables) > 1 else tables[0].values
    first = rows[0].astype(np.float64)
    gaps = rows - first
    mean = gaps.mean(axis=0)
    if V is not None and VI is not None:
        raise ParameterError("V", "Give either the covariance {V} or its inverse {VI}, not both.")
    if V is None and VI is None:
        if len(rows) < 2:
            raise ParameterError(
                "metric",
                "{metric} cannot learn a covariance from 1 sample. Pass {VI}.",
                metric=Parameter("metric", "mahalanobis"),
            )
        gaps -= mean
        matrix = on_host(gaps.T @ gaps) / (len(rows) - 1)
        refuse_slight_columns(matrix.diagonal(), gaps)
    else:
        name = "V" if VI is None else "VI"
        matrix = on_host(as_floats(V if VI is None else VI, name)).astype(np.float64)
        if matrix.shape != (d, d) or not np.isfinite(matrix).all():
            raise ParameterError(
                name,
                "{name} must be a finite matrix of shape {shape}, and has shape {found}.",
                name=Parameter(name),
                shape=(d, d),
                found=matrix.shape,
            )
    # In units of each column's own deviation, the cut below drops only true dependence between columns.
    deviations = np.sqrt(np.where(matrix.diagonal() > 0, matrix.diagonal(), 1))
    eigenvalues, axes = np.linalg.eigh((matrix + matrix.T) / 2 / deviations / deviations[:, None])
    if eigenvalues[0] < -1e-5 * abs(eigenvalues[-1]):
        raise ParameterError(
            "V" if VI is None else "VI",
            "{V} and {VI} must be positive semi-definite, and this one has a negative eigenvalue.",
        )
    kept = eigenvalues > eigenvalues[-1] * d * 1e-14
    power = -1 if VI is None else 1
    whitening = axes[:, kept].T * np.sqrt(eigenvalues[kept, None]) ** power * deviations**power
    return Whitening(
        centre=on_host(first + mean),
        whitening=np.ascontiguousarray(whitening) if kept.any() else np.zeros((1, d)),
    )


def whitened(backend: Backend, cells: Cells, state: Whitening) -> Array:
    """The rows in coordinates where Euclidean distances are Mahalanobis distances."""
    return against(
        backend, PairFormula.PRODUCT, cells.values - backend.to_device(state.centre), state.whitening
    )


def polish_whitened(backend: Backend, matrix: Array, left: Array, right: Array, state: Whitening) -> None:
    """Whitening's rounding grows with the distance from the centre, so close pairs are whitened as gaps."""
    xp = backend.xp
    whitening = state.whitening
    sizes = abs(left - backend.to_device(state.centre)) @ backend.to_device(np.linalg.norm(whitening, axis=0))

    def exact(x: Array, y: Array) -> Array:
        gaps = against(backend, PairFormula.PRODUCT, x.astype(np.float64) - y, whitening)
        return xp.sqrt(row_totals(backend, PairFormula.SQUARES, gaps))[:, 0]

    # Each of two whitened rows may miss by d + 1 roundoffs of its size, and that must stay under 1e-9.
    limits = 2.5e-7 * (left.shape[1] + 12) * sizes
    replace_where(xp, matrix, left, right, lambda part, rows: part < limits[rows, None], exact)
