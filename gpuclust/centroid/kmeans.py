"""The k-means estimator."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from gpuclust import parameters
from gpuclust.backend.budget import require
from gpuclust.backend.protocol import Array, Formula, on_host
from gpuclust.backend.selection import select_backend
from gpuclust.centroid import job
from gpuclust.centroid.dataset import Dataset, Geometry
from gpuclust.centroid.lloyd import nearest
from gpuclust.data.arrays import as_floats, column_names, deliver, holding_gpu
from gpuclust.data.estimator import HostPickleMixin


class KMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, HostPickleMixin, BaseEstimator):
    """k-means clustering, with exact nearest centres, on the GPU or the CPU.

    Parameters
    ----------
    n_clusters : int, default=8
    metric : {"euclidean", "cosine", "manhattan"}, default="euclidean"
        "cosine" is spherical k-means, and "manhattan" is k-medians.
    init : {"k-means++", "random"}, array of shape (n_clusters, n_features) or callable, default="k-means++"
        A callable is called as ``init(X, n_clusters, random_state=...)``.
    n_init : "auto" or int, default="auto"
        Starts to try, as one batch. "auto" is 10 for random and callable starts, and otherwise 1.
    refine : "auto" or bool, default="auto"
        Move poorly placed centres after converging. "auto" is on unless `init` is an array.
    max_iter : int, default=300
        The most iterations in one run of Lloyd's loop.
    tol : float, default=1e-4
        Stop when the centres' squared movement is at most `tol` times the mean column variance.
    verbose : bool, default=False
        Show progress and the time left on standard error.
    random_state : int, RandomState, Generator or None, default=None
    copy_x, algorithm
        Accepted for scikit-learn's sake. X is never changed, and the answer is always Lloyd's.
    device : {"auto", "cpu", "cuda", "cuda:N"}, default="auto"
    n_jobs : int or None, default=None
        The most CPU threads to use.

    Attributes
    ----------
    cluster_centers_ : array of shape (n_clusters, n_features)
        A copy, in the input's dtype, of the float64 centres that the model uses.
    labels_ : int32 array of shape (n_samples,)
    inertia_ : float
        The weighted sum of squared Euclidean, cosine or Manhattan distances to the nearest centre.
    n_iter_ : int
        Iterations of the run on all rows that gave the result.
    device_ : str
        "cpu" or "cuda:N".
    n_features_in_, feature_names_in_
        As in scikit-learn.
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        metric: str = "euclidean",
        init: Any = "k-means++",
        n_init: int | str = "auto",
        refine: bool | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        verbose: bool | int = False,
        random_state: Any = None,
        copy_x: bool = True,
        algorithm: str = "lloyd",
        device: str = "auto",
        n_jobs: int | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.metric = metric
        self.init = init
        self.n_init = n_init
        self.refine = refine
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose
        self.random_state = random_state
        self.copy_x = copy_x
        self.algorithm = algorithm
        self.device = device
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the centres. `y` is ignored."""
        parameters.one_of("algorithm", self.algorithm, ("lloyd", "elkan"))
        values, geometry = as_floats(X), job.geometry_of(self.metric)
        gpu = holding_gpu(values)
        backend = select_backend(self.device, self.n_jobs, gpu)
        with backend.active():
            data = job.load(backend, values, sample_weight, geometry, column_names(X))
            fitted = job.run(
                data,
                values,
                n_clusters=self.n_clusters,
                init=self.init,
                n_init=self.n_init,
                refine=self.refine,
                max_iter=self.max_iter,
                tol=self.tol,
                verbose=self.verbose,
                random_state=self.random_state,
            )
            validate_data(self, _named(X, values), skip_check_array=True)
            self._centres, self._geometry = on_host(fitted.centres[0]), geometry
            self.cluster_centers_ = deliver(job.rounded(self._centres, values.dtype), gpu)
            self.labels_ = deliver(fitted.labels[0], gpu)
        self.inertia_, self.n_iter_ = float(fitted.inertia[0]), int(fitted.iterations[0])
        self.device_ = backend.name
        return self

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Fit, and return `labels_`."""
        return self.fit(X, sample_weight=sample_weight).labels_

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Fit, and return `transform(X)`."""
        return self.fit(X, sample_weight=sample_weight).transform(X)

    def predict(self, X: Any) -> Array:
        """The number of each row's nearest centre."""
        with self._against(X) as (data, centres, gpu):
            return deliver(job.published_labels(data, nearest(data, centres, measure=False)[0])[0], gpu)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the inertia of X."""
        with self._against(X, sample_weight) as (data, centres, _):
            return -float(job.cost(data, nearest(data, centres)[2])[0])

    def transform(self, X: Any) -> Array:
        """The distance, under the metric, from each row to each centre."""
        with self._against(X) as (data, centres, gpu):
            backend, source, (formula, spherical) = data.backend, data.source, data.geometry
            needed = source.n * centres.shape[1] * source.dtype.itemsize
            require(
                backend, needed, "The matrix of distances", "Transform fewer rows at once, or use predict."
            )
            root, gain = formula == Formula.SQUARES and not spherical, data.geometry.gain
            (distances,) = source.map(
                lambda rows: backend.centre_distances(rows, centres, formula, root, gain)
            )
            if data.blank is not None:
                distances[data.blank[0]] = 1
            return deliver(distances, gpu)

    @contextmanager
    def _against(self, X: Any, sample_weight: Any = None) -> Iterator[tuple[Dataset, Array, int | None]]:
        """New rows and the centres on one device, and the GPU that the rows came from."""
        check_is_fitted(self, "cluster_centers_")
        values = as_floats(X)
        validate_data(self, _named(X, values), reset=False, skip_check_array=True)
        gpu = holding_gpu(values)
        backend = select_backend(self.device, self.n_jobs, gpu)
        geometry: Geometry = getattr(self, "_geometry", None) or job.geometry_of(self.metric)
        with backend.active():
            data = job.load(backend, values, sample_weight, geometry, column_names(X))
            yield data, self._current_centres(data), gpu

    def _current_centres(self, data: Dataset) -> Array:
        """The float64 centres, unless `cluster_centers_` has been set or edited since the fit."""
        published = on_host(as_floats(self.cluster_centers_, "cluster_centers_"))
        if hasattr(self, "_centres") and np.array_equal(
            published, job.rounded(self._centres, published.dtype)
        ):
            return data.backend.to_device(self._centres[None].copy())
        return job.as_centres(data, published, (len(published), data.source.d), "cluster_centers_")

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _named(X: Any, values: Array) -> Any:
    """What scikit-learn's bookkeeping should see: a frame for its names, else just the shape."""
    return X if column_names(X) is not None else values
