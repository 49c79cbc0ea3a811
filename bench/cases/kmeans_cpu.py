"""k-means on the CPU, beside scikit-learn and faiss."""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import sklearn.cluster

import gpuclust
from bench import data
from bench.cases.judging import inertia_on, short
from bench.harness import OURS, Case, Contest

SHAPES = [(1_000_000, 2, 100), (1_000_000, 16, 64), (200_000, 128, 256), (50_000, 768, 256)]
ITERATIONS = 20


def _rows(make: Callable[..., np.ndarray], n: int, d: int, k: int, share: float) -> np.ndarray:
    return make(np, max(int(n * share), min(n, 4 * k)), d, k)


def _faiss_lloyd(X: np.ndarray, start: np.ndarray) -> np.ndarray:
    import faiss

    model = faiss.Kmeans(
        X.shape[1], len(start), niter=ITERATIONS, max_points_per_centroid=len(X), min_points_per_centroid=1
    )
    model.train(X, init_centroids=start)
    return model.centroids


def lloyd(make: Callable[..., np.ndarray], n: int, d: int, k: int, share: float) -> Contest:
    """Iterations from the first k rows. Every contender but faiss stops early if no label changes."""
    X = _rows(make, n, d, k, share)
    given = {"init": X[:k].copy(), "n_init": 1, "max_iter": ITERATIONS, "tol": 0}
    contenders = {
        OURS: lambda: gpuclust.KMeans(k, device="cpu", **given).fit(X).cluster_centers_,
        "scikit-learn": lambda: sklearn.cluster.KMeans(k, **given).fit(X).cluster_centers_,
        "faiss": partial(_faiss_lloyd, X, given["init"]) if find_spec("faiss") else "not installed",
    }
    return Contest(contenders, inertia_on(X))


def default_fit(make: Callable[..., np.ndarray], n: int, d: int, k: int, share: float) -> Contest:
    X = _rows(make, n, d, k, share)
    contenders = {
        OURS: lambda: gpuclust.KMeans(k, random_state=0, device="cpu").fit(X).cluster_centers_,
        "scikit-learn": lambda: sklearn.cluster.KMeans(k, random_state=0).fit(X).cluster_centers_,
    }
    return Contest(contenders, inertia_on(X))


def method(name: str, n: int, d: int, k: int, share: float) -> Contest:
    """A method of two models that have the same centres."""
    X = _rows(data.blobs, n, d, k, share)
    given: dict[str, Any] = {"init": X[:k].copy(), "n_init": 1, "max_iter": 1}
    ours, theirs = (
        gpuclust.KMeans(k, device="cpu", **given).fit(X[:k]),
        sklearn.cluster.KMeans(k, **given).fit(X[:k]),
    )
    contenders = {OURS: partial(getattr(ours, name), X), "scikit-learn": partial(getattr(theirs, name), X)}
    return Contest(contenders, lambda answer: float(np.mean(answer, dtype=np.float64)))


def seeding(n: int, d: int, k: int, share: float) -> Contest:
    X = _rows(data.blobs, n, d, k, share)
    contenders = {
        OURS: lambda: gpuclust.kmeans_plusplus(X, k, random_state=0, device="cpu")[0],
        "scikit-learn": lambda: sklearn.cluster.kmeans_plusplus(X, k, random_state=0)[0],
    }
    return Contest(contenders, inertia_on(X))


def _case(
    job: str, prepare: Callable[..., Contest], shape: tuple[int, int, int], target: float | None = None
) -> Case:
    n, d, k = shape
    return Case(f"{job}-{short(n)}x{d}-k{k}", "cpu", partial(prepare, n, d, k), target)


CASES = [
    *(_case("lloyd-blobs", partial(lloyd, data.blobs), shape, 2) for shape in SHAPES),
    *(_case("lloyd-gaussian", partial(lloyd, data.gaussian), s, 1 if s[1] == 768 else 1.3) for s in SHAPES),
    *(_case("fit-blobs", partial(default_fit, data.blobs), shape, 3) for shape in SHAPES),
    *(_case("fit-gaussian", partial(default_fit, data.gaussian), shape) for shape in SHAPES),
    *(
        _case("fit-blobs", partial(default_fit, data.blobs), s)
        for s in [(300, 4, 8), (10_000, 10, 8), (30_000, 37, 20)]
    ),
    *(
        _case(name, partial(method, name), shape)
        for name in ("predict", "transform")
        for shape in SHAPES[1:3]
    ),
    *(_case("plusplus", seeding, shape) for shape in SHAPES[1:3]),
]
