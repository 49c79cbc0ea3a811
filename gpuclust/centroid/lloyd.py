"""Lloyd's loop, for a batch of problems at once."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpuclust.backend.families.kmeans import KMEANS, Progress, Stage
from gpuclust.backend.protocol import Array, Formula, on_host
from gpuclust.centroid.assignment import Assigner
from gpuclust.centroid.dataset import Dataset
from gpuclust.centroid.relocation import relocate
from gpuclust.data.sources.checkpoint import Bookmark
from gpuclust.progress import reporter

# `tol` is relative to the data's variance, which an outlier or far-apart groups can make so large
# that any step looks settled. Past this multiple of the clusters' own spread, that spread is used.
_MOST_VARIANCE_PER_SPREAD = 1e4


class Stopping(NamedTuple):
    max_iter: int
    tol: float
    verbose: bool = False


class Solution(NamedTuple):
    """Centres and their nearest rows. Distances and inertia are in the formula's own terms."""

    centres: Array  # (b, k, d) float64
    labels: Array  # (b, n) int32; None unless the rows are resident
    distances: Array  # (b, n) float64, likewise
    inertia: np.ndarray  # (b,)
    iterations: np.ndarray  # (b,)
    clusters: np.ndarray  # (b,) how many are not empty


def lloyd(
    data: Dataset,
    starts: Array,
    stopping: Stopping,
    wanted: np.ndarray | None = None,
    bookmark: Bookmark = Bookmark(),  # noqa: B008
) -> Solution:
    """Iterate from (b, k, d) `starts`, or from where the bookmark was left.

    Problems that are not `wanted` are skipped, at infinite inertia.
    """
    backend = data.backend
    source = data.source
    xp = data.backend.xp
    b, k, _ = starts.shape
    centres = starts.copy()
    wanted = np.ones(b, bool) if wanted is None else wanted
    mass = variance = np.zeros(b)
    if stopping.tol:
        mass, variance = (value.repeat(b // source.sets) for value in data.mass_and_variance)
    progress = Progress(
        stage=backend.to_device((~wanted * Stage.DONE.value).astype(np.int32)),
        iterations=xp.zeros(b, np.int32),
        shift=xp.zeros(b),
        limit=backend.to_device(stopping.tol * variance),
        mass=xp.zeros((b, k)),
        before=centres.copy(),
    )
    finished = False
    if saved := bookmark.load():
        centres = backend.to_device(saved["centres"].copy())
        variance = saved["variance"]
        progress = Progress(*(backend.to_device(saved[name].copy()) for name in Progress._fields))
        finished = bool((saved["stage"] == Stage.DONE).all())

    def save(final: bool) -> None:
        if bookmark.due(final):
            bookmark.save(centres=centres, variance=variance, **progress._asdict())

    assigner = Assigner.of(data, summing=True)
    labels = None
    distances = None
    while True:
        if not finished:
            _iterate(data, assigner, centres, progress, stopping, save)
        if source.resident:
            ((labels, distances, inertia),) = source.map(assigner.measured, centres)
        else:
            inertia = source.total(assigner.inertia, centres)
        iterations = on_host(progress.iterations)
        finished = False
        if not stopping.tol:
            break
        spread = (inertia / mass) ** (1 if data.geometry.formula == Formula.SQUARES else 2)
        hasty = (variance > _MOST_VARIANCE_PER_SPREAD * spread) & (iterations < stopping.max_iter)
        if not (hasty.any() and (hasty := hasty & (on_host(progress.shift) > stopping.tol * spread)).any()):
            break
        variance = np.where(hasty, spread, variance)
        progress.limit[...] = backend.to_device(stopping.tol * variance)
        progress.stage[backend.to_device(np.flatnonzero(hasty))] = Stage.RUNNING.value
    source.forget()
    clusters = (on_host(progress.mass) > 0).sum(axis=1)
    return Solution(centres, labels, distances, np.where(wanted, inertia, np.inf), iterations, clusters)


def _iterate(
    data: Dataset,
    assigner: Assigner,
    centres: Array,
    progress: Progress,
    stopping: Stopping,
    save: Callable[[bool], None],
) -> None:
    """Assign and recentre until every problem is done."""
    backend = data.backend
    source = data.source
    fixed_point = data.fixed_point
    formula, spherical = data.geometry
    columns = data.sorted_columns if formula == Formula.ABSOLUTE else None
    stage = progress.stage
    report = reporter(stopping.verbose, "iteration", stopping.max_iter)
    ahead = backend.steps_ahead
    done = Stage.DONE.value
    starved = Stage.EMPTY_CLUSTER.value
    steps = 0
    while True:
        for _ in range(min(ahead if source.resident else 1, max(1, stopping.max_iter + 1 - steps))):
            sums = source.total(assigner.sums, centres, stage, exact=True)
            medians = None
            if columns:
                (labels,) = source.map(assigner.labels, centres)
                medians = backend.primitives(KMEANS).medians(*columns, labels, stage, centres.shape[1])
            backend.primitives(KMEANS).recentre(
                sums, fixed_point, medians, spherical, stopping.max_iter, centres, progress
            )
            steps += 1
        stages = on_host(stage).tolist()
        if report:
            report(int(progress.iterations.max()))
        if starved in stages:
            relocate(data, assigner, centres, progress, stopping.max_iter)
        finished = starved not in stages and min(stages) == done
        save(finished)
        if finished:
            return
