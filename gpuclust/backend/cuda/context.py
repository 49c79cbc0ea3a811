"""Makes one GPU current without opening a context on another."""

from collections.abc import Iterator
from contextlib import contextmanager

import cupy


@contextmanager
def made_current(index: int) -> Iterator[None]:
    """Make GPU `index` current in this thread, and afterwards the one that the thread was using, if any.

    A thread that has used no GPU reports GPU 0, and setting that again, as `cupy.cuda.Device` does on the
    way out, would open a context there. Such a thread stays on `index`.
    """
    runtime = cupy.cuda.runtime
    earlier = runtime.getDevice() if cupy.cuda.driver.ctxGetCurrent() else None
    if earlier != index:
        runtime.setDevice(index)
    try:
        yield
    finally:
        if earlier not in (None, index):
            runtime.setDevice(earlier)
