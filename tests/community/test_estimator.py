"""`Leiden`: its choice of a level, copies, new rows, precomputed input and scikit-learn's conventions."""

import pickle

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal
from sklearn.datasets import load_digits
from sklearn.metrics import adjusted_mutual_info_score, adjusted_rand_score
from sklearn.neighbors import KNeighborsTransformer, kneighbors_graph
from sklearn.utils.estimator_checks import check_estimator

import gpuclust
from gpuclust import Leiden
from gpuclust.backend.protocol import on_host
from gpuclust.host import threads


def blobs(n, d, k, spread=1.0, seed=0):
    """Groups that are the same for every seed."""
    centres = np.random.default_rng(99).normal(0, spread, (k, d))
    groups = np.arange(n) % k
    return centres[groups] + np.random.default_rng(seed).normal(size=(n, d)), groups


def nested():
    X, fine = blobs(1600, 48, 16, spread=0.75)
    return X + 12 * np.eye(48)[fine // 4], fine


def fitted(X, **given):
    return Leiden(**{"random_state": 0, "device": "cpu", **given}).fit(X)


@pytest.mark.parametrize(
    ("n", "d", "k", "spread"),
    [(3000, 64, 4, 0.6), (3000, 64, 4, 2), (4500, 48, 150, 1.2), (3000, 3, 3, 6), (24, 8, 2, 3)],
)
def test_auto_finds_few_groups_and_many(n, d, k, spread):
    X, groups = blobs(n, d, k, spread)
    model = fitted(X)
    assert model.n_clusters_ == k and model.has_structure_ and model.stability_ > 0.7
    assert adjusted_rand_score(groups, model.labels_) > 0.95


def test_a_large_group_is_not_cut_up_beside_small_ones():
    random = np.random.default_rng(0)
    groups = np.repeat(range(4), [3000, 900, 200, 60])
    X = random.normal(0, 0.7, (4, 64))[groups] + random.normal(size=(len(groups), 64))
    assert adjusted_rand_score(groups, fitted(X).labels_) > 0.95


def test_the_approximate_search_gives_the_groups_whatever_the_threads():
    X, groups = blobs(12_000, 64, 30)
    one, two = (fitted(X.astype(np.float32), metric="cosine", exact=False, n_jobs=each) for each in (1, 2))
    assert_array_equal(one.probabilities_, two.probabilities_)
    assert adjusted_rand_score(groups, one.labels_) > 0.99


def test_auto_finds_the_digits():
    X, digits = load_digits(return_X_y=True)
    assert adjusted_mutual_info_score(digits, fitted(X).labels_) > 0.88


@pytest.mark.parametrize("draw", ["random", "standard_normal"])
@pytest.mark.parametrize(("n", "d"), [(300, 2), (3000, 1), (3000, 2), (2000, 5), (1500, 100)])
def test_rows_with_no_structure_are_one_cluster(draw, n, d):
    model = fitted(getattr(np.random.default_rng(0), draw)((n, d)))
    assert model.has_structure_ is False and model.resolution_ == model.stability_ == 0
    assert not model.labels_.any() and len(model.levels_) == 1
    assert model.recut(1.0).n_clusters_ > 3 and model.has_structure_ is False


@pytest.mark.parametrize("n_neighbors", [5, 50])
def test_other_numbers_of_neighbours_tell_groups_from_noise(n_neighbors):
    assert fitted(np.random.default_rng(0).random((400, 2)), n_neighbors=n_neighbors).has_structure_ is False
    X, groups = blobs(400, 16, 4, spread=1.2)
    assert adjusted_rand_score(groups, fitted(X, n_neighbors=n_neighbors).labels_) > 0.9


def test_levels_hold_groups_within_groups_and_recut_gives_each():
    X, fine = nested()
    model = fitted(X)
    levels = model.levels_
    counts = [level.max() + 1 for level in levels]
    assert counts == sorted(set(counts))
    assert_array_equal(levels[model.level_resolutions_.index(model.resolution_)], model.labels_)
    for truth in (fine // 4, fine):
        assert max(adjusted_rand_score(truth, level) for level in levels) > 0.98
    chosen = model.labels_
    for resolution, level in zip(model.level_resolutions_, levels, strict=True):
        assert_array_equal(model.recut(resolution).labels_, level)
        assert_array_equal(model.predict(X[:50]), level[:50])
        assert model.resolution == model.resolution_ == resolution and model.stability_ is None
    assert_array_equal(model.recut("auto").labels_, chosen)


def test_a_given_resolution_is_a_recut_of_the_same_seed():
    X = blobs(500, 4, 3)[0]
    model = fitted(X, resolution=2, n_neighbors=6)
    assert model.has_structure_ is None and model.level_resolutions_ == [2]
    assert_array_equal(model.labels_, fitted(X, n_neighbors=6).recut(2).labels_)


def test_the_graph_and_probabilities_follow_their_definitions():
    X = blobs(400, 4, 3)[0]
    distances = kneighbors_graph(X, 10, mode="distance").toarray()
    ranks = np.where(distances > 0, distances, np.inf).argsort(axis=1).argsort(axis=1)
    weights = np.where(distances > 0, 1 - 0.8 * ranks / 10, 0)
    weights += weights.T
    model = fitted(X, n_neighbors=10, resolution=1)
    inside = weights * (model.labels_[:, None] == model.labels_)
    np.testing.assert_allclose(model.probabilities_, inside.sum(axis=1) / weights.sum(axis=1), atol=1e-6)
    assert_array_equal(scipy.sparse.csgraph.connected_components(inside)[1], model.labels_)


def test_threads_do_not_change_the_result(monkeypatch):
    monkeypatch.setattr(threads, "_WORTH_A_THREAD", 2000)
    X = blobs(1000, 6, 8)[0]
    one, two = (fitted(X, n_jobs=n_jobs) for n_jobs in (1, 2))
    assert one.stability_ == two.stability_
    assert_array_equal(one.levels_, two.levels_)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan"])
def test_each_device_finds_the_groups_and_places_new_rows(backend, metric):
    X, groups = blobs(150, 24, 3, spread=2)
    model = Leiden(metric=metric, random_state=0, device=backend.name).fit(backend.to_device(np.r_[X, X[:9]]))
    assert model.device_ == backend.name
    assert type(model.labels_) is type(model.levels_[0]) is type(backend.to_device(X))
    assert_array_equal(on_host(model.labels_), np.r_[groups, groups[:9]])
    assert_array_equal(model.predict(blobs(30, 24, 3, spread=2, seed=1)[0]), groups[:30])


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "precomputed"])
def test_copies_change_nothing_and_fitted_rows_keep_their_labels(metric):
    X = blobs(300, 6, 5, spread=1.5)[0]
    rows = np.r_[np.arange(300), np.repeat([3, 7], 200)]
    given = gpuclust.pairwise_distances if metric == "precomputed" else np.asarray
    clean = fitted(given(X), metric=metric)
    model = fitted(given(X[rows]), metric=metric)
    assert clean.n_clusters_ > 1
    assert_array_equal(model.labels_, clean.labels_[rows])
    assert_array_equal(model.predict(given(X[rows])), model.labels_)


