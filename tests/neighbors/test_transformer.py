"""KNeighborsTransformer's exact searches, and its likeness to scikit-learn's."""

import numpy as np
import pytest
import scipy.sparse
import sklearn.neighbors
from sklearn.manifold import TSNE
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import gpuclust
from gpuclust import DBSCAN, KNeighborsTransformer, pairwise_distances
from gpuclust.distance.metrics import RECIPES
from gpuclust.neighbors import exact, sparse


def rows(n, d, seed=0):
    return np.random.default_rng(seed).random((n, d))


@parametrize_with_checks([KNeighborsTransformer(), KNeighborsTransformer(metric="cosine", exact=False)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("mode", ["distance", "connectivity"])
@pytest.mark.parametrize("d", [3, 30])
def test_graphs_and_lists_are_scikit_learns(device, mode, d):
    X = rows(70, d)
    new = rows(40, d, 1)
    ours = KNeighborsTransformer(4, mode, device=device)
    theirs = sklearn.neighbors.KNeighborsTransformer(n_neighbors=4, mode=mode)
    for call in (
        lambda model: model.fit_transform(X),
        lambda model: model.transform(new),
        lambda model: model.kneighbors_graph(),
        lambda model: model.kneighbors_graph(new, 7, "distance"),
    ):
        found = call(ours)
        expected = call(theirs)
        assert type(found) is type(expected)
        assert found.shape == expected.shape
        np.testing.assert_array_equal(found.indptr, expected.indptr)
        np.testing.assert_array_equal(found.indices, expected.indices)
        np.testing.assert_allclose(found.data, expected.data, atol=1e-6)
    np.testing.assert_array_equal(ours.kneighbors(new, 2, False), theirs.kneighbors(new, 2, False))
    np.testing.assert_allclose(ours.kneighbors()[0], theirs.kneighbors()[0])
    assert ours.get_feature_names_out().tolist() == theirs.get_feature_names_out().tolist()


@pytest.mark.large
@pytest.mark.parametrize("metric", sorted(set(RECIPES) - {"precomputed"}))
def test_every_metric_gives_the_smallest_distances(device, metric):
    X = rows(60, 2 if metric in ("haversine", "geo") else 6)
    X = X.round() if metric in ("hamming", "jaccard") else X
    matrix = pairwise_distances(X, metric=metric, device=device)
    model = KNeighborsTransformer(5, metric=metric, device=device).fit(X)
    distances, ids = model.kneighbors(X)
    np.testing.assert_allclose(distances, np.sort(matrix)[:, :5], rtol=1e-7, atol=1e-12)
    np.testing.assert_allclose(distances, np.take_along_axis(matrix, ids, 1), rtol=1e-7, atol=1e-12)
    np.testing.assert_allclose(model.kneighbors()[0], np.sort(matrix)[:, 1:6], rtol=1e-7, atol=1e-12)


def test_precomputed_distances_give_the_same_lists(device):
    X = rows(50, 4)
    new = rows(9, 4, 1)
    plain = KNeighborsTransformer(device=device).fit(X)
    given = KNeighborsTransformer(metric="precomputed", device=device).fit(pairwise_distances(X))
    np.testing.assert_array_equal(given.kneighbors()[1], plain.kneighbors()[1])
    np.testing.assert_array_equal(given.kneighbors(pairwise_distances(new, X))[1], plain.kneighbors(new)[1])


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_sparse_rows_give_the_lists_of_dense_ones(device, metric, monkeypatch):
    monkeypatch.setattr(sparse, "_DISTANCES_AT_ONCE", 500)
    X, new = (np.maximum(rows(n, 30, n) - 0.5, 0) for n in (40, 6))
    X[3] = 0
    dense = KNeighborsTransformer(3, metric=metric, device=device)
    thin = KNeighborsTransformer(3, metric=metric, device=device)
    expected = dense.fit_transform(X)
    found = thin.fit_transform(scipy.sparse.csc_array(X))
    np.testing.assert_array_equal(found.indices, expected.indices)
    np.testing.assert_allclose(found.data, expected.data)
    for model, given in ((thin, new), (dense, scipy.sparse.csr_array(new))):
        np.testing.assert_allclose(model.kneighbors(given), dense.kneighbors(new))


def test_a_sparse_graph_of_distances_is_cut_to_fewer_neighbours(tmp_path):
    X = np.repeat(rows(15, 3), 2, axis=0)
    wide = KNeighborsTransformer(8).fit(X)
    model = KNeighborsTransformer(3, metric="precomputed")
    expected = KNeighborsTransformer(3).fit_transform(X)
    for graph in (wide.transform(X), wide.kneighbors_graph(mode="distance")):
        np.testing.assert_array_equal(model.fit_transform(graph).indices, expected.indices)
    gpuclust.save(model, tmp_path / "model")
    model = gpuclust.load(tmp_path / "model")
    np.testing.assert_array_equal(model.kneighbors(), wide.kneighbors(n_neighbors=3))
    np.testing.assert_array_equal(model.kneighbors(wide.transform(X + 0.1)), wide.kneighbors(X + 0.1, 3))
    with pytest.raises(ValueError, match="stores 8 neighbours, and 9 are needed"):
        model.kneighbors(n_neighbors=9)


def test_a_row_comes_before_its_copies_and_zeros_are_stored(device):
    X = np.repeat(rows(3, 2), [8, 2, 1], axis=0)
    model = KNeighborsTransformer(3, device=device)
    graph = model.fit_transform(X)
    assert graph.nnz == 11 * 4
    assert graph.indices.reshape(11, 4)[[0, 2, 7]].tolist() == [[0, 1, 2, 3], [2, 0, 1, 3], [7, 0, 1, 2]]
    assert graph.indices.reshape(11, 4)[9, :2].tolist() == [9, 8]
    assert (model.kneighbors()[1] != np.arange(11)[:, None]).all()


def test_cosine_in_blocks_is_cosine_at_once(device, monkeypatch):
    X = rows(50, 24).astype(np.float32)
    X[30:] = X[:20]
    X[4] = 0
    model = KNeighborsTransformer(9, metric="cosine", device=device).fit(X)
    expected = model.kneighbors(X[:8])
    monkeypatch.setattr(exact, "_CELLS_SCALED_AT_ONCE", 24 * 7)
    np.testing.assert_array_equal(model.kneighbors(X[:8]), expected)


def test_the_graph_serves_estimators_of_precomputed_distances():
    X = rows(120, 2)
    piped = make_pipeline(KNeighborsTransformer(40), DBSCAN(0.1, metric="precomputed"))
    np.testing.assert_array_equal(piped.fit_predict(X), DBSCAN(0.1).fit_predict(X))
    embedder = TSNE(metric="precomputed", init="random", perplexity=3, max_iter=250, random_state=0)
    assert make_pipeline(KNeighborsTransformer(11), embedder).fit_transform(X[:30]).shape == (30, 2)


def test_a_model_keeps_its_own_rows_and_can_be_saved(tmp_path):
    X = rows(30, 3)
    model = KNeighborsTransformer(metric="minkowski", p=1).fit(X)
    expected = KNeighborsTransformer(metric="manhattan").fit(X).kneighbors()
    X[:] = 0
    gpuclust.save(model, tmp_path / "model")
    np.testing.assert_array_equal(gpuclust.load(tmp_path / "model").kneighbors(), expected)


@pytest.mark.parametrize(
    "given", [{"n_neighbors": 0}, {"n_neighbors": 10}, {"mode": "both"}, {"exact": "yes"}, {"leaf_size": 0}]
)
def test_a_bad_parameter_is_named(given):
    with pytest.raises(ValueError, match=next(iter(given))):
        KNeighborsTransformer(**given).fit_transform(rows(10, 2))
