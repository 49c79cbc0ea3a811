"""How the density estimators take sparse matrices: as graphs under "precomputed", and otherwise as rows."""

from typing import Any

import scipy.sparse
from sklearn.utils.validation import check_is_fitted

from gpuclust.backend.budget import require
from gpuclust.backend.selection import select_backend
from gpuclust.data.estimator import set_features
from gpuclust.distance.estimator import MetricMixin
from gpuclust.distance.metrics import resolve
from gpuclust.distance.space import Metric, Space
from gpuclust.graph.sparse import Graph, read_graph


class SparseMixin(MetricMixin):
    """It goes left of BaseEstimator."""

    def _load_graph(self, X: Any) -> Graph | None:
        """The graph to fit, if X is one. Call `_remember_graph` once the fit has succeeded."""
        if not scipy.sparse.issparse(X) or resolve(self.metric, self.metric_params)[0] != "precomputed":
            return None
        select_backend(self.device, self.n_jobs)  # refuses what it would refuse for rows
        return read_graph(X)

    def _remember_graph(self, graph: Graph) -> None:
        self._metric, self.device_ = Metric("precomputed", {}, graph.n), "cpu"
        set_features(self, graph.n, None)

    def _load_new_graph(self, X: Any) -> Graph | None:
        check_is_fitted(self, "device_")
        is_graph = scipy.sparse.issparse(X) and self._metric.precomputed
        return read_graph(X, self._metric.n_columns) if is_graph else None

    def _load(self, X: Any, **parameters: Any) -> Space:
        return super()._load(_dense(X), **parameters)

    def _load_new(self, X: Any) -> Space:
        return super()._load_new(_dense(X))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def _dense(X: Any) -> Any:
    if not scipy.sparse.issparse(X):
        return X
    instead = (
        "Reduce the columns with TruncatedSVD, or pass a sparse graph of neighbours with "
        "metric='precomputed'."
    )
    needed = X.shape[0] * X.shape[-1] * (X.dtype.itemsize + 8 * (X.dtype.kind != "f"))
    require(select_backend("cpu"), needed, f"A dense copy of X, of shape {X.shape},", instead)
    return X.toarray(order="C")
