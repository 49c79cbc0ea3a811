"""Spherical k-means and k-medians against their definitions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from tests import reference
from tests.centroid.support import METRICS, assert_same_bits, blobs, column, fit

X = blobs(301, 4, 4, spread=3)
WEIGHTS = {
    "none": None,
    "whole": np.random.default_rng(0).integers(0, 4, len(X)),
    "fractional": np.random.default_rng(0).exponential(size=len(X)),
}


def members(model, weights):
    weights = np.ones(len(X)) if weights is None else weights
    return [(X[model.labels_ == c], weights[model.labels_ == c]) for c in range(model.n_clusters)]


@pytest.mark.parametrize("weights", WEIGHTS.values(), ids=WEIGHTS)
def test_a_cosine_centre_is_the_direction_of_its_unit_rows_sum(device, weights):
    model = fit(device, X, 4, weights, metric="cosine", tol=0)
    sums = [w @ reference.unit_rows(rows) for rows, w in members(model, weights)]
    assert_allclose(model.cluster_centers_, reference.unit_rows(sums), rtol=0, atol=1e-14)


@pytest.mark.parametrize("weights", WEIGHTS.values(), ids=WEIGHTS)
def test_a_manhattan_centre_is_the_weighted_median_of_each_column(device, weights):
    model = fit(device, X, 4, weights, metric="manhattan", tol=0)
    medians = [[reference.weighted_median(x, w) for x in rows.T] for rows, w in members(model, weights)]
    assert_array_equal(model.cluster_centers_, medians)


def test_an_even_split_puts_the_median_midway_between_weighted_rows(device):
    model = fit(device, column(0, 1, 2, 9, 50), 1, [1, 1, 0, 1, 1], metric="manhattan")
    assert model.cluster_centers_.tolist() == [[5]]


def test_the_length_of_a_row_does_not_matter_to_cosine(device):
    lengths = 2.0 ** np.random.default_rng(0).integers(-200, 200, (len(X), 1))
    assert_same_bits(fit(device, X * lengths, 4, metric="cosine"), fit(device, X, 4, metric="cosine"))


@pytest.mark.parametrize("length", [2.0**-600, 2.0**390])
def test_the_length_of_a_start_does_not_matter_to_cosine(device, length):
    scaled, plain = (fit(device, X, 4, metric="cosine", init=X[:4] * factor) for factor in (length, 1))
    assert_same_bits(scaled, plain)


def test_opposite_rows_leave_a_cosine_centre_of_unit_length(device):
    model = fit(device, [[3.0, 0], [-5, 0]], 1, metric="cosine")
    assert (abs(model.cluster_centers_).tolist(), model.inertia_) == ([[1, 0]], 2)


@pytest.mark.parametrize("metric", METRICS)
def test_transform_gives_the_metrics_distances(device, metric):
    model = fit(device, X, 4, metric=metric)
    expected = cdist(X, model.cluster_centers_, metric.replace("manhattan", "cityblock"))
    assert_allclose(model.transform(X), expected, rtol=1e-12, atol=1e-14)


@pytest.mark.parametrize(
    ("alias", "name"), [("l2", "euclidean"), ("l1", "manhattan"), ("cityblock", "manhattan")]
)
def test_an_alias_means_its_metric(alias, name):
    assert_same_bits(fit("cpu", X, 4, metric=alias), fit("cpu", X, 4, metric=name))


def test_medians_separate_neighbouring_floats(device):
    rows = 1 + column(0, 1, 2) * 2.0**-52
    model = fit(device, rows, 3, init=np.ones((3, 1)), metric="manhattan")
    assert (sorted(model.labels_), model.inertia_) == ([0, 1, 2], 0)
