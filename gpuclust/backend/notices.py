"""Messages for the person waiting."""

import logging
from functools import cache


class DeviceWarning(UserWarning):
    """A GPU is present, but it or one of its fast paths cannot be used."""


@cache
def announce_compiling(kind: str, cached: bool = True) -> None:
    """Say, once in a process, why this call is slow."""
    later = (
        "later runs reuse them"
        if cached
        else "every run will, until NUMBA_CACHE_DIR names a folder that can be written"
    )
    logging.getLogger("gpuclust").warning("gpuclust: compiling %s kernels; %s.", kind, later)
