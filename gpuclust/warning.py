"""Warnings that name the user's line, however deep they arise."""

import inspect
import warnings

_OURS = "gpuclust", "contextlib", "functools"  # the last two wrap our own functions


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    frame = inspect.currentframe()
    level = 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _OURS:
        frame = frame.f_back
        level = level + 1
    warnings.warn(message, category, stacklevel=level)
