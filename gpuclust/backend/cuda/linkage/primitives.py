"""The primitives of `families.linkage` on a GPU."""

from typing import Any, Self

import cupy
import numpy as np

from gpuclust.backend.cuda.gpu import Gpu
from gpuclust.backend.cuda.launch import THREADS, WARPS, blocks
from gpuclust.backend.cuda.pairs.primitives import CudaWalker, by_width
from gpuclust.backend.cuda.transfer import upload
from gpuclust.backend.families.linkage import (
    MOST_BISECTING_STEPS,
    RUN_TILE_ROWS,
    SCREEN_FLOOR,
    SCREEN_REACH,
    SCREEN_SLACK,
    Means,
    Merges,
    Rule,
    box_levels,
    run_tiles,
    screen_gain,
    spans_of,
)
from gpuclust.backend.protocol import Array, on_host

_TEAM = 8  # of means.cu
_ENOUGH_WARPS = 8192
_BISECTING_CELLS = 2**26  # the most in one launch, whose means then take bounded memory
# Rough times on an H100, in nanoseconds. They only decide when rounds give way to the chain.
_ROUND = 200_000


def _threads_for(items: int, most: int) -> int:
    """Whole warps, with a few items for each thread."""
    return min(most, 32 * blocks(items, 128))


class CudaMatrix:
    """`ChainedClusters` held as a matrix of distances on the GPU. See matrix.cu."""

    def __init__(self, gpu: Gpu, cells: Array, lines: Array, sizes: Array, rule: int) -> None:
        self._gpu = gpu
        self._m = len(lines)
        self._matrix = {
            "cells": cells,
            "lines": lines,
            "sizes": sizes,
            "pitch": len(cells),
            "m": self._m,
            "rule": rule,
        }
        self._chain = cupy.zeros(self._m + 2, np.int32)
        self._links = cupy.full(self._m, np.nan)

    def _launch(self, kernel: str, grid: int, threads: int = THREADS, **arguments: Any) -> None:
        self._gpu.module("linkage/matrix").bind(kernel, grid, self._matrix | arguments, threads)()

    def nearest(self, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        found = cupy.empty(len(slots), np.int32)
        values = cupy.empty(len(slots))
        threads = _threads_for(self._m, 256 if len(slots) > 512 else 1024)
        self._launch("matrix_nearest", len(slots), threads, slots=upload(slots), found=found, values=values)
        return on_host(found), on_host(values)

    def merge(self, merges: Merges) -> None:
        count = len(merges.kept)
        kept, gone = upload(np.stack([merges.kept, merges.gone]))
        arguments = {"kept": kept, "gone": gone, "count": count, "shares": cupy.empty(count)}
        arguments["turns"] = cupy.full(self._m, count, np.int32)
        self._launch("matrix_note", blocks(count, THREADS), **arguments)
        self._launch("matrix_merge", self._m, **arguments)

    def price(self, searched: int) -> float:
        return (_ROUND + searched * self._m / 200) / (10_000 + self._m)

    def subset(self, slots: np.ndarray) -> Self:
        matrix = self._matrix
        chosen = upload(slots)
        self._launch("matrix_close_gaps", len(slots), slots=chosen, count=len(slots))
        return type(self)(
            self._gpu,
            cells=matrix["cells"],
            lines=matrix["lines"][chosen],
            sizes=matrix["sizes"][chosen],
            rule=matrix["rule"],
        )

    def chain(self, most: int) -> Merges:
        merges = Merges(
            kept=cupy.empty(most, np.int32), gone=cupy.empty(most, np.int32), values=cupy.empty(most)
        )
        arguments = {"chain": self._chain, "links": self._links, "most": most, **merges._asdict()}
        pace = self._gpu.pace
        searches = pace.per_processor((self._m + 4096) * (2 * pace.float64 + 8 * pace.byte))
        self._launch("matrix_chain", 1, _threads_for(self._m, 1024), searches=searches, **arguments)
        count = int(self._chain[1])
        return Merges(*(on_host(field[:count]) for field in merges))


class CudaMeans:
    """`MeanClusters` under a tree of boxes on the GPU. See means.cu."""

    def __init__(self, gpu: Gpu, means: Means, rule: int) -> None:
        m, d = means.anchors.shape
        starts = box_levels(len(means.sizes), 32)
        self._gpu = gpu
        self.means = means
        self._groups = np.diff(starts).tolist()
        total = int(starts[-1])
        self._boxes: dict[str, Any] = means._asdict() | {
            "starts": upload(starts.astype(np.int64)),
            "low": cupy.zeros((total, d, 32), np.float32),
            "high": cupy.zeros((max(1, total - self._groups[0]), d, 32), np.float32),
            "ease": cupy.full((total, 32), -np.inf, np.float32),
            "gain": screen_gain(means),
            "reach": SCREEN_REACH,
            "slack": SCREEN_SLACK,
            "floor": SCREEN_FLOOR,
            "m": m,
            "d": d,
            "levels": len(self._groups),
            "rule": rule,
        }
        self._bounds = [
            self._bind("means_bound", blocks(groups, WARPS), {"level": level})
            for level, groups in enumerate(self._groups)
        ]

    def _bind(self, kernel: str, grid: int, arguments: dict[str, Any], most_blocks: int | None = None) -> Any:
        module = self._gpu.module("linkage/means")
        return module.bind(kernel, grid, self._boxes | arguments, most_blocks=most_blocks)

    def nearest(self, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        for bound in self._bounds:
            bound()
        pace = self._gpu.pace
        step = max(pace.per_launch(self.means.anchors.size * pace.float32), _ENOUGH_WARPS * _TEAM)
        results = [self._search(slots[at : at + step]) for at in range(0, len(slots), step)]
        found, values = zip(*results, strict=True)
        return np.concatenate(found), np.concatenate(values)

    def _search(self, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`nearest`, for as many slots as one launch may take."""
        count = len(slots)
        teams = blocks(len(slots), _TEAM)
        d = self._boxes["d"]
        # Few searchers would leave the GPU idle, so the tiles are then shared out too.
        wanted = max(1, min(_ENOUGH_WARPS // teams, self._groups[0] // 4, 32))
        parts = 1 << (wanted.bit_length() - 1)  # rounded down to a power of two
        padded = teams * _TEAM
        arguments = {
            "slots": upload(slots),
            "count": count,
            "parts": parts,
            "points": cupy.empty((teams, d, _TEAM), np.float32),
            "slacks": cupy.empty(padded, np.float32),
            "found": cupy.empty(padded, np.int32),
            "values": cupy.empty(padded),
            "part_found": cupy.empty((padded, parts), np.int32),
            "part_values": cupy.empty((padded, parts)),
        }
        self._bind("means_prepare", blocks(padded, WARPS), arguments)()
        pace = self._gpu.pace
        # The price is that of a search in which no box is ruled out.
        block_seconds = WARPS * _TEAM * self.means.anchors.size / parts * pace.float32
        self._bind("means_search", blocks(teams * parts, WARPS), arguments, pace.per_launch(block_seconds))()
        self._bind("means_join", blocks(count, THREADS), arguments)()
        return arguments["found"].get()[:count], arguments["values"].get()[:count]

    def merge(self, merges: Merges) -> None:
        count = len(merges.kept)
        kept, gone = upload(np.stack([merges.kept, merges.gone]))
        self._bind("means_merge", blocks(count, WARPS), {"kept": kept, "gone": gone, "count": count})()

    def price(self, searched: int) -> float:
        cells = self.means.anchors.size  # the chain runs on the host
        return (_ROUND + searched * cells / 8000) / (2000 + cells / 10)

    def subset(self, slots: np.ndarray) -> Self:
        return type(self)(self._gpu, self.means.at(upload(slots)), self._boxes["rule"])


class Primitives:
    """See `families.linkage.LinkagePrimitives`."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu

    def matrix(self, values: Array, sizes: np.ndarray, rule: Rule) -> CudaMatrix:
        lines = cupy.arange(len(values), dtype=np.int32)
        return CudaMatrix(self._gpu, values, lines, upload(sizes.astype(np.float64)), int(rule))

    def means(self, means: Means, rule: Rule) -> CudaMeans:
        return CudaMeans(self._gpu, means, int(rule))

    def splinter(
        self, walker: CudaWalker, rows: np.ndarray, ends: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        n = len(rows)
        module = walker.module("linkage/splinter")
        spans = spans_of(ends)
        tiles = upload(run_tiles(ends))
        farthest = cupy.empty(n)
        moved = cupy.zeros(n, np.int32)
        arguments = walker.arguments | {
            "rows": upload(rows),
            "totals": cupy.empty(n),
            "pulls": cupy.zeros(n),
        }
        arguments |= {"farthest": farthest, "moved": moved}
        longest = int(np.diff(spans).max())
        for part in walker.batches(len(tiles) * RUN_TILE_ROWS, longest):
            some = tiles[part.start // RUN_TILE_ROWS : part.stop // RUN_TILE_ROWS]
            for met in walker.chunks(len(some), longest):
                own = {"tiles": some, "begin": met.start, "end": met.stop}
                module.bind("splinter_totals", len(some), arguments | own)()
        diameters = np.maximum.reduceat(on_host(farthest), spans[:, 0])
        spans = spans[diameters > 0]
        counts = np.zeros(len(spans), np.int32)
        while len(spans):
            arguments |= {"spans": upload(spans), "counts": upload(counts)}
            arguments["budget"] = self._gpu.pace.steps(len(spans), walker.reference_seconds)
            threads = _threads_for(int(np.diff(spans).max()), 512)
            module.bind("splinter_grow", len(spans), arguments, threads=threads)()
            counts = arguments["counts"].get()
            spans = spans[counts >= 0]
            counts = counts[counts >= 0]
        return on_host(moved).astype(bool), diameters

    def bisect(self, values: Array, rows: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        d = values.shape[1]
        spans = spans_of(ends)
        sides = cupy.zeros(len(rows), np.int32)
        squares = []
        shared = {"d": d, "rows": upload(rows), "sides": sides, "most_steps": MOST_BISECTING_STEPS}
        pace = self._gpu.pace
        cells = min(_BISECTING_CELLS, pace.per_launch(MOST_BISECTING_STEPS * 2 * pace.float64))
        launch_of_run = ends.astype(np.int64) * d // cells
        for some in np.split(spans, np.flatnonzero(np.diff(launch_of_run)) + 1):
            own = {
                "spans": upload(some),
                "room": cupy.empty((len(some), 3, d)),
                "squares": cupy.empty(len(some)),
            }
            self._gpu.module("linkage/bisect").bind(
                "bisect_runs", len(some), by_width("values", values) | shared | own
            )()
            squares.append(own["squares"].get())
        return on_host(sides).astype(bool), np.concatenate(squares)
