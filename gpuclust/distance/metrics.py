"""The table of metrics. A row says which formula a metric folds into, and how rows are made ready for it."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from gpuclust.backend.families.pairs import Finish, Measure, PairFormula
from gpuclust.backend.protocol import Array, Backend
from gpuclust.distance import gower, scaling, sphere, transforms, whitening
from gpuclust.distance.cells import Cells
from gpuclust.errors import Parameter, ParameterError
from gpuclust.parameters import refusal

_EUCLIDEAN = Measure(PairFormula.SQUARES, Finish.ROOT)
_COSINE = Measure(PairFormula.SQUARES, Finish.HALF)

State: TypeAlias = gower.GowerState | scaling.Scaling | sphere.Sphere | whitening.Whitening | None
"""What a metric has learnt. A recipe's functions take the kind that its `learn` gives."""


class Recipe(NamedTuple):
    """How one metric is computed, and what other code needs to know about it."""

    measure: Measure | Callable[[Any], Measure]
    encode: Callable[[Backend, Cells, Any], Array] | None = None  # checked cells to the formula's rows
    learn: Callable[..., State] | None = None  # (backend, [cells], **parameters) to what `encode` needs
    parameters: tuple[str, ...] = ()
    # Takes from the cells those pairs of a matrix whose relative accuracy the encoding has spoilt.
    polish: Callable[[Backend, Array, Array, Array, Any], None] | None = None
    symmetric: bool = True  # as a formula; a precomputed matrix is checked cell by cell
    positive_only: bool = False  # it refuses negative cells
    takes_missing: bool = False  # NaN is a gap, and no error
    takes_categories: bool = False  # columns may hold text or categories
    reads_names: bool = False  # the columns' names say which is which
    takes_sparse: bool = False  # rows may be a sparse matrix


def _scaled(learn: Callable[..., State], *parameters: str) -> Recipe:
    return Recipe(
        scaling.power_measure,
        encode=scaling.scaled,
        learn=learn,
        parameters=parameters,
        polish=scaling.polish_scaled,
    )


def _great_circle(radius: float, half_turn: float) -> Recipe:
    return Recipe(
        Measure(PairFormula.SQUARES, Finish.ARC, radius),
        encode=sphere.unit_vectors,
        learn=lambda backend, tables: sphere.Sphere(
            radius=radius, half_turn=half_turn, longitude_first=sphere.is_longitude_first(tables[0].columns)
        ),
        reads_names=True,
        polish=sphere.polish,
    )


RECIPES = {
    "euclidean": Recipe(_EUCLIDEAN, takes_sparse=True),
    "sqeuclidean": Recipe(Measure(PairFormula.SQUARES), takes_sparse=True),
    "manhattan": Recipe(Measure(PairFormula.ABSOLUTE)),
    "chebyshev": Recipe(Measure(PairFormula.MAXIMUM)),
    "minkowski": _scaled(scaling.learn_power, "p", "w"),
    "seuclidean": _scaled(scaling.learn_variances, "V"),
    "cosine": Recipe(_COSINE, encode=transforms.directions, takes_sparse=True),
    "correlation": Recipe(_COSINE, encode=transforms.centred_directions),
    "mahalanobis": Recipe(
        _EUCLIDEAN,
        encode=whitening.whitened,
        learn=whitening.learn_whitening,
        parameters=("V", "VI"),
        polish=whitening.polish_whitened,
    ),
    "hamming": Recipe(Measure(PairFormula.MISMATCH), takes_categories=True),
    "jaccard": Recipe(Measure(PairFormula.JACCARD), encode=transforms.presence),
    "kl": Recipe(
        Measure(PairFormula.KL), encode=transforms.distributions, symmetric=False, positive_only=True
    ),
    "jensenshannon": Recipe(
        Measure(PairFormula.JENSEN, Finish.ROOT), encode=transforms.distributions, positive_only=True
    ),
    "haversine": _great_circle(1.0, math.pi),
    "geo": _great_circle(sphere.EARTH_RADIUS, 180.0),
    "gower": Recipe(
        gower.measure,
        encode=gower.encode,
        learn=gower.learn,
        parameters=gower.PARAMETERS,
        takes_missing=True,
        takes_categories=True,
    ),
    "precomputed": Recipe(Measure(PairFormula.STORED), encode=transforms.stored, positive_only=True),
}
ALIASES = {
    "l2": "euclidean",
    "l1": "manhattan",
    "cityblock": "manhattan",
    "infinity": "chebyshev",
    "p": "minkowski",
}


def recipe_for(metric: Any) -> Recipe:
    """The row for a user's metric, unchecked: what is no metric gets the Euclidean row."""
    if isinstance(metric, gower.Gower):
        return RECIPES["gower"]
    name = ALIASES.get(metric, metric) if isinstance(metric, str) else ""
    return RECIPES.get(name, RECIPES["euclidean"])


def resolve(metric: Any, parameters: dict[str, Any] | None = None) -> tuple[str, dict[str, Any]]:
    """The name in RECIPES that a user's metric stands for, and its parameters."""
    parameters = dict(parameters or {})
    if isinstance(metric, gower.Gower):
        parameters = metric.get_params(deep=False) | parameters
        metric = "gower"
    if callable(metric):
        raise ParameterError(
            "metric",
            "A Python function cannot run in a kernel. Pass its distances with {precomputed}.",
            precomputed=Parameter("metric", "precomputed"),
        )
    name = ALIASES.get(metric, metric) if isinstance(metric, str) else None
    if name not in RECIPES:
        raise refusal("metric", f"one of {', '.join(map(repr, RECIPES))} or a Gower()", metric)
    assert name is not None
    parameters.pop("ensure_all_finite", None)  # scikit-learn's switch; here the metric decides
    if name == "euclidean" and parameters.pop("squared", False):  # as in scikit-learn
        name = "sqeuclidean"
    if unknown := parameters.keys() - set(RECIPES[name].parameters):
        key = min(unknown)
        takes = ", ".join(RECIPES[name].parameters) or "none"
        raise ParameterError(
            "metric_params",
            "{metric} has no parameter {key!r}; it takes {takes}.",
            metric=Parameter("metric", name),
            key=key,
            takes=takes,
        )
    return name, parameters
