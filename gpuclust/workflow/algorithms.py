"""From prepared features to a fitted estimator."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

import gpuclust
from gpuclust import parameters
from gpuclust.backend.devices import select_backend
from gpuclust.preprocess import lsa
from gpuclust.preprocess.features import Features
from gpuclust.selection.choice import KChoice
from gpuclust.timing import phase
from gpuclust.workflow import wording
from gpuclust.workflow.settings import (
    MEANS_METRICS,
    METHODS,
    Settings,
    distance,
    own_device,
    written_distance,
)

if TYPE_CHECKING:
    from gpuclust.density.radius import EpsSuggestion

_ROWS_WORTH_PROGRESS = 20_000
_ROWS_WORTH_PROGRESS_OF_A_FIT = 100_000
_LABELS_AT_ONCE = 2**20
_MOST_DIANA_ROWS_ON_CPU = 50_000
_MOST_DIANA_ROWS_ON_GPU = 500_000
_OF_A_MATRIX = ("complete", "average", "weighted")


class Fit(NamedTuple):
    model: Any  # with `labels_` for the rows of `features.table`, and `device_`
    settings: Settings  # with every value that was left open
    choice: KChoice | None
    suggestion: "EpsSuggestion | None"
    numbers: np.ndarray  # as `numbers_by_size` gives them
    sizes: list[int]
    troubles: list[str]  # what the estimator warned of


def fit(features: Features, settings: Settings, ks: Iterable[int] | None = None, rows: Any = None) -> Fit:
    """Settle what is left open, and fit. The settings have been `checked`.

    If `rows` are given, as a scan or a Dask array, they are what is fitted, and `features` settle the rest.
    """
    settings = _with_defaults(features, settings)
    choice = None
    suggestion = None
    n = len(features.table) if rows is None else len(rows)
    elsewhere = rows is not None
    _check_size(n, settings)
    of_documents = features.sparse_rows is not None
    with features.located(None if n == len(features.table) else range(n)):
        if settings.algorithm == "dbscan" and settings.eps is None:
            suggestion, settings = _suggested(features, settings)
        if settings.algorithm not in ("dbscan", "hdbscan") and not (settings.k or settings.height):
            here = settings._replace(device=own_device(settings), memory_limit=None)
            with phase("choose_k"), _troubles():  # those of a k that is not chosen are nobody's concern
                choice = (lsa.choose_k if of_documents else gpuclust.choose_k)(
                    features.rows,
                    ks,
                    _estimator(features, here if elsewhere else settings),
                    settings.seed,
                    verbose=len(features.table) >= _ROWS_WORTH_PROGRESS,
                )
            settings = settings._replace(k=choice.best_k)
        with phase("fit"), _troubles() as caught:
            # A mixture is fitted again, to hear of its repairs, and only the final fit has a checkpoint.
            again = settings.algorithm == "gmm" or settings.checkpoint or of_documents or elsewhere
            if choice and not again:
                model = choice.best_estimator
            else:
                shown = n >= _ROWS_WORTH_PROGRESS_OF_A_FIT and (elsewhere or settings.algorithm != "kmeans")
                kept = {} if settings.checkpoint is None else {"checkpoint": str(settings.checkpoint)}
                model = _estimator(features, settings).set_params(verbose=shown, **kept)
                model.fit(rows if elsewhere else features.rows)
                model.set_params(**dict.fromkeys(kept))  # a saved model does not name the folder
                model.labels_ = np.asarray(model.labels_)  # those of a Dask array are lazy
    numbers, sizes = numbers_by_size(model.labels_, settings.k or 0)
    troubles = [wording.for_command_line(trouble, numbers) for trouble in caught]
    model.set_params(verbose=False, device=own_device(settings))
    return Fit(model, settings, choice, suggestion, numbers, sizes, troubles)


def numbers_by_size(labels: np.ndarray, count: int = 0) -> tuple[np.ndarray, list[int]]:
    """Each label's number, with the largest cluster as 0, and the sizes. Equal sizes go by first row.

    Labels below `count` that no row has are numbered last, as a later row may get one.
    """
    sizes = np.zeros(max(count, int(labels.max()) + 1), np.int64)
    first = np.full(len(sizes) + 1, len(labels))
    for start in range(0, len(labels), _LABELS_AT_ONCE):
        part = labels[start : start + _LABELS_AT_ONCE].astype(np.intp)
        sizes += np.bincount(part + 1, minlength=len(first))[1:]
        np.minimum.at(first, part, np.arange(start, start + len(part)))
    order = np.lexsort((first[:-1], -sizes))
    numbers = np.full(len(sizes) + 1, -1, np.int32)  # the last is for label -1
    numbers[order] = np.arange(len(order))
    return numbers, sizes[order][: np.count_nonzero(sizes)].tolist()


def _with_defaults(features: Features, settings: Settings) -> Settings:
    steps = features.preparation
    n = len(features.table)
    metric = "gower" if steps.gower else settings.metric or ("cosine" if steps.vocabulary else "euclidean")
    own: dict[str, dict[str, Any]] = {
        "dbscan": {"min_samples": 5},
        "hdbscan": {"min_cluster_size": max(5, n // 100), "min_samples": min(10, n)},
        "gmm": {"covariance": "full"},
        "agglomerative": {"linkage": "ward" if metric in MEANS_METRICS else "average"},
    }
    defaults = own.get(settings.algorithm, {}) | {"method": METHODS.get(settings.algorithm, [None])[0]}
    open_ones: dict[str, Any] = {
        name: value for name, value in defaults.items() if getattr(settings, name) is None
    }
    return settings._replace(metric=metric, **open_ones)


def _check_size(n: int, settings: Settings) -> None:
    if settings.k and settings.k > n:
        raise ValueError(f"-k {settings.k} is more than the {n:,} rows that have values.")
    limit = parameters.byte_count("--memory-limit", settings.memory_limit)
    if settings.linkage in _OF_A_MATRIX and limit and 8 * n * n > limit:
        raise MemoryError(
            f"--linkage {settings.linkage} needs {8 * n * n:,} bytes for {n:,} rows, and --memory-limit is "
            f"{limit:,}. {wording.PHRASES['linkage_without_matrix']}"
        )
    if settings.method == "diana":
        device = select_backend(settings.device).name
        most = _MOST_DIANA_ROWS_ON_CPU if device == "cpu" else _MOST_DIANA_ROWS_ON_GPU
        if n > most:
            raise ValueError(
                f"DIANA compares every pair of rows at each level, so on {device} it takes at most {most:,} "
                f"rows, and there are {n:,}. Pass --method bisecting, or --algorithm kmedoids."
            )


def _metric_params(settings: Settings) -> dict[str, Any]:
    return {} if settings.power is None else {"p": settings.power}


def _suggested(features: Features, settings: Settings) -> tuple["EpsSuggestion", Settings]:
    """The suggestion is rounded, so that the eps that is printed gives the same clusters."""
    metric = features.gower or settings.metric
    given = _metric_params(settings)
    found = gpuclust.suggest_eps(
        features.rows, settings.min_samples or 1, metric, device=settings.device, **given
    )
    settings = settings._replace(eps=written_distance(found.eps, settings.metric))
    eps = distance(settings, "eps") or found.eps
    share = float(np.mean(found.distances <= eps)) if found.min_samples > 1 else 1.0
    return replace(found, eps=eps, core_share=share), settings


def _estimator(features: Features, settings: Settings) -> Any:
    """Until k is chosen, the estimator has 2."""
    k = settings.k or 2
    seed = settings.seed
    device = settings.device
    method = settings.method
    common: dict[str, Any] = {
        "metric": features.gower or settings.metric,
        "metric_params": _metric_params(settings) or None,
        "device": device,
    }
    height = distance(settings, "height")
    cut = {"n_clusters": None if height else k, "distance_threshold": height}
    own: dict[str, tuple[str, dict[str, Any]]] = {
        "kmeans": ("KMeans", {"n_clusters": k, "metric": settings.metric, "random_state": seed}),
        "gmm": (
            "GaussianMixture",
            {"n_components": k, "covariance_type": settings.covariance, "random_state": seed},
        ),
        "kmedoids": ("KMedoids", {"n_clusters": k, "method": method, "random_state": seed, **common}),
        "dbscan": (
            "DBSCAN",
            {"eps": distance(settings, "eps"), "min_samples": settings.min_samples, **common},
        ),
        "hdbscan": (
            "HDBSCAN",
            {
                "min_cluster_size": settings.min_cluster_size,
                "min_samples": settings.min_samples,
                "cluster_selection_method": method,
                **common,
            },
        ),
        "agglomerative": ("AgglomerativeClustering", {"linkage": settings.linkage, **cut, **common}),
        "divisive": ("DivisiveClustering", {"method": method, "random_state": seed, **cut, **common}),
    }
    name, given = own[settings.algorithm]
    if settings.memory_limit is not None:
        given["memory_limit"] = settings.memory_limit
    return getattr(gpuclust, name)(**given | {"device": device})  # only this one is imported


@contextmanager
def _troubles() -> Iterator[list[Warning | str]]:
    """Collects the warnings about a fit's result, and lets others through."""
    caught: list[Warning | str] = []
    with warnings.catch_warnings():
        show = warnings.showwarning
        warnings.simplefilter("always", ConvergenceWarning)
        warnings.showwarning = lambda message, category, *where, **more: (
            caught.append(message)
            if category is ConvergenceWarning
            else show(message, category, *where, **more)
        )
        yield caught
