"""Warnings that name the user's line, however deep they arise."""

import inspect
import warnings

_OURS = "gpuclust", "contextlib", "functools"  # the last two wrap our own functions


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _OURS:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
