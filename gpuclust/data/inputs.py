"""What a user passes as X, and the row source that suits it: resident, streamed or on Dask workers."""

from collections.abc import Callable
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np

from gpuclust.backend.budget import NoRoomError, require
from gpuclust.backend.devices import select_backend
from gpuclust.backend.protocol import Array, Backend, Rows
from gpuclust.data.arrays import (
    MOST_ROWS,
    as_floats,
    as_weights,
    bytes_to_move,
    column_names,
    holding_gpu,
    ways_to_fit,
)
from gpuclust.data.placement import Placement
from gpuclust.data.sources.base import WORKING_BYTES_PER_ROW, ResidentRows, RowSource, T
from gpuclust.data.sources.recognition import as_scan, is_dask
from gpuclust.data.sources.scans import ArrayScan, Scan
from gpuclust.data.sources.streamed import StreamedRows, copied_bytes
from gpuclust.data.sparse_input import as_sparse, input_gpu, is_sparse, load_sparse


class Input(NamedTuple):
    """A user's X, opened but perhaps not yet read."""

    X: Any  # as it was passed
    rows: Any  # a Scan, a device array, a sparse matrix or a Dask array
    columns: list[str] | None
    gpu: int | None = None  # the GPU that holds it


def open_input(X: Any, sparse: bool = False) -> Input:
    """Check X's kind and shape. Rows that may be streamed are neither read nor converted yet."""
    if (scan := as_scan(X)) is not None:
        return Input(X, scan, scan.columns)
    if is_dask(X):
        from gpuclust.data.sources.dask_rows import checked_array

        return Input(X, *checked_array(X))
    if sparse and is_sparse(X):
        return Input(X, as_sparse(X), None, input_gpu(X))
    values = as_floats(X)
    columns = column_names(X)
    gpu = holding_gpu(values)
    return Input(X, ArrayScan(values, columns) if gpu is None else values, columns, gpu)


def resident(backend: Backend, X: Array, sample_weight: Any, extra_bytes_per_row: int = 0) -> ResidentRows:
    """A float array, (n, d) or (s, n, d), or a sparse matrix, on the device, if it and its state will fit."""
    shape = X.shape[:-1]
    magnitudes = None
    needed = int(np.prod(shape)) * (WORKING_BYTES_PER_ROW + extra_bytes_per_row)
    what = f"Clustering an array of shape {X.shape}"
    instead = ways_to_fit(backend)
    if is_sparse(X):
        require(backend, needed, what, instead)
        backend, values, magnitudes = load_sparse(backend, X)
    else:
        require(backend, needed + bytes_to_move(backend, X), what, instead)
        values = backend.to_device(X).reshape(-1, *X.shape[-2:])
    return ResidentRows(backend, Rows(values, as_weights(backend, sample_weight, shape)), magnitudes)


def on_rows(
    given: Input,
    sample_weight: Any,
    placement: Placement,
    work: Callable[[RowSource], T],
    extra_bytes_per_row: int = 0,
) -> T:
    """`work(source)`, with the source's device current. Rows are streamed if they turn out not to fit."""
    rows = given.rows
    if is_dask(rows):
        from gpuclust.data.sources import dask_rows

        if client := dask_rows.current_client():
            with closing(dask_rows.DaskRows(client, rows, sample_weight, placement)) as source:
                return work(source)
        rows = dask_rows.DaskScan(rows)
    backend = select_backend(placement.device, placement.n_jobs, given.gpu)
    with backend.active():
        if not isinstance(rows, Scan):
            return work(resident(backend, rows, sample_weight, extra_bytes_per_row))
        each = copied_bytes(backend, rows) + WORKING_BYTES_PER_ROW + extra_bytes_per_row
        if len(rows) <= MOST_ROWS and placement.allows(backend, len(rows) * each):
            try:
                return work(resident(backend, rows.load(backend), sample_weight))
            except NoRoomError:
                raise
            except MemoryError:  # such as when another process took the memory first
                pass
        host = select_backend("cpu")
        require(host, 4 * len(rows), f"A label for each of {len(rows):,} rows", "Use a Dask array.")
        weights = as_weights(host, sample_weight, (len(rows),))
        weights = None if weights is None else weights[0]
        return work(StreamedRows(backend, rows, weights, placement.budget(backend)))
