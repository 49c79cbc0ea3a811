"""A model's state as JSON and a list of arrays, and back.

JSON's own values stand for themselves. Anything else is an object of one key, which names its kind.
"""

import dataclasses
import datetime
import math
import os
from enum import Enum
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.base import BaseEstimator

from gpuclust.backend.protocol import on_host
from gpuclust.data.arrays import as_array, holding_gpu

# The only classes that a file can name. The keys and each class's fields are part of the format.
CLASSES = {
    "AgglomerativeClustering": "hierarchy.estimators:AgglomerativeClustering",
    "DBSCAN": "density.dbscan:DBSCAN",
    "DivisiveClustering": "hierarchy.estimators:DivisiveClustering",
    "GaussianMixture": "mixture.gaussian:GaussianMixture",
    "Gower": "distance.gower:Gower",
    "HDBSCAN": "density.hdbscan:HDBSCAN",
    "KMeans": "centroid.kmeans:KMeans",
    "KMedoids": "centroid.medoids.estimator:KMedoids",
    "MiniBatchKMeans": "centroid.minibatch.estimator:MiniBatchKMeans",
    "Pipeline": "workflow.pipeline:Pipeline",
    "TableEncoder": "frames.encoding:TableEncoder",
    "ColumnType": "frames.columns:ColumnType",
    "Formula": "backend.protocol:Formula",
    "Geometry": "centroid.dataset:Geometry",
    "Kind": "frames.columns:Kind",
    "Metric": "distance.space:Metric",
    "Schema": "frames.columns:Schema",
    "ScaledColumn": "frames.encoding:_Scaled",
    "OneHotColumn": "frames.encoding:_OneHot",
}
_NAMES = {f"gpuclust.{place}": name for name, place in CLASSES.items()}
_COLLECTIONS: dict[str, Any] = {"tuple": tuple, "set": set, "frozenset": frozenset}
_GENERATORS = {
    kind.__name__: kind
    for kind in (np.random.PCG64, np.random.PCG64DXSM, np.random.MT19937, np.random.Philox, np.random.SFC64)
}


@cache
def _class(name: str) -> Any:
    module, _, attribute = CLASSES[name].partition(":")
    return getattr(import_module(f"gpuclust.{module}"), attribute)


def encode(value: Any, arrays: list[np.ndarray], where: str = "model") -> Any:
    """`value` as JSON. Its arrays are added to `arrays`."""

    def each(values: Any) -> list[Any]:
        return [encode(item, arrays, where) for item in values]

    if name := _NAMES.get(f"{type(value).__module__}:{type(value).__qualname__}"):
        if isinstance(value, Enum):
            return {"member": [name, value.name]}
        state = value._asdict() if hasattr(value, "_asdict") else vars(value)
        if dataclasses.is_dataclass(value):
            state = {field.name: state[field.name] for field in dataclasses.fields(value)}
        return {
            "object": [name, {key: encode(item, arrays, f"{where}.{key}") for key, item in state.items()}]
        }
    if isinstance(value, np.generic) and value.dtype.kind in "biufUMm":
        return {
            "scalar": [
                value.dtype.str,
                encode(value.item() if value.dtype.kind in "biufU" else int(value.view("i8")), arrays),
            ]
        }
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
        at = next((i for i, kept in enumerate(arrays) if kept is array), len(arrays))
        arrays[at : at + 1] = [array]
        return {"array": at}
    advice = " Set that parameter to None or a name first." if callable(value) else ""
    raise TypeError(f"{where} is a {type(value).__name__}, which cannot be saved.{advice}")


def decode(value: Any, arrays: list[np.ndarray]) -> Any:
    """The reverse of `encode`. It runs no code but the constructors of plain records."""
    if isinstance(value, list):
        return [decode(item, arrays) for item in value]
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    if kind == "object":
        return _rebuilt(_class(content[0]), {key: decode(item, arrays) for key, item in content[1].items()})
    content = decode(content, arrays)
    match kind:
        case "array":
            return arrays[content]
        case "objects":
            return np.fromiter(content[1], object, len(content[1])).reshape(content[0])
        case "sparse":
            return scipy.sparse.coo_array((content[0], (content[1], content[2])), content[3]).tocsr()
        case "member":
            return _class(content[0])[content[1]]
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


def _rebuilt(kind: Any, state: dict[str, Any]) -> Any:
    if not issubclass(kind, BaseEstimator):
        return kind(**state)
    estimator = kind()  # a parameter that is newer than the file keeps its default
    vars(estimator).update(state)
    if str(state.get("device")).startswith("cuda"):  # this machine may lack that GPU
        estimator.device = "auto"
    return estimator
