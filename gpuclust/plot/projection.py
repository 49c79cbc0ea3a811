"""A sample of rows, and two dimensions in which to show it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.extmath import randomized_svd

from gpuclust.backend.protocol import on_host
from gpuclust.data.arrays import as_floats
from gpuclust.distance.gower import Gower, listed
from gpuclust.distance.pairwise import pairwise_distances
from gpuclust.distance.sphere import is_longitude_first
from gpuclust.frames.columns import Table, read_columns
from gpuclust.host.notices import muted
from gpuclust.plot.canvas import shown

_LANDMARKS = 300
_FEWEST_OF_A_CLUSTER = 30


class View(NamedTuple):
    """Rows as points in two dimensions, with the names of the axes."""

    points: np.ndarray  # (n, 2)
    x_name: str
    y_name: str
    aspect: float | None = None  # on a map, the length of a unit of y in units of x


def stratified(labels: np.ndarray, size: int) -> np.ndarray:
    """About `size` rows, in order: a share of each cluster, and a few rows even of the smallest."""
    if len(labels) <= size:
        return np.arange(len(labels))
    codes = np.unique(labels, return_inverse=True)[1]
    sizes = np.bincount(codes)
    fewest = min(_FEWEST_OF_A_CLUSTER, size / len(sizes))
    chances = np.maximum(size / len(labels), fewest / sizes)
    return np.flatnonzero(np.random.default_rng(0).random(len(labels)) < chances[codes])


def is_gower(metric: Any) -> bool:
    return isinstance(metric, Gower) or metric == "gower"


def as_rows(X: Any, metric: Any) -> Any:
    """X in a form that `taken` can sample."""
    return read_columns(X, *_typing(metric)) if is_gower(metric) else as_floats(X)


def _typing(metric: Any) -> tuple[Any, Any]:
    """The categorical and ordinal columns that a Gower metric names."""
    return (listed(metric.categorical), metric.ordinal) if isinstance(metric, Gower) else ((), None)


def taken(X: Any, rows: np.ndarray) -> Any:
    """These rows of what `as_rows` gave, on the host."""
    return X.take(rows) if isinstance(X, Table) else on_host(X[rows])


def project(X: Any, metric: Any = "euclidean", names: Sequence[str] | None = None) -> View:
    """Host rows as a map, as they are if they have two columns at most, or along their two widest axes."""
    if is_gower(metric):
        return _principal_coordinates(X, metric)
    if metric == "precomputed":
        raise ValueError("A scatter plot needs the rows themselves, not their distances.")
    X = np.asarray(X, np.float64)
    if not np.isfinite(X).all():
        raise ValueError("X has values that are missing or not finite. Drop them, or use metric='gower'.")
    if metric in ("geo", "haversine"):
        X = X[:, ::-1] if is_longitude_first(names) else X
        return _map(np.degrees(X) if metric == "haversine" else X)
    if X.shape[1] <= 2:
        across, *up = (shown(name) for name in names or ["x0", "x1"][: X.shape[1]])
        if up:
            return View(X, across, up[0])
        return View(np.column_stack([X, np.random.default_rng(0).random(len(X))]), across, "")
    if metric == "correlation":
        X = X - X.mean(axis=1, keepdims=True)
    if metric in ("cosine", "correlation"):
        X = X / np.maximum(np.linalg.norm(X, axis=1, keepdims=True), np.finfo(float).tiny)
    return _principal_components(X, names)


def _map(degrees: np.ndarray) -> View:
    """Latitudes and longitudes in an equirectangular projection."""
    if degrees.shape[1] != 2:
        raise ValueError(f"A map needs two columns, latitude and longitude, and X has {degrees.shape[1]}.")
    north = degrees[:, 0]
    east = (degrees[:, 1] + 180) % 360 - 180
    if np.ptp(east % 360) < 0.5 * np.ptp(east):  # a region that straddles the date line
        east = east % 360
    middle = np.clip((north.min() + north.max()) / 2, -80, 80)
    aspect = 1 / float(np.cos(np.radians(middle)))
    return View(np.column_stack([east, north]), "Longitude", "Latitude", aspect)


def _principal_components(X: np.ndarray, names: Sequence[str] | None) -> View:
    X = X - X.mean(axis=0)
    total = float(np.vdot(X, X))
    if not total:
        return View(np.zeros((len(X), 2)), "Component 1", "Component 2")
    _, lengths, directions = randomized_svd(X, 2, random_state=0, transpose=False)
    directions *= np.sign(directions[[0, 1], abs(directions).argmax(axis=1)])[:, None]
    titles = []
    for at, (length, direction) in enumerate(zip(lengths, directions, strict=True)):
        title = f"Component {at + 1} ({length**2 / total:.0%} of the variance)"
        heaviest = [j for j in np.argsort(-abs(direction))[:2] if abs(direction[j]) > 0.25]
        if names and heaviest:
            said = (f"{'more' if direction[j] > 0 else 'less'} {shown(names[j], 22)}" for j in heaviest)
            title += "\n" + ", ".join(said) + " →"
        titles.append(title)
    return View(X @ directions.T, titles[0], titles[1])


def _principal_coordinates(X: Table, metric: Any) -> View:
    """Classical scaling from landmarks (de Silva and Tenenbaum, 2004).

    Gower distances stand for squares, as their roots are Euclidean (Gower, 1971).
    """
    landmarks = np.sort(np.random.default_rng(0).permutation(len(X))[:_LANDMARKS])
    with muted(".*no column in common", UserWarning):  # the fit has reported such rows
        squares = pairwise_distances(X, X.take(landmarks), metric, device="cpu").astype(np.float64)
    squares = np.nan_to_num(squares, nan=1.0)
    squares -= squares[landmarks].mean(axis=0)
    squares -= squares.mean(axis=1, keepdims=True)
    values, vectors = np.linalg.eigh(-0.5 * squares[landmarks])
    points = np.zeros((len(X), 2))
    for axis, (value, vector) in enumerate(zip(values[:-3:-1], vectors.T[:-3:-1], strict=True)):
        if value > 1e-9:
            sign = np.sign(vector[abs(vector).argmax()])
            points[:, axis] = -0.5 * squares @ vector * sign / np.sqrt(value)
    return View(points, "Principal coordinate 1", "Principal coordinate 2")
