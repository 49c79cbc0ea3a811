"""Hierarchies, beside fastcluster, scikit-learn and cuhc."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
import sklearn.cluster

import gpuclust
from bench import data
from bench.cases.judging import short
from bench.harness import OURS, Case, Contest

_VECTOR_METHODS = "single", "ward", "centroid"
_MOST_PEER_ROWS = 50_000  # the CPU peers are quadratic


def _mean_height(Z: Any) -> float:
    return float(data.host(Z)[:, 2].mean())


def _peer(package: str, function: str, X: np.ndarray, method: str) -> Callable[[], Any] | str:
    if not find_spec(package):
        return "not installed"
    return lambda: getattr(import_module(package), function)(X, method=method)


def agglomerative(device: str, method: str, make: Any, n: int, d: int, share: float) -> Contest:
    """Everyone takes host rows, as cuhc must."""
    X = make(np, max(int(n * share), 50), d, 10)
    contenders: dict[str, Any] = {OURS: partial(gpuclust.linkage, X, method, device=device)}
    if device != "cpu":
        contenders["cuhc"] = _peer("cuhc", "linkage", X, method)
    elif n <= _MOST_PEER_ROWS:
        wide = X.astype(np.float64)
        contenders["fastcluster"] = _peer("fastcluster", "linkage", wide, method)
        if method in _VECTOR_METHODS:
            contenders["fastcluster (vector)"] = _peer("fastcluster", "linkage_vector", wide, method)
    return Contest(contenders, _mean_height)


def diana(device: str, n: int, d: int, share: float) -> Contest:
    X, model = data.gaussian(np, max(int(n * share), 50), d, 1), gpuclust.DivisiveClustering(device=device)
    return Contest({OURS: lambda: model.fit(X).linkage_matrix_}, _mean_height)


def bisecting(device: str, n: int, d: int, share: float) -> Contest:
    """scikit-learn stops at k clusters, where gpuclust builds the whole tree."""
    X, k = data.blobs(np, max(int(n * share), 100), d, 64), 64
    ours = gpuclust.DivisiveClustering(k, method="bisecting", random_state=0, device=device)
    contenders = {OURS: partial(ours.fit_predict, X)}
    if device == "cpu":
        contenders["scikit-learn"] = partial(
            sklearn.cluster.BisectingKMeans(k, random_state=0).fit_predict, X
        )
    return Contest(
        contenders,
        lambda labels: sum(
            X[labels == c].var(axis=0, dtype=float).sum() * (labels == c).mean() for c in range(k)
        ),
    )


def far_apart(xp: Any, n: int, d: int, k: int) -> np.ndarray:
    """Two groups 1e9 apart, which should take no longer than one."""
    X = data.gaussian(xp, n, d, k).astype(np.float64)
    X[::2] += 1e9
    return X


def _case(
    device: str, method: str, n: int, d: int, target: float | None = None, make: Any = data.blobs
) -> Case:
    name = f"linkage-{method}-{short(n)}x{d}-{make.__name__}"
    return Case(name, device, partial(agglomerative, device, method, make, n, d), target)


CASES = [
    *(
        _case("cpu", method, 15_000, 16, 4 if method == "ward" else 2, make)
        for method in ("single", "complete", "average", "centroid", "ward")
        for make in (data.blobs, data.gaussian)
    ),
    _case("cpu", "ward", 1_000_000, 2),
    _case("cpu", "ward", 40_000, 3, make=far_apart),
    Case("diana-4kx16", "cpu", partial(diana, "cpu", 4000, 16)),
    Case("bisecting-1Mx16", "cpu", partial(bisecting, "cpu", 1_000_000, 16), unranked=("scikit-learn",)),
    *(
        _case("cuda", *job, make)
        for job in (
            ("ward", 100_000, 32, 2),
            ("single", 1_000_000, 8, 2),
            ("average", 50_000, 32, 5),
            ("complete", 50_000, 32, 5),
        )
        for make in (data.blobs, data.gaussian)
    ),
    Case("diana-20kx16", "cuda", partial(diana, "cuda", 20_000, 16)),
    Case("bisecting-4Mx16", "cuda", partial(bisecting, "cuda", 4_000_000, 16)),
]
