"""One estimator, fitted to the same rows at one k after another."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from gpuclust.backend.protocol import Backend
from gpuclust.centroid.kmeans import KMeans
from gpuclust.data.arrays import as_floats
from gpuclust.data.sparse_input import is_sparse
from gpuclust.host.notices import muted
from gpuclust.selection import estimators
from gpuclust.selection.scatter import scatter


class Fit(NamedTuple):
    codes: np.ndarray  # host labels from 0, without gaps
    inertia: float | None
    explained: float | None
    bic: float | None


def with_k(estimator: Any, k: int) -> Any:
    """An unfitted copy that finds k clusters."""
    return estimators.copy_with(estimator, **{str(estimators.count_parameter(estimator)): k})


class Fitter:
    """Fits a fresh copy of the estimator for each k. A hierarchy is built once, and cut for each."""

    def __init__(self, estimator: Any, rows: Any, backend: Backend) -> None:
        self._estimator = estimator
        self._rows = rows
        self._backend = backend
        self.tree: Any = None  # the fitted hierarchy, if the estimator is one

    @cached_property
    def single(self) -> Fit:
        """The fit with one cluster."""
        return self.fit(1)

    def codes(self, k: int) -> np.ndarray:
        """Only the labels of `fit(k)`."""
        return self._codes_of(self._model(k))

    def fit(self, k: int) -> Fit:
        model = self._model(k)
        codes = self._codes_of(model)
        inertia = float(model.inertia_) if hasattr(model, "inertia_") else None
        explained = None
        if self._values is not None:
            with self._backend.active():
                squares = scatter(self._backend, self._values, codes)
            explained = _share_removed(squares.within, squares.within + squares.between)
            inertia = squares.within if inertia is None else inertia
        elif inertia is not None:
            explained = 0.0 if k == 1 else _share_removed(inertia, self.single.inertia)
        bic = float(model.bic(self._rows)) if hasattr(model, "bic") else None
        return Fit(codes=codes, inertia=inertia, explained=explained, bic=bic)

    def _model(self, k: int) -> Any:
        if not hasattr(self._estimator, "recut"):
            return estimators.fit_quietly(with_k(self._estimator, k), self._rows)
        if self.tree is None:
            self.tree = estimators.fit_quietly(with_k(self._estimator, k), self._rows)
        with muted("", ConvergenceWarning):  # the sweep sees for itself when k is more than the rows allow
            return self.tree.recut(n_clusters=k)

    def _codes_of(self, model: Any) -> np.ndarray:
        return estimators.codes_of(model, self._rows, self._rows.shape[0])

    @cached_property
    def _values(self) -> Any:
        """The rows on the device, if they have a variance under the metric that `inertia_` does not give."""
        euclidean = getattr(self._estimator, "metric", "euclidean") in ("euclidean", "l2", "sqeuclidean")
        if not euclidean or isinstance(self._estimator, KMeans) or is_sparse(self._rows):
            return None
        return self._backend.to_device(as_floats(self._rows))


def _share_removed(left: float, whole: float | None) -> float:
    return max(0.0, 1 - left / whole) if whole else 0.0
