"""Weighted medians of every cluster and column, by one walk along each sorted column."""

import numpy as np

from gpuclust.backend.cpu.jit import kernel
from gpuclust.backend.cpu.pool import spread
from gpuclust.backend.cpu.tiles import read_only
from gpuclust.backend.protocol import Array, Stage

RUNNING = int(Stage.RUNNING)


@kernel
def _medians(
    first: int, last: int, values: Array, order: Array, counts: Array, labels: Array, stage: Array, out: Array
) -> None:
    sets, n, d = values.shape
    b, k, _ = out.shape
    totals, left, counted = np.empty(k, np.int64), np.empty(k, np.int64), -1
    for item in range(first, last):
        problem, j = item // d, item % d
        if stage[problem] != RUNNING:
            continue
        s = problem // (b // sets)
        label, count = labels[problem], counts[s]
        if counted != problem:
            counted = problem
            for c in range(k):
                totals[c] = 0
            for row in range(n):
                totals[label[row]] += count[row]
        for c in range(k):
            left[c] = totals[c]  # the weight above the walk, less the weight below it
        for row in order[s, j]:
            own = np.uint32(label[np.uint32(row)])
            before = left[own]
            after = before - 2 * count[np.uint32(row)]
            left[own] = after
            if (before >= 0) & (after <= 0) & (after != before):
                # Where the weight splits evenly between two rows, the median is midway.
                value = np.float64(values[s, row, j])
                out[problem, own, j] = value if before > 0 else (out[problem, own, j] + value) / 2


def medians(
    threads: int, values: Array, order: Array, counts: Array, labels: Array, stage: Array, k: int
) -> Array:
    (b, n), d = labels.shape, values.shape[2]
    out = np.zeros((b, k, d))
    spread(threads, b * d, 4.0 * b * n * d, _medians, read_only(values), order, counts, labels, stage, out)
    return out
