"""From the arguments that `KMeans` and `kmeans_batch` share to a finished fit."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from gpuclust import parameters
from gpuclust.backend.budget import require
from gpuclust.backend.protocol import Array, Backend, Formula, on_host
from gpuclust.centroid.dataset import GEOMETRIES, Dataset, Geometry, prepare
from gpuclust.centroid.fitting import STATE_BYTES_PER_ROW, Plan, fit
from gpuclust.centroid.lloyd import Stopping
from gpuclust.data.arrays import SMALLEST_SCALE, as_floats, bytes_to_move, checked_magnitudes

_RANDOM_RESTARTS = 10


class Fitted(NamedTuple):
    centres: Array  # (s, k, d) float64
    labels: Array  # (s, n) int32
    inertia: np.ndarray  # (s,) under the metric
    iterations: np.ndarray  # (s,)


def geometry_of(metric: Any) -> Geometry:
    return GEOMETRIES[parameters.one_of("metric", metric, GEOMETRIES)]


def load(
    backend: Backend, X: Array, sample_weight: Any, geometry: Geometry, columns: list[str] | None = None
) -> Dataset:
    """`prepare`, once it is known that the rows and the state kept for each will fit."""
    needed = bytes_to_move(backend, X) + X.size // X.shape[-1] * STATE_BYTES_PER_ROW
    needed += X.size * 4 if geometry.formula == Formula.ABSOLUTE else 0
    instead = "Use fewer rows or float32" + ("." if backend.name == "cpu" else ", or device='cpu'.")
    require(backend, needed, f"k-means on an array of shape {X.shape}", instead)
    return prepare(backend, X, sample_weight, geometry, columns)


def check_clusters(data: Dataset, n_clusters: Any) -> int:
    """`n_clusters`, if these rows can be split into so many."""
    k, weights = parameters.whole("n_clusters", n_clusters), data.source.weights
    if k > data.source.n:
        raise ValueError(f"n_samples={data.source.n} should be >= n_clusters={k}: there are too few rows.")
    for largest in data.magnitudes[:, 0].tolist():
        if 0 < largest < SMALLEST_SCALE:
            raise ValueError(
                f"The largest value of X is {largest:g}, and below {SMALLEST_SCALE:g} distances vanish. "
                "Rescale X."
            )
    if data.blank is not None and weights is not None and not (weights.max(axis=1) > 0).all():
        raise ValueError("Every row of X with a weight is zero, and has no direction for metric='cosine'.")
    return k


def run(
    data: Dataset, X: Array, *, n_clusters: Any, init: Any, n_init: Any, refine: Any, max_iter: Any, tol: Any,
    verbose: Any, random_state: Any,
) -> Fitted:  # fmt: skip
    """Check the parameters and fit `data`, which was loaded from X."""
    k, seed = check_clusters(data, n_clusters), parameters.seed_from(random_state)
    stopping = Stopping(
        min(parameters.whole("max_iter", max_iter), 2**31 - 1),
        parameters.non_negative("tol", tol),
        bool(verbose),
    )
    given = not isinstance(init, str) and not callable(init)
    start = (
        parameters.one_of("init", init, ("k-means++", "random"))
        if isinstance(init, str)
        else _maker(data, X, init, k, seed)
    )
    if isinstance(n_init, str):
        parameters.one_of("n_init", n_init, ("auto",))
        n_init = 1 if start == "k-means++" else _RANDOM_RESTARTS
    restarts = parameters.whole("n_init", n_init)
    refine = parameters.one_of("refine", refine, ("auto", True, False))
    refine = not given if refine == "auto" else bool(refine)
    best = fit(data, Plan(k, start, 1 if given else restarts, refine, stopping, seed))
    if (clusters := best.clusters.min()) < k:
        warnings.warn(
            f"Number of distinct clusters ({clusters}) found smaller than n_clusters ({k}). "
            "X has too few distinct rows, or max_iter ended the fit early.",
            ConvergenceWarning,
            stacklevel=3,
        )
    return Fitted(
        best.centres, published_labels(data, best.labels), cost(data, best.inertia), best.iterations
    )


def cost(data: Dataset, inertia: np.ndarray) -> np.ndarray:
    """The formula's weighted sums as the metric's."""
    return inertia * data.geometry.gain + data.blank_cost


def published_labels(data: Dataset, labels: Array) -> Array:
    """A row with no direction ties with every centre, so it goes to the first."""
    if data.blank is not None:
        labels[data.blank] = 0
    return labels


def rounded(centres: Array, dtype: np.dtype) -> Array:
    """A copy of float64 centres, to publish in the input's dtype."""
    with np.errstate(over="ignore"):  # a given centre that no row joined may lie beyond float32
        return centres.astype(dtype)


def _maker(data: Dataset, X: Array, init: Any, k: int, seed: int) -> Callable[[], Array]:
    if not callable(init):
        return lambda: as_centres(data, init, (*X.shape[:-2], k, X.shape[-1]), "init")
    state = np.random.RandomState(seed % 2**32)
    return lambda: as_centres(data, init(X, k, random_state=state), (*X.shape[:-2], k, X.shape[-1]), "init")


def as_centres(data: Dataset, given: Any, shape: tuple[int, ...], name: str) -> Array:
    """A user's centres of `shape`, as (s, k, d) float64 on the device."""
    backend, centres = data.backend, as_floats(given, name, len(shape))
    if centres.shape != shape:
        raise ValueError(f"The shape of {name} is {centres.shape}; these clusters and columns need {shape}.")
    centres = backend.to_device(centres).astype(np.float64).reshape(-1, *shape[-2:])
    checked_magnitudes(backend, centres, name)
    if not data.geometry.spherical:
        return centres
    centres = on_host(centres)
    centres = np.ldexp(centres, -np.frexp(abs(centres).max(axis=2, keepdims=True))[1])  # no square vanishes
    norms = np.linalg.norm(centres, axis=2, keepdims=True)
    if not norms.all():
        raise ValueError(
            f"Row {np.argmin(norms) % shape[-2]} of {name} is zero, so it has no direction for cosine."
        )
    return backend.to_device(centres / norms)
