"""Lloyd's loop from a given start."""

import numpy as np
import pytest
import sklearn.cluster
from numpy.testing import assert_allclose, assert_array_equal

from tests.centroid.support import METRICS, assert_exact, blobs, column, fit


def assert_as_scikit_learn(device, X, start, sample_weight=None, **parameters):
    ours = fit(device, X, len(start), sample_weight, init=start, **parameters)
    theirs = sklearn.cluster.KMeans(len(start), init=start, n_init=1, **parameters)
    theirs.fit(X, sample_weight=sample_weight)
    assert_array_equal(ours.labels_, theirs.labels_)
    assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, rtol=0, atol=1e-11)
    assert ours.n_iter_ == theirs.n_iter_
    assert_allclose(ours.inertia_, theirs.inertia_, rtol=1e-11)
    return ours, theirs


@pytest.mark.parametrize(("n", "d", "k"), [(200, 1, 3), (500, 2, 7), (333, 17, 5), (150, 70, 12), (40, 3, 1)])
def test_a_fit_equals_scikit_learns_lloyd(device, n, d, k):
    X = blobs(n, d, 4, spread=3)
    ours, theirs = assert_as_scikit_learn(device, X, X[:k] + 0.1)
    assert_allclose(ours.transform(X), theirs.transform(X), atol=1e-5)
    assert_allclose(ours.score(X[::2] + 1), theirs.score(X[::2] + 1), rtol=1e-11)


@pytest.mark.parametrize(
    "stopping", [{"tol": 0}, {"tol": 0.01}, {"tol": 5}, {"max_iter": 1}, {"max_iter": 3}]
)
def test_the_loop_stops_where_scikit_learns_does(device, stopping):
    X = blobs(400, 3, 3, spread=4)
    assert_as_scikit_learn(device, X, X[:6], **stopping)


def test_fractional_and_zero_weights_act_as_in_scikit_learn(device):
    X, weights = blobs(400, 3, 3, spread=4), np.random.default_rng(1).exponential(size=400)
    weights[10::7] = 0
    assert_as_scikit_learn(device, X, X[:6], weights, tol=0)


@pytest.mark.parametrize("max_iter", [1, 2, 300])
def test_an_empty_cluster_moves_as_in_scikit_learn(device, max_iter):
    X = blobs(300, 2, 3, spread=2)
    assert_as_scikit_learn(device, X, np.vstack([X[:3], [[500, 500]]]), max_iter=max_iter)


@pytest.mark.parametrize(("n", "d", "k"), [(20_000, 2, 100), (6000, 32, 96), (1500, 300, 50)])
def test_skipping_rows_and_centres_changes_no_step(n, d, k):
    X = blobs(n, d, k // 2, spread=5)
    assert_as_scikit_learn("cpu", X, X[:k], tol=0, max_iter=40)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("empty", [False, True])
def test_whole_weights_equal_repeated_rows(device, metric, empty):
    X, counts = blobs(150, 3, 3, spread=3), np.random.default_rng(2).integers(0, 5, 150)
    start = np.vstack([X[:4], X[:2] if empty else X[4:6]])
    weighted = fit(device, X, 6, counts, init=start, metric=metric)
    repeated = fit(device, X.repeat(counts, axis=0), 6, init=start, metric=metric)
    assert_array_equal(weighted.labels_.repeat(counts), repeated.labels_)
    assert_allclose(weighted.cluster_centers_, repeated.cluster_centers_, rtol=0, atol=1e-12)
    assert_allclose(weighted.inertia_, repeated.inertia_, rtol=1e-12)
    assert weighted.n_iter_ == repeated.n_iter_


@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_weightless_rows_attract_no_centre(device, init):
    X = np.vstack([blobs(100, 2, 2), np.full((100, 2), 1e6)])
    model = fit(device, X, 4, np.repeat([1, 0], 100), init=init, n_init=2, refine=True)
    assert abs(model.cluster_centers_).max() < 20


@pytest.mark.parametrize("unit", [2.0**-200, 2.0**90])
def test_the_unit_of_the_weights_does_not_matter(device, unit):
    X, weights = blobs(200, 2, 4), np.random.default_rng(0).uniform(0.5, 2, 200)
    plain, scaled = fit(device, X, 4, weights), fit(device, X, 4, weights * unit)
    assert_array_equal(scaled.cluster_centers_, plain.cluster_centers_)
    assert scaled.inertia_ == plain.inertia_ * unit


def test_many_empty_clusters_are_all_filled(device):
    X = blobs(200, 2, 5)
    model = fit(device, X, 8, init=np.zeros((8, 2)))
    assert len(set(model.labels_)) == 8
    assert_exact(model, X)


def test_as_many_clusters_as_rows_cost_nothing(device):
    model = fit(device, column(-2, -1, 0, 1, 2), 5, init=np.zeros((5, 1)))
    assert sorted(model.labels_) == [0, 1, 2, 3, 4]
    assert model.inertia_ == 0
