"""What one call of `fit` works on, and what it finds, for the estimators that have k centres."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from gpuclust import parameters
from gpuclust.backend.protocol import Array, on_host
from gpuclust.centroid import job
from gpuclust.centroid.assignment import Assigner
from gpuclust.centroid.dataset import Dataset, Geometry, prepare
from gpuclust.data.arrays import deliver
from gpuclust.data.inputs import Input, on_rows, open_input
from gpuclust.data.placement import Placement
from gpuclust.data.sources.base import RowSource, T
from gpuclust.data.sources.recognition import is_dask
from gpuclust.data.sources.scans import ArrayScan


class PublishedFit(NamedTuple):
    """A fit as it is published: `centres` and `labels` are where the input was."""

    exact_centres: np.ndarray  # (k, d) float64
    centres: Array  # in the input's dtype
    labels: Array | None  # None if they are not wanted, and for Dask rows, whose labels are lazy
    inertia: float
    iterations: int
    device: str
    prices: np.ndarray | None = None  # (k,) if there were size limits


class Task(NamedTuple):
    given: Input
    geometry: Geometry
    placement: Placement
    seed: int  # drawn once, as rows that turn out not to fit start over
    labelled: bool

    @classmethod
    def of(cls, estimator: Any, X: Any, labelled: bool = True) -> Self:
        given = open_input(X, sparse=True)
        geometry = job.geometry_of(estimator.metric)
        job.check_sparse(given.rows, geometry)
        seed = parameters.seed_from(estimator.random_state)
        return cls(
            given=given, geometry=geometry, placement=Placement.of(estimator), seed=seed, labelled=labelled
        )

    @property
    def rows(self) -> Any:
        """X as a callable `init` should see it."""
        return self.given.rows.array if isinstance(self.given.rows, ArrayScan) else self.given.rows

    def run(self, method: Callable[["Task", Dataset], T], sample_weight: Any) -> T:
        """`method` on the rows, with their device current. If memory runs out, it is run again streamed."""

        def on_source(source: RowSource) -> T:
            return method(self, prepare(source, self.geometry, self.given.columns))

        extra_bytes = job.sorting_bytes(self.geometry, self.rows.shape[1])
        return on_rows(self.given, sample_weight, self.placement, on_source, extra_bytes)

    def outcome(self, data: Dataset, fitted: job.Fitted) -> PublishedFit:
        """Bring a fit from the device. Rows that were streamed take one more pass to label."""
        gpu = self.given.gpu
        labels = None
        if fitted.labels is not None:
            labels = deliver(fitted.labels[0], gpu)
        elif self.labelled and not is_dask(self.rows):
            labels = deliver(data.source.collect(Assigner.of(data).published, fitted.centres), gpu)
        exact_centres = on_host(fitted.centres[0])
        return PublishedFit(
            exact_centres=exact_centres,
            centres=deliver(job.rounded(exact_centres, data.source.dtype), gpu),
            labels=labels,
            inertia=float(fitted.inertia[0]),
            iterations=int(fitted.iterations[0]),
            device=data.source.device,
            prices=fitted.prices,
        )