@pytest.mark.parametrize(("distinct", "copies", "expected"), [(1, 1, 1), (1, 50, 1), (2, 1, 1), (4, 50, 4)])
def test_very_few_distinct_rows(distinct, copies, expected):
    X = np.repeat(np.eye(4)[:distinct], copies, axis=0)
    model = fitted(X)
    assert model.n_clusters_ == expected and (model.probabilities_ == 1).all()
    assert_array_equal(model.predict(X + 0.01), model.labels_)


def test_rows_with_no_direction_are_a_cluster_of_their_own():
    X, groups = blobs(300, 30, 3, spread=2)
    X = np.r_[X, np.zeros((100, 30))]
    model = fitted(X, metric="cosine")
    assert_array_equal(model.labels_, np.r_[groups, np.full(100, 3)])
    assert_array_equal(model.predict(X[-2:]), [3, 3])


def test_a_sparse_graph_of_distances_gives_the_rows_own_result():
    X = blobs(400, 6, 5, spread=1.5)[0]
    new = blobs(100, 6, 5, spread=1.5, seed=1)[0]
    search = KNeighborsTransformer(n_neighbors=20).fit(X)
    expected = fitted(X)
    model = fitted(search.transform(X), metric="precomputed")
    assert_array_equal(model.labels_, expected.labels_)
    assert_array_equal(model.predict(search.transform(new)), expected.predict(new))
    assert model.predict(scipy.sparse.csr_array((1, 400))).tolist() == [-1]


def test_copies_in_a_sparse_graph_stay_with_their_group():
    X, groups = blobs(300, 6, 3, spread=3)
    rows = np.r_[np.arange(300), np.full(200, 4)]
    graph = KNeighborsTransformer(n_neighbors=15, algorithm="kd_tree").fit_transform(X[rows])
    assert_array_equal(fitted(graph, metric="precomputed").labels_, groups[rows])


def test_editing_the_rows_after_the_fit_changes_nothing():
    X, groups = blobs(150, 5, 3, spread=4)
    given = X.copy()
    model = fitted(given)
    given[:] = 0
    assert_array_equal(model.predict(X), groups)


def test_a_saved_model_has_its_levels_and_recuts(tmp_path):
    X = nested()[0][:800]
    model = fitted(X, random_state=None)
    gpuclust.save(model, tmp_path / "m")
    for loaded in (gpuclust.load(tmp_path / "m"), pickle.loads(pickle.dumps(model))):
        assert vars(loaded).keys() == vars(model).keys()
        assert_array_equal(loaded.levels_, model.levels_)
        assert_array_equal(loaded.recut(20).labels_, model.recut(20).labels_)
        model.recut("auto")


@pytest.mark.parametrize(
    "given",
    [
        {"n_neighbors": 0},
        {"resolution": -1},
        {"resolution": "high"},
        {"resolution": np.nan},
        {"exact": "yes"},
    ],
    ids=str,
)
def test_a_bad_parameter_is_named(given):
    with pytest.raises(ValueError, match=f"{next(iter(given))} must be"):
        fitted(np.eye(5), **given)


@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_checks_pass():
    results = check_estimator(Leiden(), on_fail=None)
    assert [(each["check_name"], each["exception"]) for each in results if each["status"] == "failed"] == []
