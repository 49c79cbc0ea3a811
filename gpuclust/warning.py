"""Warnings that name the user's line, however deep they arise."""

import inspect
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_OURS = "gpuclust", "contextlib", "functools"  # the last two wrap our own functions
_Listener = tuple[type[Warning], Callable[[Warning], None], str]
_listeners: ContextVar[tuple[_Listener, ...]] = ContextVar("listeners", default=())


@contextmanager
def listening(category: type[Warning], hear: Callable[[Warning], None], pattern: str = "") -> Iterator[None]:
    """Our warnings of this category that match go to `hear` instead. Other threads are not affected."""
    token = _listeners.set(((category, hear, pattern), *_listeners.get()))
    try:
        yield
    finally:
        _listeners.reset(token)


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Hand a warning to its listener, or else issue it at the innermost line outside the library."""
    for wanted, hear, pattern in _listeners.get():
        if issubclass(category, wanted) and re.match(pattern, message):
            hear(category(message))
            return
    frame = inspect.currentframe()
    level = 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _OURS:
        frame = frame.f_back
        level += 1
    warnings.warn(message, category, stacklevel=level)
