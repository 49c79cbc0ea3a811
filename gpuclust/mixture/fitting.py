"""A whole mixture fit: checks, restarts, and what the user should hear about the result."""

import math
from dataclasses import replace

from sklearn.exceptions import ConvergenceWarning

from gpuclust.backend.budget import require
from gpuclust.backend.devices import select_backend
from gpuclust.centroid.lloyd import Stopping
from gpuclust.data.arrays import check_scale
from gpuclust.mixture.em import Run, iterate
from gpuclust.mixture.maximisation import Repairs, Rules
from gpuclust.mixture.observations import Observations
from gpuclust.mixture.starts import Plan, start
from gpuclust.warning import warn

_COPIES_OF_THE_PARAMETERS = 16  # partial sums, moments, covariances, roots and the best run's
_MOST_NAMED = 8


def check_rows(data: Observations, k: int, rules: Rules) -> None:
    """Refuse rows to which k components cannot be fitted."""
    n = data.source.n
    d = data.source.d
    if n < max(k, 2):
        raise ValueError(
            f"n_samples={n} should be at least 2 and >= n_components={k}: there are too few rows."
        )
    check_scale(data.largest)
    needed = _COPIES_OF_THE_PARAMETERS * 8 * k * d * (d if rules.full else 2)
    for backend in (data.backend, select_backend("cpu")):
        what = f"A mixture of {k} {rules.kind} covariances of {d} columns"
        require(backend, needed, what, "Use fewer components or columns, or covariance_type='diag'.")


def fit(
    data: Observations, plan: Plan, rules: Rules, stopping: Stopping, restarts: int, last: float = -math.inf
) -> Run:
    """The first best of `restarts` runs. `last` is the bound that a warm start had reached."""
    restarts = 1 if "means" in plan.given else restarts  # nothing else is drawn at random

    def run(restart: int) -> Run:
        bookmark = plan.bookmark.at(f"start {restart}")
        saved = bookmark.load()
        begun = Run.from_state(saved) if saved else Run(start(data, plan, rules, restart), [], False)
        return iterate(data, begun, rules, stopping, last, bookmark)

    best = max(map(run, range(restarts)), key=lambda run: run.bound)
    if not stopping.max_iter:  # the start as it was given, even a mean that no row is nearest to
        kept = replace(best.estimate.mixture, **plan.given)
        best = best._replace(estimate=best.estimate._replace(mixture=kept))
    notes = _describe(best.estimate.repairs, rules)
    if stopping.max_iter and not best.converged:
        notes.append(f"EM did not converge in {stopping.max_iter} iterations. Raise max_iter or tol.")
    if notes:
        warn(" ".join(notes), ConvergenceWarning)
    return best


def _describe(repairs: Repairs, rules: Rules) -> list[str]:
    def named(components: frozenset[int]) -> str:
        numbers = ", ".join(map(str, sorted(components)[:_MOST_NAMED]))
        more = ", ..." if len(components) > _MOST_NAMED else ""
        return f"component{'s' * (len(components) > 1)} {numbers}{more}"

    def owner(components: frozenset[int]) -> str:
        return "The tied covariance" if rules.kind == "tied" else f"The covariance of {named(components)}"

    notes = []
    if repairs.emptied:
        notes.append(
            f"No row was left to {named(repairs.emptied)}; another was split to fill in, where one could be."
        )
    if repairs.collapsed:
        notes.append(f"{owner(repairs.collapsed)} collapsed, and only regularisation keeps it from a point.")
    if singular := repairs.singular - repairs.collapsed:
        notes.append(f"{owner(singular)} was singular, and was repaired with a small ridge.")
    if notes:
        notes.append("Try fewer components or another reg_covar, or drop outliers and redundant columns.")
    return notes
