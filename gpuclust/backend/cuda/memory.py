"""How much memory new arrays may take on the current GPU, under whichever allocator CuPy has."""

import inspect
from collections.abc import Callable
from typing import Any

import cupy

from gpuclust.backend.errors import lacks_memory

_USABLE_SHARE = 0.95  # the rest is for rounding in the pool, and for the driver's own needs
_NEGLIGIBLE_SHARE = 1 / 16  # of the free memory; a pool that caches less is not emptied for the sake of it
_PROBES = 5


def free_bytes() -> int:
    """The size of the largest array that can be made now, less a margin."""
    allocate = inspect.unwrap(cupy.cuda.get_allocator())  # a check wraps it
    pool = getattr(allocate, "__self__", None)
    free = _free_with_pool(pool) if hasattr(pool, "free_all_blocks") else _free_by_trial(allocate)
    return max(0, int(free * _USABLE_SHARE))


def _free_with_pool(pool: Any) -> int:
    """Free bytes under a CuPy pool. Part of a split block does not count, as the pool cannot give it back."""

    def unclaimed() -> int:
        free, _ = cupy.cuda.runtime.memGetInfo()
        limit = pool.get_limit()
        return int(min(free, limit - pool.total_bytes()) if limit else free)

    free = unclaimed()
    if pool.free_bytes() <= free * _NEGLIGIBLE_SHARE:
        return free
    pool.free_all_blocks()
    return unclaimed()


def _free_by_trial(allocate: Callable[[int], Any]) -> int:
    """Free bytes under another allocator, such as RMM's, whose pool may hold most of the card unseen.

    Only sizes above the driver's free memory are tried, so no trial makes the pool grow.
    """
    fits, too_large = cupy.cuda.runtime.memGetInfo()
    smallest_step = too_large >> _PROBES
    while too_large - fits > smallest_step:
        size = (fits + too_large) // 2
        try:
            allocate(size)
        except (MemoryError, RuntimeError) as error:
            if not lacks_memory(error):
                raise
            too_large = size
        else:
            fits = size
    return int(fits)
