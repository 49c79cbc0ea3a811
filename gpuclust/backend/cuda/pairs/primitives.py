"""The reductions of `families.pairs` on a GPU."""

from collections.abc import Iterator
from typing import Any

import cupy
import numpy as np

from gpuclust.backend.cuda.gpu import Gpu
from gpuclust.backend.cuda.launch import THREADS, TILE_ROWS, Module, blocks
from gpuclust.backend.cuda.transfer import upload
from gpuclust.backend.families.pairs import Finish, Measure, PairFormula, Tolerance, meetings
from gpuclust.backend.protocol import Array

_WORK_BETWEEN_WAITS = 2**37  # pairs times columns; the host must see Ctrl-C now and then
_ENOUGH_BLOCKS = 1024  # fixed, not read from the card: it sets the order of some sums
_MOST_FLOAT_COLUMNS = 1400  # beyond, float32 sums may miss by more than 1e-4


def by_width(name: str, array: Array | None) -> dict[str, Array | None]:
    """The arguments `name32` and `name64`, of which the one that does not fit is null."""
    return {
        f"{name}{bits}": array if array is not None and array.dtype.itemsize * 8 == bits else None
        for bits in (32, 64)
    }


def _waited_for(count: int, step: int) -> Iterator[slice]:
    """Slices that cover `count`. The host waits for the work on each before it takes the next."""
    for start in range(0, count, step):
        if start:
            cupy.cuda.get_current_stream().synchronize()
        yield slice(start, min(count, start + step))


class CudaWalker:
    """See `families.pairs.Walker`. Other reductions include pairs.cuh, and take `module` and `arguments`."""

    def __init__(
        self, gpu: Gpu, measure: Measure, left: Array, right: Array | None, leeway: Tolerance | None
    ) -> None:
        self.gpu = gpu
        self.measure = measure
        self.left = left
        self.right = right
        d = left.shape[1]
        stored = measure.formula == PairFormula.STORED
        suits = (
            measure.formula <= PairFormula.MAXIMUM
            and measure.finish != Finish.ARC
            and d <= _MOST_FLOAT_COLUMNS
        )
        scale = leeway.float_scale if leeway and leeway.single and suits else 0.0
        self.work = "float" if scale else "double"
        self.cost = 16 if stored else d + 16
        self.arguments: dict[str, Any] = {
            **by_width("left", left),
            **by_width("right", None if stored else left if right is None else right),
            "columns": None if measure.columns is None else upload(measure.columns),
            "parameter": float(measure.parameter),
            "scale": float(scale or 1),
            "d": d,
            "finish": int(measure.finish),
            "same": right is None,
        }

    def module(self, name: str) -> Module:
        """A file that includes pairs.cuh, compiled for this metric."""
        return self.gpu.module(name, WORK=self.work, FORMULA=self.measure.formula.name)

    def _launch(self, kernel: str, grid: int, **arguments: Any) -> None:
        self.module("pairs/pairs").bind(kernel, grid, self.arguments | arguments)()

    def batches(self, n: int, m: int, spread: int = 1) -> Any:
        """Slices of n rows, each short enough against m others to be waited for.

        Each keeps the GPU busy if `spread` blocks work on a tile of rows.
        """
        tiles = blocks(_WORK_BETWEEN_WAITS // (m * self.cost) + 1, TILE_ROWS)
        return _waited_for(n, max(tiles, blocks(4 * self.gpu.processors, spread)) * TILE_ROWS)

    def stretches(self, n: int, m: int) -> Iterator[slice]:
        """Slices of m others to be waited for, as the least batch that fills the GPU may still be long."""
        return _waited_for(m, blocks(m, max(1, n * m * self.cost // _WORK_BETWEEN_WAITS)))

    def matrix(self, rows: Array, others: Array, dtype: np.dtype) -> Array:
        n = len(rows)
        m = len(others)
        out = cupy.empty((n, m), dtype)
        mirror = rows is others and self.right is None and self.measure.symmetric
        fixed = {"rows": rows, "n": n, "others": others, "m": m, "mirror": mirror, **by_width("out", out)}
        step = max(_WORK_BETWEEN_WAITS // (TILE_ROWS**2 * self.cost), 4 * self.gpu.processors)
        for tiles in _waited_for(blocks(n, TILE_ROWS) * blocks(m, TILE_ROWS), step):
            self._launch("pair_matrix", tiles.stop - tiles.start, first_tile=tiles.start, **fixed)
        return out

    def nearest(self, rows: Array, others: Array, m: int) -> tuple[Array, Array]:
        places = cupy.empty((len(rows), m), np.int32)
        distances = cupy.empty((len(rows), m))
        for part in self.batches(len(rows), len(others)):
            n = part.stop - part.start
            fixed = {"rows": rows[part], "n": n, "others": others, "wanted": m}
            fixed |= {"places": places[part], "distances": distances[part]}
            for met in self.stretches(n, len(others)):
                self._launch("pair_nearest", blocks(n, TILE_ROWS), left=met.start, right=met.stop, **fixed)
        return places, distances

    def label_sums(self, rows: Array, others: Array, ends: Array, weights: Array | None = None) -> Array:
        m = len(others)
        k = len(ends)
        # The others are shared out too, if few rows would leave the GPU idle or a block would run for long.
        shared = blocks(m, blocks(_ENOUGH_BLOCKS, blocks(len(rows), TILE_ROWS)))
        brief = blocks(_WORK_BETWEEN_WAITS, _ENOUGH_BLOCKS * TILE_ROWS * self.cost)
        span = blocks(min(shared, brief), TILE_ROWS) * TILE_ROWS
        spread = blocks(m, span)
        out = cupy.empty((len(rows), k))
        runs = {
            "others": others,
            "m": m,
            "ends": ends,
            "k": k,
            "weights": weights,
            "span": span,
            "spread": spread,
        }
        for part in self.batches(len(rows), m, spread):
            n = part.stop - part.start
            parts = out[part] if spread == 1 else cupy.empty((n, k + spread - 1))
            self._launch(
                "pair_label_sums", blocks(n, TILE_ROWS) * spread, rows=rows[part], n=n, parts=parts, **runs
            )
            if spread > 1:
                self._launch(
                    "join_label_sums", blocks(n * k, THREADS), parts=parts, n=n, out=out[part], **runs
                )
        return out

    def mutual_label_sums(self, rows: Array, tiles: Array, k: int) -> Array:
        out = cupy.zeros((len(rows), k))
        count = len(tiles)
        between_waits = blocks(_WORK_BETWEEN_WAITS, len(rows) * TILE_ROWS * self.cost)
        for turn in range(count):
            self._launch(
                "pair_mutual_sums",
                meetings(count, turn),
                rows=rows,
                tiles=tiles,
                count=count,
                turn=turn,
                k=k,
                out=out,
            )
            if (turn + 1) % between_waits == 0:
                cupy.cuda.get_current_stream().synchronize()
        return out


class Primitives:
    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu

    def walker(
        self, measure: Measure, left: Array, right: Array | None, leeway: Tolerance | None = None
    ) -> CudaWalker:
        return CudaWalker(self._gpu, measure, left, right, leeway)
