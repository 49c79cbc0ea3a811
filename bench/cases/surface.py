"""The rest of the public surface, on inputs that no target names. Nothing should lose to its best peer.

A job is one function of a library and rows. The peers are gathered under the same names as ours.
"""

import io
import os
import pickle
import tempfile
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np

import gpuclust
from bench import data
from bench.cases.judging import short
from bench.embeddings import embeddings
from bench.harness import OURS, Case, Contest

Job = Callable[[Any, Any], Callable[[], Any]]  # makes what is timed, which gives a figure or an array
_GROUPS = 12


@cache
def _scikit_learn() -> Any:
    modules = (import_module(f"sklearn.{name}") for name in ("cluster", "mixture", "metrics"))
    return SimpleNamespace(**{name: getattr(module, name) for module in modules for name in module.__all__})


def _rows(kind: str, n: int, d: int) -> Any:
    make, _, form = kind.partition("-")
    X = embeddings()[:n] if make == "embeddings" else getattr(data, make)(np, n, d, _GROUPS, seed=n + d)
    if form == "frame":
        return import_module("pandas").DataFrame(X.astype(np.float64)).rename(columns=str)
    forms = {"": X, "float64": X.astype(np.float64), "positive": abs(X), "bits": X > 1}
    return np.asfortranarray(X) if form == "fortran" else forms[form]


def _labels(X: Any, k: int) -> np.ndarray:
    return np.random.default_rng(0).integers(k, size=len(X))


def fit(name: str, *given: Any, figure: str = "inertia_", weighted: bool = False, **named: Any) -> Job:
    def job(library: Any, X: Any) -> Callable[[], Any]:
        model = getattr(library, name)(*given, **named)
        extra = {"random_state": 0, "n_jobs": -1, "copy": True}
        model.set_params(**{key: value for key, value in extra.items() if key in model.get_params()})
        weights = {"sample_weight": 1 + np.arange(len(X)) % 3} if weighted else {}
        return lambda: getattr(model.fit(X, **weights), figure)

    return job


def method(name: str, k: int, call: str, **named: Any) -> Job:
    """Both models start from the same centres, and take one step."""

    def job(library: Any, X: Any) -> Callable[[], Any]:
        few = X[: 40 * k]
        start = {"init" if name == "KMeans" else "means_init": np.asarray(few[:k])}
        model = getattr(library, name)(k, max_iter=1, tol=1e9, random_state=0, **start, **named).fit(few)
        return partial(getattr(model, call), X)

    return job


def dbscan(share: float, min_samples: int = 5, metric: str = "euclidean") -> Job:
    """With the eps at which `share` of the rows are core."""

    def job(library: Any, X: Any) -> Callable[[], Any]:
        distinct = np.unique(X, axis=0)
        eps = np.quantile(gpuclust.suggest_eps(distinct, min_samples, metric).distances, share)
        model = library.DBSCAN(eps * 1.0001, min_samples=min_samples, metric=metric, n_jobs=-1)
        return lambda: model.fit_predict(X) >= 0

    return job


def hdbscan(**named: Any) -> Job:
    return lambda library, X: lambda: fit("HDBSCAN", figure="labels_", **named)(library, X)() >= 0


def pairs(metric: str, rows: int | None = None, **named: Any) -> Job:
    def job(library: Any, X: Any) -> Callable[[], Any]:
        given = (X,) if rows is None else (X[:rows], X)
        return partial(library.pairwise_distances, *given, metric=metric, **named)

    return job


def score(name: str, k: int, **named: Any) -> Job:
    return lambda library, X: partial(getattr(library, name), X, _labels(X, k), **named)


def linkage(how: str, metric: str = "euclidean") -> Job:
    def job(library: Any, X: Any) -> Callable[[], Any]:
        vectors = how in ("single", "ward", "centroid", "median") and hasattr(library, "linkage_vector")
        call = library.linkage_vector if vectors else library.linkage
        return lambda: call(X, method=how, metric=metric)[:, 2]

    return job


def medoids(k: int, metric: str) -> Job:
    def job(library: Any, X: Any) -> Callable[[], Any]:
        if library is gpuclust:
            return lambda: library.KMedoids(k, metric, random_state=0).fit(X).inertia_
        matrix = partial(_scikit_learn().pairwise_distances, X, metric=metric)
        return lambda: library.fasterpam(matrix(), k, random_state=0).loss

    return job


def cut(library: Any, X: Any) -> Callable[[], Any]:
    Z = gpuclust.linkage(X, "ward")
    if library is gpuclust:
        return lambda: library.cut_tree(Z, 40).max() + 1
    return lambda: library.fcluster(Z, 40, "maxclust").max()


