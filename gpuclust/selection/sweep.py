"""Choosing the number of clusters."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from sklearn.base import clone

from gpuclust import parameters
from gpuclust.backend.devices import select_backend
from gpuclust.backend.fallback import with_cpu_fallback
from gpuclust.backend.protocol import Backend
from gpuclust.centroid.kmeans import KMeans
from gpuclust.data.sparse_input import input_gpu, is_sparse
from gpuclust.distance.metrics import resolve
from gpuclust.distance.sparse_space import load_either
from gpuclust.errors import Message, Parameter, ParameterError, Phrase
from gpuclust.progress import reporter
from gpuclust.selection import references, search
from gpuclust.selection.choice import CLEAR_MARGIN, KChoice, Row, is_lopsided
from gpuclust.selection.fitters import Fit, count_parameter, fitter_for
from gpuclust.selection.silhouette import widths

_PAIRS_FOR_EACH_K = 2 * 10**8
_FEWEST_SAMPLED = 2000
_NEARLY_AS_GOOD = {"silhouette": 0.03, "bic": 10.0}  # 10 is very strong evidence (Kass and Raftery, 1995)
_REFERENCE_ROWS = 4000
_REFERENCE_ROWS_PER_CLUSTER = 100
_MOST_DRAWS = 30
_ROWS_OF_ALL_DRAWS = 2000
_SAMPLE, _REFERENCE = range(2)


def choose_k(
    X: Any,
    ks: Iterable[int] | None = None,
    estimator: Any = None,
    random_state: Any = None,
    *,
    sample_size: int | str | None = "auto",
    device: str = "auto",
    n_jobs: int | None = None,
    verbose: bool = False,
) -> KChoice:
    """Fit X with many numbers of clusters, recommend one, and say whether the clusters are clear.

    Parameters
    ----------
    X : whatever the estimator takes
    ks : iterable of int or None, default=None
        The values to try. None is every k to 20, a geometric ladder to √(n/2), and closer looks at peaks.
    estimator : clusterer with `n_clusters` or `n_components`, default=KMeans()
        It is copied, never fitted. Silhouettes use its metric. One with a `bic` method is judged by that.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the sample, the references, and an estimator that has no seed. None takes the estimator's.
    sample_size : "auto", int or None, default="auto"
        The rows whose exact silhouettes are averaged. None is all, and so is "auto" up to 14,000 rows.
    device, n_jobs
        When given, they replace the estimator's.
    verbose : bool, default=False
        Show progress and the time left on standard error.
    """
    estimator, seed = _prepared(KMeans() if estimator is None else estimator, random_state, device, n_jobs)
    given = None if ks is None else _checked(ks)
    n_jobs = getattr(estimator, "n_jobs", n_jobs)

    def sweep_on(device: str) -> KChoice:
        moved = (
            clone(estimator).set_params(device=device) if "device" in estimator.get_params() else estimator
        )
        gpu = input_gpu(X)
        backend = select_backend(device, n_jobs, gpu)
        return _chosen(_Sweep(moved, X, backend, n_jobs, sample_size, seed), given, verbose)

    return with_cpu_fallback(sweep_on, getattr(estimator, "device", device))


def _chosen(sweep: "_Sweep", given: list[int] | None, verbose: bool) -> KChoice:
    """Fit the `given` values of k, or else search, and judge the best against noise."""
    if given and given[-1] >= sweep.n:
        raise ParameterError(
            "ks",
            "k = {k} is too many for {n:,} rows: the most is {most:,}.",
            k=given[-1],
            n=sweep.n,
            most=sweep.n - 1,
        )
    sweep.run(given, verbose)

    best_k, *others = search.peaks(sweep.scores) or [1]
    nearly = [k for k in others if sweep.scores[k] >= sweep.scores[best_k] - _NEARLY_AS_GOOD[sweep.criterion]]
    noise = sweep.reference_silhouettes(best_k) if best_k > 1 else {}
    table = [sweep.table[k] for k in sorted(sweep.table)]
    silhouettes = {row["k"]: row["silhouette"] for row in table if row["silhouette"] is not None}
    return KChoice(
        best_k=best_k,
        clear=best_k > 1 and silhouettes[best_k] >= max(noise.values()) + CLEAR_MARGIN,
        alternatives=[k for k in nearly if k > 1],
        criterion=sweep.criterion,
        silhouette_k=max(silhouettes, key=silhouettes.__getitem__, default=None),
        elbow_k=search.elbow(sweep.inertias()),
        rule_of_thumb_k=search.rule_of_thumb(sweep.n),
        references=noise,
        n_rows=sweep.n,
        silhouette_rows=sweep.n if sweep.sample is None else len(sweep.sample),
        device=sweep.fitter.backend.name,
        table=table,
        best_estimator=(sweep.leader or sweep.fitter.single).model(),
    )


class _Sweep:
    """One estimator on one set of rows. The metric is learnt, and the sample drawn, once for every k."""

    def __init__(
        self, estimator: Any, X: Any, backend: Backend, n_jobs: int | None, sample_size: Any, seed: int
    ) -> None:
        self.fitter = fitter_for(estimator, X, backend)
        self._n_jobs = n_jobs
        self._seed = seed
        self.criterion = "bic" if hasattr(estimator, "bic") else "silhouette"
        metric, self._metric_params = resolve(
            getattr(estimator, "metric", "euclidean"), getattr(estimator, "metric_params", None)
        )
        with backend.active():
            self._space = load_either(
                X if is_sparse(X) else self.fitter.rows, metric, self._metric_params, backend.name, n_jobs
            )
        self._space.metric.require_symmetric(Message("{user}", user=Phrase("choose_k", "choose_k")))
        self.n = self._space.n
        if self.n < 3:
            raise ValueError(f"Choosing k needs at least 3 rows, and there are {self.n}.")
        size = _sample_size(sample_size, self.n)
        self.sample = None if size == self.n else self._some_rows(size, self._stream(_SAMPLE))
        self.table: dict[int, Row] = {}
        self.scores: dict[int, float] = {}  # higher is better, and minus infinity is never recommended
        self.leader: Fit | None = None

    def run(self, given: list[int] | None, verbose: bool) -> None:
        ks = given or [1] * (self.criterion == "bic") + search.ladder(self.n)
        report = reporter(verbose, "value of k", len(ks) + (0 if given else search.most_closer_looks(ks)))

        def attempt(k: int) -> None:
            self._attempt(k)
            if report:
                report(len(self.table))

        for k in ks:
            attempt(k)
            if not given and self._is_out_of_rows(self.table[k]):
                break
        if not given:
            search.look_closer(self.scores, attempt)

    def inertias(self) -> dict[int, float]:
        """By k, where there are any. One cluster's is added, without which 2 could not be the elbow."""
        found = {k: row["inertia"] for k, row in self.table.items() if row["inertia"] is not None}
        if found and 1 not in found and (whole := self.fitter.single.inertia) is not None:
            found[1] = whole
        return found

    def reference_silhouettes(self, k: int) -> dict[str, float]:
        """The silhouette that the estimator half_widthes with k clusters on each kind of noise."""
        size = max(_REFERENCE_ROWS, _REFERENCE_ROWS_PER_CLUSTER * k)
        if self._space.metric.precomputed:
            size = max(references.MOST_PRECOMPUTED_ROWS, 2 * k)
        size = min(size, self.n)
        fitter = self.fitter
        stream = self._stream(_REFERENCE)
        make = references.reference_maker(
            fitter.X, self._space, self._some_rows(size, stream), self._metric_params
        )

        def silhouette(kind: str) -> float:
            noise = _Sweep(
                fitter.estimator, make(kind, stream), fitter.backend, self._n_jobs, "auto", self._seed
            )
            return noise._silhouette(noise.fitter.fit(k).codes)[0] or 0.0

        # Few rows split well by luck, so they must beat the best of several draws.
        draws = range(min(_MOST_DRAWS, math.ceil(_ROWS_OF_ALL_DRAWS / size)))
        return {kind: max(silhouette(kind) for _ in draws) for kind in references.KINDS}

    def _attempt(self, k: int) -> None:
        fit = self.fitter.fit(k)
        silhouette, low, high = self._silhouette(fit.codes)
        row = Row(
            k=k,
            inertia=fit.inertia,
            explained_variance=fit.explained,
            silhouette=silhouette,
            silhouette_low=low,
            silhouette_high=high,
            bic=fit.bic,
            sizes=sorted(np.bincount(fit.codes + 1)[1:].tolist(), reverse=True),
        )
        self.table[k] = row
        score = silhouette if fit.bic is None else -fit.bic
        unfilled = fit.bic is None and len(row["sizes"]) < k
        self.scores[k] = -math.inf if score is None or unfilled or is_lopsided(row) else score
        if search.peaks(self.scores)[:1] == [k]:
            self.leader = fit

    def _is_out_of_rows(self, row: Row) -> bool:
        """Whether every distinct row has a cluster of its own already."""
        return row["inertia"] == 0 or (self.criterion != "bic" and len(row["sizes"]) < row["k"])

    def _silhouette(self, codes: np.ndarray) -> tuple[float, float, float] | tuple[None, None, None]:
        """The mean silhouette, and the ends of its 95% interval for sampling without replacement."""
        if codes.max() < 1:
            return None, None, None
        values = widths(self._space, codes, self.sample)
        mean = float(values.mean())
        m = len(values)
        half_width = 1.96 * float(values.std(ddof=1)) * math.sqrt((1 - m / self.n) / m)
        return mean, max(mean - half_width, -1.0), min(mean + half_width, 1.0)

    def _stream(self, purpose: int) -> np.random.Generator:
        # A key of its own, as X may well have been drawn with the same seed.
        return np.random.default_rng(np.random.SeedSequence(self._seed, spawn_key=(purpose,)))

    def _some_rows(self, size: int, stream: np.random.Generator) -> np.ndarray:
        return np.sort(stream.choice(self.n, size, replace=False))


