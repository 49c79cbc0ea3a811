"""The outcomes of kernel checks, kept on disk for one card, driver, CuPy and gpuclust."""

import hashlib
import json
import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import cupy

from gpuclust import __version__
from gpuclust.backend import gpus
from gpuclust.backend.cuda import source
from gpuclust.backend.cuda.source import Instance
from gpuclust.outputs import atomic_write


class Verdict(NamedTuple):
    """What a check found. `cause` is empty if it passed."""

    kernel: str = ""  # the file or files at fault
    cause: str = ""
    launched: Sequence[str] = ()  # the kernels that a check which passed has run


class Verdicts:
    """The store of verdicts: a file for each instance, so that processes need no lock.

    Where its folder cannot be written, it keeps nothing.
    """

    def __init__(self, index: int) -> None:
        self.folder = _cache_folder() / "checks" / _digest(_setting(index))

    def read(self, instance: Instance) -> Verdict | None:
        try:
            return Verdict._make(json.loads(self._path(instance).read_bytes()))
        except (OSError, ValueError, TypeError):
            return None

    def write(self, instance: Instance, verdict: Verdict) -> None:
        with suppress(OSError):
            self.folder.mkdir(parents=True, exist_ok=True)
            with atomic_write(self._path(instance)) as draft:
                draft.write_text(json.dumps(verdict))

    def clear(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def _path(self, instance: Instance) -> Path:
        """A verdict's file. It is named by the source too, which a checkout changes within a version."""
        stem = instance.name.replace("/", "-")
        return self.folder / f"{stem}-{_digest([instance.macros, source.text(instance.name)])}.json"


def _cache_folder() -> Path:
    given = os.environ.get("GPUCLUST_CACHE_DIR")
    if given:
        return Path(given)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "gpuclust")


def _setting(index: int) -> list[object]:
    """Everything but the source that could make a kernel behave otherwise."""
    properties = cupy.cuda.runtime.getDeviceProperties(index)
    driver = gpus.driver()
    return [
        [properties.get(name) for name in ("name", "uuid", "major", "minor", "multiProcessorCount")],
        driver.version if driver else None,
        cupy.cuda.runtime.driverGetVersion(),
        cupy.cuda.nvrtc.getVersion(),
        cupy.__version__,
        __version__,
    ]


def _digest(values: list[object]) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:16]
