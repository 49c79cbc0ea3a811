"""Metrics that weigh each column."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from gpuclust import DBSCAN, HDBSCAN, pairwise_distances

X = np.random.default_rng(0).normal(size=(40, 3)) * [1, 50, 1e-3]
W = np.array([2.0, 0.0, 0.3])


@pytest.mark.parametrize("p", [1, 2, 3, np.inf])
def test_minkowski_weights_are_scipys_even_for_close_rows_far_from_the_rest(p, device):
    rows = np.vstack([X, 1e9 + X[:5]])
    found = pairwise_distances(rows, metric="minkowski", p=p, w=W, device=device)
    np.testing.assert_allclose(found, cdist(rows, rows, "minkowski", p=p, w=W), rtol=1e-9)


def test_a_power_below_one_keeps_a_small_gap_between_distant_rows(device):
    rows, given = np.array([[0, 0], [1e6, 5], [1e6 + 1e-9, 100], [0, 1], [0, 7]]), {"p": 0.2, "w": [3, 7]}
    found = pairwise_distances(rows, metric="minkowski", device=device, **given)
    np.testing.assert_allclose(found, cdist(rows, rows, "minkowski", **given), rtol=1e-9)


def test_the_least_power_gives_a_finite_tree_of_the_largest_values():
    rows = X / abs(X).max(axis=0) * 1e120
    model = HDBSCAN(min_samples=2, metric="minkowski", metric_params={"p": 0.004}).fit(rows)
    expected = np.sort(cdist(rows, rows, "minkowski", p=0.004))[:, 1]
    np.testing.assert_allclose(model.core_distances_, expected, rtol=1e-9)
    with pytest.raises(ValueError, match="out of float64's range"):
        model.set_params(metric_params={"p": 0.001}).fit(rows)


def test_variances_are_learnt_from_both_inputs_and_a_constant_column_does_not_count(device):
    rows = np.column_stack([X + 1.7e9, np.full(len(X), 0.1)])
    found = pairwise_distances(rows[:9], rows[9:], "seuclidean", device=device)
    near = rows[:, :3] - 1.7e9
    np.testing.assert_allclose(found, cdist(near[:9], near[9:], "seuclidean"), rtol=1e-9)


def test_the_order_of_the_rows_changes_no_bit_of_a_score():
    order, model = np.random.default_rng(1).permutation(len(X)), DBSCAN(1, metric="seuclidean")
    assert model.fit(X).outlier_scores_[order].tolist() == model.fit(X[order]).outlier_scores_.tolist()


@pytest.mark.parametrize(
    ("rows", "given", "message"),
    [
        (X, {"metric": "minkowski", "w": [1, 1]}, "each of the 3 columns"),
        (X, {"metric": "seuclidean", "V": [1, -1, 1]}, "at least 0"),
        (X[:1], {"metric": "seuclidean"}, "1 sample"),
        ([[0, 1], [np.nan, 2]], {"metric": "seuclidean"}, "NaN at row 1, column 0"),
        (X * 1e-200, {"metric": "seuclidean"}, "too little"),
        (X * 1e-200, {"metric": "minkowski"}, "too small"),
        (X, {"metric": "minkowski", "w": [1e300] * 3}, "once scaled"),
        (X, {"metric": "minkowski", "p": 0.001}, "For 3 columns, use p >= 0.004"),
        (X, {"metric": "minkowski", "p": 0.01, "w": [1e-9, 1, 1]}, "these weights, use p >= 0.07"),
        (X, {"metric": "minkowski", "p": 0.01, "w": [4000, 1, 1]}, "these weights"),
    ],
)
def test_refusals(rows, given, message):
    with pytest.raises(ValueError, match=message):
        pairwise_distances(rows, **given)


def test_ensure_all_finite_is_accepted_and_lets_no_gap_through():
    assert pairwise_distances([[0], [2]], ensure_all_finite=False).tolist() == [[0, 2], [2, 0]]
    with pytest.raises(ValueError, match="NaN at row 1"):
        pairwise_distances([[0], [np.nan]], ensure_all_finite=False)
