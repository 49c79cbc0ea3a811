"""What estimators that find k centres share: publishing a fit, and using it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from gpuclust.backend.budget import require
from gpuclust.backend.fallback import method_falls_back
from gpuclust.backend.families.kmeans import KMEANS
from gpuclust.backend.protocol import Array, Backend, Formula, on_host
from gpuclust.centroid import job
from gpuclust.centroid.assignment import Assigner
from gpuclust.centroid.dataset import Dataset, Geometry, blank_rows, prepare
from gpuclust.centroid.task import PublishedFit, Task
from gpuclust.data.arrays import as_floats, deliver
from gpuclust.data.estimator import HostPickleMixin, match_features
from gpuclust.data.inputs import Input, on_rows, open_input
from gpuclust.data.placement import Placement
from gpuclust.data.sources.base import RowSource, Shard, T
from gpuclust.data.sources.recognition import is_dask
from gpuclust.data.state import FittedState, attribute
from gpuclust.data.tiling import tiled


@dataclass(frozen=True, eq=False, kw_only=True)
class CentresState(FittedState):
    """A user may edit `cluster_centers_`, or set it on an estimator that has none of the rest."""

    centres: Array = attribute("cluster_centers_")
    exact_centres: np.ndarray | None = attribute("_centres")  # float64; used while `centres` round from them
    geometry: Geometry | None = attribute("_geometry")
    labels: Array | None = attribute("labels_", of_fit=True)
    inertia: float | None = attribute("inertia_")
    n_iter: int | None = attribute("n_iter_")
    device: str | None = attribute("device_")


class CentresModel(
    ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, HostPickleMixin, BaseEstimator
):
    metric: str
    random_state: Any
    _record = CentresState

    def _publish(self, task: Task, outcome: PublishedFit, continued: bool = False) -> None:
        """Set the fitted attributes. A `continued` fit keeps the columns of the one before."""
        if not continued:
            match_features(self, task.given, reset=True)
        self._centres = outcome.exact_centres
        self._geometry = task.geometry
        self.cluster_centers_ = outcome.centres
        self.labels_ = outcome.labels
        self.inertia_ = outcome.inertia
        self.n_iter_ = outcome.iterations
        self.device_ = outcome.device
        if not task.labelled:
            del self.labels_
        elif is_dask(task.rows):
            self.labels_ = self.predict(task.given.X)

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Fit, and return `labels_`."""
        return self.fit(X, sample_weight=sample_weight).labels_

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Fit, and return `transform(X)`."""
        return self.fit(X, sample_weight=sample_weight).transform(X)

    @tiled(np.int32)
    def predict(self, X: Any) -> Array:
        """The number of each row's nearest centre, counting `prices_` if the fit had size limits."""

        def labels(given: Input, data: Dataset, centres: Array) -> Array:
            return deliver(data.source.collect(self._assigner(data).published, centres), given.gpu)

        return self._against(X, None, labels)

    @method_falls_back
    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the inertia of X."""

        def cost(given: Input, data: Dataset, centres: Array) -> float:
            return float(job.cost(data, data.source.total(self._assigner(data).inertia, centres))[0])

        return -self._against(X, sample_weight, cost)

    @tiled(width=lambda model: len(model.cluster_centers_))
    def transform(self, X: Any) -> Array:
        """The distance, under the metric, from each row to each centre."""

        def distances(given: Input, data: Dataset, centres: Array) -> Array:
            require_distances(data.backend, data.source.n, centres.shape[1], data.source.dtype)
            return deliver(data.source.collect(_distances, centres, data.geometry), given.gpu)

        return self._against(X, None, distances)

    def _against(self, X: Any, sample_weight: Any, work: Callable[[Input, Dataset, Array], T]) -> T:
        """`work` on new rows and the centres."""
        check_is_fitted(self, "cluster_centers_")
        given = open_input(X, sparse=True)
        geometry = self._fitted_geometry()
        job.check_sparse(given.rows, geometry)
        match_features(self, given)

        def on_source(source: RowSource) -> T:
            data = prepare(source, geometry, given.columns)
            return work(given, data, self._current_centres(data))

        return on_rows(given, sample_weight, Placement.of(self), on_source)

    def _assigner(self, data: Dataset) -> Any:
        """What gives the `published` labels and the `inertia` of a shard of new rows."""
        return Assigner.of(data)

    def _fitted_geometry(self) -> Geometry:
        return getattr(self, "_geometry", None) or job.geometry_of(self.metric)

    def _current_centres(self, data: Dataset) -> Array:
        """The float64 centres, unless `cluster_centers_` has been set or edited since the fit."""
        published = on_host(as_floats(self.cluster_centers_, "cluster_centers_"))
        exact = getattr(self, "_centres", None)
        if exact is not None and np.array_equal(published, job.rounded(exact, published.dtype)):
            return data.backend.to_device(exact[None].copy())
        return job.as_centres(data, published, (len(published), data.source.d), "cluster_centers_")

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        tags.input_tags.sparse = self.metric in ("euclidean", "l2", "cosine")
        return tags


def require_distances(backend: Backend, n: int, k: int, dtype: np.dtype) -> None:
    """Refuse a result of `transform` that would not fit."""
    instead = "Transform fewer rows at once, or use predict."
    require(backend, n * k * dtype.itemsize, "The matrix of distances", instead)


def _distances(shard: Shard, centres: Array, geometry: Geometry) -> Array:
    root = geometry.formula == Formula.SQUARES and not geometry.spherical
    distances = shard.backend.primitives(KMEANS).centre_distances(
        shard.rows, centres, geometry.formula, root, geometry.gain
    )
    if (blank := blank_rows(shard)) is not None:
        distances[blank[0]] = 1
    return distances
