"""Imports CuPy, if it is recent enough, whether or not its cache folder can be written."""

import os
import re
import tempfile
from importlib import import_module
from typing import Any

OLDEST_CUPY = "14.0.1"


class OldCupyError(ImportError):
    """The installed CuPy is older than `OLDEST_CUPY`."""


def import_cupy() -> Any:
    _do_without_unwritable_cache()
    cupy = import_module("cupy")
    if release(cupy.__version__) < release(OLDEST_CUPY):
        raise OldCupyError(f"CuPy {cupy.__version__} is installed, and {OLDEST_CUPY} or later is needed")
    return cupy


def release(version: str) -> tuple[int, ...]:
    """The first three numbers of a version."""
    return tuple(int(number) for number in re.findall(r"\d+", version)[:3])


def _do_without_unwritable_cache() -> None:
    """CuPy makes its cache folder on import and writes to it after each compilation, or else raises."""
    folder = os.environ.get("CUPY_CACHE_DIR", os.path.expanduser("~/.cupy/kernel_cache"))
    try:
        os.makedirs(folder, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        os.environ["CUPY_CACHE_IN_MEMORY"] = "1"
        os.environ["CUPY_CACHE_DIR"] = os.sep  # it must exist, and is neither read nor written