def mutual_information(library: Any, X: Any) -> Callable[[], Any]:
    call = library.mutual_information if library is gpuclust else library.mutual_info_score
    return partial(call, _labels(X, 300), (X[:, 0] * 5).astype(int))


def differential_entropy(library: Any, X: Any) -> Callable[[], Any]:
    return partial(library.differential_entropy, X[:, 0].astype(np.float64))


def divergence(library: Any, X: Any) -> Callable[[], Any]:
    p, q = abs(X.astype(np.float64).T.copy()[:2]) + 1e-9
    return partial(library.kl_divergence if library is gpuclust else library.entropy, p, q)


def neighbour_distances(library: Any, X: Any) -> Callable[[], Any]:
    if library is gpuclust:
        return lambda: library.suggest_eps(X, 5).distances
    return lambda: library.KDTree(X).query(X, [5], workers=-1)[0]


def encoded(library: Any, X: Any) -> Callable[[], Any]:
    frame = X.assign(kind=np.array(list("abcdefg"))[_labels(X, 7)])
    if library is gpuclust:
        return lambda: library.TableEncoder().fit_transform(frame).shape[1]
    steps = import_module("sklearn.preprocessing")
    parts = (steps.StandardScaler(), list(X.columns)), (steps.OneHotEncoder(sparse_output=False), ["kind"])
    return lambda: library.make_column_transformer(*parts).fit_transform(frame).shape[1]


def profile(library: Any, X: Any) -> Callable[[], Any]:
    labels = _labels(X, 8)
    if library is gpuclust:
        return lambda: len(library.profile(X, labels).clusters)
    return lambda: len(X.groupby(labels).describe())


def saved(library: Any, X: Any) -> Callable[[], Any]:
    """Both write to a file, wait for the disk, and read it back."""
    model = gpuclust.DBSCAN(1.0).fit(X)

    def round_trip() -> Any:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "model")
            if library is gpuclust:
                library.save(model, path)
                return library.load(path).n_clusters_
            with path.open("wb") as file:
                pickle.dump(model, file)
                file.flush()
                os.fsync(file.fileno())
            return pickle.loads(path.read_bytes()).n_clusters_

    return round_trip


def drawn(what: str) -> Job:
    def job(library: Any, X: Any) -> Callable[[], Any]:
        ours, labels = library is gpuclust, _labels(X, 6)
        Z = gpuclust.linkage(X, "ward") if what == "dendrogram" else None

        def draw() -> int:
            ax = import_module("matplotlib.figure").Figure().add_subplot()
            if what == "scatter" and ours:
                library.plot.scatter(X, labels, ax=ax)
            elif what == "scatter":
                ax.scatter(*library.PCA(2).fit_transform(X).T, c=labels, s=4)
            elif ours:
                library.plot.dendrogram(Z, 6, ax=ax)
            else:
                library.dendrogram(Z, 60, "lastp", ax=ax)
            ax.figure.savefig(io.BytesIO(), format="png")
            return 1

        return draw

    return job


