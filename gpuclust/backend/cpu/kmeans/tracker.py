"""Nearest centres across iterations, with bounds that skip rows and centres.

Each row keeps an upper bound on the distance to its own centre and a lower bound on all others.
Centres are packed with the fastest first, so those that may have caught up with a row form a
prefix. The row joins the queue of the shortest tier that covers its prefix: none at all, a few
centres, or all. What a tier cannot settle goes to the full screen, and then to the reference formula.
"""

import numpy as np

from gpuclust.backend.cpu.kmeans import screen as screening
from gpuclust.backend.cpu.kmeans.exact import nearest_two, row_range
from gpuclust.backend.cpu.kmeans.screen import (
    BEST_LOWER,
    BEST_UPPER,
    DONE,
    DOWN,
    HORIZON,
    MARGIN,
    SECOND_LOWER,
    TINY,
    UP,
    screen,
)
from gpuclust.backend.cpu.kmeans.sums import RunningSums
from gpuclust.backend.cpu.lanes import prefetch
from gpuclust.backend.cpu.tiles import PRODUCTS, SQUARES, WIDTH32, WIDTH64, new_tile, pack, unpacked
from gpuclust.backend.families.kmeans import FixedPointFormat
from gpuclust.backend.protocol import Array, Formula, Normalization, Rows
from gpuclust.host.jit import helper, kernel
from gpuclust.host.threads import parallel_for

_TIER_SHARES = (1 / 16, 1 / 5, 1 / 2)


@helper
def _sift(
    start: int,
    stop: int,
    moves: Array,
    slack: Array,
    labels: Array,
    upper: Array,
    lower: Array,
    queues: Array,
    lengths: Array,
) -> None:
    """Loosen the bounds, and queue the rows that they no longer settle.

    `slack[t]` is the longest move outside tier t; the last queue is the full screen.
    """
    waiting = queues[len(slack) - 1]
    count = 0
    fastest = slack[0]
    for row in range(np.uint64(start), np.uint64(stop)):
        high = (upper[row] + moves[np.uint32(labels[row])]) * UP
        low = (lower[row] - fastest) * DOWN
        settled = high < low
        upper[row] = high
        lower[row] = low if settled else lower[row]
        waiting[np.uint64(count)] = row
        count += not settled
    for tier in range(len(lengths)):
        lengths[tier] = 0
    if len(slack) == 1:
        lengths[0] = count
        return
    for i in range(count):
        queued = np.uint64(waiting[i])
        tier = 0
        for t in range(1, len(slack)):
            tier += not upper[queued] < (lower[queued] - slack[t]) * DOWN
        queues[tier, lengths[tier]] = queued
        lengths[tier] += 1


