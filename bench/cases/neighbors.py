"""The graph of 15 neighbours, exact and approximate, beside its peers. An answer's figure is its recall."""

import tracemalloc
from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
import scipy.spatial
import sklearn.neighbors

import gpuclust
from bench import data, embeddings
from bench.harness import OURS, Case, Contest
from gpuclust.neighbors.rows import load_rows
from gpuclust.neighbors.search import nearest_neighbours

_LISTED = 15  # each row's own place included, as PyNNDescent counts
_JUDGED_ROWS = 200
_SETS = {
    "sentences": (embeddings.sentences, "cosine"),
    "fashion": (lambda: embeddings.fashion()[0], "euclidean"),
}


def _peer(package: str, call: Callable[[Any], Any]) -> Callable[[], Any] | str:
    return (lambda: call(import_module(package))) if find_spec(package) else "not installed"


def _ours(X: Any, metric: str, exact: bool, device: str = "cpu") -> np.ndarray:
    model = gpuclust.KNeighborsTransformer(_LISTED - 1, metric=metric, exact=exact, device=device)
    return model.fit_transform(X).indices.reshape(-1, _LISTED)


def _recall_of(X: np.ndarray, metric: str) -> Callable[[Any], float]:
    """The share of a sample's listed rows that are as near as its true neighbours."""
    rows = np.random.default_rng(0).choice(len(X), _JUDGED_ROWS, replace=False)
    search = sklearn.neighbors.NearestNeighbors(n_neighbors=_LISTED, metric=metric, algorithm="brute")
    true_ids = search.fit(X).kneighbors(X[rows], return_distance=False)

    def distances(ids: np.ndarray) -> np.ndarray:
        pairs = zip(X[rows, None], X[ids], strict=True)
        return np.concatenate([scipy.spatial.distance.cdist(row, others, metric) for row, others in pairs])

    reach = distances(true_ids).max(axis=1, keepdims=True) + 1e-12
    return lambda ids: float((distances(data.host(ids)[rows]) <= reach).mean())


def _real_rows(name: str, share: float) -> tuple[np.ndarray, str]:
    rows, metric = _SETS[name]
    return rows()[: max(int(len(rows()) * share), 500)], metric


def blended_sentences(n: int) -> np.ndarray:
    """(n, 384): each row mixes three sentences, so that rows lie between the topics and none is a copy."""
    sentences = embeddings.sentences()
    random = np.random.default_rng(0)
    X = np.empty((n, sentences.shape[1]), np.float32)
    for block in np.array_split(X, n // 10_000 + 1):
        picks = random.integers(len(sentences), size=(3, len(block)))
        block[:] = sentences[picks[0]] + 0.5 * sentences[picks[1]] + 0.25 * sentences[picks[2]]
    return X


def approximate(name: str, share: float) -> Contest:
    X, metric = _real_rows(name, share)
    contenders = {
        OURS: partial(_ours, X, metric, False),
        "PyNNDescent": _peer(
            "pynndescent",
            lambda peer: peer.NNDescent(X, metric=metric, n_neighbors=_LISTED, n_jobs=-1).neighbor_graph[0],
        ),
    }
    recall = _recall_of(X, metric)
    return Contest(contenders, recall, note=lambda: f"recall {recall(_ours(X, metric, False)):.3f}")


def exact_wide(name: str, share: float) -> Contest:
    """The sentences have unit length, so Euclidean distance ranks them as cosine does."""
    X, _ = _real_rows(name, share)
    peer = sklearn.neighbors.NearestNeighbors(n_neighbors=_LISTED, n_jobs=-1)
    contenders = {
        OURS: partial(_ours, X, "euclidean", True),
        "scikit-learn": lambda: peer.fit(X).kneighbors(X)[1],
        "faiss": _peer("faiss", lambda faiss: faiss.knn(X, X, _LISTED)[1]),
    }
    return Contest(contenders, _recall_of(X, "euclidean"))


def exact_narrow(n: int, share: float) -> Contest:
    X = data.blobs(np, max(int(n * share), 500), 3, 20).astype(np.float64)
    contenders = {
        OURS: partial(_ours, X, "euclidean", True),
        "SciPy": lambda: scipy.spatial.KDTree(X).query(X, _LISTED, workers=-1)[1],
    }
    return Contest(contenders, _recall_of(X, "euclidean"))


def _lists(X: Any, device: str) -> Any:
    """The graph as `Leiden` builds it, with no copy of X kept."""
    space = load_rows(X, "cosine", None, device, None)
    with space.backend.active():
        return nearest_neighbours(space, _LISTED, exact=False).ids


def growth(n: int, share: float) -> Contest:
    """A ratio of 2/3 is fifteen times the time for ten times the rows."""
    X = blended_sentences(max(int(n * share), 5000))
    tenth = X[: len(X) // 10]

    def note() -> str:
        tracemalloc.start()
        ids = _lists(X, "cpu")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return f"recall {_recall_of(X, 'cosine')(ids):.3f}, {peak / X.nbytes:.2f} times X's memory"

    contenders = {
        OURS: partial(_lists, X, "cpu"),
        "a tenth of the rows, ten times": lambda: [_lists(tenth, "cpu") for _ in range(10)][-1],
    }
    return Contest(contenders, lambda ids: ids.shape[1], note=note)


def on_gpu(n: int, share: float) -> Contest:
    """The aim on an H100 is a whole `Leiden` fit of these rows in under 5 s."""
    X = blended_sentences(max(int(n * share), 5000))
    resident = import_module("cupy").asarray(X)
    contenders = {
        OURS: partial(_lists, resident, "cuda"),
        "from the host, as a SciPy graph": partial(_ours, X, "cosine", False, "cuda"),
    }
    return Contest(contenders, _recall_of(X, "cosine"))


CASES = [
    *(Case(f"neighbours-approximate-{name}", "cpu", partial(approximate, name), 2) for name in _SETS),
    *(Case(f"neighbours-exact-{name}", "cpu", partial(exact_wide, name), 2) for name in _SETS),
    Case("neighbours-exact-500kx3", "cpu", partial(exact_narrow, 500_000), 2),
    Case("neighbours-growth-1Mx384", "cpu", partial(growth, 1_000_000), 2 / 3),
    Case("neighbours-1Mx384", "cuda", partial(on_gpu, 1_000_000), None, ("from the host, as a SciPy graph",)),
]
