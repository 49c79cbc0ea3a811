"""A model's state as JSON and a list of arrays, and back.

JSON's own values stand for themselves. Anything else is an object of one key, which names its kind.
"""

import datetime
import math
import os
from collections.abc import Callable
from enum import Enum
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.base import BaseEstimator

from gpuclust.backend.protocol import on_host
from gpuclust.data.arrays import as_array, holding_gpu
from gpuclust.persist import records

_COLLECTIONS: dict[str, Any] = {"tuple": tuple, "set": set, "frozenset": frozenset}
_GENERATORS = {
    kind.__name__: kind
    for kind in (np.random.PCG64, np.random.PCG64DXSM, np.random.MT19937, np.random.Philox, np.random.SFC64)
}


def encode(value: Any, arrays: list[np.ndarray], where: str = "model") -> Any:
    """`value` as JSON. Its arrays are added to `arrays`."""

    def each(values: Any) -> list[Any]:
        return [encode(item, arrays, where) for item in values]

    def by_name(fields: records.Fields | None) -> Any:
        return fields and {key: encode(item, arrays, f"{where}.{key}") for key, item in fields.items()}

    if name := records.name_of(value):
        if isinstance(value, Enum):
            return {"member": [name, value.name]}
        if isinstance(value, BaseEstimator):
            parts = records.parts_of(value)._asdict()
            return {"estimator": [name, {part: by_name(fields) for part, fields in parts.items()}]}
        return {"object": [name, by_name(records.fields_of(value))]}
    if isinstance(value, np.generic) and value.dtype.kind in "biufUMm":
        is_time = value.dtype.kind in "Mm"
        item = int(value.view("i8")) if is_time else value.item()
        return {"scalar": [value.dtype.str, encode(item, arrays)]}
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, list | range):
        return each(value)
    if type(value) in _COLLECTIONS.values():
        return {type(value).__name__: each(value)}
    if isinstance(value, dict):
        return {"dict": [each(pair) for pair in value.items()]}
    if isinstance(value, datetime.date):
        return {"datetime" if isinstance(value, datetime.datetime) else "date": value.isoformat()}
    if isinstance(value, np.random.RandomState):
        return {"RandomState": encode(value.get_state(legacy=False), arrays)}
    if isinstance(value, np.random.Generator):
        return {"Generator": encode(value.bit_generator.state, arrays)}
    if scipy.sparse.issparse(value):
        cells = value.tocoo()
        return {"sparse": each([cells.data, cells.row, cells.col, cells.shape])}
    if hasattr(value, "to_dict") and getattr(value, "ndim", 0) == 1:  # a pandas Series of weights by column
        return encode(value.to_dict(), arrays, where)
    if hasattr(value, "__array__") or holding_gpu(value) is not None:
        array = on_host(as_array(value))
        if array.dtype.kind in "OT":
            return {"objects": [list(array.shape), each(array.ravel().tolist())]}
        for at, kept in enumerate(arrays):
            if kept is array:
                return {"array": at}
        arrays.append(array)
        return {"array": len(arrays) - 1}
    advice = " Set that parameter to None or a name first." if callable(value) else ""
    raise TypeError(f"{where} is a {type(value).__name__}, which cannot be saved.{advice}")


def decode(
    value: Any, arrays: list[np.ndarray], build: Callable[[str, records.Fields], Any] = records.record_from
) -> Any:
    """The value that `encode` gave this JSON for. `build` makes a record from its name and fields.

    It runs no code but the constructors of the classes that a file can name.
    """

    def by_name(fields: records.Fields | None) -> Any:
        return fields and {key: decode(item, arrays, build) for key, item in fields.items()}

    if isinstance(value, list):
        return [decode(item, arrays, build) for item in value]
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    if kind == "object":
        return build(content[0], by_name(content[1]))
    if kind == "estimator":
        parts = records.EstimatorParts(**{part: by_name(fields) for part, fields in content[1].items()})
        return records.estimator_from(content[0], parts)
    content = decode(content, arrays, build)
    match kind:
        case "array":
            return arrays[content]
        case "objects":
            return np.fromiter(content[1], object, len(content[1])).reshape(content[0])
        case "sparse":
            return scipy.sparse.coo_array((content[0], (content[1], content[2])), content[3]).tocsr()
        case "member":
            return records.class_named(content[0])[content[1]]
        case "scalar":
            return np.array(content[1], content[0])[()]
        case "float":
            return float(content)
        case "dict":
            return dict(content)
        case "date" | "datetime":
            return getattr(datetime, kind).fromisoformat(content)
        case "RandomState":
            legacy = np.random.RandomState(_GENERATORS[content["bit_generator"]]())
            legacy.set_state(content)
            return legacy
        case "Generator":
            bits = _GENERATORS[content["bit_generator"]]()
            bits.state = content
            return np.random.Generator(bits)
    return _COLLECTIONS[kind](content)
