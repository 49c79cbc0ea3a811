"""What the density estimators share."""

import math
from numbers import Real
from typing import Any

import numpy as np

from gpuclust import parameters
from gpuclust.backend.families.neighbours import NOBODY
from gpuclust.backend.protocol import Array
from gpuclust.distance.space import Space

NOISE = -1
_BLOCK = 1024
_ROUNDING = 1e-3  # of the distances in a block: the most by which a matrix may differ from its transpose


def positive(name: str, value: Any, hint: str = "") -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) <= math.inf:
        raise ValueError(f"{name} must be a positive number, not {value!r}.{hint}")
    return float(value)


def accept_switches(algorithm: Any, leaf_size: Any) -> None:
    """scikit-learn's tuning switches cannot change the answer, so they are only checked."""
    parameters.one_of("algorithm", algorithm, ("auto", "brute", "kd_tree", "ball_tree"))
    parameters.whole("leaf_size", leaf_size)


def require_symmetric(space: Space, user: str) -> None:
    space.metric.require_symmetric(user)
    matrix = space.values
    for top in range(0, space.n if space.metric.precomputed else 0, _BLOCK):
        for left in range(top, space.n, _BLOCK * 16):
            rows, columns = slice(top, top + _BLOCK), slice(left, left + _BLOCK * 16)
            part, mirror = matrix[rows, columns], matrix[columns, rows].T
            gaps = abs(part - mirror)
            if gaps.max() > _ROUNDING * part.mean(dtype=np.float64):
                i, j = divmod(int(gaps.argmax()), gaps.shape[1])
                raise ValueError(
                    f"{user} needs a symmetric matrix, but X holds {float(part[i, j]):g} at row {top + i}, "
                    f"column {left + j}, and {float(mirror[i, j]):g} opposite. Use (X + X.T) / 2."
                )


def numbered(xp: Any, groups: Array, count: int) -> Array:
    """int32 labels from 0, in the order in which the groups, which are below `count`, first come up."""
    places, first = xp.arange(len(groups), dtype=np.int32), xp.full(count, NOBODY, np.int32)
    xp.minimum.at(first, groups, places)
    leaders = first.take(groups)
    return (xp.cumsum(leaders == places, dtype=np.int32) - np.int32(1)).take(leaders)
