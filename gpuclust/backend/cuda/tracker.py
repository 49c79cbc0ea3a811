"""Nearest centres across iterations, by the direct path or behind the tensor-core screen."""

from collections.abc import Callable
from typing import Any

import cupy
import numpy as np

from gpuclust.backend.cuda.launch import TILE_ROWS, WARPS, Gpu, blocks, c_type, row_arguments
from gpuclust.backend.protocol import Array, Formula, Frame, Grid, Rows

Launches = list[Callable[[], None]]
_COPY_CELLS, _MOST_COPIES = 2**16, 32
# These mirror wide.cuh, wide.cu and screen.cu.
_STAGE_COLUMNS, _STAGES, _SLOTS, _FAR, _SIFT_ROWS = 32, 4, 8, 1e30, 1024


class DirectTracker:
    """See `protocol.Tracker`. One kernel tests the bounds, assigns and updates the sums."""

    def __init__(
        self, gpu: Gpu, rows: Rows, frame: Frame, grid: Grid | None, b: int, k: int, formula: Formula
    ) -> None:
        _, n, d = rows.values.shape
        self._gpu, self._b, self._n = gpu, b, n
        self._direct = gpu.module("assign", REAL=c_type(rows.values), FORMULA=formula.name)
        copies = max(1, min(_MOST_COPIES, _COPY_CELLS // (k * d), n // (16 * TILE_ROWS)))
        self.labels = cupy.full((b, n), -1, np.int32)
        self.sums = grid and cupy.zeros((b, copies, grid.limbs, k, d + 1), np.int64)
        self._arguments: dict[str, Any] = {
            **row_arguments(rows, b),
            **frame._asdict(),
            **sums_arguments(self.sums, grid, k),
            "b": b,
            "labels": self.labels,
            "upper": cupy.empty((b, n), np.float32),
            "lower": cupy.empty((b, n), np.float32),
            "moves": cupy.empty((b, k), np.float32),
            "norms": cupy.empty((b, k), np.float32),
            "previous": cupy.zeros((b, k, d)),
            "framed": cupy.empty((b, k, d), np.float32),
            "queue": None,
            "queued": None,
            "centres": None,
            "stage": None,
        }
        self._centre_blocks = blocks(b * k, WARPS)
        self._launches: Launches = []

    def assign(self, centres: Array, stage: Array) -> None:
        if centres is not self._arguments["centres"] or stage is not self._arguments["stage"]:
            self._arguments |= {"centres": centres, "stage": stage}
            measure = self._direct.bind("measure_centres", self._centre_blocks, self._arguments)
            self._launches = [measure, *self._bind()]
        for launch in self._launches:
            launch()

    def _bind(self) -> Launches:
        return [self._bind_direct(self._arguments)]

    def _bind_direct(self, arguments: dict[str, Any]) -> Callable[[], None]:
        spread = self._gpu.spread(blocks(self._n, TILE_ROWS), 4, self._b)
        return self._direct.bind("assign_direct", self._b * spread, arguments | {"spread": spread})


class ScreenedTracker(DirectTracker):
    """Screens on tensor cores in tiers, as the CPU's tracker does, and rechecks close calls. Squares only."""

    def __init__(
        self, gpu: Gpu, rows: Rows, frame: Frame, grid: Grid | None, b: int, k: int, formula: Formula
    ) -> None:
        super().__init__(gpu, rows, frame, grid, b, k, formula)
        sets, n, d = rows.values.shape
        pitch, self._tile = _pitch(d), 64 if k <= 64 else 128
        # Rows too wide to stay in shared memory are fetched again for every tile, so more of them share one.
        roomy = (
            self._tile == 128
            and pitch > _STAGES * _STAGE_COLUMNS
            and self._shared_bytes(8) <= gpu.shared_bytes
        )
        self._warps = 8 if roomy else 4
        prefixes = {blocks(k // share, self._tile) * self._tile for share in (8, 2)}
        self._tiers = [*sorted(size for size in prefixes if 0 < size <= 0.7 * k), k]
        padded, doubt_room = blocks(k, self._tile) * self._tile, n // 3 + 64
        self._wide = gpu.module("wide", REAL=c_type(rows.values))
        self._arguments |= {
            "sets": sets,
            "half_rows": cupy.empty((sets, n, pitch), np.float16),
            "squares": cupy.empty((sets, n), np.float32),
            "slop": cupy.empty((sets, n), np.float32),
            "half_centres": cupy.zeros((b, padded, pitch), np.float16),
            "bias": cupy.full((b, padded), _FAR, np.float32),
            "order": cupy.empty((b, k), np.int32),
            "centre_slop": cupy.empty((b, k), np.float32),
            "summary": cupy.empty((b, 2), np.float32),
            "pitch": pitch,
            "padded": padded,
            "tiers": cupy.asarray(np.array(self._tiers, np.int32)),
            "tier_rows": cupy.empty((b, len(self._tiers), n), np.int32),
            "tier_lengths": cupy.empty((b, len(self._tiers)), np.int32),
            "doubts": cupy.empty((b, doubt_room, _SLOTS + 1), np.int32),
            "doubt_length": cupy.empty(b, np.int32),
            "queue": cupy.empty((b, n), np.int32),
            "queued": cupy.empty(b, np.int32),
            "tier_count": len(self._tiers),
            "doubt_room": doubt_room,
            "summed": grid and cupy.full((b, n), -1, np.int32),
        }
        self._wide.bind("pack_rows", blocks(sets * n, WARPS), self._arguments)()

    @staticmethod
    def bytes_needed(rows: Rows, b: int) -> int:
        sets, n, d = rows.values.shape
        return int(sets * n * (2 * _pitch(d) + 8) + b * n * 64)

    def _shared_bytes(self, warps: int) -> int:
        return _STAGES * ((32 * warps + self._tile) * 2 * _STAGE_COLUMNS + 4 * self._tile)

    def _bind(self) -> Launches:
        gpu, b, n, arguments = self._gpu, self._b, self._n, self._arguments

        def over_rows(kernel: str, spread: int) -> Callable[[], None]:
            return self._wide.bind(kernel, b * spread, arguments | {"spread": spread})

        screen = gpu.module("screen", SCREEN_WARPS=self._warps, TILE_CENTRES=self._tile)
        threads = 32 * self._warps
        spread = gpu.spread(blocks(n, threads), 3 if self._tile == 64 else 256 // threads, b)
        shared = self._shared_bytes(self._warps)
        launches = [
            self._wide.bind("measure_halves", self._centre_blocks, arguments),
            self._wide.bind("pack_centres", self._centre_blocks, arguments),
            over_rows("sift", blocks(n, _SIFT_ROWS)),
            *(
                screen.bind(
                    "screen",
                    b * spread,
                    arguments | {"values": None, "tier": tier, "spread": spread},
                    threads,
                    shared,
                )
                for tier in range(len(self._tiers))
            ),
            over_rows("recheck", gpu.spread(blocks(n, 16 * WARPS), 12, b)),
            self._bind_direct(arguments | {"sums": None}),
        ]
        return launches + (
            [] if self.sums is None else [over_rows("move_rows", gpu.spread(blocks(n, 128), 12, b))]
        )


def _pitch(d: int) -> int:
    return blocks(d, _STAGE_COLUMNS) * _STAGE_COLUMNS


def sums_arguments(sums: Array | None, grid: Grid | None, k: int) -> dict[str, Any]:
    """The fields of sums.cuh's Sums."""
    if sums is None or grid is None:
        return {"sums": None, "scales": None, "radix": 0.0, "copies": 0, "limbs": 0, "k": k}
    return {
        "sums": sums,
        "scales": grid.scales,
        "radix": 2.0**grid.bits,
        "copies": sums.shape[1],
        "limbs": grid.limbs,
        "k": k,
    }
