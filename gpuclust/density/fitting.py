"""What the density estimators share."""

import math
from numbers import Real
from typing import Any

import numpy as np

from gpuclust import parameters
from gpuclust.backend.families.neighbours import NOBODY
from gpuclust.backend.protocol import Array
from gpuclust.errors import Parameter, ParameterError

NOISE = -1


def positive(name: str, value: Any, hint: str = "") -> float:
    """The parameter as a float above 0, which may be infinite. `hint` ends the refusal."""
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) <= math.inf:
        raise ParameterError(
            name,
            "{name} must be a positive number, not {value!r}.{hint}",
            name=Parameter(name),
            value=value,
            hint=hint,
        )
    return float(value)


def accept_switches(algorithm: Any, leaf_size: Any) -> None:
    """scikit-learn's tuning switches cannot change the answer, so they are only checked."""
    parameters.one_of("algorithm", algorithm, ("auto", "brute", "kd_tree", "ball_tree"))
    parameters.whole("leaf_size", leaf_size)


def numbered(xp: Any, groups: Array, count: int) -> Array:
    """int32 labels from 0, in the order in which the groups, which are below `count`, first come up."""
    places = xp.arange(len(groups), dtype=np.int32)
    first = xp.full(count, NOBODY, np.int32)
    xp.minimum.at(first, groups, places)
    leaders = first.take(groups)
    return (xp.cumsum(leaders == places, dtype=np.int32) - np.int32(1)).take(leaders)
