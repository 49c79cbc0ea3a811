"""Hundreds to tens of thousands of centres, beside faiss's e-means and SuperKMeans. The answer is inertia."""

import tracemalloc
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np

import gpuclust
from bench import data, embeddings
from bench.cases.judging import inertia_on
from bench.harness import OURS, Case, Contest

_E_MEANS = "faiss e-means"
_FLAT = "SuperKMeans"
_HIERARCHICAL = "SuperKMeans, hierarchical"
_PACKAGES = {_E_MEANS: "faiss", _FLAT: "superkmeans", _HIERARCHICAL: "superkmeans"}
_SETS: dict[str, Callable[[], np.ndarray]] = {
    "sentences": embeddings.sentences,
    "fashion": lambda: embeddings.fashion()[0],
}
_FEWEST_CENTRES = 8


def _e_means(X: np.ndarray, k: int) -> np.ndarray:
    from faiss.contrib.e_means import NumpyEmeans

    model = NumpyEmeans(X.shape[1], k)
    model.train(X)
    return model.centroids


def _super_kmeans(X: np.ndarray, k: int, hierarchical: bool) -> np.ndarray:
    from superkmeans import SuperKMeans

    return SuperKMeans(k, X.shape[1], hierarchical=hierarchical).train(X)


_PEERS: dict[str, Callable[[np.ndarray, int], np.ndarray]] = {
    _E_MEANS: _e_means,
    _FLAT: partial(_super_kmeans, hierarchical=False),
    _HIERARCHICAL: partial(_super_kmeans, hierarchical=True),
}


def _kmeans(X: Any, k: int) -> Any:
    return gpuclust.KMeans(k, random_state=0, device="cpu").fit(X).cluster_centers_


def _minibatch(X: Any, k: int, device: str = "cpu", **settings: Any) -> Any:
    model = gpuclust.MiniBatchKMeans(k, compute_labels=False, random_state=0, device=device, **settings)
    return model.fit(X).cluster_centers_


def _scaled(n: int, k: int, share: float) -> tuple[int, int]:
    """A share of the rows keeps the number of rows for each centre."""
    fewer = max(_FEWEST_CENTRES, int(k * share))
    return n * fewer // k, fewer


def on_real_rows(
    ours: Callable[[Any, int], Any], peers: list[str], load: Callable[[], np.ndarray], k: int, share: float
) -> Contest:
    X = load()
    n, k = _scaled(len(X), k, share)
    X = X[:n]
    contenders: dict[str, Any] = {OURS: partial(ours, X, k)}
    for name in peers:
        contenders[name] = partial(_PEERS[name], X, k) if find_spec(_PACKAGES[name]) else "not installed"
    return Contest(contenders, inertia_on(X))


def largest(share: float) -> Contest:
    """The aim is under two minutes, and 1 GB beyond X. No peer takes part."""
    n, k = _scaled(2_000_000, 65_536, share)
    X = data.blobs(np, n, 128, max(1, k // 64))

    def peak() -> str:
        tracemalloc.start()
        _minibatch(X, k)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return f"{most / 1e6:,.0f} MB beyond X"

    return Contest({OURS: partial(_minibatch, X, k)}, inertia_on(X, most_rows=2000), note=peak)


def on_the_gpu(share: float) -> Contest:
    """Rows of a 24-dimensional mixture, embedded in 128 columns. Like e-means, ours trains on all.

    The peer needs faiss and PyTorch.
    """
    import cupy

    n, k = _scaled(10_000_000, 16_384, share)
    X = data.blobs(cupy, n, 24, max(1, k // 16)) @ data.gaussian(cupy, 24, 128, k)

    def e_means() -> Any:
        import torch
        from faiss.contrib.e_means import Emeans

        centres, _ = Emeans(128, k).train(torch.from_dlpack(X))
        return cupy.from_dlpack(centres)

    peer = e_means if find_spec("faiss") and find_spec("torch") else "not installed"
    return Contest(
        {OURS: partial(_minibatch, X, k, "cuda", init_size=n), _E_MEANS: peer},
        inertia_on(X, most_rows=200_000),
    )


CASES = [
    *(
        Case(
            name=f"many-{job}-{name}-k{k}",
            device="cpu",
            prepare=partial(on_real_rows, ours, list(_PEERS), load, k),
            target=target,
            unranked=(_FLAT, _HIERARCHICAL),  # which stop at an inertia some percent higher
        )
        for job, ours, target in (("kmeans", _kmeans, 1.5), ("minibatch", _minibatch, 2))
        for name, load in _SETS.items()
        for k in (256, 1024, 4096)
    ),
    Case(
        name="many-minibatch-patches-k16384",
        device="cpu",
        prepare=partial(on_real_rows, _minibatch, [_E_MEANS], embeddings.patches, 16_384),
        target=10,
    ),
    Case(
        name="many-one-pass-patches-k16384",
        device="cpu",
        prepare=partial(
            on_real_rows, partial(_minibatch, max_iter=1), [_HIERARCHICAL], embeddings.patches, 16_384
        ),
        target=1,
    ),
    Case(name="many-minibatch-2Mx128-k65536", device="cpu", prepare=largest),
    Case(name="cuda-many-minibatch-10Mx128-k16384", device="cuda", prepare=on_the_gpu, target=2),
]
