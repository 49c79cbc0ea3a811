"""Choosing k, beside a scikit-learn loop of fit and silhouette."""

from functools import partial

import numpy as np
import sklearn.cluster
import sklearn.metrics

import gpuclust
from bench import data
from bench.cases.judging import short
from bench.harness import OURS, Case, Contest

KS = range(2, 21)
TRUE_K = 8


def _scikit_learn_loop(X: np.ndarray) -> int:
    def silhouette(k: int) -> float:
        return sklearn.metrics.silhouette_score(X, sklearn.cluster.KMeans(k, random_state=0).fit_predict(X))

    return max(KS, key=silhouette)


def sweep(device: str, sample_size: str | None, n: int, d: int, share: float) -> Contest:
    """The answer is the best k. gpuclust also judges if it is clear. Every contender takes host rows."""
    X = data.blobs(np, max(int(n * share), 200), d, TRUE_K)
    contenders = {
        OURS: lambda: gpuclust.choose_k(X, KS, random_state=0, sample_size=sample_size, device=device).best_k,
        "scikit-learn": partial(_scikit_learn_loop, X) if n <= 50_000 else "too slow at this size",
    }
    return Contest(contenders, float)


def _case(device: str, sample_size: str | None, n: int, d: int, target: float | None = None) -> Case:
    name = f"choose-k-{'sampled' if sample_size else 'exact'}-{short(n)}x{d}"
    return Case(name, device, partial(sweep, device, sample_size, n, d), target)


CASES = [
    _case("cpu", "auto", 50_000, 16, 10),
    _case("cpu", None, 50_000, 16),
    _case("cpu", "auto", 20_000, 384),
    _case("cpu", "auto", 5_000_000, 8),
    _case("cuda", "auto", 1_000_000, 16),
]
