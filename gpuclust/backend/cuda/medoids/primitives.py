"""The primitives of `families.medoids` on a GPU."""

from typing import Any

import cupy
import numpy as np

from gpuclust.backend.cuda.gpu import Gpu
from gpuclust.backend.cuda.launch import THREADS, WARPS, blocks
from gpuclust.backend.cuda.pairs.primitives import by_width
from gpuclust.backend.cuda.transfer import upload
from gpuclust.backend.families.medoids import SURE_SHARE, Panel, Search
from gpuclust.backend.protocol import Array

# Of medoids_swaps.cu.
_WARP_CANDIDATES = 128
_SWAP_THREADS = 512
# Fixed, not read from the card: they set the order of the sums.
_ENOUGH_WARPS = 8192
_FEWEST_SPAN_ROWS = 256
_WORK_BETWEEN_WAITS = 2**37  # pairs times columns; the host must see Ctrl-C now and then


def _fields(search: Search) -> dict[str, Any]:
    b, n, k = search.table.shape
    m = search.merits.shape[1]
    return search._asdict() | {"b": b, "n": n, "k": k, "m": m, "sure_share": SURE_SHARE}


class Primitives:
    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu

    def rank(self, search: Search) -> None:
        grid = blocks(search.near.size, THREADS)
        self._gpu.module("medoids/swaps").bind("rank_medoids", grid, _fields(search))()

    def scan(self, search: Search, panel: Panel, begin: int, end: int, swapping: bool) -> None:
        b, n, k = search.table.shape
        module = self._gpu.module("medoids/swaps")
        tiles = blocks(search.batch, _WARP_CANDIDATES)
        spans = max(1, min(_ENOUGH_WARPS // (tiles * k), n // _FEWEST_SPAN_ROWS))
        arguments = _fields(search) | by_width("values", panel.values)
        arguments |= {"pitch": panel.values.shape[1], "start": panel.start, "spans": spans, "tiles": tiles}
        arguments["parts"] = cupy.empty((b, k, spans, 2, search.batch))
        for left in range(begin, end, search.batch):
            count = min(search.batch, end - left)
            arguments |= {"begin": left, "count": count}
            module.bind("add_swap_terms", blocks(b * k * spans * tiles, WARPS), arguments)()
            module.bind("choose_slots", b * blocks(count, 32), arguments)()
            if swapping:
                module.bind("make_swaps", b, arguments, _SWAP_THREADS)()

    def member_sums(
        self, walker: Any, candidates: Array, members: Array, weights: Array, tasks: np.ndarray, cap: float
    ) -> Array:
        out = cupy.zeros((int(tasks[:, 4].max()) + 1, len(candidates)))
        queued = upload(tasks)
        arguments = walker.arguments | {"candidates": candidates, "members": members, "weights": weights}
        arguments |= {"m": len(candidates), "cap": cap, "out": out}
        largest = int(tasks[:, 1].max()) * int(tasks[:, 3].max()) * walker.cost
        step = max(_WORK_BETWEEN_WAITS // largest, 3 * self._gpu.processors)
        for first in range(0, len(tasks), step):
            if first:
                cupy.cuda.get_current_stream().synchronize()
            some = queued[first : first + step]
            walker.module("medoids/update").bind("member_sums", len(some), arguments | {"tasks": some})()
        return out
