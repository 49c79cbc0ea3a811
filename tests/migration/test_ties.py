"""HDBSCAN differs from scikit-learn's only where edges have equal weights."""

import numpy as np
import pytest
from sklearn import cluster

from gpuclust import HDBSCAN, pairwise_distances

SELECTIONS = [
    {},
    {"cluster_selection_method": "leaf"},
    {"max_cluster_size": 25},
    {"max_cluster_size": 60, "allow_single_cluster": True},
]


@pytest.mark.parametrize("selection", SELECTIONS, ids=str)
@pytest.mark.parametrize("seed", range(3))
def test_with_ties_broken_the_clusters_are_scikit_learns(seed, selection):
    """Mutual reachability ties on any data, as a row's core distance is the weight of many of its edges."""
    random = np.random.default_rng(seed)
    D = pairwise_distances(random.normal(size=(300, 2)) + 4 * random.integers(2, size=(300, 2)))
    cores, noise = np.sort(D)[:, 4], random.uniform(0, 1e-9, D.shape)
    reach = np.maximum(D, np.maximum.outer(cores, cores)) + (noise + noise.T)
    np.fill_diagonal(reach, 0)
    ours, theirs = (
        kind(5, 1, metric="precomputed", copy=True, **selection).fit(reach)
        for kind in (HDBSCAN, cluster.HDBSCAN)
    )
    pairs = set(zip(ours.labels_, theirs.labels_, strict=True))
    assert len(pairs) == len(set(ours.labels_)) == len(set(theirs.labels_)) > 2
    np.testing.assert_allclose(ours.probabilities_, theirs.probabilities_)
