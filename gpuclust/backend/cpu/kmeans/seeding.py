"""Greedy k-means++: each round scores all its candidates in one pass over the rows."""

import numpy as np

from gpuclust.backend.cpu.kmeans.exact import row_range
from gpuclust.backend.cpu.lanes import BLOCK, TILE_BYTES, fma, load, load_block, smaller, store
from gpuclust.backend.cpu.tiles import DIFFERENCES, differences, pack, unpacked
from gpuclust.backend.families.kmeans import SEED_TIE
from gpuclust.backend.protocol import Array, Formula, Rows
from gpuclust.host.jit import kernel
from gpuclust.host.threads import parallel_for

_BLOCK_ROWS = 256


@kernel
def _pack_all(
    first: int, last: int, values: Array, factors: Array, zeros: Array, scale: Array, tiles: Array
) -> None:
    _, count, _, width = tiles.shape
    ids = np.empty(width, np.int32)
    for item in range(first, last):
        s = item // count
        t = item % count
        pack(values[s], factors[s], row_range(t * width, values.shape[1], ids), zeros, scale[s], tiles[s, t])


@kernel
def _score(
    first: int,
    last: int,
    tiles: Array,
    weights: Array,
    candidates: Array,
    winner: Array,
    formula: int,
    closest: Array,
    costs: Array,
) -> None:
    """closest[t] = the smaller of the last winner's line and the distance to candidate t; costs sum it."""
    sets, count, _, width = tiles.shape
    b, trials, blocks = costs.shape
    restarts = b // sets
    per_block = _BLOCK_ROWS // width
    lanes = np.empty(BLOCK, np.float64)
    for item in range(first, last):
        s = item // restarts // blocks
        block = item // restarts % blocks
        p = s * restarts + item % restarts
        mine = closest[p]
        tried = candidates[p]
        weight = weights[s]
        length = count * width
        for t in range(block * per_block, min(count, (block + 1) * per_block)):
            before = load(mine, winner[p] * length + t * width)
            tile = tiles[s, t]
            for c in range(0, trials, DIFFERENCES):
                found = differences(tile, tried, c, formula)
                for i in range(min(DIFFERENCES, trials - c)):
                    store(mine, (c + i) * length + t * width, smaller(found[i], before))
        start = block * _BLOCK_ROWS
        for trial in range(trials):
            total = load_block(weight, start) * 0.0
            for row in range(start, min(length, start + _BLOCK_ROWS), BLOCK):
                total = fma(load_block(mine, trial * length + row), load_block(weight, row), total)
            store(lanes, 0, total)
            cost = 0.0
            for lane in range(BLOCK):
                cost += lanes[lane]
            costs[p, trial, block] = cost


@kernel
def _choose(
    step: int,
    tiles: Array,
    weights: Array,
    closest: Array,
    costs: Array,
    draws: Array,
    rows: Array,
    candidates: Array,
    winner: Array,
    chosen: Array,
) -> None:
    """Keep the cheapest candidate, then draw the next ones in proportion to weight times distance."""
    sets, count, d, width = tiles.shape
    b, trials, blocks = costs.shape
    for p in range(b):
        s = p // (b // sets)
        best = 0
        lowest = np.inf
        for trial in range(trials):
            total = 0.0
            for block in range(blocks):
                total += costs[p, trial, block]
            if total < lowest * SEED_TIE:
                best = trial
                lowest = total
        winner[p] = best
        chosen[p, step] = rows[p, best]
        for trial in range(trials):
            # Each walk stops on something of positive cost, also when rounding carries it past the end.
            left = draws[p, step, trial] * lowest
            hit = 0
            inside = 0.0
            row = np.int64(chosen[p, step])
            for block in range(blocks):
                if costs[p, best, block] > 0 and left >= 0:
                    hit = block
                    inside = left
                    left -= costs[p, best, block]
            for i in range(hit * _BLOCK_ROWS, min(count * width, (hit + 1) * _BLOCK_ROWS)):
                cost = closest[p, best, i] * weights[s, i]
                if cost > 0:
                    row = np.int64(i)
                    inside = inside - cost
                    if inside < 0:
                        break
            rows[p, trial] = row
            for j in range(d):
                candidates[p, trial, j] = tiles[s, row // width, j, row % width]


def seed(threads: int, rows: Rows, scale: Array, first: Array, draws: Array, formula: Formula) -> Array:
    values, _, factors = unpacked(rows)
    sets, n, d = values.shape
    b, k, trials = draws.shape
    width = TILE_BYTES // values.itemsize
    count = -(-n // width)
    room = np.empty(sets * count * d * width + width, values.dtype)
    tiles = room[-room.ctypes.data % 64 // values.itemsize :][: len(room) - width].reshape(
        sets, count, d, width
    )
    parallel_for(threads, sets * count, values.size, _pack_all, values, factors, np.zeros(d), scale, tiles)
    weights = np.zeros((sets, count * width))
    weights[:, :n] = 1.0 if rows.weights is None else rows.weights

    tried = np.repeat(first[:, None], trials, axis=1)
    candidates = np.ascontiguousarray(
        tiles[np.arange(b)[:, None] // (b // sets), tried // width, :, tried % width]
    )
    closest = np.full((b, trials, count * width), np.inf, values.dtype)
    costs = np.empty((b, trials, -(-n // _BLOCK_ROWS)))
    winner = np.zeros(b, np.int32)
    chosen = np.empty((b, k), np.int32)
    cycles = b * n * trials * (d + 8) * values.itemsize / 64
    for step in range(k):
        arguments = tiles, weights, candidates, winner, int(formula), closest, costs
        parallel_for(threads, b * costs.shape[2], cycles, _score, *arguments)
        _choose(step, tiles, weights, closest, costs, draws, tried, candidates, winner, chosen)
    return chosen
