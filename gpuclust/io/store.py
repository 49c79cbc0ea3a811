"""Chunks that are kept for later passes: in memory while they fit, and otherwise in a temporary file."""

import pickle
import tempfile
import threading
import weakref
from bisect import bisect_right
from itertools import accumulate
from typing import IO, Any, NamedTuple

import numpy as np

from gpuclust.data.sources.scans import Scan
from gpuclust.host.memory import return_freed


class _Spilled(NamedTuple):
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype
    pickled: bool  # whether the bytes are those of an Arrow array


class ChunkStore:
    """NumPy and Arrow arrays by key. Once they take more than `allowance` bytes, all move to a file.

    The file has no name, so no other process can open it, and the system removes it however this one ends.
    """

    def __init__(self, allowance: float) -> None:
        self.allowance = allowance
        self.held_bytes = 0  # in memory
        self._items: dict[Any, Any] = {}
        self._file: IO[bytes] | None = None
        self._lock = threading.Lock()

    @property
    def spilled(self) -> bool:
        return self._file is not None

    def put(self, key: Any, array: Any) -> None:
        with self._lock:
            if self._file is not None:
                self._items[key] = self._written(array)
                return
            self.held_bytes += array.nbytes - (self._items[key].nbytes if key in self._items else 0)
            self._items[key] = array
            if self.held_bytes > self.allowance:
                self._file = tempfile.TemporaryFile(prefix="gpuclust-")  # noqa: SIM115
                weakref.finalize(self, self._file.close)
                for each, held in self._items.items():
                    self._items[each] = self._written(held)
                self.held_bytes = 0
                return_freed()

    def get(self, key: Any) -> Any:
        """Never write to the result."""
        item = self._items[key]
        if not isinstance(item, _Spilled):
            return item
        array = np.empty(item.shape, item.dtype)
        self.read_into(array, key, 0)
        return pickle.loads(array.data) if item.pickled else array

    def read_into(self, out: np.ndarray, key: Any, first: int) -> None:
        """Fill `out`, which is contiguous, with the rows of a NumPy array from row `first` on."""
        item = self._items[key]
        if not isinstance(item, _Spilled):
            out[:] = item[first : first + len(out)]
        elif out.size:
            assert self._file is not None
            with self._lock:
                self._file.seek(item.offset + first * out[:1].nbytes)
                self._file.readinto(out.data)  # type: ignore[attr-defined]

    def _written(self, array: Any) -> _Spilled:
        assert self._file is not None
        pickled = not isinstance(array, np.ndarray)
        array = np.frombuffer(pickle.dumps(array), np.uint8) if pickled else np.ascontiguousarray(array)
        try:
            offset = self._file.seek(0, 2)
            self._file.write(array.reshape(-1).data)
            self._file.flush()
        except OSError as error:
            raise OSError(
                f"The rows do not fit in memory, and cannot be kept in {tempfile.gettempdir()}: "
                f"{error.strerror}. Set TMPDIR to a folder with more room."
            ) from None
        return _Spilled(offset=offset, shape=array.shape, dtype=array.dtype, pickled=pickled)


class StoredScan(Scan):
    """Matrices in a store, end to end. `counts` has the number of rows of each, by key, in order."""

    def __init__(self, store: ChunkStore, counts: dict[Any, int], width: int, dtype: np.dtype) -> None:
        self._store = store
        self._keys = list(counts)
        self._starts = list(accumulate(counts.values(), initial=0))
        self.shape = (self._starts[-1], width)
        self.dtype = dtype

    def read(self, start: int, stop: int) -> np.ndarray:
        stop = min(stop, len(self))
        out = np.empty((stop - start, self.shape[1]), self.dtype)
        done = start
        while done < stop:
            at = bisect_right(self._starts, done) - 1
            end = min(stop, self._starts[at + 1])
            self._store.read_into(out[done - start : end - start], self._keys[at], done - self._starts[at])
            done = end
        return out
