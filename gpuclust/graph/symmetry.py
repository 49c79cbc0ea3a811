"""The check that distances are symmetric, which trees and densities rely on."""

from collections.abc import Iterator

import numpy as np

from gpuclust.distance.space import Space
from gpuclust.distance.transforms import INFINITELY_FAR
from gpuclust.errors import CellError

_SIDE = 1024
_ROUNDING = 1e-3  # of a matrix's mean: the most that a cell may differ from its mirror image


def upper_blocks(n: int) -> Iterator[tuple[slice, slice]]:
    """The blocks of a square matrix that are on or above its diagonal."""
    for top in range(0, n, _SIDE):
        for left in range(top, n, _SIDE):
            yield slice(top, top + _SIDE), slice(left, left + _SIDE)


def require_symmetric(space: Space, user: str) -> None:
    """Refuse a metric or a matrix that is not symmetric. `user` names the algorithm in the message."""
    space.metric.require_symmetric(user)
    if not space.metric.precomputed:
        return
    matrix = space.values
    strips = [matrix[top : top + _SIDE] for top in range(0, space.n, _SIDE)]
    total = sum(float(strip.sum(dtype=np.float64)) for strip in strips)
    if total >= INFINITELY_FAR:
        total = sum(float((strip * (strip < INFINITELY_FAR)).sum()) for strip in strips)
    limit = _ROUNDING * total / space.n**2
    for down, across in upper_blocks(space.n):
        gaps = abs(matrix[down, across] - matrix[across, down].T)
        if float(gaps.max()) > limit:
            i, j = divmod(int(gaps.argmax()), gaps.shape[1])
            i = i + down.start
            j = j + across.start
            raise CellError(
                i,
                j,
                f"holds {_as_given(matrix[i, j]):g}",
                f"{user} needs a symmetric matrix, but the cell across the diagonal holds "
                f"{_as_given(matrix[j, i]):g}. Pass (X + X.T) / 2.",
            )


def _as_given(cell: float) -> float:
    return np.inf if float(cell) >= INFINITELY_FAR else float(cell)
