"""Messages for the person waiting."""

import logging
import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

from gpuclust.warning import listening, warn


class DeviceWarning(UserWarning):
    """A GPU is present, but the CPU or a slower kernel does the work."""


_warned: set[str] = set()


def warn_once(message: str, topic: str) -> None:
    """A `DeviceWarning`, unless this process has given one on the same `topic`."""
    if topic not in _warned:
        _warned.add(topic)
        warn(message, DeviceWarning)


@cache
def announce_compiling(kind: str, cached: bool = True) -> None:
    """Say, once in a process, why this call is slow."""
    later = (
        "later runs reuse them"
        if cached
        else "every run will, until NUMBA_CACHE_DIR names a folder that can be written"
    )
    logging.getLogger("gpuclust").warning("gpuclust: compiling %s kernels; %s.", kind, later)


class _InThisThread:
    """Stands for a filter's compiled pattern, and matches only in the thread that made it."""

    def __init__(self, pattern: str) -> None:
        self.pattern = pattern
        self.thread: int | None = threading.get_ident()

    def match(self, text: str) -> bool:
        return threading.get_ident() == self.thread and bool(re.match(self.pattern, text))


@contextmanager
def muted(pattern: str, category: type[Warning]) -> Iterator[None]:
    """Ignore some warnings in this thread. `catch_warnings` in two threads leaves its filters behind."""
    message = _InThisThread(pattern)
    filters: Any = warnings.filters
    entry = ("ignore", message, category, None, 0)
    filters.insert(0, entry)
    try:
        with listening(category, lambda warning: None, pattern):
            yield
    finally:
        message.thread = None  # another thread may have copied the list
        with suppress(ValueError):  # or emptied it
            filters.remove(entry)
