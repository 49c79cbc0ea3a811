"""The float32 screen: bounds on each row's distances to its two nearest centres, in normalization units.

docs/exactness.md lists the error terms.
"""

import numpy as np

from gpuclust.backend.cpu.lanes import fma, larger, load, smaller, splat, sqrt, store
from gpuclust.backend.cpu.tiles import (
    DIFFERENCES,
    PRODUCTS,
    SQUARES,
    WIDTH32,
    differences,
    keep_two,
    products,
)
from gpuclust.backend.families.kmeans import Stage
from gpuclust.backend.protocol import Array
from gpuclust.host.jit import helper, inlined, kernel

ROUNDOFF = 2.0**-24
UP = np.float32(1 + 2.0**-21)  # factors that outweigh a few roundings
DOWN = np.float32(1 - 2.0**-21)
TINY = 2.0**-50  # outweighs anything lost to underflow
HORIZON = 2.0**60  # centres beyond it are left out of the screen, which cannot then overflow
DONE = int(Stage.DONE)

# The lines of `found`, which `screen` fills.
BEST_UPPER, BEST_LOWER, SECOND_LOWER, MARGIN = range(4)


@helper
def _rank(move: Array, order: Array) -> None:
    """Sort `order` by falling move. Merging is stable, so ties keep their places."""
    k = len(move)
    run = 1
    left = np.empty(k, np.int32)
    while run < k:
        for start in range(0, k - run, 2 * run):
            for i in range(run):
                left[i] = order[start + i]
            i = 0
            j = start + run
            stop = min(k, start + 2 * run)
            while i < run:
                if j < stop and move[order[j]] > move[left[i]]:
                    order[i + j - run] = order[j]
                    j += 1
                else:
                    order[i + j - run] = left[i]
                    i += 1
        run *= 2


@kernel
def prepare(
    first: int,
    last: int,
    centres: Array,
    stage: Array,
    origin: Array,
    scale: Array,
    formula: int,
    ranked: bool,
    previous: Array,
    moves: Array,
    order: Array,
    packed: Array,
    bias: Array,
    radius: Array,
) -> None:
    """Bound how far each centre has moved, and pack the centres, with the fastest first if `ranked`."""
    b, k, d = centres.shape
    for problem in range(first, last):
        if stage[problem] >= DONE:
            continue
        s = problem // (b // len(scale))
        now = centres[problem]
        before = previous[problem]
        move = moves[problem]
        for c in range(k):
            total = 0.0
            for j in range(d):
                gap = (now[c, j] - before[c, j]) * scale[s]
                total += gap * gap if formula == SQUARES else abs(gap)
                before[c, j] = now[c, j]
            # UP and TINY are slack here: the bounds that a move loosens have more of both to spare.
            move[c] = (np.sqrt(total) if formula == SQUARES else total) * UP + TINY
            order[problem, c] = c
        if ranked:
            _rank(move, order[problem])
        radius[problem] = 0
        for place in range(k):
            c = order[problem, place]
            line = packed[problem, place]
            total = 0.0
            for j in range(d):
                value = np.float64(np.float32((now[c, j] - origin[s, j]) * scale[s]))
                total += value * value if formula == SQUARES else abs(value)
                line[j] = -2 * value if formula == SQUARES else value
            norm = np.sqrt(total) if formula == SQUARES else total
            if norm < HORIZON:
                bias[problem, place] = total if formula == SQUARES else 0.0
                radius[problem] = max(radius[problem], norm * UP)
            else:
                bias[problem, place] = np.inf
                for j in range(d):
                    line[j] = 0


@inlined
def _growth(d: int) -> float:
    """The relative error of a float32 sum of d products."""
    return 1.1 * (d + 4) * ROUNDOFF if d < 2**19 else np.inf


@inlined
def _root(value: Array) -> Array:
    return sqrt(larger(value, 0.0))


@helper
def _screen_squares(
    tile: Array, packed: Array, bias: Array, count: int, radius: float, places: Array, found: Array
) -> None:
    best = second = splat(np.inf, load(tile, 0))
    index = splat(0, best)
    for c in range(0, count, PRODUCTS):
        s0, s1, s2, s3, s4, s5 = products(tile, packed, bias, c)
        best, second, index = keep_two(best, second, index, s0, c)
        best, second, index = keep_two(best, second, index, s1, c + 1)
        best, second, index = keep_two(best, second, index, s2, c + 2)
        best, second, index = keep_two(best, second, index, s3, c + 3)
        best, second, index = keep_two(best, second, index, s4, c + 4)
        best, second, index = keep_two(best, second, index, s5, c + 5)
    square = splat(0.0, best)
    for j in range(len(tile)):
        x = load(tile, j * WIDTH32)
        square = fma(x, x, square)
    growth = _growth(len(tile))
    norm = sqrt(square)
    # A centre farther than `reach` from the origin loses by more than its own error.
    reach = smaller((norm + _root(second + square)) * 2.0, radius)
    # The second term, for rounding into the frame, is slack: `growth` has four roundoffs to spare.
    error = reach * (norm * 2.0 + reach) * growth + (norm + reach) * (norm + reach) * (8 * ROUNDOFF) + TINY**2
    spread = error + square * growth
    upper = sqrt(best + square + spread) * UP
    horizon = norm * -2.0 + HORIZON / 2
    store(places, 0, index)
    store(found, BEST_UPPER * WIDTH32, upper)
    store(found, BEST_LOWER * WIDTH32, smaller(_root(best + square - spread) * DOWN, horizon))
    store(found, SECOND_LOWER * WIDTH32, smaller(_root(second + square - spread) * DOWN, horizon))
    # The row's own square is common to both scores, so its error does not enter the comparison.
    store(found, MARGIN * WIDTH32, smaller(horizon - upper, second - best - error * 2.0))


@helper
def _screen_absolute(
    tile: Array, packed: Array, bias: Array, count: int, places: Array, found: Array
) -> None:
    best = second = splat(np.inf, load(tile, 0))
    index = splat(0, best)
    for c in range(0, count, DIFFERENCES):
        sums = differences(tile, packed, c, SQUARES + 1)
        for i in range(min(DIFFERENCES, count - c)):
            best, second, index = keep_two(best, second, index, sums[i] + bias[c + i], c + i)
    norm = splat(0.0, best)
    for j in range(len(tile)):
        norm = norm + abs(load(tile, j * WIDTH32))
    growth = _growth(len(tile)) + 8 * ROUNDOFF  # the 8 is slack, as the sum needs only d + 3 in all
    error = norm * (4 * ROUNDOFF) + TINY
    horizon = norm * -2.0 + HORIZON / 2
    upper = best * (1 + growth) + error
    lower = smaller(second * (1 - growth) - error, horizon)
    store(places, 0, index)
    store(found, BEST_UPPER * WIDTH32, upper)
    store(found, BEST_LOWER * WIDTH32, smaller(best * (1 - growth) - error, horizon))
    store(found, SECOND_LOWER * WIDTH32, lower)
    store(found, MARGIN * WIDTH32, lower - upper)


@inlined
def screen(
    tile: Array,
    packed: Array,
    bias: Array,
    count: int,
    radius: float,
    formula: int,
    places: Array,
    found: Array,
) -> None:
    """Screen a tile against the first `count` packed centres. The best is certain where MARGIN > 0."""
    if formula == SQUARES:
        _screen_squares(tile, packed, bias, count, radius, places, found)
    else:
        _screen_absolute(tile, packed, bias, count, places, found)
