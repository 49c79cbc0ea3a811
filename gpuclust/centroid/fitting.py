"""A whole k-means fit: starts, restarts, Lloyd's loop and refinement."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpuclust.backend.budget import how_many_fit
from gpuclust.backend.protocol import Array
from gpuclust.centroid.dataset import Dataset
from gpuclust.centroid.lloyd import Solution, Stopping, lloyd
from gpuclust.centroid.refinement import choose, refine
from gpuclust.centroid.sampling import weighted_sample
from gpuclust.centroid.seeding import greedy_rows, random_rows

_MOST_RESTARTS_AT_ONCE = 16
STATE_BYTES_PER_ROW = 64  # for each problem: labels, bounds, queues and distances
# The share of one cluster's inertia that a refinement must gain. Small gains on a sample are noise.
_LEAST_GAIN, _LEAST_GAIN_ON_A_SAMPLE = 0.002, 0.02
_START, _SAMPLE, _REFINE = range(3)


class Plan(NamedTuple):
    k: int
    init: str | Callable[[], Array]  # "k-means++", "random", or a maker of (s, k, d) float64 starts
    restarts: int
    refine: bool
    stopping: Stopping
    seed: int

    def stream(self, purpose: int, number: int = 0) -> np.random.Generator:
        return np.random.default_rng([self.seed, purpose, number])


def fit(data: Dataset, plan: Plan) -> Solution:
    """The best solution found for each set."""
    source, xp = data.source, data.backend.xp
    sample = data
    if plan.refine or not callable(plan.init):
        sample = weighted_sample(data, plan.k, plan.stream(_SAMPLE))

    each = source.sets * (source.n * STATE_BYTES_PER_ROW + plan.k * source.d * 64)
    batch = how_many_fit(data.backend, min(plan.restarts, _MOST_RESTARTS_AT_ONCE), each)
    best = None
    for first in range(0, plan.restarts, batch):
        found = _best_restart(data, sample, plan, range(first, min(plan.restarts, first + batch)))
        best = found if best is None else choose(xp, found.inertia < best.inertia, found, best)
    assert best is not None

    if plan.refine:
        start = best if sample is data else lloyd(sample, best.centres, plan.stopping._replace(verbose=False))
        least_gain = _LEAST_GAIN if sample is data else _LEAST_GAIN_ON_A_SAMPLE
        centres, changed = refine(sample, start, plan.stopping, least_gain, plan.stream(_REFINE))
        if changed.any():
            refined = lloyd(data, centres, plan.stopping, changed)
            best = choose(xp, refined.inertia < best.inertia, refined, best)
    return best


def _best_restart(data: Dataset, sample: Dataset, plan: Plan, restarts: range) -> Solution:
    """Run `restarts` as one batch, and keep each set's first best."""
    sets, xp = data.source.sets, data.backend.xp
    if callable(plan.init):
        starts = xp.stack([plan.init() for _ in restarts], axis=1).reshape(-1, plan.k, data.source.d)
    else:
        streams = [plan.stream(_START, restart) for restart in restarts]
        rows, pick = (sample, greedy_rows) if plan.init == "k-means++" else (data, random_rows)
        starts = rows.source.points(pick(rows, plan.k, streams)).reshape(-1, plan.k, data.source.d)
        if sample is not data:
            starts = lloyd(sample, starts, plan.stopping._replace(verbose=False)).centres
    found = lloyd(data, starts, plan.stopping)
    if len(restarts) == 1:
        return found
    winners = np.arange(sets) * len(restarts) + found.inertia.reshape(sets, -1).argmin(axis=1)
    on_device = data.backend.to_device(winners)
    return Solution(*(field[winners if isinstance(field, np.ndarray) else on_device] for field in found))
