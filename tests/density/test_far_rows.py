"""Rows at an infinite distance, and rows with no direction under cosine."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from gpuclust import DBSCAN, HDBSCAN
from gpuclust.distance import index_search
from gpuclust.distance.space import load
from tests.density import plain


def two_parts_and_a_loner():
    parts = np.repeat([0, 1, 2], [30, 30, 1])
    D = plain.euclidean(np.random.default_rng(0).random((61, 2)))
    return np.where(parts[:, None] == parts, D, np.inf)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("model", [HDBSCAN(16, 3), HDBSCAN(16, 3, alpha=2.0), DBSCAN(np.inf)], ids=str)
def test_infinite_distances_part_the_rows(device, model, dtype):
    D = two_parts_and_a_loner().astype(dtype)
    model.set_params(metric="precomputed", device=device).fit(D)
    assert model.labels_.tolist() == model.predict(D).tolist() == [0] * 30 + [1] * 30 + [-1]
    assert model.outlier_scores_[60] >= 1 > model.outlier_scores_[:60].max()
    assert np.isinf(D).any()


def test_one_infinite_cell_is_just_a_long_edge():
    D = plain.euclidean(plain.blobs(0, 80, 2))
    expected = HDBSCAN(metric="precomputed").fit(D).linkage_matrix_
    D[D.max() == D] = np.inf
    assert_array_equal(HDBSCAN(metric="precomputed").fit(D).linkage_matrix_, expected)
    D[0, 1] += 1
    with pytest.raises(ValueError, match="symmetric"):
        HDBSCAN(metric="precomputed").fit(D)


@pytest.mark.parametrize("stores_infinity", [False, True])
def test_each_part_of_a_graph_is_clustered(stores_infinity):
    D = two_parts_and_a_loner()[:60, :60]
    stored = np.nonzero(np.isfinite(D) | stores_infinity)
    graph = scipy.sparse.csr_array((D[stored], stored))
    model = HDBSCAN(16, 3, metric="precomputed").fit(graph)
    assert model.labels_.tolist() == [0] * 30 + [1] * 30
    assert_array_equal(model.linkage_matrix_, HDBSCAN(16, 3, metric="precomputed").fit(D).linkage_matrix_)
    assert DBSCAN(np.inf, metric="precomputed").fit(graph).n_clusters_ == 2


def with_zero_rows(seed):
    """Tight groups of directions, some of them over a right angle from all the others."""
    random = np.random.default_rng(seed)
    d = 2 + seed % 3
    directions = random.normal(size=(2 + seed % 2, d))
    directions[1] = -directions[0]
    X = directions[random.integers(len(directions), size=140)] + random.normal(0, 0.1, (140, d))
    X[random.choice(140, [1, 2, 9, 70, 139][seed % 5], replace=False)] = 0
    return X


@pytest.mark.parametrize("seed", range(6))
def test_zero_rows_keep_the_index_and_get_the_walks_answers(device, seed, monkeypatch):
    X = with_zero_rows(seed)
    new = with_zero_rows(seed + 6)

    def results():
        tree = HDBSCAN(5, 1 + seed, metric="cosine", device=device).fit(X)
        found = [tree.linkage_matrix_[:, 2], tree.labels_, *tree.predict_with_scores(new)]
        for eps, min_samples in (0.003, 4), (0.003, 1), (1, 4):
            flat = DBSCAN(eps, min_samples=min_samples, metric="cosine", device=device).fit(X)
            found += [flat.labels_, flat.outlier_scores_, *flat.predict_with_scores(new)]
        return found

    assert isinstance(index_search.search_for(load(X, "cosine", device="cpu")), index_search.IndexSearch)
    indexed = results()
    monkeypatch.setattr(index_search, "MOST_INDEXED_COLUMNS", 0)
    for ours, walked in zip(indexed, results(), strict=True):
        assert_allclose(ours, walked, atol=1e-12)
