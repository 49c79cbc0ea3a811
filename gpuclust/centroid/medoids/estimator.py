"""The k-medoids estimator."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import repeat
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from gpuclust import parameters
from gpuclust.backend.budget import NoRoomError, require
from gpuclust.backend.families.pairs import Walker
from gpuclust.backend.protocol import Array, on_host
from gpuclust.centroid.medoids.copies import without_copies
from gpuclust.centroid.medoids.fitting import METHODS, Plan, find_medoids
from gpuclust.centroid.medoids.pool import Pool
from gpuclust.centroid.medoids.samples import BYTES_PER_ROW, Nearest, fit_samples, named_rows, sample_size
from gpuclust.centroid.medoids.starts import INITS, given_rows
from gpuclust.data.arrays import as_weights, deliver
from gpuclust.data.columns import Column, Kind, Table, conform
from gpuclust.data.estimator import match_features, set_features
from gpuclust.data.inputs import Input, Placement, is_dask, on_rows
from gpuclust.data.scans import ArrayScan
from gpuclust.data.source import RowSource
from gpuclust.data.tiling import rows_numbered, tiled, too_large
from gpuclust.distance.estimator import CELL_BYTES, MetricMixin
from gpuclust.distance.space import Space, load
from gpuclust.warning import warn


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
        falling from 724 rows to one above 2,896; and otherwise one.
    sample_size : "auto" or int, default="auto"
        The rows in each sample of "clara". "auto" is 20 for each cluster, and at least 3,000.
    verbose : bool, default=False
        Show progress and the time left on standard error.
    device : {"auto", "cpu", "cuda", "cuda:N"}, default="auto"
    n_jobs : int or None, default=None
        The most CPU threads to use.
    memory_limit : int, str or None, default=None
        The most memory to work in on the device, such as "512MB". Rows that need more are streamed, and
        "clara" searches a weighted sample of them.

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

    medoid_indices_: Array
    _about_fitted_rows = ("labels_",)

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
        memory_limit: int | str | None = None,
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
        self.memory_limit = memory_limit

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the medoids. `y` is ignored, and a row of weight 0 is never a medoid."""
        plan, cell_bytes = self._plan(), self._cell_bytes()
        given = too_large(self, X, BYTES_PER_ROW, cell_bytes)
        if self.metric == "precomputed" and isinstance(given, Input) and isinstance(given.rows, ArrayScan):
            given = given.rows.array  # a sample of its rows is no square matrix
        if not isinstance(given, Input):
            return self._fit_in_memory(given, sample_weight, plan, self.init, self.device)
        on_rows(
            given,
            sample_weight,
            Placement.of(self),
            partial(self._fit_streamed, given, plan, cell_bytes),
            BYTES_PER_ROW,
        )
        if is_dask(X):
            self.labels_ = self.predict(X)
        return self

    def _fit_streamed(self, given: Input, plan: Plan, cell_bytes: int, source: RowSource) -> None:
        """Fit samples that stand for the rows, and then label all rows."""
        size = sample_size(source, plan, cell_bytes)
        if size < source.n and (plan.method not in ("auto", "clara") or self.metric == "precomputed"):
            raise NoRoomError(
                f"{source.n:,} rows do not fit in memory, and only method='clara' streams them, "
                "under any metric but 'precomputed'."
            )
        named = named_rows(self.init, plan.k, source.n)

        def fit(rows: np.ndarray, weights: Array | None) -> Nearest:
            values: Any = on_host(source.take(source.backend.to_device(rows[None])).values[0])
            if given.columns and not self._takes_plain_rows():  # the metric's parameters may name columns
                values = Table(tuple(map(Column, given.columns, repeat(Kind.NUMERIC), values.T)))
            init = self.init if named is None else np.searchsorted(rows, named)
            with rows_numbered(rows):
                self._fit_in_memory(values, weights, plan, init, source.backend.name)
            self.medoid_indices_ = rows[self.medoid_indices_]
            return Nearest(self._metric, self._values, self.n_jobs)

        nearest = fit_samples(source, size, plan, named, fit)
        self._metric = replace(self._metric, names=given.columns)
        set_features(self, source.d, given.columns)
        self.inertia_, self.device_ = source.total(nearest.cost), source.device
        self.labels_ = None if is_dask(given.X) else on_host(source.collect(nearest.labels))

    def _fit_in_memory(self, X: Any, sample_weight: Any, plan: Plan, init: Any, device: str) -> Self:
        space = load(X, self.metric, device=device, n_jobs=self.n_jobs, **self.metric_params or {})
        with space.backend.active():
            weights = _weights(space, sample_weight)
            pool, given = (
                _pool(space, weights, plan.k, Placement.of(self).memory_limit),
                not isinstance(init, str),
            )
            pool, start = without_copies(pool, plan.k, given_rows(pool, init, plan.k) if given else None)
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
            warn(f"{message} X has too few distinct rows, or the start was poor.", ConvergenceWarning)
        elif plan.max_iter and not outcome.converged:
            message = f"The medoids may still improve after max_iter={plan.max_iter} iterations. Raise it."
            warn(message, ConvergenceWarning)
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

    @tiled(np.int32, cell_bytes=CELL_BYTES)
    def predict(self, X: Any) -> Array:
        """The number of each row's nearest medoid. A precomputed X has a column for each fitted row."""
        with self._against(X) as (space, walker, medoids):
            return deliver(walker.nearest(space.everyone, medoids, 1)[0][:, 0], space.gpu)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the inertia of X."""
        given = too_large(self, X, BYTES_PER_ROW, CELL_BYTES)
        if isinstance(given, Input) and self.metric != "precomputed":
            check_is_fitted(self)
            if given.columns is not None:
                match_features(self, given)
            cost = Nearest(self._metric, self._values, self.n_jobs).cost
            return -on_rows(
                given,
                sample_weight,
                Placement.of(self),
                lambda source: source.total(cost),
                CELL_BYTES * given.rows.shape[1],
            )
        with self._against(X if isinstance(given, Input) else given) as (space, walker, medoids):
            return -_total(walker.nearest(space.everyone, medoids, 1)[1], _weights(space, sample_weight))

    @tiled(width=lambda model: len(model._medoids), cell_bytes=CELL_BYTES)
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


def _pool(space: Space, weights: np.ndarray, k: int, memory_limit: int | None) -> Pool:
    rows = np.flatnonzero(weights)
    if len(rows) < k:
        which = "" if len(rows) == space.n else " of positive weight"
        raise ValueError(f"n_samples={len(rows)}{which} should be >= n_clusters={k}.")
    return Pool(space, rows, weights[rows], None, memory_limit)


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