def _prepared(estimator: Any, random_state: Any, device: str, n_jobs: int | None) -> tuple[Any, int]:
    """A copy of the estimator that takes any k and gives the same fit every time, and the sweep's seed."""
    count_parameter(estimator)
    own = estimator.get_params(deep=False)
    for name in ("init", "means_init", "weights_init", "precisions_init"):
        if not (own.get(name) is None or isinstance(own[name], str) or callable(own[name])):
            raise ParameterError(
                name,
                "The estimator's {name} is an array, which suits only one k. Leave it out.",
                name=Parameter(name),
            )
    seeds = [parameters.seed_from(s) for s in (random_state, own.get("random_state")) if s is not None]
    seeds = seeds or [parameters.seed_from(None)]
    changes: dict[str, Any] = {"random_state": seeds[-1], "distance_threshold": None, "checkpoint": None}
    changes |= {} if device == "auto" else {"device": device}
    changes |= {} if n_jobs is None else {"n_jobs": n_jobs}
    return clone(estimator).set_params(**{name: changes[name] for name in changes if name in own}), seeds[0]


def _checked(ks: Any) -> list[int]:
    if isinstance(ks, str) or not isinstance(ks, Iterable):
        raise parameters.refusal("ks", "the values of k to try, such as range(2, 11)", ks)
    values = sorted({parameters.whole("ks", k, subject=Message("Each of {ks}")) for k in ks})
    if not values or values[-1] < 2:
        raise ParameterError(
            "ks", "{ks} must hold a value of at least 2, and it holds {values}.", values=values
        )
    return values


def _sample_size(given: Any, n: int) -> int:
    if isinstance(given, str):
        parameters.one_of("sample_size", given, ("auto",))
        given = max(_FEWEST_SAMPLED, _PAIRS_FOR_EACH_K // n)
    return n if given is None else min(n, parameters.whole("sample_size", given, 2))
