"""From prepared features to a fitted estimator."""

from collections.abc import Callable
from typing import Any, NamedTuple

from gpuclust import parameters
from gpuclust.centroid.kmeans import KMeans
from gpuclust.table.features import Features


class Settings(NamedTuple):
    k: int
    algorithm: str = "kmeans"
    metric: str = "euclidean"
    seed: int = 0
    device: str = "auto"


def _kmeans(settings: Settings) -> KMeans:
    return KMeans(settings.k, metric=settings.metric, random_state=settings.seed, device=settings.device)


ALGORITHMS: dict[str, Callable[[Settings], Any]] = {"kmeans": _kmeans}


def estimator_for(settings: Settings) -> Any:
    return ALGORITHMS[parameters.one_of("--algorithm", settings.algorithm, ALGORITHMS)](settings)


def fit(features: Features, settings: Settings) -> Any:
    """A fitted estimator, with `labels_` for the rows of `features.table`, and `device_`."""
    if settings.k > len(features.table):
        raise ValueError(f"-k {settings.k} is more than the {len(features.table):,} rows that have values.")
    return estimator_for(settings).fit(features.matrix)
