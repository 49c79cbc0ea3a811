"""First estimates. Each comes from labels, so none needs a matrix of responsibilities."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpuclust.backend.protocol import Array, on_host
from gpuclust.centroid import fitting
from gpuclust.centroid.dataset import GEOMETRIES, Dataset
from gpuclust.centroid.lloyd import Stopping, nearest
from gpuclust.centroid.sampling import weighted_sample
from gpuclust.centroid.seeding import greedy_rows, random_rows
from gpuclust.mixture.em import step
from gpuclust.mixture.maximisation import Estimate, Repairs, Rules
from gpuclust.mixture.model import Mixture
from gpuclust.mixture.observations import Observations

METHODS = ("kmeans", "k-means++", "random", "random_from_data")
_KMEANS_STOPPING = Stopping(max_iter=300, tol=1e-4)


class Plan(NamedTuple):
    k: int
    method: str
    given: dict[str, np.ndarray]  # fields of Mixture that the user has fixed
    seed: int


def start(data: Observations, plan: Plan, rules: Rules, restart: int) -> Estimate:
    if plan.given.keys() >= {"weights", "means", "roots"}:
        return Estimate(Mixture(**plan.given), Repairs())
    rows, k, given = Dataset(data.source, GEOMETRIES["euclidean"], data.magnitudes), plan.k, plan.given
    stream = np.random.default_rng([plan.seed, restart])
    if "means" not in given and plan.method == "random":
        found = _from_random_labels(data, rows, k, rules, stream)
    elif "means" not in given and plan.method == "kmeans":
        centres, labels = _kmeans(rows, k, int(stream.integers(2**32)) if restart else plan.seed)
        found, _ = step(data, labels, centres, rules, Repairs())
    else:
        given = given if "means" in given else {**given, "means": _seeds(rows, k, plan.method, stream)}
        labels = nearest(rows, data.backend.to_device(given["means"][None]), measure=False)[0][0]
        found, _ = step(data, labels, given["means"], rules, Repairs())
        if found.restarted:  # a mean that no row is nearest to has had to move
            given = {name: value for name, value in given.items() if name != "means"}
    return found._replace(mixture=replace(found.mixture, **given))


def _kmeans(rows: Dataset, k: int, seed: int) -> tuple[np.ndarray, Array]:
    """The centres and labels of a default `KMeans`."""
    found = fitting.fit(rows, fitting.Plan(k, "k-means++", 1, True, _KMEANS_STOPPING, seed))
    return on_host(found.centres[0]), found.labels[0]


def _seeds(rows: Dataset, k: int, method: str, stream: np.random.Generator) -> np.ndarray:
    rows, pick = (
        (weighted_sample(rows, k, stream), greedy_rows) if method == "k-means++" else (rows, random_rows)
    )
    return on_host(rows.source.points(pick(rows, k, [stream])))[0]


def _from_random_labels(
    data: Observations, rows: Dataset, k: int, rules: Rules, stream: np.random.Generator
) -> Estimate:
    """The means of k random parts, each with the whole data's covariance: a small part's may be singular."""
    backend, n = data.backend, data.source.n
    whole, _ = step(data, backend.xp.zeros(n, np.int32), on_host(rows.frame.origin), rules, Repairs())
    labels = backend.to_device(stream.permutation(np.arange(n, dtype=np.int32) % k))
    parts, _ = step(data, labels, whole.mixture.means.repeat(k, axis=0), Rules("diag", None), Repairs())
    copies = 1 if rules.kind == "tied" else k
    matrices = (array.repeat(copies, axis=0) for array in (whole.mixture.covariances, whole.mixture.roots))
    return Estimate(Mixture(parts.mixture.weights, parts.mixture.means, *matrices), Repairs())
