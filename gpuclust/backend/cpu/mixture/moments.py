"""One component's moments over gathered rows. Lanes hold columns here, so no sum crosses lanes."""

from gpuclust.backend.cpu.lanes import fma, splat, store
from gpuclust.backend.cpu.mixture.lanes import STRIP_BYTES, add_into, load_strip
from gpuclust.backend.protocol import Array
from gpuclust.host.jit import helper, inlined

BATCH = 64  # rows summed in their own precision, before the sums are folded into float64
BAND = 8  # rows of a matrix of products that are summed at once


def padded_width(d: int, itemsize: int) -> int:
    """Whole strips and whole bands."""
    return d + -d % max(BAND, STRIP_BYTES // itemsize)


@inlined
def _add_band(gaps: Array, scaled: Array, count: int, i: int, j: int, sums: Array) -> None:
    """Add the products of the BAND columns from i with the strip from j."""
    width = gaps.shape[1]
    s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = splat(0.0, load_strip(gaps, 0))
    for row in range(count):
        gap = load_strip(gaps, row * width + j)
        at = row * width + i
        s0 = fma(gap, scaled.flat[at], s0)
        s1 = fma(gap, scaled.flat[at + 1], s1)
        s2 = fma(gap, scaled.flat[at + 2], s2)
        s3 = fma(gap, scaled.flat[at + 3], s3)
        s4 = fma(gap, scaled.flat[at + 4], s4)
        s5 = fma(gap, scaled.flat[at + 5], s5)
        s6 = fma(gap, scaled.flat[at + 6], s6)
        s7 = fma(gap, scaled.flat[at + 7], s7)
    at = (2 + i) * width + j
    add_into(sums, at, s0)
    add_into(sums, at + width, s1)
    add_into(sums, at + 2 * width, s2)
    add_into(sums, at + 3 * width, s3)
    add_into(sums, at + 4 * width, s4)
    add_into(sums, at + 5 * width, s5)
    add_into(sums, at + 6 * width, s6)
    add_into(sums, at + 7 * width, s7)


@helper
def add_moments(
    panel: Array, ids: Array, shares: Array, about: Array, gaps: Array, scaled: Array, sums: Array
) -> None:
    """Add at most BATCH rows `ids` of `panel`, each times its entry in `shares`, to `sums`.

    Row 0 of `sums` is for the gaps, row 1 for their squares, and any others for the lower triangle of
    their products. `gaps` and `scaled` are working memory.
    """
    width = panel.shape[1]
    strip = STRIP_BYTES // panel.itemsize
    full = len(sums) > 2
    for j in range(0, width, strip):
        centre = load_strip(about, j)
        first = second = splat(0.0, centre)
        for row in range(len(ids)):
            gap = load_strip(panel, ids[row] * width + j) - centre
            part = gap * shares[ids[row]]
            first = first + part
            second = fma(part, gap, second)
            if full:
                store(gaps, row * width + j, gap)
                store(scaled, row * width + j, part)
        add_into(sums, j, first)
        add_into(sums, width + j, second)
    for i in range(0, len(sums) - 2, BAND):
        for j in range(0, i + BAND, strip):
            _add_band(gaps, scaled, len(ids), i, j, sums)
