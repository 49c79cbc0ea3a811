"""Expectation-maximisation (Dempster, Laird and Rubin, 1977), with one pass over the rows an iteration."""

import math
from dataclasses import fields
from typing import NamedTuple

import numpy as np

from gpuclust.backend.families.mixture import Components, Request
from gpuclust.centroid.lloyd import Stopping
from gpuclust.data.sources.checkpoint import Bookmark, State
from gpuclust.mixture.maximisation import LEAST_WEIGHT, Estimate, Repairs, Rules, maximise, statistics_of
from gpuclust.mixture.model import Mixture, diagonals, within_single_range
from gpuclust.mixture.observations import Labeller, Observations
from gpuclust.progress import reporter

_MOST_PASSES = 4
_STARVED = 64  # a component that shrinks more than so many times may have lost mass to its floor


class _Precision(NamedTuple):
    dtype: type
    negligible: float  # the log of the share of a component's mass that skipped rows may hold in all
    farthest: float  # squared standard deviations that a mean may move before cancellation matters


_SINGLE = _Precision(dtype=np.float32, negligible=-30 * math.log(2), farthest=64)
_DOUBLE = _Precision(dtype=np.float64, negligible=-60 * math.log(2), farthest=4096)


class Run(NamedTuple):
    """One start's progress through EM."""

    estimate: Estimate
    bounds: list[float]  # the mean log-likelihood before each M-step
    converged: bool

    @property
    def bound(self) -> float:
        return self.bounds[-1] if self.bounds else -math.inf

    def state(self) -> State:
        """The run as arrays, for a checkpoint."""
        mixture, repairs, _ = self.estimate
        arrays = {field.name: getattr(mixture, field.name) for field in fields(mixture)}
        arrays |= {name: np.array(sorted(members), int) for name, members in repairs._asdict().items()}
        return arrays | {"bounds": np.array(self.bounds), "converged": np.array(self.converged)}

    @classmethod
    def from_state(cls, state: State) -> "Run":
        mixture = Mixture(*(state[field.name] for field in fields(Mixture)))
        repairs = Repairs(*(frozenset(state[name].tolist()) for name in Repairs._fields))
        return cls(
            estimate=Estimate(mixture, repairs),
            bounds=state["bounds"].tolist(),
            converged=bool(state["converged"]),
        )


def iterate(
    data: Observations, run: Run, rules: Rules, stopping: Stopping, last: float, bookmark: Bookmark
) -> Run:
    """Go on until the mean log-likelihood, which was `last` before the run, changes by less than `tol`."""
    report = reporter(stopping.verbose, "EM iteration", stopping.max_iter)
    while not run.converged and len(run.bounds) < stopping.max_iter:
        mixture = run.estimate.mixture
        last = run.bound if run.bounds else last
        estimate, bound = step(data, mixture, mixture.means, rules, run.estimate.repairs)
        converged = abs(bound - last) < stopping.tol and not estimate.restarted
        run = Run(estimate=estimate, bounds=[*run.bounds, bound], converged=converged)
        if bookmark.due(run.converged or len(run.bounds) == stopping.max_iter):
            bookmark.save(**run.state())
        if report:
            report(len(run.bounds))
    return run


def step(
    data: Observations, owners: Mixture | Labeller, about: np.ndarray, rules: Rules, repairs: Repairs
) -> tuple[Estimate, float]:
    """The next estimate from a mixture or from labels, and that mixture's mean log-likelihood.

    Moments are taken `about` points that should be near the new means. The pass is made again, in
    float64, if it shows that they were not, that a floor starved a component, or that float32 is too coarse.
    """
    given: Components | Labeller
    if isinstance(owners, Mixture):
        single = data.suits_single(owners)
        level = owners.level
        given = owners.components
        expected = np.maximum(owners.weights, LEAST_WEIGHT)
    else:
        single = data.source.dtype == np.float32 and within_single_range(max(data.largest, abs(about).max()))
        level = 0.0
        given = owners
        expected = np.full(len(about), LEAST_WEIGHT)
    for _ in range(_MOST_PASSES):
        precision = _SINGLE if single else _DOUBLE
        request = Request(about.astype(precision.dtype), np.log(expected) + precision.negligible, rules.full)
        moments = data.moments(given, request)
        statistics = statistics_of(moments, request.about)
        estimate = maximise(statistics, rules, repairs, data.primitives.factorise)
        starved = (statistics.weights * _STARVED < expected) & (expected > LEAST_WEIGHT)
        room = diagonals(statistics.covariances) + 1e-9 * diagonals(estimate.mixture.covariances)
        moved_far = (np.square(statistics.means - request.about) > precision.farthest * room).any()
        too_coarse = single and not data.suits_single(estimate.mixture)
        if not (moved_far or starved.any() or too_coarse):
            break
        single = False
        about = statistics.means
        expected = np.where(starved, LEAST_WEIGHT, expected)
    return estimate, float(moments.likelihood / data.mass + level)
