"""Weak centres are moved to split strong ones.

Losses and gains are in one currency, Ward's: what the sum of squares rises by if two groups share a mean.
"""

from typing import NamedTuple

import numpy as np

from gpuclust.backend.families.kmeans import KMEANS
from gpuclust.backend.protocol import Array, Backend, Formula, Normalization, Rows, on_host
from gpuclust.centroid.dataset import Dataset
from gpuclust.centroid.minibatch.averages import (
    Averages,
    BatchMeans,
    batch_means,
    blend,
    share,
    squared_lengths,
    summing,
)

_FEWEST_TRIED = 8
_SHARE_TRIED = 4
_NUDGE = 0.1  # of the way to a cluster's farthest row
_TRIAL_STEPS = 2
# Noise alone parts the means of two groups by about one row's cost. A gain counts beyond so many of those.
_LUCK_OF_A_SPLIT = 1.5
_LUCK_OF_A_SHIFT = 4
_DOUBT = 2  # standard errors of a gain
_FEWEST_NEWCOMERS = 3
_SKETCH_COLUMNS = 256


class Probe(NamedTuple):
    """Resident rows on which moves are judged, as they were assigned before the centres moved."""

    data: Dataset
    normalization: Normalization
    labels: np.ndarray
    distances: np.ndarray

    def weights(self) -> np.ndarray:
        weights = self.data.rows.weights
        return np.ones(len(self.labels)) if weights is None else on_host(weights[0])

    def totals(self, k: int) -> list[np.ndarray]:
        """Each cluster's number of rows, weight and error."""
        weights = self.weights()
        return [
            np.bincount(self.labels, each, k) for each in (weights > 0, weights, weights * self.distances)
        ]


