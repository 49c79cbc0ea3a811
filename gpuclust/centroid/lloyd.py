"""Lloyd's loop, for a batch of problems at once."""

from typing import NamedTuple

import numpy as np

from gpuclust.backend.protocol import Array, Formula, Progress, Rows, Stage, Tracker, on_host
from gpuclust.centroid.dataset import Dataset
from gpuclust.centroid.relocation import relocate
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
    labels: Array  # (b, n) int32
    distances: Array  # (b, n) float64
    inertia: np.ndarray  # (b,)
    iterations: np.ndarray  # (b,)
    clusters: np.ndarray  # (b,) how many are not empty


def lloyd(data: Dataset, starts: Array, stopping: Stopping, wanted: np.ndarray | None = None) -> Solution:
    """Iterate from (b, k, d) `starts`. Problems that are not `wanted` are skipped, at infinite inertia."""
    backend, source, xp = data.backend, data.source, data.backend.xp
    b, k, _ = starts.shape
    centres, wanted = starts.copy(), np.ones(b, bool) if wanted is None else wanted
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
    trackers = source.map(
        lambda rows: backend.tracker(rows, data.frame, data.grid, b, k, data.geometry.formula)
    )
    while True:
        _iterate(data, trackers, centres, progress, stopping)
        distances, inertia = _own_distances(data, trackers, centres)
        iterations = on_host(progress.iterations)
        if not stopping.tol:
            break
        spread = (inertia / mass) ** (1 if data.geometry.formula == Formula.SQUARES else 2)
        hasty = (variance > _MOST_VARIANCE_PER_SPREAD * spread) & (iterations < stopping.max_iter)
        if not (hasty.any() and (hasty := hasty & (on_host(progress.shift) > stopping.tol * spread)).any()):
            break
        variance = np.where(hasty, spread, variance)
        progress.limit[...] = backend.to_device(stopping.tol * variance)
        progress.stage[backend.to_device(np.flatnonzero(hasty))] = Stage.RUNNING.value
    labels = source.join(tracker.labels for tracker in trackers)
    clusters = (on_host(progress.mass) > 0).sum(axis=1)
    return Solution(centres, labels, distances, np.where(wanted, inertia, np.inf), iterations, clusters)


def _iterate(
    data: Dataset, trackers: list[Tracker], centres: Array, progress: Progress, stopping: Stopping
) -> None:
    """Assign and recentre until every problem is done."""
    backend, grid, (formula, spherical), stage = data.backend, data.grid, data.geometry, progress.stage
    columns = data.sorted_columns if formula == Formula.ABSOLUTE else None
    report = reporter(stopping.verbose, "iteration", stopping.max_iter)

    def assign(rows: Rows, tracker: Tracker) -> Array:
        tracker.assign(centres, stage)
        # Shards of different sizes keep different numbers of copies, which must not broadcast.
        return tracker.sums if len(trackers) == 1 else tracker.sums.sum(axis=1, keepdims=True)

    done, starved, steps = Stage.DONE.value, Stage.STARVED.value, 0
    while True:
        for _ in range(min(backend.steps_ahead, max(1, stopping.max_iter + 1 - steps))):
            sums = data.source.total(assign, trackers)
            medians = columns and backend.medians(*columns, trackers[0].labels, stage, centres.shape[1])
            backend.recentre(sums, grid, medians, spherical, stopping.max_iter, centres, progress)
            steps += 1
        stages = on_host(stage).tolist()
        if report:
            report(int(progress.iterations.max()))
        if starved in stages:
            labels = data.source.join(tracker.labels for tracker in trackers)
            distances, _ = _own_distances(data, trackers, progress.before)
            relocate(data, labels, distances, centres, progress, stopping.max_iter)
        elif min(stages) == done:
            return


def _own_distances(data: Dataset, trackers: list[Tracker], centres: Array) -> tuple[Array, np.ndarray]:
    parts = data.source.map(
        lambda rows, tracker: data.backend.own_distances(
            rows, centres, tracker.labels, data.geometry.formula
        ),
        trackers,
    )
    return data.source.join(distances for distances, _ in parts), sum(
        (total for _, total in parts[1:]), parts[0][1]
    )


def nearest(data: Dataset, centres: Array, measure: bool = True) -> tuple[Array, Array, np.ndarray]:
    """Each row's nearest centre and, if `measure`, its distance and the inertia."""
    backend, (b, k, _) = data.backend, centres.shape
    stage = backend.xp.zeros(b, np.int32)

    def assign(rows: Rows) -> Tracker:
        tracker = backend.tracker(rows, data.frame, None, b, k, data.geometry.formula)
        tracker.assign(centres, stage)
        return tracker

    trackers = data.source.map(assign)
    labels = data.source.join(tracker.labels for tracker in trackers)
    return labels, *(_own_distances(data, trackers, centres) if measure else (None, np.empty(0)))
