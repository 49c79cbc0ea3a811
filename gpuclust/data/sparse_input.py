"""Sparse input: checked, made canonical and put on a device, but never made dense."""

import sys
from contextlib import nullcontext
from typing import Any

import numpy as np
import scipy.sparse

from gpuclust.backend.budget import require
from gpuclust.backend.families.sparse import Csr
from gpuclust.backend.families.statistics import STATISTICS
from gpuclust.backend.protocol import Array, Backend
from gpuclust.backend.sparse_backend import SparseBackend
from gpuclust.data.arrays import (
    LARGEST_VALUE,
    MOST_ROWS,
    bytes_to_move,
    check_not_empty,
    float_dtype,
    holding_gpu,
    refuse_cell,
    ways_to_fit,
)


def is_sparse(X: Any) -> bool:
    """Whether X is a sparse matrix or array of SciPy's or CuPy's."""
    module = sys.modules.get("cupyx.scipy.sparse")
    return bool(scipy.sparse.issparse(X) or (module and module.issparse(X)))


def input_gpu(X: Any) -> int | None:
    """The GPU whose memory holds X, which may be dense or sparse, or None."""
    if scipy.sparse.issparse(X):
        return None
    return holding_gpu(X.data if is_sparse(X) else X)


def as_sparse(X: Any, name: str = "X") -> Any:
    """X as float32 or float64 CSR with rising columns, on the host or the GPU where it was."""
    _check_shape(X, name)
    if X.dtype.kind not in "biuf":
        kind = "Complex data" if X.dtype.kind == "c" else "Data other than numbers"
        raise ValueError(f"{kind} not supported: {name} has dtype {X.dtype}.")
    host = input_gpu(X) is None
    with nullcontext() if host else X.data.device:
        _check_indices(X, name)
        if X.format != "csr":
            X = (X if host else X.copy()).tocsr()  # CuPy's conversions may sort their input in place
            _check_indices(X, name)
        # A new object shares the arrays, but no flag that an edit may have left stale.
        make = scipy.sparse.csr_array if host else type(X)
        stored = int(X.indptr[-1])
        data = X.data[:stored].astype(np.float32) if X.dtype == np.float16 else X.data[:stored]
        rows = make((data, X.indices[:stored], X.indptr), shape=X.shape)
        if not rows.has_canonical_format:
            rows = rows.copy()
            rows.sum_duplicates()
        rows.data = rows.data.astype(float_dtype(rows.dtype), copy=False)
        return rows


def _check_shape(X: Any, name: str) -> None:
    if len(X.shape) != 2:
        raise ValueError(
            f"{name} must have shape (n_samples, n_features), but it is a {len(X.shape)}D sparse array of "
            f"shape {X.shape}. Reshape your data: X.reshape(1, -1) for one row."
        )
    check_not_empty(X.shape, name)
    if max(X.shape) > MOST_ROWS:
        raise ValueError(f"{name} has shape {X.shape}, and the limit is {MOST_ROWS:,} rows or columns.")


def _check_indices(X: Any, name: str) -> None:
    """SciPy's conversions and our kernels would follow a wrong index out of the array."""

    def within(indices: Array, size: int) -> bool:
        return len(indices) == 0 or (int(indices.min()) >= 0 and int(indices.max()) < size)

    fault = None
    if X.format == "coo":
        if not len(X.row) == len(X.col) == len(X.data):
            fault = "row, col and data differ in length"
        elif not (within(X.row, X.shape[0]) and within(X.col, X.shape[1])):
            fault = "row or col points outside the shape"
    elif X.format in ("csr", "csc", "bsr"):
        sizes = [size // block for size, block in zip(X.shape, getattr(X, "blocksize", (1, 1)), strict=True)]
        lines, width = sizes[::-1] if X.format == "csc" else sizes
        starts = X.indptr
        if len(starts) != lines + 1 or int(starts[0]) != 0 or (starts[1:] < starts[:-1]).any():
            fault = f"indptr must hold {lines + 1:,} numbers that start at 0 and never fall"
        elif int(starts[-1]) > min(len(X.indices), len(X.data)):
            fault = "indptr runs past the end of indices or data"
        elif not within(X.indices[: int(starts[-1])], width):
            fault = f"indices must be from 0 to {width - 1:,}"
    if fault:
        raise ValueError(f"{name} is not a valid {X.format.upper()} matrix of shape {X.shape}: {fault}.")


def load_sparse(backend: Backend, X: Any, name: str = "X") -> tuple[SparseBackend, Csr, np.ndarray]:
    """What `as_sparse` gave, on the device: a backend that takes it, the rows, and (1, 2) magnitudes."""
    moved = bytes_to_move(backend, X.data) + bytes_to_move(backend, X.indices)
    needed = moved + 8 * len(X.indptr) + (0 if X.indices.dtype == np.int32 else 4 * len(X.indices))
    what = f"{name}, of shape {X.shape} with {len(X.data):,} stored values,"
    require(backend, needed, what, ways_to_fit(backend))
    rows = Csr(
        starts=backend.to_device(X.indptr).astype(np.int64, copy=False),
        columns=backend.to_device(X.indices).astype(np.int32, copy=False),
        data=backend.to_device(X.data),
        d=int(X.shape[1]),
    )
    sparse = backend if isinstance(backend, SparseBackend) else SparseBackend(backend)
    magnitudes = sparse.primitives(STATISTICS).magnitudes(rows)
    if magnitudes[0, 0] > LARGEST_VALUE:
        _refuse_stored(backend, rows, name)
    return sparse, rows, magnitudes


def _refuse_stored(backend: Backend, rows: Csr, name: str) -> None:
    """Raise the error for the first stored value that is not finite or is too large."""
    at = int(backend.xp.argmin(abs(rows.data) <= min(LARGEST_VALUE, float(np.finfo(rows.dtype).max))))
    row = int((rows.starts <= at).sum()) - 1
    refuse_cell(name, float(rows.data[at]), row=row, column=int(rows.columns[at]))