def _contest(job: Job, kind: str, n: int, d: int, peer: str, share: float) -> Contest:
    cleanup, n = ExitStack(), max(int(n * share), min(n, 6000))
    cleanup.enter_context(warnings.catch_warnings(action="ignore"))
    cleanup.enter_context(mock.patch.dict(os.environ, GPUCLUST_DEVICE="cpu"))
    X = _rows(kind, n, d)
    if peer == _GROWTH:
        tenth = job(gpuclust, _rows(kind, n // 10, d))
        other = lambda: [tenth() for _ in range(10)][-1]  # noqa: E731
    else:
        other = job(_scikit_learn() if peer == "scikit-learn" else import_module(peer), X)
    contenders = {OURS: job(gpuclust, X), peer.replace("sklearn", "scikit-learn").partition(".")[0]: other}
    return Contest(contenders, lambda answer: float(np.mean(answer, dtype=np.float64)), cleanup=cleanup)


_GROWTH, _TREES = "a tenth of the rows, ten times", "scipy.cluster.hierarchy"
_mixture = partial(fit, "GaussianMixture", figure="lower_bound_")
_diagonal = partial(method, "GaussianMixture", covariance_type="diag")
_JOBS: list[tuple[Any, ...]] = [
    ("kmeans-k2", fit("KMeans", 2), "blobs", 700_000, 7),
    ("kmeans-k2", fit("KMeans", 2), "blobs", 9000, 211),
    ("kmeans-k5000", fit("KMeans", 5000), "blobs", 60_000, 13),
    ("kmeans-k30", fit("KMeans", 30), "blobs", 3000, 37),
    ("kmeans-k100", fit("KMeans", 100), "gaussian", 8000, 19),
    ("kmeans-k12", fit("KMeans", 12), "blobs-float64", 20_000, 5),
    ("kmeans-k20", fit("KMeans", 20), "heavy", 300_000, 11),
    ("kmeans-k20", fit("KMeans", 20), "copies", 300_000, 11),
    ("kmeans-k20", fit("KMeans", 20), "ordered", 300_000, 3),
    ("kmeans-k12", fit("KMeans", 12), "blobs-frame", 300_000, 23),
    ("kmeans-k12", fit("KMeans", 12), "blobs-fortran", 300_000, 23),
    ("kmeans-weighted-k25", fit("KMeans", 25, weighted=True), "blobs-float64", 200_000, 37),
    ("kmeans-k10", fit("KMeans", 10), "embeddings", 2000, 384),
    ("kmeans-k100", fit("KMeans", 100), "embeddings", 20_000, 384),
    ("kmeans-restarts-k15", fit("KMeans", 15, n_init=10), "blobs", 5000, 9),
    ("minibatch-k8", fit("MiniBatchKMeans", 8), "heavy", 200_000, 7),
    ("minibatch-k100", fit("MiniBatchKMeans", 100), "embeddings", 20_000, 384),
    ("predict-k2", method("KMeans", 2, "predict"), "blobs", 2_000_000, 7),
    ("predict-k3", method("KMeans", 3, "predict"), "blobs-float64", 100_000, 211),
    ("predict-k5000", method("KMeans", 5000, "predict"), "blobs", 200_000, 13),
    ("predict-k200", method("KMeans", 200, "predict"), "embeddings", 20_000, 384),
    ("predict-k20", method("KMeans", 20, "predict"), "heavy-frame", 500_000, 23),
    ("transform-k2", method("KMeans", 2, "transform"), "blobs-float64", 1_000_000, 7),
    ("transform-k200", method("KMeans", 200, "transform"), "embeddings", 20_000, 384),
    ("transform-k300", method("KMeans", 300, "transform"), "blobs-float64", 20_000, 211),
    ("score-k20", method("KMeans", 20, "score"), "blobs", 500_000, 37),
    ("mixture-k2", _mixture(2), "blobs-float64", 300_000, 3),
    ("mixture-k5", _mixture(5), "blobs-float64", 2000, 7),
    ("mixture-k6", _mixture(6), "heavy-float64", 50_000, 7),
    ("mixture-k4", _mixture(4), "blobs-float64", 6000, 211),
    ("mixture-tied-k12", _mixture(12, covariance_type="tied"), "ordered", 100_000, 37),
    ("mixture-tied-k40", _mixture(40, covariance_type="tied", max_iter=10), "embeddings", 10_000, 384),
    ("mixture-diag-k30", _mixture(30, covariance_type="diag"), "embeddings", 20_000, 384),
    ("mixture-spherical-k300", _mixture(300, covariance_type="spherical"), "blobs-float64", 30_000, 13),
    ("proba-k9", method("GaussianMixture", 9, "predict_proba"), "blobs-float64", 300_000, 11),
    ("density-k50", _diagonal(50, "score_samples"), "embeddings", 20_000, 384),
    ("kmedoids-k2", medoids(2, "manhattan"), "heavy", 4000, 7, "kmedoids"),
    ("kmedoids-k10", medoids(10, "euclidean"), "blobs", 900, 5, "kmedoids"),
    ("kmedoids-k400", medoids(400, "euclidean"), "blobs", 3000, 13, "kmedoids"),
    ("kmedoids-cosine-k30", medoids(30, "cosine"), "embeddings", 5000, 384, "kmedoids"),
    ("dbscan", dbscan(0.8), "blobs", 3000, 3),
    ("dbscan", dbscan(0.8), "heavy", 50_000, 5),
    ("dbscan", dbscan(0.8), "copies", 50_000, 3),
    ("dbscan", dbscan(0.7), "blobs-float64", 10_000, 211),
    ("dbscan-min500", dbscan(0.8, 500), "ordered", 40_000, 3),
    ("dbscan-manhattan", dbscan(0.8, 5, "manhattan"), "blobs", 15_000, 19),
    ("dbscan-cosine", dbscan(0.6, 5, "cosine"), "embeddings", 10_000, 384),
    ("hdbscan", hdbscan(), "blobs", 1500, 3),
    ("hdbscan", hdbscan(), "heavy", 15_000, 7),
    ("hdbscan", hdbscan(), "copies", 15_000, 3),
    ("hdbscan-min500", hdbscan(min_cluster_size=500), "blobs", 15_000, 3),
    ("hdbscan-cosine", hdbscan(metric="cosine"), "embeddings", 5000, 384),
    ("suggest-eps", neighbour_distances, "heavy", 200_000, 3, "scipy.spatial"),
    ("single", linkage("single"), "heavy", 2500, 7, "fastcluster"),
    ("single-cosine", linkage("single", "cosine"), "embeddings", 3000, 384, "fastcluster"),
    ("ward", linkage("ward"), "blobs", 1500, 3, "fastcluster"),
    ("ward", linkage("ward"), "heavy", 8000, 7, "fastcluster"),
    ("ward", linkage("ward"), "copies", 8000, 7, "fastcluster"),
    ("ward", linkage("ward"), "embeddings", 4000, 384, _TREES),
    ("median", linkage("median"), "ordered", 6000, 3, "fastcluster"),
    ("centroid", linkage("centroid"), "embeddings", 2000, 384, _TREES),
    ("average", linkage("average"), "heavy", 1500, 7, "fastcluster"),
    ("average-cosine", linkage("average", "cosine"), "embeddings", 4000, 384, "fastcluster"),
    ("complete", linkage("complete"), "copies", 6000, 3, "fastcluster"),
    ("weighted", linkage("weighted", "cityblock"), "ordered", 6000, 19, "fastcluster"),
    ("cut", cut, "blobs", 200_000, 2, _TREES),
    ("pairs-euclidean", pairs("euclidean"), "heavy", 4000, 3),
    ("pairs-euclidean", pairs("euclidean"), "copies-float64", 3000, 211),
    ("pairs-euclidean-1", pairs("euclidean", 1), "blobs", 500_000, 37),
    ("pairs-euclidean-100", pairs("euclidean", 100), "blobs-float64", 50_000, 211),
    ("pairs-cosine-1", pairs("cosine", 1), "embeddings", 20_000, 384),
    ("pairs-cosine-100", pairs("cosine", 100), "embeddings", 20_000, 384),
    ("pairs-manhattan", pairs("manhattan"), "embeddings", 1500, 384),
    ("pairs-minkowski-3", pairs("minkowski", p=3), "blobs", 1500, 19),
    ("pairs-minkowski-1.5", pairs("minkowski", p=1.5), "blobs", 1500, 19),
    ("pairs-mahalanobis", pairs("mahalanobis"), "blobs", 2000, 19),
    ("pairs-seuclidean", pairs("seuclidean"), "blobs-float64", 3000, 19),
    ("pairs-jaccard", pairs("jaccard"), "blobs-bits", 2000, 1021),
    ("silhouette-k2", score("silhouette_score", 2), "heavy", 3000, 3),
    ("silhouette-cosine-k50", score("silhouette_score", 50, metric="cosine"), "embeddings", 10_000, 384),
    ("silhouette-k5000", score("silhouette_score", 5000), "copies", 12_000, 37),
    ("calinski-k50", score("calinski_harabasz_score", 50), "blobs", 500_000, 23),
    ("davies-k2", score("davies_bouldin_score", 2), "blobs-float64", 500_000, 23),
    ("davies-k2000", score("davies_bouldin_score", 2000), "blobs", 50_000, 23),
    ("mutual-information", mutual_information, "blobs", 2_000_000, 1),
    ("differential-entropy", differential_entropy, "heavy", 1_000_000, 1, "scipy.stats"),
    ("kl", divergence, "blobs", 2_000_000, 2, "scipy.stats"),
    ("encoder", encoded, "blobs-frame", 300_000, 23, "sklearn.compose"),
    ("profile", profile, "heavy-frame", 300_000, 23, "pandas"),
    ("save-and-load", saved, "blobs", 1_000_000, 3, "pickle"),
    ("scatter", drawn("scatter"), "blobs", 100_000, 23, "sklearn.decomposition"),
    ("dendrogram", drawn("dendrogram"), "blobs", 50_000, 3, _TREES),
    ("growth-kmeans", fit("KMeans", 20, max_iter=20), "heavy", 3_000_000, 7, _GROWTH),
    ("growth-mixture", _mixture(12), "ordered", 2_000_000, 7, _GROWTH),
    ("growth-kmedoids", medoids(12, "manhattan"), "heavy", 1_000_000, 7, _GROWTH),
    ("growth-dbscan", dbscan(0.8), "heavy", 1_000_000, 3, _GROWTH),
    ("growth-hdbscan", hdbscan(), "copies", 1_000_000, 3, _GROWTH),
    ("growth-hdbscan", hdbscan(), "heavy", 500_000, 3, _GROWTH),
    ("growth-ward", linkage("ward"), "heavy", 300_000, 3, _GROWTH),
    ("growth-single", linkage("single"), "ordered", 500_000, 3, _GROWTH),
]  # fmt: skip


def _case(name: str, job: Job, kind: str, n: int, d: int, peer: str = "scikit-learn") -> Case:
    prepare = partial(_contest, job, kind, n, d, peer)
    return Case(f"any-{name}-{kind}-{short(n)}x{d}", "cpu", prepare, 2 / 3 if peer == _GROWTH else 1)


CASES = [_case(*job) for job in _JOBS]
