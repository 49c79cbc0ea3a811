"""From prepared features to a fitted estimator."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from gpuclust import parameters
from gpuclust.centroid.kmeans import KMeans
from gpuclust.selection.choice import KChoice
from gpuclust.selection.fitters import count_parameter
from gpuclust.selection.sweep import choose_k
from gpuclust.table.features import Features

_ROWS_WORTH_PROGRESS = 20_000


class Settings(NamedTuple):
    k: int | None = None  # None: choose it
    algorithm: str = "kmeans"
    metric: str = "euclidean"
    seed: int = 0
    device: str = "auto"


def _kmeans(settings: Settings) -> KMeans:
    return KMeans(metric=settings.metric, random_state=settings.seed, device=settings.device)


ALGORITHMS: dict[str, Callable[[Settings], Any]] = {"kmeans": _kmeans}


def estimator_for(settings: Settings) -> Any:
    """The estimator, with its own default number of clusters unless the settings have one."""
    estimator = ALGORITHMS[parameters.one_of("--algorithm", settings.algorithm, ALGORITHMS)](settings)
    return estimator.set_params(**{count_parameter(estimator): settings.k}) if settings.k else estimator


def choose(features: Features, settings: Settings, ks: Iterable[int] | None = None) -> KChoice:
    verbose = len(features.table) >= _ROWS_WORTH_PROGRESS
    return choose_k(features.rows, ks, estimator_for(settings), settings.seed, verbose=verbose)


def fit(features: Features, settings: Settings) -> tuple[Any, KChoice | None]:
    """A fitted estimator, with `labels_` for the rows of `features.table` and `device_`, and why its k."""
    if settings.k is None:
        choice = choose(features, settings)
        return choice.best_estimator, choice
    if settings.k > len(features.table):
        raise ValueError(f"-k {settings.k} is more than the {len(features.table):,} rows that have values.")
    return estimator_for(settings).fit(features.rows), None
