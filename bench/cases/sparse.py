"""Sparse rows: k-means, distance matrices and the silhouette, beside scikit-learn."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import sklearn.cluster
import sklearn.metrics
from scipy.sparse import csr_matrix
from sklearn.preprocessing import normalize

import gpuclust
from bench import data
from bench.cases.judging import short
from bench.harness import OURS, Case, Contest

COLUMNS, VALUES_A_ROW, K, ITERATIONS = 50_000, 100, 50, 20
_OWN_SHARE = 0.3  # of a document's terms, which come from its topic

Terms = Callable[[np.random.Generator, tuple[int, int]], np.ndarray]


def random(stream: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
    return stream.integers(COLUMNS, size=shape)


def topics(stream: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
    """Terms under Zipf's law, less the commonest. Each of K topics ranks them in an order of its own."""
    ranks = (20 * (COLUMNS / 20) ** stream.random(shape)).astype(int) - 20
    orders = np.stack([stream.permutation(COLUMNS) for _ in range(K + 1)])
    topic = stream.integers(K, size=(shape[0], 1))
    return orders[np.where(stream.random(shape) < _OWN_SHARE, topic, K), ranks]


def _rows(terms: Terms, n: int, share: float) -> csr_matrix:
    """float32 rows of unit length. A term that is drawn twice counts double."""
    stream, n = np.random.default_rng(0), max(int(n * share), 4 * K)
    columns = terms(stream, (n, VALUES_A_ROW)).ravel()
    values = 0.5 + stream.random(len(columns), np.float32)
    X = csr_matrix((values, columns, np.arange(n + 1) * VALUES_A_ROW), shape=(n, COLUMNS))
    X.sum_duplicates()
    return normalize(X)


def _placed(X: csr_matrix, device: str) -> Any:
    if device == "cpu":
        return X
    import cupyx.scipy.sparse

    return cupyx.scipy.sparse.csr_matrix(X)


def _inertia(X: csr_matrix, model: Any) -> float:
    centres = data.host(model.cluster_centers_).astype(np.float64)
    return float((1 + np.square(centres).sum(axis=1) - 2 * (X @ centres.T)).min(axis=1).sum())


def kmeans(device: str, terms: Terms, default: bool, n: int, share: float) -> Contest:
    """The default fit, or iterations from one start that end early only if no label changes."""
    X = _rows(terms, n, share)
    # Rows as centres would tie, and ties fall differently in the two libraries.
    start = np.concatenate([np.asarray(X[group : 100 * K : K].mean(axis=0)) for group in range(K)])
    options = (
        {"random_state": 0} if default else {"init": start, "n_init": 1, "max_iter": ITERATIONS, "tol": 0}
    )
    contenders = {
        OURS: partial(gpuclust.KMeans(K, device=device, **options).fit, _placed(X, device)),
        "scikit-learn": partial(sklearn.cluster.KMeans(K, **options).fit, X),
    }
    return Contest(contenders, partial(_inertia, X))


def matrix(device: str, metric: str, n: int, share: float) -> Contest:
    X = _rows(topics, n, share)
    contenders = {
        OURS: partial(gpuclust.pairwise_distances, _placed(X, device), metric=metric, device=device)
    }
    if device == "cpu":
        contenders["scikit-learn"] = partial(sklearn.metrics.pairwise_distances, X, metric=metric)
    return Contest(contenders, lambda found: float(data.host(found[-50:]).mean(dtype=np.float64)))


def silhouette(device: str, metric: str, n: int, share: float) -> Contest:
    X = _rows(topics, n, share)
    labels = gpuclust.KMeans(K, metric="cosine", refine=False, random_state=0, device=device).fit(X).labels_
    contenders = {
        OURS: partial(gpuclust.silhouette_score, _placed(X, device), labels, metric=metric, device=device)
    }
    if device == "cpu":
        contenders["scikit-learn"] = partial(sklearn.metrics.silhouette_score, X, labels, metric=metric)
    return Contest(contenders, float)


CASES = [
    *(
        Case(
            f"sparse-{name}-{terms.__name__}-100kx50k-k{K}",
            device,
            partial(kmeans, device, terms, default, 100_000),
            2,
        )
        for device in ("cpu", "cuda")
        for name, default in (("lloyd", False), ("fit", True))
        for terms in (random, topics)
    ),
    *(
        Case(f"sparse-{name}-{metric}-{short(n)}x50k", device, partial(job, device, metric, n))
        for name, job, device, n in (
            ("pairs", matrix, "cpu", 8000),
            ("silhouette", silhouette, "cpu", 20_000),
            ("pairs", matrix, "cuda", 50_000),
            ("silhouette", silhouette, "cuda", 200_000),
        )
        for metric in ("euclidean", "cosine")
    ),
]
