"""Checks on parameters, with messages that name the parameter."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils import check_random_state


def whole(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be an integer of at least {least}, not {value!r}.")
    return int(value)


def non_negative(name: str, value: Any) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise ValueError(f"{name} must be a finite number of at least 0, not {value!r}.")
    return float(value)


def one_of(name: str, value: Any, choices: Collection[Any]) -> Any:
    if not isinstance(value, str | bool | np.bool_) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
    return value


def seed_from(random_state: Any) -> int:
    """One integer from which every random stream of a fit derives."""
    if isinstance(random_state, Integral):
        return whole("random_state", random_state, 0)
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**32))
    if not (
        random_state is None or random_state is np.random or isinstance(random_state, np.random.RandomState)
    ):
        raise ValueError(
            f"random_state must be None, an integer, a RandomState or a Generator, not {random_state!r}."
        )
    return int(check_random_state(random_state).randint(2**32, dtype=np.int64))
