"""The sparse family on a GPU."""

from typing import Any

import cupy

from gpuclust.backend.cuda.gpu import Gpu
from gpuclust.backend.cuda.launch import THREADS, WARPS, blocks, c_type
from gpuclust.backend.cuda.pacing import pieces, waited_for
from gpuclust.backend.families.kmeans import FixedPointFormat
from gpuclust.backend.families.pairs import Finish
from gpuclust.backend.families.sparse import Centres, Csr, Postings
from gpuclust.backend.protocol import Array, Rows

_TILE = 4096  # of pairs.cu
_CHUNK_COLUMNS = 128  # the columns that one block transposes
_COLUMNS_PER_WARP = 512  # in describing a centre
_FINISH_TERMS = 16  # what a distance costs once its product is known


def _row_arguments(rows: Rows) -> dict[str, Any]:
    """The fields of sparse.cuh's Csr, and the weights."""
    csr, weights, factors = rows
    return vars(csr) | {"n": csr.shape[1], "weights": weights, "factors": factors}


def _centre_arguments(centres: Centres) -> dict[str, Any]:
    """The fields of centres.cu's Centres."""
    b, k, d = centres.centres.shape
    return centres._asdict() | {"b": b, "k": k, "d": d}


class Primitives:
    """See `families.sparse.SparsePrimitives`."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu

    def _over_rows(self, kernel: str, grid: int, rows: Rows, **arguments: Any) -> None:
        """Run a kernel of rows.cu."""
        module = self._gpu.module("sparse/rows", REAL=c_type(rows.values))
        module.bind(kernel, grid, _row_arguments(rows) | arguments)()

    def _against(
        self,
        kernel: str,
        grid: int,
        rows: Rows,
        centres: Centres,
        most_blocks: int | None = None,
        **arguments: Any,
    ) -> None:
        """Run a kernel of centres.cu that takes rows against centres."""
        module = self._gpu.module("sparse/centres", REAL=c_type(rows.values))
        module.bind(
            kernel,
            grid,
            _row_arguments(rows) | _centre_arguments(centres) | arguments,
            most_blocks=most_blocks,
        )()

    def _most_blocks(self, rows: Rows, centres: Centres) -> int:
        """The blocks in a launch, if each warp takes an average row and looks closer at every centre."""
        pace = self._gpu.pace
        stored = len(rows.values.data) / rows.values.shape[1]
        k = max(centres.centres.shape[1], 32)
        pair_seconds = stored * (4 * pace.float64 + 8 * pace.byte) + 2 * _FINISH_TERMS * pace.float64
        return pace.per_launch(WARPS * k * pair_seconds)

    def squares(self, rows: Rows) -> Array:
        out = cupy.empty(rows.values.shape[1])
        self._over_rows("squares", blocks(len(out), THREADS), rows, out=out)
        return out

    def points(self, rows: Rows, unit: bool) -> Array:
        out = cupy.empty(len(rows.values.data))
        self._over_rows("points", blocks(rows.values.shape[1], THREADS), rows, unit=unit, out=out)
        return out

    def describe(self, centres: Centres, stage: Array) -> None:
        warps = min(32, blocks(centres.centres.shape[2], _COLUMNS_PER_WARP))
        module = self._gpu.module("sparse/centres", REAL="float")
        arguments = _centre_arguments(centres)
        module.bind("describe", centres.counts.size, arguments | {"stage": stage}, threads=32 * warps)()

    def new_table(self, b: int, k: int, d: int, dtype: Any) -> Array:
        return cupy.zeros((b, d, blocks(k, 8) * 8), dtype)  # lines start on 32-byte sectors

    def transpose(self, centres: Centres, lengths: Array, stage: Array, table: Array) -> Array:
        b, k, d = centres.centres.shape
        moves = cupy.zeros((b, blocks(d, _CHUNK_COLUMNS), k))
        arguments = _centre_arguments(centres) | {
            "lengths": lengths,
            "stage": stage,
            "chunk_columns": _CHUNK_COLUMNS,
            "chunks": moves.shape[1],
            "stride": table.shape[2],
            "table": table,
            "moves": moves,
        }
        module = self._gpu.module("sparse/centres", REAL=c_type(table))
        module.bind("transpose", b * moves.shape[1] * blocks(k, 32), arguments)()
        return moves.sum(axis=1)

    def nearest(
        self,
        rows: Rows,
        squares: Array,
        centres: Centres,
        table: Array,
        stage: Array,
        margins: Array,
        labels: Array,
        seconds: Array | None,
    ) -> None:
        self._against(
            "nearest",
            blocks(labels.size, WARPS),
            rows,
            centres,
            most_blocks=self._most_blocks(rows, centres),
            squares=squares,
            table=table,
            stride=table.shape[2],
            stage=stage,
            margins=margins,
            labels=labels,
            seconds=seconds,
        )

    def move_rows(
        self, rows: Rows, fixed_point: FixedPointFormat, labels: Array, summed: Array, sums: Array
    ) -> None:
        b, _, limbs, k, _ = sums.shape
        self._over_rows(
            "move_rows",
            blocks(labels.size, WARPS),
            rows,
            scales=fixed_point.scales,
            radix=2.0**fixed_point.bits,
            limbs=limbs,
            b=b,
            k=k,
            labels=labels,
            summed=summed,
            sums=sums,
        )

    def own_distances(self, rows: Rows, centres: Centres, labels: Array) -> Array:
        out = cupy.empty(labels.shape)
        self._against("own_distances", blocks(out.size, THREADS), rows, centres, labels=labels, out=out)
        return out

    def centre_distances(
        self, rows: Rows, squares: Array, centres: Centres, table: Array, root: bool, gain: float
    ) -> Array:
        out = cupy.empty((len(squares), centres.counts.size), rows.values.dtype)
        self._against(
            "centre_distances",
            blocks(len(out), WARPS),
            rows,
            centres,
            most_blocks=self._most_blocks(rows, centres),
            squares=squares,
            table=table,
            stride=table.shape[2],
            root=root,
            gain=gain,
            out=out,
        )
        return out

    def pair_distances(
        self,
        left: Csr,
        squares: Array,
        chosen: Array,
        right: Postings,
        finish: Finish,
        ends: Array | None,
        out: Array,
    ) -> None:
        m = len(right.squares)
        module = self._gpu.module("sparse/pairs", OUT=c_type(out))
        span = _TILE if ends is None else m
        arguments = {
            **_row_arguments(Rows(left)),
            **right._asdict(),
            **{f"their_{name}": value for name, value in vars(right.rows).items()},
            "their_squares": right.squares,
            "squares": squares,
            "listed": len(right.terms),
            "m": m,
            "same": left is right.rows,
            "finish": int(finish),
            "ends": ends,
            "runs": out.shape[1],
            "span": span,
            "spans": blocks(m, span),
        }
        if ends is not None:
            out[...] = 0
        pace = self._gpu.pace
        postings = len(right.terms) / 8  # a high guess at those that share a column with one row
        row_seconds = ((m + _TILE) * _FINISH_TERMS + postings) * pace.float64 + 12 * postings * pace.byte
        for batch in waited_for(pieces(len(chosen), pace.per_launch(row_seconds))):
            part = {"chosen": chosen[batch], "out": out[batch]}
            module.bind("pair_distances", len(part["out"]) * blocks(m, span), arguments | part)()
