"""Weighted draws and sums by label, in array code that gives the same bits on every run.

Float prefix sums and float histograms on a GPU add in no fixed order. Whole numbers make that harmless.
"""

import numpy as np

from gpuclust.backend.protocol import Array, Backend, on_host


def draw(backend: Backend, weights: Array, uniforms: np.ndarray) -> tuple[Array, Array]:
    """For each set of (s, n) `weights`, the row that each of m `uniforms` hits, and its chance."""
    xp, (sets, n) = backend.xp, weights.shape
    counts = (weights / weights.sum(axis=1, keepdims=True) * 2.0**40).astype(np.int64)
    ends = xp.cumsum(counts.ravel())
    totals = counts.sum(axis=1, keepdims=True)
    offsets = xp.minimum((backend.to_device(uniforms) * totals).astype(np.int64), totals - 1)
    hits = xp.searchsorted(ends, ends[n - 1 :: n, None] - totals + offsets, side="right")
    return hits - xp.arange(sets)[:, None] * n, counts.ravel()[hits] / totals


def label_sums(
    backend: Backend, labels: Array, values: Array | None, k: int, totals: np.ndarray
) -> np.ndarray:
    """Host (b, k) sums by label of (b, n) `values` (None: ones), good enough to rank clusters by.

    Each value is capped at its problem's entry in `totals`, (b,), and rounded to n * 2**-52 of that.
    """
    xp, (b, n) = backend.xp, labels.shape
    bins = (labels + xp.arange(b)[:, None] * k if b > 1 else labels).ravel()
    if values is None:
        return on_host(xp.bincount(bins, minlength=b * k)).reshape(b, k).astype(np.float64)
    ceiling, steps = backend.to_device(np.maximum(totals, 1e-300)[:, None]), float(2**52 // n)
    whole = xp.rint(xp.minimum(values, ceiling) / ceiling * steps)
    return on_host(xp.bincount(bins, whole.ravel(), b * k)).reshape(b, k) * (totals[:, None] / steps)
