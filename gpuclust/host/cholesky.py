"""Inverse Cholesky factors on the host. Unlike LAPACK's, their bits do not depend on a thread count."""

import numpy as np

from gpuclust.host.jit import helper, kernel
from gpuclust.host.threads import parallel_for


@helper
def _take_multiple(target: np.ndarray, source: np.ndarray, times: float) -> None:
    for j in range(len(target)):
        target[j] -= times * source[j]


@kernel
def _invert_factors(first: int, last: int, work: np.ndarray, out: np.ndarray) -> None:
    """Row by row, `work` becomes U with U'U the matrix, and `out`, zero at first, the inverse of U."""
    d = work.shape[1]
    for c in range(first, last):
        upper = work[c]
        inverse = out[c]
        for i in range(d):
            row = upper[i, i:]
            for above in range(i):
                _take_multiple(row, upper[above, i:], upper[above, i])
            pivot = np.sqrt(row[0]) if row[0] > 0 else np.nan
            for j in range(d - i):
                row[j] /= pivot
        for i in range(d - 1, -1, -1):
            inverse[i, i] = 1.0
            for below in range(i + 1, d):
                _take_multiple(inverse[i, below:], inverse[below, below:], upper[i, below])
            for j in range(i, d):
                inverse[i, j] /= upper[i, i]


def factorise(threads: int, matrices: np.ndarray) -> np.ndarray:
    """See `MixturePrimitives.factorise`."""
    k, d, _ = matrices.shape
    out = np.zeros(matrices.shape)
    parallel_for(threads, k, k * d * d * (20 + d / 8), _invert_factors, np.array(matrices, order="C"), out)
    return out
