"""Leiden: modularity beside igraph, topics with no k given beside EVoC, and a million wide rows."""

import json
import os
import tracemalloc
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.datasets import load_digits
from sklearn.metrics import adjusted_mutual_info_score
from sklearn.neighbors import kneighbors_graph

import gpuclust
from bench import embeddings
from bench.data import host
from bench.harness import OURS, Case, Contest, time_once

Labelled = tuple[np.ndarray, np.ndarray]


def _intents(name: str) -> Labelled:
    return embeddings.intents(name)[:2]


def _some_classes(rows: Callable[[], Labelled], count: int) -> Labelled:
    X, classes = rows()
    kept = np.isin(classes, np.random.default_rng(0).choice(np.unique(classes), count, replace=False))
    return X[kept], classes[kept]


def _domains() -> Labelled:
    """clinc150, labelled by its ten domains of 15 intents each."""
    path = Path(os.environ["GPUCLUST_TEST_DATA"], "text", "clinc150_domains.json")
    domain_of = {intent: domain for domain, some in json.loads(path.read_text()).items() for intent in some}
    X, intents = _intents("clinc150")
    kept = np.isin(intents, list(domain_of))
    return X[kept], np.array([domain_of[intent] for intent in intents[kept]])


def _wide_blobs() -> Labelled:
    random = np.random.default_rng(0)
    groups = random.integers(4, size=20_000)
    X = random.normal(0, 0.4, (4, 256))[groups] + random.normal(size=(len(groups), 256))
    return X.astype(np.float32), groups


def _many_topics(n: int) -> Labelled:
    """(n, 384): 200 topics, each of which varies in 16 directions of its own, and a little in all."""
    random = np.random.default_rng(0)
    topics = random.integers(200, size=n)
    X = np.empty((n, 384), np.float32)
    for topic in range(200):
        rows = np.flatnonzero(topics == topic)
        directions = random.standard_normal((17, 384), np.float32)
        within = random.standard_normal((len(rows), 16), np.float32) @ directions[1:]
        X[rows] = directions[0] + 0.25 * within + 0.3 * random.standard_normal((len(rows), 384), np.float32)
    return X, topics


SETS: dict[str, Callable[[], Labelled]] = {
    "banking77": partial(_intents, "banking77"),
    "clinc150": partial(_intents, "clinc150"),
    "fashion": embeddings.fashion,
}
BROAD_SETS: dict[str, Callable[[], Labelled]] = {
    "4-domains": partial(_some_classes, _domains, 4),
    "6-intents": partial(_some_classes, SETS["banking77"], 6),
    "4-garments": partial(_some_classes, embeddings.fashion, 4),
    "digits": lambda: (load_digits().data.astype(np.float32), load_digits().target),
    "4-blobs": _wide_blobs,
}


def _share_of(rows: Callable[[], Labelled], share: float) -> Labelled:
    X, classes = rows()
    n = max(int(len(X) * share), 500)
    return X[:n], classes[:n]


def _modularity(graph: Any, resolution: float, labels: Any) -> float:
    labels = np.asarray(labels)
    cells = graph.tocoo()
    shares = cells.data / cells.data.sum()
    inside = shares[labels[cells.row] == labels[cells.col]].sum()
    return float(inside - resolution * np.square(np.bincount(labels[cells.row], shares)).sum())


def modularity(rows: Callable[[], Labelled], resolution: float, share: float) -> Contest:
    """The answer is the modularity on the graph of 15 neighbours. Making igraph's graph is not timed."""
    lists = kneighbors_graph(_share_of(rows, share)[0], 15)
    graph = lists.maximum(lists.T).tocsr()
    graph.sum_duplicates()
    contenders: dict[str, Any] = {OURS: lambda: gpuclust.leiden(graph, resolution, random_state=0)}
    contenders["igraph"] = "not installed"
    if find_spec("igraph"):
        import igraph

        theirs = igraph.Graph(graph.shape[0], np.transpose(scipy.sparse.triu(graph).nonzero()).tolist())
        contenders["igraph"] = lambda: theirs.community_leiden("modularity", resolution=resolution).membership
    judge = partial(_modularity, graph, resolution)
    return Contest(contenders, judge, note=lambda: f"modularity {judge(contenders[OURS]()):.4f}")


def _fit(X: np.ndarray, device: str) -> gpuclust.Leiden:
    return gpuclust.Leiden(metric="cosine", random_state=0, device=device).fit(X)


def _evoc(X: np.ndarray) -> np.ndarray:
    import evoc

    return evoc.EVoC().fit_predict(X)


def topics(rows: Callable[[], Labelled], device: str, share: float) -> Contest:
    """The answer is the adjusted mutual information with the classes. Noise is one more label."""
    X, classes = _share_of(rows, share)
    contenders = {
        OURS: lambda: _fit(X, device).labels_,
        "EVoC": partial(_evoc, X) if find_spec("evoc") else "not installed",
    }

    def judge(labels: Any) -> float:
        return adjusted_mutual_info_score(classes, host(labels))

    def note() -> str:
        model = _fit(X, device)
        best = max(map(judge, model.levels_))
        return (
            f"AMI {judge(model.labels_):.3f} with {model.n_clusters_} clusters, {best:.3f} at the best level"
        )

    return Contest(contenders, judge, note=note)


def million(device: str, share: float) -> Contest:
    """The aims are under a minute on two cores, 15 times a tenth's time, and 1.5 times X's memory."""
    X, classes = _many_topics(max(int(1_000_000 * share), 5000))

    def note() -> str:
        tenth = time_once(lambda: _fit(X[: len(X) // 10], device), lambda: None)
        tracemalloc.start()
        _fit(X, device)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return f"{tenth:.3g} s for a tenth of the rows, {peak / X.nbytes:.2f} times X on the host"

    contenders = {OURS: lambda: _fit(X, device).labels_}
    return Contest(contenders, lambda labels: adjusted_mutual_info_score(classes, host(labels)), note=note)


CASES = [
    *(
        Case(f"leiden-modularity-{name}-r{resolution}", "cpu", partial(modularity, rows, resolution), 2)
        for name, rows in SETS.items()
        for resolution in (1, 4)
    ),
    *(Case(f"leiden-topics-{name}", "cpu", partial(topics, rows, "cpu"), 2) for name, rows in SETS.items()),
    *(Case(f"leiden-broad-{name}", "cpu", partial(topics, rows, "cpu")) for name, rows in BROAD_SETS.items()),
    *(Case("leiden-1Mx384", device, partial(million, device)) for device in ("cpu", "cuda")),
]
