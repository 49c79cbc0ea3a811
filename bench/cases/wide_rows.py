"""Exact passes over real wide rows on the CPU, where 8-bit products screen: `predict` and neighbour lists."""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import sklearn.cluster
import sklearn.neighbors

import gpuclust
from bench import embeddings
from bench.harness import OURS, Case, Contest
from gpuclust.distance import space
from gpuclust.distance.index_search import search_for

NEIGHBOURS = 15
SETS: dict[str, Callable[[], np.ndarray]] = {
    "sentences": embeddings.sentences,
    "fashion": lambda: embeddings.fashion()[0],
}


def _rows(name: str, share: float, fewest: int) -> np.ndarray:
    X = SETS[name]()
    return X[: max(int(len(X) * share), fewest)]


def _faiss_nearest(X: np.ndarray, others: np.ndarray, m: int) -> tuple[np.ndarray, np.ndarray]:
    import faiss

    return faiss.knn(X, others, m)


def predict(name: str, k: int, share: float) -> Contest:
    """Every contender has the centres of one iteration from the first k rows."""
    X = _rows(name, share, k)
    centres = gpuclust.KMeans(k, init=X[:k].copy(), max_iter=1, device="cpu").fit(X).cluster_centers_
    given: dict[str, Any] = {"init": centres, "n_init": 1, "max_iter": 1}
    ours = gpuclust.KMeans(k, device="cpu", **given).fit(centres)
    theirs = sklearn.cluster.KMeans(k, **given).fit(centres)
    contenders = {
        OURS: partial(ours.predict, X),
        "scikit-learn": partial(theirs.predict, X),
        "faiss": (lambda: _faiss_nearest(X, centres, 1)[1]) if find_spec("faiss") else "not installed",
    }
    return Contest(contenders, lambda labels: float(np.mean(labels)), matrix_flops=2.0 * X.size * k)


def neighbour_lists(name: str, share: float) -> Contest:
    """Each row's distances to its nearest rows, itself included."""
    X = _rows(name, share, NEIGHBOURS)

    def ours() -> np.ndarray:
        search = search_for(space.load(X, "euclidean", device="cpu"))
        return search.distances(search.nearest(search.order, NEIGHBOURS)[1])

    def by_faiss() -> np.ndarray:
        return np.sqrt(np.maximum(_faiss_nearest(X, X, NEIGHBOURS)[0], 0))

    brute = sklearn.neighbors.NearestNeighbors(n_neighbors=NEIGHBOURS, algorithm="brute")
    contenders = {
        OURS: ours,
        "scikit-learn": lambda: brute.fit(X).kneighbors(X)[0],
        "faiss": by_faiss if find_spec("faiss") else "not installed",
    }
    return Contest(contenders, lambda found: float(found[:, -1].mean()), matrix_flops=2.0 * X.size * len(X))


CASES = [
    *(
        Case(f"wide-predict-{name}-k{k}", "cpu", partial(predict, name, k), target=2)
        for name in SETS
        for k in (256, 1024, 4096)
    ),
    *(Case(f"wide-neighbours-{name}", "cpu", partial(neighbour_lists, name), target=2) for name in SETS),
]
