"""Sparse graphs of distances."""

import numpy as np
import pytest
import scipy.sparse
from sklearn import cluster
from sklearn.neighbors import kneighbors_graph

from gpuclust import DBSCAN, HDBSCAN, dbscan, pairwise_distances


def grid_rows(seed, n=120):
    """With copies and ties."""
    random = np.random.default_rng(seed)
    return (random.normal(size=(n, 2)) * 3 + 14 * random.integers(2, size=(n, 1))).round()


def stored(D, kept):
    return scipy.sparse.coo_array((D[kept], np.nonzero(kept)), D.shape)


@pytest.mark.parametrize("form", ["coo", "csr", "csc", "lil"])
@pytest.mark.parametrize("seed", range(3))
def test_dbscan_on_the_pairs_within_eps_is_dbscan_on_the_matrix(seed, form):
    X = grid_rows(seed)
    D, new = pairwise_distances(X), pairwise_distances(grid_rows(seed + 9, 30), X)
    weights = np.random.default_rng(seed).integers(0, 30, len(X)) / 10 if seed else None
    graph = stored(D, (D <= 3) & ~np.eye(len(D), dtype=bool)).asformat(form)
    ours, dense = (DBSCAN(2, metric="precomputed").fit(M, sample_weight=weights) for M in (graph, D))
    assert set(dense.point_kinds_) == {"core", "border", "noise"}
    assert ours.labels_.tolist() == dense.labels_.tolist()
    assert ours.core_sample_indices_.tolist() == dense.core_sample_indices_.tolist()
    scores = dense.outlier_scores_
    assert ours.outlier_scores_.tolist() == np.where(scores <= 1.5, scores, np.inf).tolist()
    for model in ours, dense:
        for M in new, stored(new, new <= 3):
            assert model.predict(M).tolist() == dense.predict(new).tolist()


def test_many_heavy_neighbours_do_not_overflow():
    graph = scipy.sparse.csr_array(np.ones((600, 600)))
    assert not DBSCAN(2, metric="precomputed").fit_predict(graph, sample_weight=1e9).any()


def test_a_pair_that_is_not_stored_is_beyond_any_eps():
    graph = scipy.sparse.coo_array(([1.0, 1.0], ([0, 1], [1, 0])), (3, 3))
    assert dbscan(graph, np.inf, min_samples=2, metric="precomputed")[1].tolist() == [0, 0, -1]


@pytest.mark.parametrize("alpha", [1.0, 1.5])
@pytest.mark.parametrize("seed", range(3))
def test_hdbscan_on_a_graph_that_holds_the_tree_is_hdbscan_on_the_matrix(seed, alpha):
    X = grid_rows(seed)
    D, new = pairwise_distances(X), pairwise_distances(grid_rows(seed + 9, 30), X)
    ours, dense = (HDBSCAN(metric="precomputed", alpha=alpha).fit(M) for M in (stored(D, D < 18), D))
    assert dense.n_clusters_ > 1
    for name in "labels_", "probabilities_", "outlier_scores_", "core_distances_":
        np.testing.assert_allclose(getattr(ours, name), getattr(dense, name), atol=1e-14)
    np.testing.assert_allclose(
        ours.predict_with_scores(stored(new, new < 18)), dense.predict_with_scores(new), atol=1e-14
    )


def test_a_graph_of_nearest_neighbours_gives_scikit_learns_heights():
    graph = kneighbors_graph(np.random.default_rng(0).normal(size=(150, 2)), 10, mode="distance")
    graph = graph.maximum(graph.T)
    theirs = cluster.HDBSCAN(metric="precomputed", copy=True).fit(graph)
    ours = HDBSCAN(metric="precomputed").fit(graph)
    for height in 0.3, 0.5, 0.8:
        pairs = set(zip(ours.dbscan_clustering(height), theirs.dbscan_clustering(height), strict=True))
        assert len(pairs) == len({a for a, _ in pairs}) == len({b for _, b in pairs}) > 1


@pytest.mark.parametrize("estimator", [DBSCAN, HDBSCAN])
@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        (np.ones((2, 3)), "must be square"),
        ([[0, -1], [1, 0]], "-1 at row 0, column 1"),
        ([[0, 1], [np.nan, 0]], "nan at row 1, column 0"),
    ],
)
def test_a_bad_graph_is_refused(estimator, matrix, message):
    with pytest.raises(ValueError, match=message):
        estimator(metric="precomputed").fit(scipy.sparse.csr_array(np.array(matrix)))


def test_hdbscan_says_what_a_graph_lacks():
    with pytest.raises(ValueError, match="Row 0 of X stores 3"):
        HDBSCAN(2, 4, metric="precomputed").fit(scipy.sparse.block_diag([np.ones((3, 3))] * 2))
