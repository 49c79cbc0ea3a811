"""Rows to search. Under cosine they stay as stored, since unit rows in float64 take twice a float32 input."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpuclust.backend.families.pairs import Finish, PairFormula
from gpuclust.backend.protocol import Array
from gpuclust.data.arrays import checked_magnitudes
from gpuclust.distance.cells import Cells, row_totals, widened
from gpuclust.distance.metrics import resolve
from gpuclust.distance.space import Metric, Space, load, load_new
from gpuclust.distance.transforms import directions


@dataclass(frozen=True, eq=False)
class UnscaledSpace(Space):
    """A space under cosine whose `values` are the rows as stored, not yet at unit length.

    The searches of this package take it. Any other use of its distances must go through `encoded`.
    """


def space_of(space: Space, metric: Metric) -> Space:
    """The same `values` under `metric`, as `load_rows` would hold them."""
    kind = UnscaledSpace if metric.name == "cosine" else Space
    return kind(space.backend, metric, space.values, space.cells, space.dtype, space.gpu, space.upload)


def load_rows(
    X: Any, metric: Any, parameters: dict[str, Any] | None, device: str, n_jobs: int | None
) -> Space:
    """`space.load`, but an `UnscaledSpace` under cosine."""
    if resolve(metric, parameters)[0] != "cosine":
        return load(X, metric, device=device, n_jobs=n_jobs, **(parameters or {}))
    space = load(X, "manhattan", device=device, n_jobs=n_jobs)  # which takes any finite rows as they are
    return space_of(space, replace(space.metric, name="cosine"))


def load_new_rows(X: Any, metric: Metric, device: str, n_jobs: int | None, user: str) -> Space:
    """`space.load_new`, but an `UnscaledSpace` under cosine."""
    as_stored = replace(metric, name="manhattan") if metric.name == "cosine" else metric
    return space_of(load_new(X, as_stored, device=device, n_jobs=n_jobs, user=user), metric)


def with_values(space: Space, values: Array) -> Space:
    """A space of the same kind and metric, for other rows that are held as its `values` are."""
    values = space.backend.to_device(values)
    return replace(space, values=values, cells=values, upload=None)


def encoded(space: Space) -> Space:
    """The space with its rows as the metric's formula takes them."""
    if not isinstance(space, UnscaledSpace):
        return space
    backend = space.backend
    rows = space.values
    if checked_magnitudes(backend, rows[None], "X")[0, 1] < np.finfo(np.float32).tiny:
        rows = widened(backend, rows)
    units = backend.to_device(directions(backend, Cells(rows, "X", None), None))
    return Space(backend, space.metric, units, space.cells, space.dtype, space.gpu)


def without_direction(space: Space) -> Array:
    """Which rows are at distance 1 from all others, as zero rows are under cosine."""
    xp = space.backend.xp
    if isinstance(space, UnscaledSpace):
        return row_totals(space.backend, PairFormula.MAXIMUM, space.values)[:, 0] == 0
    if space.metric.measure.finish == Finish.HALF:
        return xp.isnan(space.values[:, 0])
    return xp.zeros(space.n, bool)
