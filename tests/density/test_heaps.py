"""A heap of copies is not infinitely dense."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.metrics import adjusted_rand_score, roc_auc_score

from gpuclust import HDBSCAN
from tests.density import plain

TRUTH = np.arange(3000) % 3


def three_groups(seed=0):
    centres = np.array([(30, 20, 5), (50, 60, 5), (70, 30, 15)])
    return centres[TRUTH] + np.random.default_rng(seed).normal(size=(3000, 3)) * (2, 2, 1)


@pytest.mark.parametrize("copies", [40, 2000])
@pytest.mark.parametrize("sizes", [(5, 5), (30, 10)], ids=str)
@pytest.mark.parametrize("rank", [0, 1500, 2990], ids=["densest", "typical", "outlying"])
def test_copies_of_one_row_leave_the_other_rows_as_they_were(rank, sizes, copies):
    X = three_groups()
    before = HDBSCAN(*sizes).fit(X)
    row = before.core_distances_.argsort()[rank]
    after = HDBSCAN(*sizes).fit(np.vstack([X, np.tile(X[row], (copies, 1))]))
    assert after.n_clusters_ == 3
    assert_array_equal(after.labels_[:3000], before.labels_)
    assert set(after.labels_[3000:]) == {before.labels_[row]}
    assert abs(after.probabilities_[:3000] - before.probabilities_).mean() < 0.03
    # GLOSH is relative to a cluster's one densest place, so copies of that very row move it most.
    assert abs(after.outlier_scores_[:3000] - before.outlier_scores_).mean() < (0.03 if rank else 0.05)
    assert after.outlier_scores_.max() < 1


def test_rounded_rows_have_the_clusters_of_unrounded_ones():
    assert adjusted_rand_score(TRUTH, HDBSCAN(10).fit_predict(three_groups().round())) > 0.99


def test_a_heap_that_stands_apart_is_a_cluster(device):
    heaps = np.repeat([[0.0, 0], [1, 0], [30, 0]], 8, axis=0)
    assert HDBSCAN(device=device).fit_predict(heaps).tolist() == [0] * 8 + [1] * 8 + [2] * 8
    X = np.vstack([heaps[-8:], [[30, 1]], np.random.default_rng(0).normal(size=(40, 2))])
    model = HDBSCAN(8, device=device).fit(X)
    assert model.labels_.tolist() == [0] * 9 + [1] * 40
    assert model.probabilities_[8] == model.outlier_scores_[8] == 0.5
    assert_array_equal(model.predict(X), model.labels_)


def test_a_matrix_and_a_recut_treat_heaps_alike():
    X = plain.blobs(0, 300, 1, whole=True)
    fitted = HDBSCAN(6, 4).fit(X)
    recut = HDBSCAN(50, 4, metric="precomputed").fit(plain.euclidean(X)).recut(6)
    assert (fitted.core_distances_ == 0).sum() > 100
    assert_array_equal(recut.labels_, fitted.labels_)
    assert_array_equal(recut.outlier_scores_, fitted.outlier_scores_)


def test_scores_are_the_distance_to_the_last_neighbour_in_units_of_the_median_height(device):
    X = plain.blobs(0, 100, 2)
    D = plain.euclidean(X)
    model = HDBSCAN(4, device=device).fit(X)
    eighth = np.sort(D, axis=1)[:, 7]
    expected = eighth / (eighth + np.median(model.linkage_matrix_[:, 2]))
    np.testing.assert_allclose(model.outlier_scores(X), expected)
    np.testing.assert_allclose(HDBSCAN(4, metric="precomputed").fit(D).outlier_scores(D), expected)


def test_calcifications_rank_high_and_without_ties(data_folder):
    """Three thousand of these rows are copies of one."""
    table = np.loadtxt(data_folder / "tables/mammography.csv.gz", delimiter=",", quotechar="'")
    X = table[:, :-1]
    model = HDBSCAN(len(X) // 100, 10, device="cpu").fit(X)
    scores = model.outlier_scores(X)
    assert roc_auc_score(table[:, -1], scores) >= 0.85
    for each in scores, model.outlier_scores_:
        assert len(np.unique(np.sort(each)[-500:])) > 400
