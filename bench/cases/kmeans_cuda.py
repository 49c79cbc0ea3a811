"""k-means on the GPU, with input and output on the device, beside FlashLib and plain CuPy."""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any

import gpuclust
from bench import data
from bench.cases.judging import inertia_on, short
from bench.harness import OURS, Case, Contest

SHAPES = [(10_000_000, 16, 16), (4_000_000, 32, 64), (1_000_000, 128, 1024), (1_000_000, 768, 1024)]
ITERATIONS = 25
_JUDGED_ROWS, _FEWEST_ROWS = 50_000, 160
_HALF = "FlashLib float16"  # rounds the input, so it solves another problem


def _rows(make: Callable[..., Any], n: int, d: int, k: int, seed: int = 0) -> Any:
    import cupy

    return make(cupy, n, d, k, seed)


def _at_share(prepare: Callable[..., Contest], n: int, d: int, k: int, share: float) -> Contest:
    """Where a share leaves under two rows for each centre, there are fewer centres too."""
    n = max(int(n * share), _FEWEST_ROWS)
    return prepare(n, d, min(k, n // 2))


def _flashlib(X: Any, start: Any, half: bool = False) -> Callable[[], Any] | str:
    if not (find_spec("flashlib") and find_spec("torch")):
        return "not installed"
    import torch
    from flashlib import flash_kmeans

    X, start = (torch.from_dlpack(a).to(torch.float16 if half else torch.float32) for a in (X, start))
    options = {"max_iters": ITERATIONS, "tol": 0.0, "backend": "triton"}
    return lambda: flash_kmeans(X, start.shape[-2], init_centroids=start.clone(), **options)[1]


def _array_lloyd(X: Any, centres: Any) -> Any:
    """Lloyd's loop as one would first write it in CuPy."""
    import cupy

    for _ in range(ITERATIONS):
        scores = X @ (-2 * centres.T)
        scores += (centres * centres).sum(axis=1)
        labels, sums = scores.argmin(axis=1), cupy.zeros_like(centres)
        cupy.add.at(sums, labels, X)
        counts = cupy.bincount(labels, minlength=len(centres))[:, None].astype(X.dtype)
        centres = cupy.where(counts > 0, sums / cupy.maximum(counts, 1), centres)
    return centres


def _ours(X: Any, start: Any) -> gpuclust.KMeans:
    return gpuclust.KMeans(len(start), init=start, max_iter=ITERATIONS, tol=0, device="cuda").fit(X)


def lloyd(make: Callable[..., Any], n: int, d: int, k: int) -> Contest:
    X = _rows(make, n, d, k)
    start = X[:k].copy()
    contenders = {
        OURS: lambda: _ours(X, start).cluster_centers_,
        "FlashLib": _flashlib(X, start),
        _HALF: _flashlib(X, start, half=True),
        "CuPy": partial(_array_lloyd, X, start),
    }
    passes = _ours(X, start).n_iter_
    work = {"bytes_moved": passes * X.nbytes} if k <= 64 else {"matrix_flops": passes * 2 * X.size * k}
    return Contest(contenders, inertia_on(X, _JUDGED_ROWS), **work)


def restarts(n: int, d: int, k: int) -> Contest:
    X = _rows(data.blobs, n, d, k)
    model = partial(
        gpuclust.KMeans, k, init="random", refine=False, max_iter=ITERATIONS, tol=0, device="cuda"
    )

    def one_by_one() -> Any:
        fits = (model(n_init=1, random_state=seed).fit(X) for seed in range(10))
        return min(fits, key=lambda fit: fit.inertia_).cluster_centers_

    contenders = {
        OURS: lambda: model(n_init=10, random_state=0).fit(X).cluster_centers_,
        "ten fits": one_by_one,
    }
    return Contest(contenders, inertia_on(X, _JUDGED_ROWS))


def batch(b: int, n: int, d: int, k: int) -> Contest:
    import cupy

    X = cupy.stack([_rows(data.blobs, n, d, k, seed) for seed in range(b)])
    start, judge = X[:, :k].copy(), inertia_on(X[0], _JUDGED_ROWS)
    contenders = {
        OURS: lambda: gpuclust.kmeans_batch(X, k, init=start, max_iter=ITERATIONS, tol=0, device="cuda")[0],
        "FlashLib": _flashlib(X, start),
        _HALF: _flashlib(X, start, half=True),
    }
    return Contest(contenders, lambda centres: judge(centres[0]))


def default_start(n: int, d: int, k: int) -> Contest:
    """Sampling, seeding and a single iteration, beside 25 iterations. The answers are not meant to agree."""
    X = _rows(data.blobs, n, d, k)
    model = gpuclust.KMeans(k, refine=False, max_iter=1, random_state=0, device="cuda")
    contenders = {
        OURS: lambda: model.fit(X).cluster_centers_,
        "25 iterations": lambda: _ours(X, X[:k]).cluster_centers_,
    }
    return Contest(contenders, inertia_on(X, _JUDGED_ROWS))


def default_fit(n: int, d: int, k: int) -> Contest:
    X = _rows(data.blobs, n, d, k)
    model = gpuclust.KMeans(k, random_state=0, device="cuda")
    return Contest({OURS: lambda: model.fit(X).cluster_centers_}, inertia_on(X, _JUDGED_ROWS))


def _case(
    job: str, prepare: Callable[..., Contest], shape: tuple[int, int, int], target: float | None = None
) -> Case:
    n, d, k = shape
    unranked = (_HALF, "CuPy")  # the targets are set against FlashLib
    return Case(f"{job}-{short(n)}x{d}-k{k}", "cuda", partial(_at_share, prepare, n, d, k), target, unranked)


CASES = [
    *(_case("lloyd-blobs", partial(lloyd, data.blobs), shape, 2) for shape in SHAPES),
    *(_case("lloyd-gaussian", partial(lloyd, data.gaussian), shape, 2) for shape in SHAPES),
    _case("restarts", restarts, SHAPES[0], 1.5),
    _case("start", default_start, SHAPES[2], 1),
    _case("batch-32", partial(batch, 32), (131_072, 128, 1024), 1),
    *(_case("fit-blobs", default_fit, shape) for shape in SHAPES),
]
