"""Outlier scores that a component of a few rows cannot lower."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.metrics import roc_auc_score

from gpuclust import GaussianMixture, load, save
from tests.density.test_heaps import three_groups

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.mark.parametrize("kind", ["full", "tied", "diag", "spherical"])
@pytest.mark.parametrize(("n", "far"), [(40, 1), (300, 1), (300, 6)])
def test_rows_with_a_component_of_their_own_are_the_top_anomalies(device, kind, n, far):
    X = three_groups()[:n]
    X[:far] = X[0] * 100
    model = GaussianMixture(4, covariance_type=kind, random_state=0, device=device).fit(X)
    assert (model.labels_ == model.labels_[0]).sum() == far
    scores = model.outlier_scores(X)
    assert scores[:far].min() > 100 * scores[far:].max()


def test_a_small_group_of_many_rows_is_ordinary(tmp_path):
    X = three_groups()
    X[:30] += 500
    model = GaussianMixture(4, random_state=0).fit(X)
    scores = model.outlier_scores(X)
    assert scores[:30].max() < model.outlier_scores([[50, 40, 10]])[0]
    save(model, tmp_path / "model")
    assert_array_equal(load(tmp_path / "model").set_params(memory_limit="100kB").outlier_scores(X), scores)


@pytest.mark.parametrize("k", [8, 20])
def test_calcifications_rank_high(data_folder, k):
    table = np.loadtxt(data_folder / "tables/mammography.csv.gz", delimiter=",", quotechar="'")
    X = table[:, :-1]
    scores = GaussianMixture(k, random_state=0, device="cpu").fit(X).outlier_scores(X)
    assert roc_auc_score(table[:, -1], scores) >= 0.85
