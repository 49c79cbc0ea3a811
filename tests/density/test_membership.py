"""HDBSCAN's soft membership."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from gpuclust import HDBSCAN, load, save
from gpuclust.data.state import for_new_rows
from tests.density import plain


def assert_agrees_with_predict(model, X):
    labels, scores = model.predict_with_scores(X)
    shares = model.predict_proba(X)
    assert shares.shape == (X.shape[0], model.n_clusters_) and model.n_clusters_ > 1
    assert shares.min() >= 0 and (labels >= 0).any()
    assert_array_equal(shares.argmax(axis=1)[labels >= 0], labels[labels >= 0])
    assert_allclose(shares.sum(axis=1), 1 - scores, atol=1e-11)
    return shares


@pytest.mark.parametrize("seed", range(6))
def test_the_largest_membership_is_the_predicted_cluster(device, seed):
    rows = plain.blobs(seed, 260, [2, 3, 25][seed % 3], whole=seed > 2)
    metric = ["euclidean", "cosine", "manhattan"][seed // 2]
    model = HDBSCAN(5, 1 + seed, metric=metric, alpha=1 + seed % 2, device=device).fit(rows[:160])
    assert_agrees_with_predict(model, rows)


def test_membership_follows_the_distance_to_each_cluster():
    X = np.random.default_rng(0).normal(size=(600, 2)) + np.repeat([[0, 0], [20, 0], [0, 90]], 200, axis=0)
    shares = HDBSCAN(30).fit(X).predict_proba([[0, 0], [10, 0], [0, 60], [900, 900]])
    assert shares[0, 0] > 0.8
    assert 0.5 < shares[1, 0] / shares[1, 1] < 2 and shares[1, 2] < shares[1, 0] / 1000
    assert shares[2].argmax() == 2
    assert shares[3].sum() < 0.01


def test_distances_give_what_rows_give():
    X = plain.blobs(1, 120, 2)
    D = plain.euclidean(X)
    model = HDBSCAN(6, metric="precomputed").fit(D)
    assert_allclose(model.predict_proba(D), HDBSCAN(6).fit(X).predict_proba(X))
    assert_agrees_with_predict(model, scipy.sparse.csr_array(D * (D < 3)))


def test_tiles_and_saving_change_no_bit(tmp_path):
    X = plain.blobs(2, 3000, 2)
    model = HDBSCAN(40).fit(X)
    whole = assert_agrees_with_predict(model, X)
    save(for_new_rows(model), tmp_path / "model")
    assert_array_equal(load(tmp_path / "model").set_params(memory_limit="200kB").predict_proba(X), whole)


def test_device_rows_give_device_memberships(backend, device):
    X = backend.to_device(plain.blobs(3, 90, 2))
    assert type(HDBSCAN(6, device=device).fit(X).predict_proba(X)) is type(X)


def test_without_clusters_there_are_no_columns():
    assert HDBSCAN(5).fit(np.eye(6)).predict_proba(np.eye(6)).shape == (6, 0)
