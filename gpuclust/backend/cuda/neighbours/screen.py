"""The walks of `families.neighbours` on tensor cores, for wide Euclidean rows."""

from typing import Any

import cupy
import numpy as np

from gpuclust.backend.cuda.gpu import Gpu
from gpuclust.backend.cuda.launch import WARPS, blocks
from gpuclust.backend.cuda.pairs.primitives import CudaWalker, by_width
from gpuclust.backend.cuda.transfer import upload
from gpuclust.backend.families.neighbours import MutualReachability
from gpuclust.backend.families.pairs import PairFormula
from gpuclust.backend.protocol import Array

LEAST_WORK = 2**31  # multiply-adds below which the float16 copies cost more than they save
SPAN_BYTES = 2**24  # of the other rows in one launch, which all blocks then find in the second-level cache
# A pair costs the reference some tens of times what it costs the direct walk. So the screen gives way once
# it has let through in vain this share of the pairs, and so many for each row to find its radius.
WASTED_SHARE = 1 / 32
WASTED_A_ROW = 512
_COLUMNS = range(16, 2**14)  # the widths that are screened
_WORK_BETWEEN_REVIEWS = 2**43  # multiply-adds after which the host looks at what was wasted
# These mirror screen.cu.
_BLOCK_ROWS = 256
_PANEL_COLUMNS = 32
_SHARED_BYTES = 4 * 3 * 8192 + 8 * 64 * 4


class ProductWalk:
    """Neighbour searches behind a float16 screen. A search that rules out too little gives up.

    `walker` is exact, and its right rows set the normalization.
    """

    def __init__(self, walker: CudaWalker) -> None:
        self._walker = walker
        self._module = walker.gpu.module("neighbours/screen")
        self._right = walker.left if walker.right is None else walker.right
        self._chunks = blocks(self._right.shape[1], _PANEL_COLUMNS)
        sample = np.nan_to_num(self._right[:: len(self._right) // 128 + 1].get().astype(np.float64))
        origin = np.median(sample, axis=0)
        sizes = abs(sample - origin).max(axis=1)
        typical = np.median(sizes[sizes > 0]) if sizes.any() else 1.0
        # A typical row's largest cell becomes about 4, far from both ends of float16.
        self._origin = upload(origin)
        self._scale = 2.0 ** min(3 - int(np.frexp(typical)[1]), 400)

    def _halve(self, values: Array, rows: Array) -> dict[str, Any]:
        """The normalized `rows` in float16, with their error terms, as arguments of screen.cu."""
        padded = blocks(len(rows), _BLOCK_ROWS) * _BLOCK_ROWS
        side = {name: cupy.empty(padded, np.float32) for name in ("squares", "rounding_errors", "lifts")}
        side |= {"halves": cupy.empty(padded * self._chunks * _PANEL_COLUMNS, np.float16)}
        side |= {"rows": rows, "n": len(rows), "normalizing_scale": self._scale, "chunks": self._chunks}
        arguments = side | by_width("values", values) | {"d": values.shape[1], "origin": self._origin}
        self._module.bind("halve_rows", padded // WARPS, arguments)()
        return side

    def _run(self, kernel: str, rows: Array, others: Array | None, **arguments: Any) -> bool:
        """Launch `kernel` over all the others, and say whether it finished without giving up.

        Without `others`, each row meets those before it.
        """
        own = self._halve(self._walker.left, rows)
        met = own if others is None else self._halve(self._right, others)
        arguments |= self._walker.arguments | own | {f"own_{name}": value for name, value in own.items()}
        arguments |= {"others": met["rows"], "halves": met["halves"], "lifts": met["lifts"], "m": met["n"]}
        self.wasted = cupy.zeros(1, np.uint64)  # the pairs that were let through in vain
        arguments["wasted"] = self.wasted
        width = self._chunks * _PANEL_COLUMNS
        # Launches are priced as if the screen let every pair through.
        pace = self._walker.gpu.pace
        other_seconds = _BLOCK_ROWS * (width * pace.tensor + self._walker.reference_seconds)
        span = min(SPAN_BYTES // 2, _WORK_BETWEEN_REVIEWS // len(rows)) // width
        span = blocks(span + 1, _BLOCK_ROWS) * _BLOCK_ROWS
        span = min(span, pace.per_processor(_BLOCK_ROWS * other_seconds) * _BLOCK_ROWS)
        most_blocks = pace.per_launch(min(span, met["n"]) * other_seconds)
        between_waits = blocks(_WORK_BETWEEN_REVIEWS, span * width * len(rows))
        for turn, left in enumerate(range(0, met["n"], span), 1):
            grid = blocks(len(rows) - (left if others is None else 0), _BLOCK_ROWS)
            # The allowance holds until the next wait, so a warp that gives up is always found out.
            waited = min(met["n"], blocks(turn, between_waits) * between_waits * span)
            allowance = int(len(rows) * (WASTED_A_ROW + WASTED_SHARE * waited))
            arguments |= {"left": left, "right": min(met["n"], left + span), "allowance": allowance}
            self._module.bind(
                kernel, grid, arguments, threads=_BLOCK_ROWS, shared=_SHARED_BYTES, most_blocks=most_blocks
            )()
            if arguments["right"] == waited and int(self.wasted[0]) > allowance:
                return False
        return True

    def count(self, rows: Array, others: Array, eps: float, weights: Array | None, need: int) -> Array | None:
        """As `walk_count`, or None if the screen gave up."""
        out = cupy.zeros(len(rows), np.int64)
        whole = self._run("screen_count", rows, others, eps=eps, weights=weights, need=need, out=out)
        return out if whole else None

    def unite(self, rows: Array, eps: float, parents: Array) -> bool:
        """As `walk_unite`, and whether it finished. What it has united is right in any case."""
        return self._run("screen_unite", rows, None, eps=eps, parents=parents)

    def nearest(
        self, rows: Array, others: Array, m: int, reachability: MutualReachability | None
    ) -> tuple[Array, Array] | None:
        """As `walk_nearest`, or None if the screen gave up."""
        ids = cupy.empty((len(rows), m), np.int32)
        distances = cupy.empty((len(rows), m))
        by_id = reachability._asdict() if reachability else dict.fromkeys(MutualReachability._fields)
        whole = self._run("screen_nearest", rows, others, wanted=m, ids=ids, distances=distances, **by_id)
        return (ids, distances) if whole else None


def product_walk(walker: Any, n: int, m: int) -> ProductWalk | None:
    """The tensor-core walk, if it suits n rows against m. It gives the same answers as the direct one."""
    gpu = walker.gpu
    measure = walker.measure
    d = walker.left.shape[1]
    suits = measure.formula == PairFormula.SQUARES and d in _COLUMNS
    pays = gpu.eager or n * m * d >= LEAST_WORK
    if suits and pays and suits_card(gpu) and gpu.trusts("neighbours/screen"):
        return ProductWalk(walker)
    return None


def suits_card(gpu: Gpu) -> bool:
    """Whether the card has the tensor cores and the shared memory that screen.cu needs."""
    return bool(gpu.capability >= (8, 0) and gpu.shared_bytes >= _SHARED_BYTES)
