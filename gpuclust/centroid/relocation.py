"""Empty clusters take over the rows that were farthest from their centres, as in scikit-learn."""

import numpy as np

from gpuclust.backend.families.kmeans import Progress, Stage
from gpuclust.backend.protocol import Array, Formula, on_host
from gpuclust.centroid.assignment import Assigner
from gpuclust.centroid.dataset import Dataset
from gpuclust.data.sources.base import Shard


def relocate(data: Dataset, assigner: Assigner, centres: Array, progress: Progress, max_iter: int) -> None:
    """Give each empty cluster a row, and set its problem running again."""
    backend = data.backend
    source = data.source
    formula, spherical = data.geometry
    waiting = np.flatnonzero(on_host(progress.stage) == Stage.EMPTY_CLUSTER).tolist()
    empties = {p: np.flatnonzero(on_host(progress.mass[p]) <= 0) for p in waiting}
    counts = {p: len(empty) for p, empty in empties.items()}
    by_shard = list(source.map(_far_rows, assigner, progress.before, counts))
    for (p, empty), parts in zip(empties.items(), zip(*by_shard, strict=True), strict=True):
        s = p // (len(centres) // source.sets)
        far, rows, donors, weights = map(np.concatenate, zip(*parts, strict=True))
        kept = np.unique(-far, return_index=True)[1][: len(empty)]
        if len(kept):
            points = source.points(backend.to_device(np.tile(rows[kept], (source.sets, 1))))[s]
            if formula == Formula.SQUARES and not spherical:
                # A heavier row stands for copies, of which only one leaves.
                leaving = np.minimum(weights[kept], 1.0) * float(data.fixed_point.scales[s, 1])
                means = _means_without(
                    means=on_host(centres[p]).copy(),
                    mass=on_host(progress.mass[p]).copy(),
                    before=on_host(progress.before[p]),
                    donors=donors[kept],
                    points=on_host(points),
                    weights=leaving,
                )
                centres[p] = backend.to_device(means)
            centres[p][backend.to_device(empty[: len(kept)])] = points
        go_on = len(kept) and int(progress.iterations[p]) < max_iter
        progress.stage[p] = (Stage.RUNNING if go_on else Stage.FINAL).value


def _far_rows(
    shard: Shard, assigner: Assigner, centres: Array, counts: dict[int, int]
) -> list[tuple[np.ndarray, ...]]:
    """For each problem in `counts`, so many far rows: their distances, numbers, labels and weights."""
    values, weights, _ = shard.rows
    centres = shard.backend.to_device(centres)
    found = []
    labels, distances, _ = assigner.measured(shard, centres)
    for p, count in counts.items():
        far = distances[p]
        own = None if weights is None else weights[p // (len(centres) // values.shape[0])]
        if assigner.formula == Formula.SQUARES:
            # A mean of copies may miss them by a rounding. Such rows are no place for a centre.
            noise = centres[p] * 2.0**-49
            far = far * (far > (noise * noise).sum(axis=1)[labels[p]])
        rows = _farthest(shard.backend.xp, far if own is None else far * (own > 0), count)
        masses = np.ones(len(rows)) if own is None else own[rows]
        fields = far[rows], rows + shard.start, labels[p][rows], masses
        found.append(tuple(map(on_host, fields)))
    return found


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


def _means_without(
    means: np.ndarray,
    mass: np.ndarray,
    before: np.ndarray,
    donors: np.ndarray,
    points: np.ndarray,
    weights: np.ndarray,
) -> np.ndarray:
    """The clusters' means after `points` leave their `donors`. It writes to `means` and `mass`."""
    for donor, point, weight in zip(donors, points, weights, strict=True):
        if mass[donor] > weight * (1 + 1e-9):
            mass[donor] -= weight
            mean = means[donor] + (means[donor] - point) * (weight / mass[donor])
            # When a huge outlier leaves, only rounding error remains of the mean.
            means[donor] = mean if abs(mean).max() > 1e-9 * abs(means[donor]).max() else before[donor]
    return means