def split_strong(state: Averages, probe: Probe, ratio: float) -> int:
    """Cut clusters in two wherever that gains more than a weak centre's leaving loses, and count them."""
    data = probe.data
    backend = probe.data.backend
    k = len(state.mass)
    if k == 1 or not ratio:
        return 0
    rows, weight, error = probe.totals(k)
    neighbours, losses = _losses(backend, state, ratio)
    # No split gains more than its cluster's error, which rules most of them out untried.
    bounds = np.where(rows > 1, share(error, weight) * state.mass, 0)
    parents = np.argsort(-bounds, kind="stable")[: max(_FEWEST_TRIED, k // _SHARE_TRIED)]
    parents = parents[bounds[parents] > np.sort(losses)[: len(parents)]]
    if not len(parents):
        return 0
    points, trust = _halves(state, probe, parents)
    rows = rows[parents]
    found = _ward(points[:, 0], points[:, 1], *trust.T)
    beyond_luck = np.maximum(found - _LUCK_OF_A_SPLIT * np.maximum(error[parents] - found, 0) / rows, 0)
    # Few rows say little about a whole cluster. But any split is better than a centre without rows.
    gains = np.maximum(beyond_luck * (1 - _DOUBT / np.sqrt(rows)), found * 1e-3)
    scale = share(state.mass[parents], trust.sum(axis=1))
    chosen, weak = _paired(parents, gains * scale, neighbours, losses)
    if len(weak):
        places = np.column_stack([parents[chosen], weak])
        points = points[backend.to_device(chosen)]
        _bequeath(data, state, weak, neighbours[weak])
        _put(data, state, places, points, (trust * scale[:, None])[chosen], trust[chosen])
    return len(weak)


def admit_newcomers(state: Averages, probe: Probe, batch: BatchMeans, ratio: float) -> BatchMeans:
    """Move weak centres to rows that are unlike their clusters' earlier ones. Gives the rest of `batch`."""
    data = probe.data
    k = len(state.mass)
    if k == 1 or not ratio:
        return batch
    rows, weight, error = probe.totals(k)
    shifts = squared_lengths(batch.points - state.means)
    luck = _LUCK_OF_A_SHIFT * share(np.maximum(error - weight * shifts, 0), rows - 1)
    gains = shifts * state.mass * share(batch.weights, state.mass + batch.weights) - luck
    parents = np.flatnonzero((gains > 0) & (rows >= _FEWEST_NEWCOMERS))
    if not len(parents):
        return batch
    neighbours, losses = _losses(data.backend, state, ratio)
    chosen, weak = _paired(parents, gains[parents], neighbours, losses)
    parents = parents[chosen]
    left = batch.weights.copy()
    if len(weak):
        _bequeath(data, state, weak, neighbours[weak])
        _put(data, state, weak, batch.points[data.backend.to_device(parents)], left[parents], left[parents])
    left[parents] = 0
    left[weak] = 0
    return BatchMeans(batch.points, left)


def _ward(a: Array, b: Array, a_mass: np.ndarray, b_mass: np.ndarray) -> np.ndarray:
    """The rise in the sum of squares if groups with means `a` and `b` were merged."""
    return squared_lengths(a - b) * a_mass * share(b_mass, a_mass + b_mass)


def _losses(backend: Backend, state: Averages, ratio: float) -> tuple[np.ndarray, np.ndarray]:
    """Each centre's nearest neighbour, and the price of leaving its rows to that one."""
    means = state.means
    mass = state.mass
    sketch = _sketch(backend, means)[None]
    nearest = on_host(backend.primitives(KMEANS).two_nearest(Rows(sketch), sketch, Formula.SQUARES)[0])[:, 0]
    neighbours = np.where(nearest[0] == np.arange(len(mass)), nearest[1], nearest[0])
    losses = _ward(means, means[backend.to_device(neighbours)], mass, mass[neighbours])
    return neighbours, losses * np.minimum(mass / mass.max(), ratio) / ratio


def _sketch(backend: Backend, points: Array) -> Array:
    """Wide points with their columns added up under random signs, which roughly keeps distances."""
    k, d = points.shape
    if d <= 2 * _SKETCH_COLUMNS:
        return points
    signed = backend.xp.zeros((k, d + -d % _SKETCH_COLUMNS))
    signed[:, :d] = points
    signed *= backend.to_device(np.random.default_rng(0).choice([-1.0, 1.0], signed.shape[1]))
    return signed.reshape(k, -1, _SKETCH_COLUMNS).sum(axis=1)


def _halves(state: Averages, probe: Probe, parents: np.ndarray) -> tuple[Array, np.ndarray]:
    """(q, 2, d) means and (q, 2) weights, from a cut across the line to each parent's farthest row."""
    data = probe.data
    backend = probe.data.backend
    k = len(state.mass)
    tried = np.zeros(k, bool)
    reach = np.zeros(k)
    farthest = np.full(k, data.source.n)
    tried[parents] = True
    members = np.flatnonzero(tried[probe.labels] & (probe.weights() > 0))
    labels = probe.labels[members]
    distances = probe.distances[members]
    np.maximum.at(reach, labels, distances)
    at_reach = distances == reach[labels]
    np.minimum.at(farthest, labels[at_reach], members[at_reach])

    middles = state.means[backend.to_device(parents)]
    nudges = (data.source.points(backend.to_device(farthest[parents][None]))[0] - middles) * _NUDGE
    points = backend.xp.stack([middles - nudges, middles + nudges], axis=1)
    own = data.of(data.source.take(backend.to_device(members[None])))
    assigner = summing(own, probe.normalization)
    for _ in range(_TRIAL_STEPS):
        points, trust = batch_means(own, assigner, points.reshape(1, -1, data.source.d))
    return points.reshape(len(parents), 2, -1), trust.reshape(-1, 2)


def _paired(
    parents: np.ndarray, gains: np.ndarray, neighbours: np.ndarray, losses: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Which of `gains` to take, and for each the cheapest centre. One that inherits rows must stay."""
    cheapest = iter(np.argsort(losses, kind="stable").tolist())
    needed: set[int] = set()
    pairs: dict[int, int] = {}
    for offer in np.argsort(-gains, kind="stable").tolist():
        if (parent := int(parents[offer])) in pairs:
            continue
        needed.add(parent)
        weak = next((c for c in cheapest if c not in needed and neighbours[c] not in pairs), None)
        if weak is None or losses[weak] >= gains[offer]:
            break
        pairs[weak] = offer
        needed.add(int(neighbours[weak]))
    return np.array(list(pairs.values()), int), np.array(list(pairs), int)


def _bequeath(data: Dataset, state: Averages, weak: np.ndarray, heirs: np.ndarray) -> None:
    """Merge the weak centres into their heirs. An heir of several takes the last, which loses most."""
    heirs, last = np.unique(heirs[::-1], return_index=True)
    givers = weak[::-1][last]
    backend = data.backend
    mass = state.mass[heirs] + state.mass[givers]
    trust = state.trust[heirs] + state.trust[givers]
    given = state.means[backend.to_device(givers)]
    own = state.means[backend.to_device(heirs)]
    _put(data, state, heirs, blend(backend, given, own, share(state.mass[givers], mass)), mass, trust)


def _put(
    data: Dataset, state: Averages, places: np.ndarray, points: Array, mass: np.ndarray, trust: np.ndarray
) -> None:
    """Replace the centres at `places`."""
    means = state.means.copy()
    state.mass = state.mass.copy()
    state.trust = state.trust.copy()
    means[data.backend.to_device(places)] = points
    state.mass[places] = mass
    state.trust[places] = trust
    state.place(data, means, np.ones(len(means), bool))
