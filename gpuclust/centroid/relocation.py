"""Empty clusters take over the rows that were farthest from their centres, as in scikit-learn."""

import numpy as np

from gpuclust.backend.protocol import Array, Formula, Progress, Stage, on_host
from gpuclust.centroid.dataset import Dataset


def relocate(
    data: Dataset, labels: Array, distances: Array, centres: Array, progress: Progress, max_iter: int
) -> None:
    """Give each starved problem's empty clusters a row, and go on. `distances` are to `progress.before`."""
    source, xp, (formula, spherical) = data.source, data.backend.xp, data.geometry
    for p in np.flatnonzero(on_host(progress.stage) == Stage.STARVED).tolist():
        s = p // (len(centres) // source.sets)
        far = distances[p]
        if formula == Formula.SQUARES:
            # A mean of copies may miss them by a rounding. Such rows are no place for a centre.
            noise = progress.before[p] * 2.0**-49
            far = far * (far > (noise * noise).sum(axis=1)[labels[p]])
        empty = xp.flatnonzero(progress.mass[p] <= 0)
        rows = _farthest(xp, far if source.weights is None else far * (source.weights[s] > 0), len(empty))
        if len(rows):
            points = source.points(xp.tile(rows, (source.sets, 1)))[s]
            if formula == Formula.SQUARES and not spherical:
                # A heavier row stands for copies, of which only one leaves.
                weights = (
                    xp.ones(len(rows)) if source.weights is None else xp.minimum(source.weights[s][rows], 1.0)
                )
                taken = on_host(labels[p][rows]), on_host(points), on_host(weights * data.grid.scales[s, 1])
                means, mass, before = (
                    on_host(array[p]) for array in (centres, progress.mass, progress.before)
                )
                centres[p] = data.backend.to_device(_without(means, mass, before, *taken))
            centres[p][empty[: len(rows)]] = points
        go_on = len(rows) and int(progress.iterations[p]) < max_iter
        progress.stage[p] = (Stage.RUNNING if go_on else Stage.FINAL).value


def _farthest(xp: Array, distances: Array, count: int) -> Array:
    """The first row at each of the `count` largest positive distances, farthest first.

    Distinct distances mean distinct rows, so weights and repeated rows relocate alike.
    """
    cut = float(distances.max())
    while True:  # sort only the far end
        cut = cut / 2 if cut > 1e-300 else 0.0
        rows = xp.flatnonzero(distances > cut)
        rows = rows[xp.unique(-distances[rows], return_index=True)[1]] if len(rows) else rows
        if len(rows) >= count or cut == 0:
            return rows[:count]
        cut = float((distances * (distances <= cut)).max()) / 8


def _without(
    means: np.ndarray,
    mass: np.ndarray,
    before: np.ndarray,
    donors: np.ndarray,
    points: np.ndarray,
    weights: np.ndarray,
) -> np.ndarray:
    """The clusters' means after `points` leave their `donors`."""
    means, mass = means.copy(), mass.copy()
    for donor, point, weight in zip(donors, points, weights, strict=True):
        if mass[donor] > weight * (1 + 1e-9):
            mass[donor] -= weight
            mean = means[donor] + (means[donor] - point) * (weight / mass[donor])
            # When a huge outlier leaves, only rounding error remains of the mean.
            means[donor] = mean if abs(mean).max() > 1e-9 * abs(means[donor]).max() else before[donor]
    return means