@helper
def _fetch(values: Array, ids: Array) -> None:
    """Start loading the first lines of the next tile's rows, which the hardware cannot foresee."""
    d = values.shape[1]
    for row in ids:
        for j in range(0, min(d, 256 // values.itemsize), 64 // values.itemsize):
            prefetch(values, row * d + j)


@kernel
def _assign(
    first: int,
    last: int,
    block_rows: int,
    values: Array,
    factors: Array,
    origin: Array,
    scale: Array,
    centres: Array,
    stage: Array,
    formula: int,
    bounded: bool,
    tiers: Array,
    moves: Array,
    order: Array,
    packed: Array,
    bias: Array,
    radius: Array,
    labels: Array,
    upper: Array,
    lower: Array,
) -> None:
    sets, n, d = values.shape
    blocks = -(-n // block_rows)
    restarts = len(centres) // sets
    full = len(tiers) - 1
    tile = new_tile(d, packed)
    exact_tile = new_tile(d, centres)
    zeros = np.zeros(d, np.float64)
    queues = np.empty((full + 2, block_rows), np.int32)
    lengths = np.empty(full + 2, np.int32)
    places = np.empty(WIDTH32, np.int32)
    found = np.empty((4, WIDTH32), np.float32)
    nearest = np.empty((2, WIDTH64), np.int32)
    exact = np.empty((2, WIDTH64), np.float64)
    slack = np.empty(full + 1, np.float32)
    for item in range(first, last):
        # Restarts take turns on one block while it is in the cache.
        s = item // restarts // blocks
        start = item // restarts % blocks * block_rows
        p = s * restarts + item % restarts
        if stage[p] >= DONE:
            continue
        x = values[s]
        factor = factors[s]
        centre_at = order[p]
        label = labels[p]
        high = upper[p]
        low = lower[p]
        if bounded:
            for tier in range(full + 1):
                slack[tier] = moves[p, centre_at[tiers[tier - 1] if tier else 0]]
            _sift(start, min(n, start + block_rows), moves[p], slack, label, high, low, queues, lengths)
        else:
            for tier in range(full + 2):
                lengths[tier] = len(row_range(start, n, queues[full])) if tier == full else 0

        for tier in range(full + 1):
            queue = queues[tier, : lengths[tier]]
            onward = full + (tier == full)
            for at in range(0, len(queue), WIDTH32):
                ids = queue[at : at + WIDTH32]
                pack(x, factor, ids, origin[s], scale[s], tile)
                _fetch(x, queue[at + WIDTH32 : at + 2 * WIDTH32])
                screen(tile, packed[p], bias[p], np.int64(tiers[tier]), radius[p], formula, places, found)
                for lane in range(len(ids)):
                    row = np.uint64(ids[lane])
                    best = centre_at[np.uint32(places[lane])]
                    own = found[BEST_UPPER, lane]
                    others = found[SECOND_LOWER, lane]
                    if tier == full:
                        settled = found[MARGIN, lane] > 0
                        label[row] = best
                    else:
                        if best != label[row]:
                            own = high[row]
                            others = found[BEST_LOWER, lane]
                        rest = (low[row] - slack[tier + 1]) * DOWN
                        settled = own < others and own < rest
                        others = min(others, rest)
                    high[row] = own
                    low[row] = others
                    if not settled:
                        queues[onward, lengths[onward]] = row
                        lengths[onward] += 1

        doubtful = queues[full + 1, : lengths[full + 1]]
        for at in range(0, len(doubtful), WIDTH64):
            ids = doubtful[at : at + WIDTH64]
            pack(x, factor, ids, zeros, 1.0, exact_tile)
            nearest_two(exact_tile, centres[p], formula, nearest, exact)
            for lane in range(len(ids)):
                near = exact[0, lane]
                far = exact[1, lane]
                if formula == SQUARES:
                    near = np.sqrt(near)
                    far = np.sqrt(far)
                label[ids[lane]] = nearest[0, lane]
                high[ids[lane]] = near * scale[s] * UP + TINY
                low[ids[lane]] = min(far * scale[s], HORIZON) * DOWN - TINY


def _tiers(k: int, d: int) -> Array:
    """Prefix lengths, ending with k. A short prefix must save more than packing its rows costs."""
    sizes = {-(-int(k * share) // PRODUCTS) * PRODUCTS for share in _TIER_SHARES}
    return np.array(
        [*sorted(size for size in sizes if size and (k - size) * d >= 1024 and k >= 48), k], np.int32
    )


class CpuTracker:
    """See `protocol.Tracker`."""

    def __init__(
        self,
        threads: int,
        rows: Rows,
        normalization: Normalization,
        fixed_point: FixedPointFormat | None,
        b: int,
        k: int,
        formula: Formula,
    ) -> None:
        values, weights, factors = unpacked(rows)
        _, n, d = values.shape
        padded = k + PRODUCTS - 1
        self.labels = np.zeros((b, n), np.int32)
        self._running = fixed_point and RunningSums(threads, values, weights, factors, fixed_point, b, k)
        self.sums = self._running and self._running.sums
        self._threads = threads
        self._formula = int(formula)
        self._frame = normalization
        self._rows = values, factors
        self._previous = np.zeros((b, k, d))
        self._tiers = _tiers(k, d)
        self._packed = (
            np.empty((b, k), np.float32),  # moves
            np.zeros((b, padded), np.int32),  # order
            np.zeros((b, padded, d), np.float32),  # packed
            np.full((b, padded), np.inf, np.float32),  # bias
            np.empty(b, np.float32),  # radius
        )
        self._bounds = np.zeros((b, n), np.float32), np.zeros((b, n), np.float32)
        self._bounded = False  # until then every row meets every centre, in any order
        per_row = 12 + d / 2 + k * (d + 5) / 32
        longest = min(8192, int(1e8 / per_row), b * n // (4 * threads) if b * n * per_row > 1e6 else n)
        self._block_rows = (min(n, max(longest, 64)) + 63) // 64 * 64
        self._items = b * -(-n // self._block_rows)
        self._cycles = b * n * per_row

    def assign(self, centres: Array, stage: Array) -> None:
        if self._running:
            self._running.note(self.labels)
        parallel_for(
            self._threads,
            len(stage),
            4 * centres.size,
            screening.prepare,
            centres,
            stage,
            *self._frame,
            self._formula,
            self._bounded,
            self._previous,
            *self._packed,
        )
        parallel_for(
            self._threads,
            self._items,
            self._cycles,
            _assign,
            self._block_rows,
            *self._rows,
            *self._frame,
            centres,
            stage,
            self._formula,
            self._bounded,
            self._tiers,
            *self._packed,
            self.labels,
            *self._bounds,
        )
        self._bounded = True
        if self._running:
            self._running.update(self.labels, stage)
