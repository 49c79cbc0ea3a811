"""Where a run's time goes."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_running: ContextVar[tuple[dict[str, float], str] | None] = ContextVar("phase", default=None)


@contextmanager
def timed() -> Iterator[dict[str, float]]:
    """Afterwards, holds the seconds of each `phase` within, of the rest as "other", and their "total"."""
    seconds: dict[str, float] = {}
    token = _running.set((seconds, "other"))
    start = time.perf_counter()
    try:
        yield seconds
    finally:
        _running.reset(token)
        total = time.perf_counter() - start
        seconds |= {"other": seconds.pop("other", 0) + total, "total": total}


@contextmanager
def phase(name: str) -> Iterator[None]:
    """Time spent in a phase within this one counts only for that."""
    seconds, outer = _running.get() or ({}, "other")
    token = _running.set((seconds, name))
    start = time.perf_counter()
    seconds.setdefault(name, 0)
    try:
        yield
    finally:
        _running.reset(token)
        spent = time.perf_counter() - start
        seconds[name] += spent
        seconds[outer] = seconds.get(outer, 0) - spent
