"""The CPU backend: NumPy arrays and Numba kernels."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from gpuclust.backend.cpu import exact, medians, seeding, sums, survey
from gpuclust.backend.cpu.memory import available_bytes
from gpuclust.backend.cpu.tight_tracker import MOST_CENTRES, TightTracker
from gpuclust.backend.cpu.tracker import CpuTracker
from gpuclust.backend.forks import no_fork
from gpuclust.backend.protocol import Array, Conveyor, Family, Formula, Frame, Grid, Rows, T, Tracker, on_host


class _NoConveyor:
    """Host tiles are where they are needed."""

    def stage(self, tile: np.ndarray) -> np.ndarray:
        return tile

    def deliver(self, staged: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
        return staged

    def close(self) -> None:
        pass


class CpuBackend:
    """See `protocol.Backend`. Each primitive takes the thread count first."""

    name = "cpu"
    xp: Any = np
    steps_ahead = 1
    piece_cells = 2**17
    fresh_byte_cost = 16

    def __init__(self, threads: int, tight: bool = False) -> None:
        self.threads, self._tight = threads, tight
        self.magnitudes = partial(survey.magnitudes, threads)
        self.moments = partial(survey.moments, threads)
        self.recentre = partial(sums.recentre, threads)
        self.medians = partial(medians.medians, threads)
        self.own_distances = partial(exact.own_distances, threads)
        self.two_nearest = partial(exact.two_nearest, threads)
        self.centre_distances = partial(exact.centre_distances, threads)
        self.seed = partial(seeding.seed, threads)

    def active(self) -> AbstractContextManager[Any]:
        return nullcontext()

    def to_device(self, array: Any) -> Array:
        return np.ascontiguousarray(on_host(array))

    def conveyor(self) -> Conveyor:
        return _NoConveyor()

    def frugal(self) -> "CpuBackend":
        return CpuBackend(self.threads, tight=True)

    def tracker(
        self, rows: Rows, frame: Frame, grid: Grid | None, b: int, k: int, formula: Formula
    ) -> Tracker:
        kind = TightTracker if self._tight and grid and k <= MOST_CENTRES else CpuTracker
        return kind(self.threads, rows, frame, grid, b, k, formula)

    def tracker_bytes(self, n: int, d: int, k: int, limbs: int) -> int:
        return (4 if self._tight and k <= MOST_CENTRES else 12) * n + k * d * (12 + 16 * limbs)

    def primitives(self, family: Family[T]) -> T:
        with no_fork:
            module = import_module(f"gpuclust.backend.cpu.{family.name}")
        return module.Primitives(self.threads)

    def free_bytes(self) -> int:
        return available_bytes()
