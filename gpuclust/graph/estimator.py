"""How estimators take a sparse matrix under "precomputed": as a graph of neighbours."""

from typing import Any

import scipy.sparse
from sklearn.utils.validation import check_is_fitted

from gpuclust.backend.devices import select_backend
from gpuclust.data.estimator import set_features
from gpuclust.distance.estimator import MetricMixin
from gpuclust.distance.metrics import resolve
from gpuclust.distance.space import Metric
from gpuclust.graph.sparse_graph import Graph, read_graph


class GraphMixin(MetricMixin):
    """Lets an estimator fit and predict from a sparse graph. List it before BaseEstimator."""

    def _load_graph(self, X: Any) -> Graph | None:
        """The graph to fit, if X is one. Call `_remember_graph` once the fit has succeeded."""
        if not scipy.sparse.issparse(X) or resolve(self.metric, self.metric_params)[0] != "precomputed":
            return None
        select_backend(self.device, self.n_jobs)  # refuses what it would refuse for rows
        return read_graph(X, takes_infinity=self._takes_infinity)

    def _remember_graph(self, graph: Graph) -> None:
        self._metric = Metric(name="precomputed", state=None, n_columns=graph.n)
        self.device_ = "cpu"
        set_features(self, graph.n, None)

    def _load_new_graph(self, X: Any) -> Graph | None:
        check_is_fitted(self, "device_")
        is_graph = scipy.sparse.issparse(X) and self._metric.precomputed
        return read_graph(X, self._metric.n_columns, self._takes_infinity) if is_graph else None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self.metric == "precomputed"
        return tags
