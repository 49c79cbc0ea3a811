"""All prepared rows of a file as an estimator's input: in memory, in a temporary file, or on Dask workers.

They are the same numbers wherever they are.
"""

from bisect import bisect_right
from collections.abc import Iterator
from typing import Any

import numpy as np

from gpuclust.data.sources.parquet_files import ParquetReader
from gpuclust.data.sources.scans import NpyScan, Scan
from gpuclust.host.memory import return_freed
from gpuclust.io.chunks import Chunk, array_chunk
from gpuclust.io.column_readers import column_cells, without
from gpuclust.io.store import ChunkStore, StoredScan
from gpuclust.preprocess.features import Features
from gpuclust.preprocess.prepared_file import PreparedFile
from gpuclust.timing import phase
from gpuclust.workflow import workers
from gpuclust.workflow.memory import MemoryBudget


def _matrices(slices: Iterator[Features]) -> Iterator[np.ndarray]:
    return (np.asarray(features.rows) for features in slices if len(features.table))


def _is_unchanged(prepared: PreparedFile) -> bool:
    """Whether the prepared rows are an array or an embedding just as the file holds it."""
    as_they_are = prepared.preparation.encoder is None and prepared.sample.vectors is not None
    return as_they_are and not len(prepared.unlabelled)


@phase("prepare")
def local_rows(prepared: PreparedFile, budget: MemoryBudget) -> np.ndarray | Scan:
    """An array if it fits, and otherwise a scan of rows that are written out once."""
    file = prepared.file
    some = np.asarray(prepared.sample.rows)
    if not prepared.is_sampled:
        return some
    width = some.shape[1]
    fits = prepared.n_labelled * width * some.itemsize <= budget.for_prepared_rows
    if fits:
        rows = np.empty((prepared.n_labelled, width), some.dtype)
        done = 0
        for matrix in _matrices(prepared.all_slices()):
            rows[done : done + len(matrix)] = matrix
            done += len(matrix)
        return rows
    if _is_unchanged(prepared) and file.array is None:
        (name,) = prepared.preparation.columns
        return StoredScan(
            file.store, {(rows.start, name): len(rows) for rows in file.ranges}, width, some.dtype
        )
    if _is_unchanged(prepared) and file.raw.path:
        return NpyScan(file.raw.path)
    store = ChunkStore(allowance=0)
    counts = {}
    for key, matrix in enumerate(_matrices(prepared.all_slices())):
        store.put(key, matrix)
        counts[key] = len(matrix)
    return_freed()
    return StoredScan(store, counts, width, some.dtype)


def remote_rows(prepared: PreparedFile, client: Any) -> Any:
    """A Dask array. Workers read .npy and Parquet files themselves, and are sent the rows of others."""
    from gpuclust.data.sources.dask_rows import as_dask

    file = prepared.file
    if file.raw.path is None or (file.array is None and file.raw.parquet is None):
        return workers.sent_rows(client, _matrices(prepared.all_slices()))
    workers.check_visible(client, file.raw.parquet.listing.files if file.raw.parquet else [file.raw.path])
    return as_dask(PreparedScan(prepared))


class PreparedScan(Scan):
    """The prepared rows of a .npy or Parquet file, made from the file itself. It pickles small."""

    def __init__(self, prepared: PreparedFile) -> None:
        file = prepared.file
        some = np.asarray(prepared.sample.rows)
        self.shape = (prepared.n_labelled, some.shape[1])
        self.dtype = some.dtype
        self._steps = prepared.preparation
        self._readers = file.readers
        self._skipped = file.skipped
        self._ranges = file.ranges
        self._starts = prepared.indices_of(np.array([rows.start for rows in file.ranges])).tolist()
        self._cells: ParquetReader | NpyScan
        if file.raw.parquet:
            self._cells = ParquetReader(
                file.raw.parquet, [file.names.index(name) for name in self._steps.columns]
            )
        else:
            assert file.raw.path is not None
            self._cells = NpyScan(file.raw.path)

    def read(self, start: int, stop: int) -> np.ndarray:
        stop = min(stop, len(self))
        out = np.empty((stop - start, self.shape[1]), self.dtype)
        first = bisect_right(self._starts, start) - 1
        index = self._starts[first]
        slices = (each for rows in self._ranges[first:] for each in self._steps.each_slice(self._chunk(rows)))
        for matrix in _matrices(slices):
            wanted = matrix[max(start - index, 0) : stop - index]
            out[max(index - start, 0) :][: len(wanted)] = wanted
            index += len(matrix)
            if index >= stop:
                return out
        raise ValueError("The file has changed since it was opened.")

    def _chunk(self, rows: range) -> Chunk:
        places = np.arange(rows.start, rows.stop)
        cells = self._cells.read(rows.start, rows.stop)
        if isinstance(cells, np.ndarray):
            return array_chunk(places, self._readers, cells)
        skipped = np.isin(places, self._skipped)
        values = {
            name: self._readers[name].values(without(column_cells(column), skipped))
            for name, column in zip(self._steps.columns, cells.columns, strict=True)
        }
        return Chunk(places, self._readers, values)
