"""One estimator, fitted to the same rows at one k after another."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from gpuclust.backend.protocol import Backend, on_host
from gpuclust.centroid import job
from gpuclust.centroid.kmeans import KMeans
from gpuclust.data.arrays import as_floats, column_names
from gpuclust.data.sparse_input import as_sparse, is_sparse
from gpuclust.host.notices import muted
from gpuclust.selection.labels import encode_labels
from gpuclust.selection.scatter import scatter

_KMEANS_SETTINGS = "init", "n_init", "refine", "max_iter", "tol", "verbose", "random_state"


class Fit(NamedTuple):
    codes: np.ndarray  # host labels from 0, without gaps
    model: Callable[[], Any]  # gives the fitted estimator
    inertia: float | None = None
    explained: float | None = None
    bic: float | None = None


def count_parameter(estimator: Any) -> str:
    """The name of the parameter that sets the number of clusters."""
    if isinstance(estimator, type) or not hasattr(estimator, "get_params"):
        raise TypeError(f"estimator must be an estimator, such as KMeans(), not {estimator!r}.")
    clusters = hasattr(estimator, "fit_predict") or hasattr(estimator, "predict")
    for name in ("n_clusters", "n_components"):
        if clusters and name in estimator.get_params(deep=False):
            return name
    raise ValueError(
        f"{type(estimator).__name__} has no number of clusters to choose. "
        "Pass a clusterer with n_clusters or n_components, such as KMeans()."
    )


class Fitter:
    """Fits a fresh copy of the estimator for each k."""

    def __init__(self, estimator: Any, X: Any, backend: Backend) -> None:
        self.estimator = estimator
        self.X = X
        self.backend = backend

    @property
    def rows(self) -> Any:
        """X, or its copy on the device if there is one already."""
        return self.X

    @cached_property
    def single(self) -> Fit:
        """The fit with one cluster."""
        return self.fit(1)

    def fit(self, k: int) -> Fit:
        # The sweep sees for itself when k is more than the rows allow.
        with muted(".*distinct", ConvergenceWarning), self.backend.active():
            return self._fit(k)

    def _fitted(self, k: int) -> Any:
        return clone(self.estimator).set_params(**{count_parameter(self.estimator): k}).fit(self.X)

    def _fit(self, k: int) -> Fit:
        model = self._fitted(k)
        labels = model.labels_ if hasattr(model, "labels_") else model.predict(self.X)
        codes = encode_labels(labels, len(labels))
        inertia = float(model.inertia_) if hasattr(model, "inertia_") else None
        explained = None
        if self._values is not None:
            squares = scatter(self.backend, self._values, codes)
            explained = _share_removed(squares.within, squares.within + squares.between)
            inertia = squares.within if inertia is None else inertia
        elif inertia is not None:
            explained = 0.0 if k == 1 else _share_removed(inertia, self.single.inertia)
        bic = float(model.bic(self.X)) if hasattr(model, "bic") else None
        return Fit(codes=codes, model=lambda: model, inertia=inertia, explained=explained, bic=bic)

    @cached_property
    def _values(self) -> Any:
        """The rows on the device, if they have a variance under the metric."""
        euclidean = getattr(self.estimator, "metric", "euclidean") in ("euclidean", "l2", "sqeuclidean")
        return self.backend.to_device(as_floats(self.X)) if euclidean else None


class _TreeFitter(Fitter):
    """Builds a hierarchy once, and cuts it for each k."""

    _tree: Any = None

    def _fitted(self, k: int) -> Any:
        if self._tree is None:
            self._tree = super()._fitted(k)
        return self._tree.recut(n_clusters=k)


class _KMeansFitter(Fitter):
    """Converts, checks, moves and surveys the rows once. Each k gets the very fit that `KMeans` gives."""

    def __init__(self, estimator: KMeans, X: Any, backend: Backend) -> None:
        super().__init__(estimator, X, backend)
        self._given = as_sparse(X) if is_sparse(X) else as_floats(X)
        geometry = job.geometry_of(estimator.metric)
        with backend.active():
            self._data = job.load(backend, self._given, None, geometry, column_names(X))

    @property
    def rows(self) -> Any:
        return self._given if is_sparse(self._given) else self._data.rows.values[0]

    def _fit(self, k: int) -> Fit:
        settings = {name: getattr(self.estimator, name) for name in _KMEANS_SETTINGS}
        fitted = job.run(self._data, job.plan_for(self._data, self._given, n_clusters=k, **settings))
        labels = on_host(fitted.labels[0])
        inertia = float(fitted.inertia[0])
        explained = 0.0 if k == 1 else _share_removed(inertia, self.single.inertia)
        return Fit(encode_labels(labels, len(labels)), partial(self._fitted, k), inertia, explained)


def fitter_for(estimator: Any, X: Any, backend: Backend) -> Fitter:
    if type(estimator) is KMeans:
        return _KMeansFitter(estimator, X, backend)
    return (_TreeFitter if hasattr(estimator, "recut") else Fitter)(estimator, X, backend)


def _share_removed(left: float, whole: float | None) -> float:
    return max(0.0, 1 - left / whole) if whole else 0.0
