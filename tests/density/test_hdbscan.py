import numpy as np
import pytest
import sklearn.cluster
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster.hierarchy import is_valid_linkage
from sklearn.base import clone

from gpuclust import DBSCAN, HDBSCAN
from tests.density import plain
from tests.distance import brute


def assert_definition(model, D):
    R = plain.reachability(D, model.min_samples, model.alpha)
    leaves, epsilon = model.cluster_selection_method == "leaf", model.cluster_selection_epsilon
    labels, probabilities, scores = plain.hdbscan(R, model.min_cluster_size, leaves, epsilon)
    assert model.labels_.tolist() == labels
    assert_allclose(model.probabilities_, probabilities, atol=1e-9)
    assert_allclose(model.outlier_scores_, scores, atol=1e-9)


@pytest.mark.parametrize("seed", range(8))
def test_it_meets_the_definition(device, path, seed):
    X = plain.blobs(seed, 130, [2, 3, 1, 25][seed % 4], "f4" if seed % 2 else "f8", whole=seed % 3 == 0)
    method, alpha = "leaf" if seed in (2, 3) else "eom", 2.0 if seed == 5 else 1.0
    model = HDBSCAN(
        2 + seed, [3, 1, 8, 4, 20][seed % 5], alpha=alpha, cluster_selection_method=method, device=device
    )
    assert model.fit(X).device_ == device
    assert_definition(model, plain.euclidean(X))
    assert is_valid_linkage(model.linkage_matrix_)
    labels, scores = model.predict_with_scores(X)
    assert_array_equal(labels, model.labels_)
    assert_array_equal(scores, model.outlier_scores_)


@pytest.mark.parametrize("metric", [name for name in brute.METRICS if name != "kl"])
def test_every_symmetric_metric(metric):
    X, parameters = brute.rows_for(metric, np.random.default_rng(1), 70, 5)
    model = HDBSCAN(5, 3, metric=metric, metric_params=parameters).fit(X)
    assert_definition(model, brute.distances(X, X, metric, **parameters))


@pytest.mark.parametrize("method", ["eom", "leaf"])
def test_clusters_that_part_below_epsilon_stay_together(method):
    X, counts = plain.blobs(4, 150, 2), set()
    model = HDBSCAN(3, 2, cluster_selection_method=method).fit(X)
    for epsilon in (0.3, 0.6, 1.2, 50):
        assert_definition(model.recut(cluster_selection_epsilon=epsilon), plain.euclidean(X))
        counts.add(model.n_clusters_)
    assert len(counts) > 1 == model.recut(allow_single_cluster=True).n_clusters_
    assert not model.labels_.any()


def test_a_precomputed_matrix_is_not_written_to(device):
    D = plain.euclidean(plain.blobs(0, 100, 2))
    given = D.copy()
    model = HDBSCAN(6, 4, metric="precomputed", device=device).fit(given)
    assert_definition(model, D)
    assert_array_equal(model.predict(given), model.labels_)
    assert_array_equal(given, D)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"cluster_selection_method": "leaf"},
        {"max_cluster_size": 60},
        {"allow_single_cluster": True, "min_cluster_size": 150},
        {"alpha": 1.5, "store_centers": "both"},
    ],
    ids=str,
)
@pytest.mark.parametrize("seed", range(3))
def test_without_tied_edges_it_is_scikit_learn(options, seed):
    X, options = plain.blobs(seed, 400, 2), {"min_cluster_size": 8, "min_samples": 1, "copy": True} | options
    ours, theirs = HDBSCAN(**options).fit(X), sklearn.cluster.HDBSCAN(**options).fit(X)
    assert ours.labels_.tolist() == plain.partition(theirs.labels_)
    assert_allclose(ours.probabilities_, theirs.probabilities_)
    if "store_centers" in options:
        same = [theirs.labels_[ours.labels_ == label][0] for label in range(ours.n_clusters_)]
        assert_allclose(ours.centroids_, theirs.centroids_[same])
        assert_array_equal(ours.medoids_, theirs.medoids_[same])


@pytest.mark.large
@pytest.mark.parametrize("name", ["hdbscan", "compound", "chainlink", "s1"])
def test_with_tied_edges_it_has_scikit_learns_tree_and_nearly_its_labels(device, data_folder, name):
    X = np.loadtxt(data_folder / f"benchmarks/{name}.data.gz")
    ours, theirs = HDBSCAN(25, 10, device=device).fit(X), sklearn.cluster.HDBSCAN(25, 10, copy=True).fit(X)
    assert_allclose(ours.linkage_matrix_[:, 2], theirs._single_linkage_tree_["value"], 1e-12)
    # Only a row that ties with a split may differ, and here it is noise.
    kept = ours.labels_ >= 0
    assert plain.partition(ours.labels_[kept]) == plain.partition(theirs.labels_[kept])
    assert np.mean(kept != (theirs.labels_ >= 0)) < 0.01


def test_recut_equals_a_new_fit_without_a_search(device, monkeypatch):
    X = plain.blobs(2, 300, 2)
    model = HDBSCAN(4, store_centers="centroid", device=device).fit(X)
    before = model.n_clusters_
    with monkeypatch.context() as patch:
        patch.setattr("gpuclust.density.hdbscan.reachability_tree", None)
        assert model.recut(min_cluster_size=30, cluster_selection_method="leaf") is model
    fresh = clone(model).fit(X)
    assert (fresh.min_samples, fresh.min_cluster_size) == (4, 30) and model.n_clusters_ < before
    for name in ("labels_", "probabilities_", "outlier_scores_", "centroids_"):
        assert_array_equal(getattr(model, name), getattr(fresh, name))
    with pytest.raises(ValueError, match="cannot change 'min_samples'"):
        model.recut(min_samples=3)


def test_new_rows_join_a_cluster_or_are_noise(device):
    random = np.random.default_rng(0)
    X = np.vstack([random.normal(0, 0.1, (60, 2)), random.normal(8, 1, (60, 2))])
    labels, scores = HDBSCAN(20, 5, device=device).fit(X).predict_with_scores([[0, 0], [8, 8], [50, -50]])
    assert labels.tolist() == [0, 1, -1]
    assert scores[:2].max() < 0.5 < 0.99 < scores[2]


def test_a_level_cut_is_dbscan_without_its_border():
    X = plain.blobs(3, 300, 2, whole=True)
    flat = DBSCAN(1, min_samples=5).fit(X)
    expected = np.where(flat.point_kinds_ == "core", flat.labels_, -1)
    assert_array_equal(HDBSCAN(5).fit(X).dbscan_clustering(1, min_cluster_size=1), expected)
