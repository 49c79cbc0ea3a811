"""The one decorator behind every CPU kernel."""

import hashlib
import inspect
import re
import sys
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numba
from numba.core import event

from gpuclust.host.notices import announce_compiling

_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "fastmath": False,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}
_INNER_OPTIONS: dict[str, Any] = {**_OPTIONS, "no_cpython_wrapper": True}


@cache
def _digest(module: str) -> str:
    """Covers a module's source and that of every backend and host module that it imports."""
    text = inspect.getsource(sys.modules[module])
    imported = re.findall(r"^from (gpuclust\.(?:backend|host)\.[\w.]+) import", text, re.MULTILINE)
    parts = [text, *(_digest(name) for name in imported if not hasattr(sys.modules[name], "__path__"))]
    return hashlib.sha256("".join(parts).encode()).hexdigest()[:10]


def kernel(function: Callable[..., Any]) -> Any:
    """A serial kernel that Python calls. It releases the GIL and is cached on disk where possible."""
    return _cached(numba.njit, function, _OPTIONS)


def callback(function: Callable[..., Any], variant: str, integers: int) -> Any:
    """A function of 64-bit integers, compiled now, that kernels call through its `.address`.

    Numba cannot cache a kernel that takes a function as a value, but an address is only a number. The
    function may close over plain constants, which `variant` names.
    """
    function.__qualname__ += f"_{variant}"
    signature = numba.void(*[numba.int64] * integers)
    return _cached(partial(numba.cfunc, signature), function, {"error_model": "numpy"})


def _cached(decorator: Any, function: Callable[..., Any], options: dict[str, Any]) -> Any:
    # Numba's cache misses edits to callees in other files, so the cached name covers all of them.
    function.__qualname__ += f"_{_digest(function.__module__)}"
    try:
        return decorator(cache=True, **options)(function)
    except RuntimeError:  # no cache folder is writable
        _Announcer.cached = False
        return decorator(**options)(function)


def helper(function: Callable[..., Any]) -> Any:
    """A function that only kernels call."""
    return numba.njit(**_INNER_OPTIONS)(function)


def inlined(function: Callable[..., Any]) -> Any:
    """A helper for inner loops, whose vectors must stay in registers."""
    return numba.njit(forceinline=True, **_INNER_OPTIONS)(function)


class _Announcer(event.Listener):
    cached = True

    def on_start(self, started: event.Event) -> None:
        if (started.data["dispatcher"].py_func.__module__ or "").startswith("gpuclust."):
            announce_compiling("CPU", self.cached)

    def on_end(self, ended: event.Event) -> None:
        pass


event.register("numba:compile", _Announcer())
