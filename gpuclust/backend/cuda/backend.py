"""The CUDA backend: CuPy arrays and RawKernels."""

import math
from contextlib import AbstractContextManager
from functools import cached_property
from importlib import import_module
from typing import Any

import cupy
import numpy as np

from gpuclust.backend.cuda.launch import THREADS, TILE_ROWS, WARPS, Gpu, blocks, c_type, row_arguments
from gpuclust.backend.cuda.recentring import Recentring
from gpuclust.backend.cuda.tracker import DirectTracker, ScreenedTracker
from gpuclust.backend.cuda.transfer import PinnedConveyor
from gpuclust.backend.forks import no_fork
from gpuclust.backend.notices import DeviceWarning
from gpuclust.backend.protocol import (
    SEED_TIE,
    Array,
    Conveyor,
    Family,
    Formula,
    Frame,
    Grid,
    Rows,
    T,
    Tracker,
)
from gpuclust.warning import warn

_WORK_BETWEEN_WAITS = 2**38  # in multiply-adds; the host must see Ctrl-C now and then


class CudaBackend:
    """See `protocol.Backend`. Opening one runs a kernel, which proves the driver, NVRTC and headers."""

    xp: Any = cupy
    steps_ahead = 4
    piece_cells = 2**24
    fresh_byte_cost = 0
    least_screened_work = (
        2**26
    )  # multiply-adds below which the screen's extra launches cost more than it saves

    def __init__(self, index: int) -> None:
        count = cupy.cuda.runtime.getDeviceCount()
        if index >= count:
            raise LookupError(f"there is no GPU {index}, as CUDA sees {count}")
        self.name, self._gpu = f"cuda:{index}", Gpu(index)
        self.recentre = Recentring(self._gpu)
        with self.active():
            if self.magnitudes(self.to_device(np.array([[[-3, 2]]], np.float32))).tolist() != [[3, 2]]:
                raise RuntimeError("a test kernel gave a wrong result")

    def active(self) -> AbstractContextManager[Any]:
        return cupy.cuda.Device(self._gpu.index)

    def to_device(self, array: Any) -> Array:
        if isinstance(array, cupy.ndarray) and array.device.id != self._gpu.index:
            array = array.get()
        return cupy.asarray(array, order="C")

    def conveyor(self) -> Conveyor:
        return PinnedConveyor(self._gpu.index)

    def frugal(self) -> "CudaBackend":
        return self

    def tracker_bytes(self, n: int, d: int, k: int, limbs: int) -> int:
        return n * (2 * d + 148) + k * d * 14 + 8 * limbs * max(k * d, 2**16)

    def primitives(self, family: Family[T]) -> T:
        with no_fork:
            module = import_module(f"gpuclust.backend.cuda.{family.name}")
        return module.Primitives(self._gpu)

    def free_bytes(self) -> int:
        return self._gpu.free_bytes()

    def magnitudes(self, values: Array) -> np.ndarray:
        sets, cells = len(values), values[0].size
        spread = self._gpu.spread(blocks(cells, 16 * THREADS), 16, sets)
        out = cupy.zeros((sets, 2), np.uint64)
        arguments = {"values": values, "cells": cells, "spread": spread, "out": out}
        self._gpu.module("survey", REAL=c_type(values)).bind("magnitudes", sets * spread, arguments)()
        bits, unsigned = out.get(), f"u{values.dtype.itemsize}"
        bits[:, 1] = ~(bits[:, 1] - np.uint64(1)) - (bits[:, 1] == 0)  # negated; none becomes the largest
        infinity = np.array(np.inf, values.dtype).view(unsigned)
        return np.minimum(bits, infinity).astype(unsigned).view(values.dtype).astype(np.float64)

    def moments(self, rows: Rows, origin: Array) -> np.ndarray:
        sets, n, d = rows.values.shape
        block_rows = max(TILE_ROWS, blocks(n, 2048))
        spread = blocks(n, block_rows)
        out = cupy.empty((sets, spread, d + 2))
        arguments = row_arguments(rows, sets) | {
            "origin": origin,
            "block_rows": block_rows,
            "spread": spread,
            "out": out,
        }
        self._gpu.module("survey", REAL=c_type(rows.values)).bind("moments", sets * spread, arguments)()
        return out.sum(axis=1).get()

    def tracker(
        self, rows: Rows, frame: Frame, grid: Grid | None, b: int, k: int, formula: Formula
    ) -> Tracker:
        """Both paths give the same answers, so the choice may depend on the card and on free memory."""
        _, n, d = rows.values.shape
        suits = (
            formula == Formula.SQUARES
            and 16 < k <= 2**22
            and (16 < d <= 2**16 or (8 <= d <= 16 and k >= 128))
        )
        screened = (
            suits
            and b * n * k * d >= self.least_screened_work
            and self.screen_works
            and ScreenedTracker.bytes_needed(rows, b) < self.free_bytes()
        )
        return (ScreenedTracker if screened else DirectTracker)(self._gpu, rows, frame, grid, b, k, formula)

    @cached_property
    def screen_works(self) -> bool:
        """Whether this card has the tensor-core path, and it matches the direct one on a ragged case."""
        if self._gpu.capability < (8, 0):
            return False
        random = np.random.default_rng(0)
        for n, d, k in ((131, 37, 21), (131, 21, 131), (259, 133, 67)):  # one for each instance of the kernel
            rows = Rows(self.to_device(random.normal(size=(1, n, d)).astype(np.float32)))
            centres = random.normal(size=(1, k, d))
            frame, stage = Frame(cupy.zeros((1, d)), cupy.ones(1)), cupy.zeros(1, np.int32)
            paths = [
                path(self._gpu, rows, frame, None, 1, k, Formula.SQUARES)
                for path in (DirectTracker, ScreenedTracker)
            ]
            for path in paths:
                path.assign(self.to_device(centres), stage)
            if not (paths[0].labels == paths[1].labels).all():
                message = "The tensor-core kernel failed its check here, so the slower direct one is used."
                warn(message, DeviceWarning)
                return False
        return True

    def medians(
        self, values: Array, order: Array, counts: Array, labels: Array, stage: Array, k: int
    ) -> Array:
        (b, n), d = labels.shape, values.shape[2]
        segment_rows = min(n, max(8 * k, math.isqrt(n), 2 * THREADS))
        segments, out = blocks(n, segment_rows), cupy.zeros((b, k, d))
        arguments = {
            **row_arguments(Rows(values), b),
            "order": order,
            "counts": counts,
            "labels": labels,
            "stage": stage,
            "tally": cupy.zeros((b, d, k, segments), np.int64),
            "b": b,
            "k": k,
            "segment_rows": segment_rows,
            "segments": segments,
            "out": out,
        }
        module = self._gpu.module("medians", REAL=c_type(values))
        module.bind("tally_segments", b * d * segments, arguments)()
        module.bind("find_medians", blocks(b * d * k, WARPS), arguments)()
        return out

    def _exact(self, kernel: str, rows: Rows, centres: Array, formula: Formula, **outputs: Any) -> None:
        (b, k, _), spread = centres.shape, blocks(rows.values.shape[1], TILE_ROWS)
        arguments = row_arguments(rows, b) | {"centres": centres, "b": b, "k": k, "spread": spread} | outputs
        self._gpu.module("exact", REAL=c_type(rows.values), FORMULA=formula.name).bind(
            kernel, b * spread, arguments
        )()

    def own_distances(
        self, rows: Rows, centres: Array, labels: Array, formula: Formula
    ) -> tuple[Array, np.ndarray]:
        b, n = labels.shape
        distances, totals = cupy.empty((b, n)), cupy.empty((b, blocks(n, TILE_ROWS)))
        self._exact(
            "own_distances", rows, centres, formula, labels=labels, distances=distances, totals=totals
        )
        return distances, totals.get().sum(axis=1)  # CuPy's order of adding would depend on b

    def two_nearest(self, rows: Rows, centres: Array, formula: Formula) -> tuple[Array, Array]:
        shape = 2, len(centres), rows.values.shape[1]
        labels, distances = cupy.empty(shape, np.int32), cupy.empty(shape)
        self._exact("two_nearest", rows, centres, formula, labels=labels, distances=distances)
        return labels, distances

    def centre_distances(
        self, rows: Rows, centres: Array, formula: Formula, root: bool, gain: float
    ) -> Array:
        out = cupy.empty((rows.values.shape[1], centres.shape[1]), rows.values.dtype)
        self._exact("centre_distances", rows, centres, formula, root=root, gain=gain, out=out)
        return out

    def seed(self, rows: Rows, scale: Array, first: Array, draws: Array, formula: Formula) -> Array:
        (b, k, trials), (_, n, d) = draws.shape, rows.values.shape
        spread, chosen = blocks(n, TILE_ROWS), cupy.empty((b, k), np.int32)
        arguments = {
            **row_arguments(rows, b),
            "scale": scale,
            "draws": draws,
            "tried": cupy.tile(first[:, None], (1, trials)),
            "closest": cupy.empty((b, trials, n), rows.values.dtype),
            "costs": cupy.empty((b, trials, spread)),
            "winner": cupy.zeros(b, np.int32),
            "rounds": cupy.zeros(b, np.int32),
            "chosen": chosen,
            "tie": SEED_TIE,
            "k": k,
            "trials": trials,
            "spread": spread,
        }
        module = self._gpu.module("seed", REAL=c_type(rows.values), FORMULA=formula.name)
        score = module.bind("score_candidates", b * spread, arguments)
        choose = module.bind("choose_candidates", b, arguments, 256)
        between_waits = blocks(_WORK_BETWEEN_WAITS, b * n * d * trials)
        for step in range(1, k + 1):
            score()
            choose()
            if step % between_waits == 0:
                cupy.cuda.get_current_stream().synchronize()
        return chosen
