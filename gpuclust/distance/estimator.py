"""What estimators that take any metric share."""

from dataclasses import dataclass
from typing import Any

from sklearn.utils.validation import check_is_fitted

from gpuclust.data.estimator import HostPickleMixin, set_features
from gpuclust.data.state import FittedState, attribute
from gpuclust.distance.metrics import RECIPES, recipe_for, resolve
from gpuclust.distance.space import Metric, Space, load, load_new

CELL_BYTES = 16
"""What a metric may take for each cell of its input: a transformed copy, and one on the way to that."""


@dataclass(frozen=True, eq=False, kw_only=True)
class MetricState(FittedState):
    """What a fit under any metric records."""

    metric: Metric = attribute("_metric")
    device: str = attribute("device_")


class MetricMixin(HostPickleMixin):
    """Bookkeeping for estimators that take `metric` and `metric_params`. List it before BaseEstimator."""

    metric: Any
    metric_params: dict[str, Any] | None
    device: str
    n_jobs: int | None
    _metric: Metric
    _takes_infinity = False  # whether a precomputed distance may be infinite

    def _load(self, X: Any, **parameters: Any) -> Space:
        """The rows to fit. Call `_remember` once the fit has succeeded."""
        parameters |= self.metric_params or {}
        return load(
            X,
            self.metric,
            device=self.device,
            n_jobs=self.n_jobs,
            takes_infinity=self._takes_infinity,
            **parameters,
        )

    def _remember(self, space: Space) -> None:
        self._metric = space.metric
        self.device_ = space.backend.name
        set_features(self, space.metric.n_columns, space.metric.names)

    def _load_new(self, X: Any) -> Space:
        """New rows under the metric as it was learnt at fit."""
        check_is_fitted(self, "device_")
        return load_new(
            X,
            self._metric,
            device=self.device,
            n_jobs=self.n_jobs,
            user=type(self).__name__,
            takes_infinity=self._takes_infinity,
        )

    def _cell_bytes(self) -> int:
        name = resolve(self.metric)[0]
        return CELL_BYTES if RECIPES[name].encode else 0

    def _takes_plain_rows(self) -> bool:
        return not recipe_for(self.metric).takes_categories

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()  # type: ignore[misc]
        tags.input_tags.allow_nan = recipe_for(self.metric).takes_missing
        tags.input_tags.pairwise = self.metric == "precomputed"
        tags.input_tags.positive_only = recipe_for(self.metric).positive_only
        return tags
