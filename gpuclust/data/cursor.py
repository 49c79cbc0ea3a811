"""A query's one column of numbers, read in order while DuckDB is still decoding the rest.

DuckDB gives NumPy only whole results, and its batches need pandas or pyarrow. The batches come through the
Arrow C stream interface (arrow.apache.org/docs/format/CStreamInterface.html), which ctypes can read.
"""

import ctypes
from ctypes import CFUNCTYPE, POINTER, Structure, c_char_p, c_int, c_int64, c_void_p

import duckdb
import numpy as np

from gpuclust.data.database import Database


class _Batch(Structure):
    """struct ArrowArray"""


_Batch._fields_ = [
    *((name, c_int64) for name in ("length", "null_count", "offset", "n_buffers", "n_children")),
    ("buffers", POINTER(c_void_p)),
    ("children", POINTER(POINTER(_Batch))),
    ("dictionary", c_void_p),
    ("release", CFUNCTYPE(None, POINTER(_Batch))),
    ("private_data", c_void_p),
]


class _Stream(Structure):
    """The start of struct ArrowArrayStream. Its capsule releases it."""

    _fields_ = (
        ("get_schema", c_void_p),
        ("get_next", CFUNCTYPE(c_int, c_void_p, POINTER(_Batch))),
        ("get_last_error", CFUNCTYPE(c_char_p, c_void_p)),
    )


_contents = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Cursor:
    """`value` is an expression over `rows` that is never null. The connection serves nothing else."""

    def __init__(self, database: Database, value: str, rows: str, dtype: np.dtype) -> None:
        kind = {"float32": "FLOAT", "float64": "DOUBLE"}[dtype.name]
        database.execute("SET enable_progress_bar = false")
        self._query = database.sql(f"SELECT ({value})::{kind} FROM ({rows})")
        # Before version 1.5, DuckDB streams only a query that has been started. Version 2 has no such method.
        if start := getattr(type(self._query), "fetchmany", None):
            start(self._query, 0)
        self._capsule = self._query.__arrow_c_stream__()
        self._spare = np.empty(0, dtype)  # what is left of the last batch

    def fill(self, out: np.ndarray) -> None:
        """Write the next values over all of `out`, which is flat."""
        address = _contents(self._capsule, b"arrow_array_stream")
        stream, out = _Stream.from_address(address), self._hand_out(self._spare, out)
        while len(out):
            batch = _Batch()
            if stream.get_next(address, batch):
                raise duckdb.Error((stream.get_last_error(address) or b"").decode(errors="replace"))
            if not batch.release:
                raise duckdb.Error("It has fewer rows than when it was opened.")
            try:
                column, size = batch.children[0].contents, out.itemsize
                first = (column.buffers[1] or 0) + (batch.offset + column.offset) * size
                values = np.frombuffer((ctypes.c_char * (batch.length * size)).from_address(first), out.dtype)
                out = self._hand_out(values, out)
            finally:
                batch.release(batch)

    def _hand_out(self, values: np.ndarray, out: np.ndarray) -> np.ndarray:
        """Gives the part of `out` that is still to fill."""
        n = min(len(values), len(out))
        out[:n], self._spare = values[:n], values[n:].copy()
        return out[n:]
