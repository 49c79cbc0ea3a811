"""Messages for the person waiting."""

import logging
from functools import cache


class DeviceWarning(UserWarning):
    """A GPU is present, but it or one of its fast paths cannot be used."""


@cache
def announce_compiling(kind: str) -> None:
    """Say, once in a process, why this call is slow."""
    logging.getLogger("gpuclust").warning("gpuclust: compiling %s kernels; later runs reuse them.", kind)
