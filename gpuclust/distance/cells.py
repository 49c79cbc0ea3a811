"""An input's numbers on a device, and the tools that transforms of them share.

Sums over a row go through the pair walk, so that equal rows get equal bits wherever they stand.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpuclust.backend.families.pairs import PAIRS, Measure, PairFormula
from gpuclust.backend.protocol import Array, Backend
from gpuclust.data.arrays import SMALLEST_SCALE
from gpuclust.errors import CellError
from gpuclust.frames.columns import Table

_CHUNK_CELLS = 1 << 22


class Upload(NamedTuple):
    """An array on the host, and its copy on a GPU."""

    host: np.ndarray
    device: Array


class Cells(NamedTuple):
    """An input's numbers on the device, as stored."""

    values: Array  # (n, d)
    name: str
    columns: list[str] | None
    table: Table | None = None  # its typed columns, for metrics that take more than numbers
    upload: Upload | None = None
    rough: bool = False  # whether they serve only a float32 matrix, so that a transform may round to float32

    def refuse(self, xp: Any, bad: Array, why: str, first_column: int = 0) -> None:
        """Raise, naming the first cell of the 2-D mask `bad`, if there is one."""
        if bad.any():
            row, column = divmod(int(xp.argmax(bad)), bad.shape[1])
            column += first_column
            label = self.columns[column] if self.columns else column
            raise CellError(row, label, f"holds {float(self.values[row, column]):g}", why, array=self.name)


def against(backend: Backend, formula: PairFormula | Measure, rows: Array, others: np.ndarray) -> Array:
    """The float64 matrix of the formula from each device row to each of the host rows `others`."""
    measure = formula if isinstance(formula, Measure) else Measure(formula)
    xp = backend.xp
    walker = backend.primitives(PAIRS).walker(measure, rows, backend.to_device(others))
    return walker.matrix(
        xp.arange(len(rows), dtype=np.int32), xp.arange(len(others), dtype=np.int32), np.dtype(float)
    )


def row_totals(backend: Backend, formula: PairFormula | Measure, rows: Array) -> Array:
    """(n, 1): the formula from each row to the origin, or its product with ones."""
    fill = 1.0 if formula == PairFormula.PRODUCT else 0.0
    return against(backend, formula, rows, np.full((1, rows.shape[1]), fill))


def widened(backend: Backend, rows: Array) -> Array:
    """The rows in float64. CuPy's own casts and arithmetic take subnormal float32 values for zero."""
    if rows.dtype == np.float64:
        return rows
    row_ids = backend.xp.arange(rows.shape[0], dtype=np.int32)
    column_ids = backend.xp.arange(rows.shape[1], dtype=np.int32)
    walker = backend.primitives(PAIRS).walker(Measure(PairFormula.STORED), rows, rows)
    return walker.matrix(row_ids, column_ids, np.dtype(float))


def refuse_slight_columns(variances: np.ndarray, gaps: Array) -> None:
    """Refuse a column that varies, by its `gaps` from the centre, but whose variance underflows."""
    for column in np.flatnonzero(variances < SMALLEST_SCALE**2).tolist():
        if gaps[:, column].any():
            raise CellError(None, column, "varies by too little to be squared", "Rescale it.")


def replace_where(
    xp: Any,
    matrix: Array,
    left: Array,
    right: Array,
    poor: Callable[[Array, slice], Array],
    exact: Callable[[Array, Array], Array],
) -> None:
    """Where `poor(part of matrix, its rows)` holds, put `exact(left rows, right rows)`."""
    step = max(1, _CHUNK_CELLS // (matrix.shape[1] * max(1, left.shape[1] // 8)))
    for start in range(0, len(matrix), step):
        rows = slice(start, start + step)
        i, j = xp.nonzero(poor(matrix[rows], rows))
        if len(i):
            matrix[i + start, j] = exact(left[i + start], right[j])
