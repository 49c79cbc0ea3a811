"""Host tiles to the GPU through pinned memory, on a stream of their own. See `protocol.Conveyor`.

Three things overlap: the host fills one pinned buffer, the bus empties the other, and kernels work on
the tile before that.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import cupy
import numpy as np

from gpuclust.backend.cpu.pool import core_count, spread
from gpuclust.backend.protocol import Array

_MOST_THREADS = 12  # one thread copies at a fifth of the bus's rate


@dataclass
class _Buffer:
    memory: Any = None
    tile: Any = None
    emptied: Any = None  # the event after which it may be filled again


def _copy(first: int, last: int, source: np.ndarray, target: np.ndarray) -> None:
    target[first:last] = source[first:last]


class PinnedConveyor:
    def __init__(self, index: int) -> None:
        self._index, self._buffers, self._turn = index, (_Buffer(), _Buffer()), 0
        self._copies = cupy.cuda.Stream(non_blocking=True)
        self._arriving: Array = None  # kept, so that the pool does not hand it out while it is written

    def stage(self, tile: np.ndarray) -> _Buffer:
        buffer, self._turn = self._buffers[self._turn], 1 - self._turn
        with cupy.cuda.Device(self._index):
            if buffer.memory is None:
                buffer.memory = cupy.cuda.alloc_pinned_memory(tile.nbytes)
            else:
                buffer.emptied.synchronize()
        buffer.tile = np.frombuffer(buffer.memory, tile.dtype, tile.size).reshape(tile.shape)
        spread(min(core_count(), _MOST_THREADS), len(tile), tile.nbytes / 4, _copy, tile, buffer.tile)
        return buffer

    def deliver(self, staged: Iterator[_Buffer]) -> Iterator[Array]:
        work, earlier = cupy.cuda.get_current_stream(), None
        for buffer in staged:
            self._arriving = cupy.empty(buffer.tile.shape, buffer.tile.dtype)
            # The pool may give memory that queued kernels still read.
            self._copies.wait_event(work.record())
            self._arriving.set(buffer.tile, stream=self._copies)
            buffer.emptied = self._copies.record()
            if earlier is not None:
                yield earlier
            work.wait_event(buffer.emptied)
            earlier = self._arriving
        yield earlier

    def close(self) -> None:
        self._copies.synchronize()
