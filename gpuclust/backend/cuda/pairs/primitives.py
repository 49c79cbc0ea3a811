"""The reductions of `families.pairs` on a GPU."""

from collections.abc import Iterator
from typing import Any

import cupy
import numpy as np

from gpuclust.backend.cuda.gpu import Gpu
from gpuclust.backend.cuda.launch import THREADS, TILE_ROWS, Module, blocks
from gpuclust.backend.cuda.pacing import pieces, waited_for
from gpuclust.backend.cuda.transfer import upload
from gpuclust.backend.families.pairs import Finish, Measure, PairFormula, Tolerance, meetings
from gpuclust.backend.protocol import Array

# Fixed, not read from the card: they set the order of some sums.
_ENOUGH_BLOCKS = 1024
_SPAN_TERMS = 2**19  # for one row in one block
# What a column costs, in plain terms, where it needs a power, logarithms or branches.
_COLUMN_TERMS = {
    PairFormula.POWER: 32,
    PairFormula.JENSEN: 32,
    PairFormula.KL: 16,
    PairFormula.GOWER: 3,
    PairFormula.GOWER_FARTHEST: 3,
}
_MOST_FLOAT_COLUMNS = 1400  # beyond, float32 sums may miss by more than 1e-4


def by_width(name: str, array: Array | None) -> dict[str, Array | None]:
    """The arguments `name32` and `name64`, of which the one that does not fit is null."""
    return {
        f"{name}{bits}": array if array is not None and array.dtype.itemsize * 8 == bits else None
        for bits in (32, 64)
    }


class CudaWalker:
    """See `families.pairs.Walker`. Other reductions include pairs.cuh, and take `module` and `arguments`."""

    def __init__(
        self, gpu: Gpu, measure: Measure, left: Array, right: Array | None, tolerance: Tolerance | None
    ) -> None:
        self.gpu = gpu
        self.measure = measure
        self.left = left
        self.right = right
        d = left.shape[1]
        stored = measure.formula == PairFormula.STORED
        suits = measure.formula.is_plain_norm and measure.finish != Finish.ARC and d <= _MOST_FLOAT_COLUMNS
        scale = tolerance.float_scale if tolerance and tolerance.single and suits else 0.0
        self.work = "float" if scale else "double"
        self.terms = 16 if stored else d * _COLUMN_TERMS.get(measure.formula, 1) + 16  # of one pair
        self.pair_seconds = self.terms * gpu.pace.term(self.work)
        self.reference_seconds = self.terms * gpu.pace.float64
        others = left if right is None else right
        self.arguments: dict[str, Any] = {
            **by_width("left", left),
            **by_width("right", None if stored else others),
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

    def _launch(self, kernel: str, grid: int, block_pairs: int = 0, **arguments: Any) -> None:
        """Run a kernel of pairs.cu. Given the pairs that one block meets, a long grid runs in pieces."""
        most_blocks = self.gpu.pace.per_launch(block_pairs * self.pair_seconds) if block_pairs else None
        self.module("pairs/pairs").bind(kernel, grid, self.arguments | arguments, most_blocks=most_blocks)()

    def batches(self, n: int, m: int, span_count: int = 1) -> Iterator[slice]:
        """Slices of n rows, each short enough against m others to be waited for.

        Each keeps the GPU busy if `span_count` blocks work on a tile of rows, and so may still need `chunks`.
        """
        tiles = self.gpu.pace.per_launch(m * self.reference_seconds) // TILE_ROWS
        return waited_for(pieces(n, max(tiles, blocks(4 * self.gpu.processors, span_count)) * TILE_ROWS))

    def chunks(self, grid: int, m: int) -> Iterator[slice]:
        """Slices, to be waited for, of the m others that each of `grid` blocks meets.

        They are priced as if every pair needed the float64 reference.
        """
        return waited_for(pieces(m, self.gpu.pace.steps(grid, TILE_ROWS * self.reference_seconds)))

    def matrix(self, rows: Array, others: Array, dtype: np.dtype) -> Array:
        n = len(rows)
        m = len(others)
        out = cupy.empty((n, m), dtype)
        mirror = rows is others and self.right is None and self.measure.symmetric
        fixed = {"rows": rows, "n": n, "others": others, "m": m, "mirror": mirror, **by_width("out", out)}
        grid = blocks(n, TILE_ROWS) * blocks(m, TILE_ROWS)
        self._launch("pair_matrix", grid, block_pairs=TILE_ROWS**2, **fixed)
        return out

    def nearest(self, rows: Array, others: Array, m: int) -> tuple[Array, Array]:
        places = cupy.empty((len(rows), m), np.int32)
        distances = cupy.empty((len(rows), m))
        for part in self.batches(len(rows), len(others)):
            n = part.stop - part.start
            fixed = {"rows": rows[part], "n": n, "others": others, "wanted": m}
            fixed |= {"places": places[part], "distances": distances[part]}
            for met in self.chunks(blocks(n, TILE_ROWS), len(others)):
                self._launch("pair_nearest", blocks(n, TILE_ROWS), left=met.start, right=met.stop, **fixed)
        return places, distances

    def label_sums(self, rows: Array, others: Array, ends: Array, weights: Array | None = None) -> Array:
        m = len(others)
        k = len(ends)
        # The others are shared out too, if few rows would leave the GPU idle or a block would run for long.
        shared = blocks(m, blocks(_ENOUGH_BLOCKS, blocks(len(rows), TILE_ROWS)))
        brief = blocks(_SPAN_TERMS, self.terms)
        span = blocks(min(shared, brief), TILE_ROWS) * TILE_ROWS
        span_count = blocks(m, span)
        out = cupy.empty((len(rows), k))
        runs = {
            "others": others,
            "m": m,
            "ends": ends,
            "k": k,
            "weights": weights,
            "span": span,
            "span_count": span_count,
        }
        for part in self.batches(len(rows), m, span_count):
            n = part.stop - part.start
            parts = out[part] if span_count == 1 else cupy.empty((n, k + span_count - 1))
            self._launch(
                "pair_label_sums",
                blocks(n, TILE_ROWS) * span_count,
                block_pairs=TILE_ROWS * span,
                rows=rows[part],
                n=n,
                parts=parts,
                **runs,
            )
            if span_count > 1:
                self._launch(
                    "join_label_sums", blocks(n * k, THREADS), parts=parts, n=n, out=out[part], **runs
                )
        return out

    def mutual_label_sums(self, rows: Array, tiles: Array, k: int) -> Array:
        out = cupy.zeros((len(rows), k))
        count = len(tiles)
        for turn in self.gpu.pace.turns(count, count / 2 * TILE_ROWS**2 * self.pair_seconds):
            self._launch(
                "pair_mutual_sums",
                meetings(count, turn),
                block_pairs=TILE_ROWS**2,
                rows=rows,
                tiles=tiles,
                count=count,
                turn=turn,
                k=k,
                out=out,
            )
        return out


class Primitives:
    """See `families.pairs.PairPrimitives`."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu

    def walker(
        self, measure: Measure, left: Array, right: Array | None, tolerance: Tolerance | None = None
    ) -> CudaWalker:
        return CudaWalker(self._gpu, measure, left, right, tolerance)
