"""Mini-batch k-means at default settings, labels included. The answer is the inertia of all rows."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import sklearn.cluster

import gpuclust
from bench import data
from bench.cases.judging import short
from bench.harness import OURS, Case, Contest

_LLOYD = "gpuclust KMeans"
_FEWEST_ROWS = 160


def _rows(xp: Any, make: Callable[..., Any], shape: tuple[int, int, int], share: float) -> tuple[Any, int]:
    """A share of the rows keeps the number of rows for each centre."""
    n, d, k = shape
    k = max(min(k, 8), int(k * share))
    return make(xp, max(int(n * share), _FEWEST_ROWS), d, k), k


def fit(make: Callable[..., Any], shape: tuple[int, int, int], share: float) -> Contest:
    X, k = _rows(np, make, shape, share)
    contenders = {
        OURS: lambda: gpuclust.MiniBatchKMeans(k, random_state=0, device="cpu").fit(X).inertia_,
        "scikit-learn": lambda: sklearn.cluster.MiniBatchKMeans(k, random_state=0).fit(X).inertia_,
    }
    return Contest(dict(contenders), float)


def stream(make: Callable[..., Any], shape: tuple[int, int, int], share: float) -> Contest:
    """One pass of `partial_fit`, in batches of four rows for each centre."""
    X, k = _rows(np, make, shape, share)

    def fed(model: Any) -> Any:
        for start in range(0, len(X), 4 * k):
            model.partial_fit(X[start : start + 4 * k])
        return model

    contenders = {
        OURS: lambda: fed(gpuclust.MiniBatchKMeans(k, random_state=0, device="cpu")),
        "scikit-learn": lambda: fed(sklearn.cluster.MiniBatchKMeans(k, random_state=0)),
    }
    return Contest(dict(contenders), lambda model: -float(model.score(X)))


def on_the_gpu(make: Callable[..., Any], shape: tuple[int, int, int], share: float) -> Contest:
    import cupy

    X, k = _rows(cupy, make, shape, share)
    settings: dict[str, Any] = {"random_state": 0, "device": "cuda"}
    contenders = {
        OURS: lambda: gpuclust.MiniBatchKMeans(k, **settings).fit(X).inertia_,
        _LLOYD: lambda: gpuclust.KMeans(k, max_iter=25, refine=False, **settings).fit(X).inertia_,
    }
    return Contest(dict(contenders), float)


def _cases(
    job: str, device: str, prepare: Callable[..., Contest], shape: tuple[int, int, int],
    target: float | None = None,
) -> list[Case]:  # fmt: skip
    n, d, k = shape
    return [
        Case(f"{job}-{make.__name__}-{short(n)}x{d}-k{k}", device, partial(prepare, make, shape), target)
        for make in (data.blobs, data.gaussian)
    ]


CASES = [
    *_cases("minibatch", "cpu", fit, (1_000_000, 64, 1024), 2),
    *_cases("minibatch", "cpu", fit, (1_000_000, 64, 5000)),
    *_cases("minibatch", "cpu", fit, (10_000, 10, 8)),
    *_cases("partial-fit", "cpu", stream, (200_000, 64, 256)),
    *_cases("cuda-minibatch", "cuda", on_the_gpu, (10_000_000, 128, 16_384)),
]
