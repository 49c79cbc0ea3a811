"""Checks on parameters, with messages that name the parameter."""

import math
import re
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np

from gpuclust.errors import Parameter, ParameterError

_SIZE = re.compile(r"([0-9]+\.?[0-9]*(?:e[0-9]{1,2})?|\.[0-9]+) *(?:([kmgt])(i)?)?b?")
_LEAST_BYTES = 1000  # less is surely a size whose unit was left out


def refusal(name: str, wanted: str, value: Any, subject: str | None = None) -> ParameterError:
    """The error for a value that is not as `wanted`. A `subject` stands in the place of `name`."""
    return ParameterError(
        name,
        "{subject} must be {wanted}, not {value!r}.",
        subject=subject or Parameter(name),
        wanted=wanted,
        value=value,
    )


def whole(name: str, value: Any, least: int = 1, subject: str | None = None) -> int:
    """The parameter as an int of at least `least`. A bool is refused."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise refusal(name, f"an integer of at least {least}", value, subject)
    return int(value)


def non_negative(name: str, value: Any, subject: str | None = None) -> float:
    """The parameter as a finite float of at least 0."""
    if not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise refusal(name, "a finite number of at least 0", value, subject)
    return float(value)


def one_of(name: str, value: Any, choices: Collection[Any], subject: str | None = None) -> Any:
    """The parameter, if it is a string or a bool among `choices`."""
    if not isinstance(value, str | bool | np.bool_) or value not in choices:
        raise refusal(name, f"one of {', '.join(map(repr, choices))}", value, subject)
    return value


def byte_count(name: str, value: Any) -> int | None:
    """None, a number of bytes, or a size such as "512MB" or "1.5 GiB"."""
    if value is None:
        return None
    size = value if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    found = _SIZE.fullmatch(value.strip().lower()) if isinstance(value, str) else None
    if found:
        number, prefix, binary = found.groups()
        base = 1024 if binary else 1000
        size = float(number) * base ** " kmgt".index(prefix or " ")
    if not _LEAST_BYTES <= float(size) < math.inf:
        raise refusal(name, "a size of at least 1kB, such as '512MB' or '2GiB'", value)
    return int(float(size))


def seed_from(random_state: Any) -> int:
    """One integer from which every random stream of a fit derives."""
    if isinstance(random_state, Integral):
        return whole("random_state", random_state, 0)
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**32))
    if not (
        random_state is None or random_state is np.random or isinstance(random_state, np.random.RandomState)
    ):
        raise refusal("random_state", "None, an integer, a RandomState or a Generator", random_state)
    return int((random_state or np.random).randint(2**32, dtype=np.int64))
