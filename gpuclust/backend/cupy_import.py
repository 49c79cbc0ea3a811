"""Imports CuPy, if it is recent enough, and guards against two of its faults."""

import os
import re
import tempfile
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import Any

OLDEST_CUPY = "14.0.1"
_FIRST_WITH_SAFE_SORTS = "14.1.1"


class OldCupyError(ImportError):
    """The installed CuPy is older than `OLDEST_CUPY`."""


def import_cupy() -> Any:
    """CuPy with its guards in place. Raises `ImportError` if it is missing or too old."""
    if find_spec("cupy"):
        _do_without_unwritable_cache()
    cupy = import_module("cupy")
    if release(cupy.__version__) < release(OLDEST_CUPY):
        raise OldCupyError(f"CuPy {cupy.__version__} is installed, and {OLDEST_CUPY} or later is needed")
    if release(cupy.__version__) < release(_FIRST_WITH_SAFE_SORTS):
        guard_sorts(cupy, import_module("cupy.cuda.thrust"))
    return cupy


def release(version: str) -> tuple[int, ...]:
    """The first three numbers of a version."""
    return tuple(int(number) for number in re.findall(r"\d+", version)[:3])


def _do_without_unwritable_cache() -> None:
    """Keep CuPy's kernel cache in memory where its folder cannot be written, as CuPy would raise."""
    folder = os.environ.get("CUPY_CACHE_DIR", os.path.expanduser("~/.cupy/kernel_cache"))
    try:
        os.makedirs(folder, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        os.environ["CUPY_CACHE_IN_MEMORY"] = "1"
        os.environ["CUPY_CACHE_DIR"] = os.sep  # it must exist, and is neither read nor written


def guard_sorts(cupy: Any, thrust: Any) -> None:
    """Make a sort raise when it gets no workspace, as later releases of CuPy do.

    Every sort, `unique` and `partition` ends in one of these functions. Their allocator swallows the error
    and hands Thrust a null pointer, and the sort then returns wrong values.
    """
    for name in ("sort", "argsort", "lexsort"):
        sort = getattr(thrust, name)
        if not hasattr(sort, "raises_without_workspace"):
            setattr(thrust, name, _raising_without_workspace(cupy, sort))


def _raising_without_workspace(cupy: Any, sort: Callable[..., None]) -> Callable[..., None]:
    def guarded(*args: Any, **kwargs: Any) -> None:
        allocate = cupy.cuda.get_allocator()
        failures: list[BaseException] = []

        def watched(size: int) -> Any:
            try:
                return allocate(size)
            except BaseException as error:  # Ctrl-C would be swallowed too
                failures.append(error)
                raise

        with cupy.cuda.using_allocator(watched):
            sort(*args, **kwargs)
        if failures:
            raise failures.pop()

    vars(guarded)["raises_without_workspace"] = True
    return guarded
