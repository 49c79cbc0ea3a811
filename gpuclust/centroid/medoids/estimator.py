"""The k-medoids estimator."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning

from gpuclust import parameters
from gpuclust.backend.budget import require
from gpuclust.backend.families.pairs import Walker
from gpuclust.backend.protocol import Array, on_host
from gpuclust.centroid.medoids.copies import without_copies
from gpuclust.centroid.medoids.fitting import METHODS, Plan, find_medoids
from gpuclust.centroid.medoids.pool import Pool
from gpuclust.centroid.medoids.starts import INITS, given_rows
from gpuclust.data.arrays import as_weights, deliver
from gpuclust.data.columns import Kind, conform
from gpuclust.distance.estimator import MetricMixin
from gpuclust.distance.space import Space


class KMedoids(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, MetricMixin, BaseEstimator):
    """k-medoids clustering under any metric, on the GPU or the CPU. Each centre is a row of the data.

    Parameters
    ----------
    n_clusters : int, default=8
    metric : str or Gower, default="euclidean"
        Distances run from a row to its medoid, so "kl" and an asymmetric "precomputed" matrix are allowed.
    method : {"auto", "pam", "fasterpam", "alternate", "clara"}, default="auto"
        "auto" is "fasterpam" with restarts while that is affordable, and "clara" beyond.
    init : {"auto", "k-medoids++", "random", "build", "heuristic", "first"} or array, default="auto"
        "auto" is "build" for "pam", and otherwise "k-medoids++". An array holds `n_clusters` row numbers,
        or that many points, each of which stands for its nearest row.
    max_iter : int, default=300
        The most swaps ("pam"), cycles over the rows ("fasterpam") or updates. 0 keeps the start.
    random_state : int, RandomState, Generator or None, default=None
    metric_params : dict or None, default=None
    n_init : "auto" or int, default="auto"
        Random starts to try, or samples under "clara". "auto" is 5 samples; 32 starts under method="auto",
        falling from 1,024 rows to one above 4,096; and otherwise one.
    sample_size : "auto" or int, default="auto"
        The rows in each sample of "clara". "auto" is 20 for each cluster, and at least 3,000.
    verbose : bool, default=False
        Show progress and the time left on standard error.
    device : {"auto", "cpu", "cuda", "cuda:N"}, default="auto"
    n_jobs : int or None, default=None
        The most CPU threads to use.

    Attributes
    ----------
    medoid_indices_ : int64 array of shape (n_clusters,)
        Rising, unless `init` is an array.
    cluster_centers_ : array of shape (n_clusters, n_features), or None under "precomputed"
        The medoids' rows: an array of objects if some columns are not numbers.
    labels_ : int32 array of shape (n_samples,)
    inertia_ : float
        The weighted sum of distances to the nearest medoid.
    method_ : str
        The method that ran.
    n_iter_ : int
    device_ : str
        "cpu" or "cuda:N".
    n_features_in_, feature_names_in_
        As in scikit-learn.
    """

    def __init__(
        self,
        n_clusters: int = 8,
        metric: Any = "euclidean",
        method: str = "auto",
        init: Any = "auto",
        max_iter: int = 300,
        random_state: Any = None,
        *,
        metric_params: dict[str, Any] | None = None,
        n_init: int | str = "auto",
        sample_size: int | str = "auto",
        verbose: bool | int = False,
        device: str = "auto",
        n_jobs: int | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.metric = metric
        self.method = method
        self.init = init
        self.max_iter = max_iter
        self.random_state = random_state
        self.metric_params = metric_params
        self.n_init = n_init
        self.sample_size = sample_size
        self.verbose = verbose
        self.device = device
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the medoids. `y` is ignored, and a row of weight 0 is never a medoid."""
        plan, space = self._plan(), self._load(X)
        with space.backend.active():
            weights = _weights(space, sample_weight)
            pool, given = _pool(space, weights, plan.k), not isinstance(self.init, str)
            pool, start = without_copies(pool, plan.k, given_rows(pool, self.init, plan.k) if given else None)
            method, outcome = find_medoids(pool, plan._replace(init=start) if given else plan)
            found = pool.host_rows[outcome.medoids]
            self._medoids = found if given else np.sort(found)
            medoids = pool.to_device(self._medoids)
            labels, distances = pool.walker.nearest(space.everyone, medoids, 1)
            self._values, self.inertia_ = space.keep(medoids), _total(distances, weights)
            self.labels_ = deliver(labels[:, 0], space.gpu)
            self.medoid_indices_ = deliver(medoids.astype(np.int64), space.gpu)
            self.cluster_centers_ = _centres(X, space, medoids)
            filled = np.count_nonzero(on_host(space.backend.xp.bincount(labels[:, 0])))
        self.method_, self.n_iter_ = method, outcome.iterations
        self._remember(space)
        if filled < plan.k:
            message = f"Number of distinct clusters ({filled}) found smaller than n_clusters ({plan.k})."
            warnings.warn(
                f"{message} X has too few distinct rows, or the start was poor.", ConvergenceWarning, 2
            )
        elif plan.max_iter and not outcome.converged:
            message = f"The medoids may still improve after max_iter={plan.max_iter} iterations. Raise it."
            warnings.warn(message, ConvergenceWarning, 2)
        return self

    def _plan(self) -> Plan:
        k = parameters.whole("n_clusters", self.n_clusters)
        # FastPAM1 is how the best swap is found here.
        method = parameters.one_of("method", "pam" if self.method == "fastpam1" else self.method, METHODS)
        init = (
            parameters.one_of("init", self.init, ("auto", *INITS)) if isinstance(self.init, str) else "auto"
        )
        return Plan(
            k=k,
            method=method,
            init=None if init == "auto" else init,
            n_init=None if self.n_init == "auto" else parameters.whole("n_init", self.n_init),
            sample_size=(
                None if self.sample_size == "auto" else parameters.whole("sample_size", self.sample_size, k)
            ),
            max_iter=parameters.whole("max_iter", self.max_iter, 0),
            seed=parameters.seed_from(self.random_state),
            verbose=bool(self.verbose),
        )

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Fit, and return `labels_`."""
        return self.fit(X, sample_weight=sample_weight).labels_

    def predict(self, X: Any) -> Array:
        """The number of each row's nearest medoid. A precomputed X has a column for each fitted row."""
        with self._against(X) as (space, walker, medoids):
            return deliver(walker.nearest(space.everyone, medoids, 1)[0][:, 0], space.gpu)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the inertia of X."""
        with self._against(X) as (space, walker, medoids):
            return -_total(walker.nearest(space.everyone, medoids, 1)[1], _weights(space, sample_weight))

    def transform(self, X: Any) -> Array:
        """The distance from each row to each medoid."""
        with self._against(X) as (space, walker, medoids):
            needed = space.n * len(medoids) * space.dtype.itemsize
            instead = "Transform fewer rows at once, or use predict."
            require(space.backend, needed, "The matrix of distances", instead)
            return deliver(walker.matrix(space.everyone, medoids, space.dtype), space.gpu)

    @contextmanager
    def _against(self, X: Any) -> Iterator[tuple[Space, Walker, Array]]:
        """New rows, a walker from them, and the medoids' numbers on its other side."""
        space = self._load_new(X)
        numbers = self._medoids if space.metric.precomputed else np.arange(len(self._medoids), dtype=np.int32)
        with space.backend.active():
            yield space, space.walker(self._values), space.backend.to_device(numbers)

    @property
    def _n_features_out(self) -> int:
        return len(self._medoids)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _weights(space: Space, sample_weight: Any) -> np.ndarray:
    weights = as_weights(space.backend, sample_weight, (space.n,))
    return np.ones(space.n) if weights is None else on_host(weights[0])


def _pool(space: Space, weights: np.ndarray, k: int) -> Pool:
    rows = np.flatnonzero(weights)
    if len(rows) < k:
        which = "" if len(rows) == space.n else " of positive weight"
        raise ValueError(f"n_samples={len(rows)}{which} should be >= n_clusters={k}.")
    return Pool(space, rows, weights[rows])


def _total(distances: Array, weights: np.ndarray) -> float:
    counted = weights > 0  # even an infinite distance adds nothing at weight 0
    return float((on_host(distances)[counted, 0] * weights[counted]).sum())


def _centres(X: Any, space: Space, medoids: Array) -> Array | None:
    if space.metric.precomputed:
        return None
    if space.metric.schema is not None:
        columns, rows = conform(X, space.metric.schema).typed, on_host(medoids)
        if any(column.kind != Kind.NUMERIC for column in columns):
            return np.array([list(column.decoded()[rows]) for column in columns], object).T
    return deliver(space.cells[medoids].astype(space.dtype), space.gpu)
