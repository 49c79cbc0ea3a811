"""Inputs that other tools get wrong, and input that must be refused."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.exceptions import ConvergenceWarning

from gpuclust import KMedoids
from tests.medoids.support import METHODS, assert_same_bits, blobs, fit


def column(*values, dtype=float):
    return np.array(values, dtype)[:, None]


@pytest.mark.parametrize("method", METHODS)
class TestEveryMethod:
    def test_rows_far_from_the_origin(self, device, method):
        assert (
            fit(device, np.array([[612000, 5270000], [612003, 5270004]], "f4"), 1, method=method).inertia_
            == 5
        )
        model = fit(device, 1760000000 + column(0, 1, 2, 10, 11, 12), 2, method=method, init=[0, 5])
        assert (model.medoid_indices_.tolist(), model.inertia_) == ([1, 4], 4)

    def test_centring_is_not_needed(self, device, method):
        half = column(100000, 100001, 100004, 100005, dtype="f4")
        assert fit(device, np.concatenate([half, -half]), 4, method=method, init=[0, 2, 4, 6]).inertia_ == 4

    def test_a_huge_outlier_hides_no_small_gain(self, device, method):
        model = fit(device, column(0, 1, 2, 3, 9, 1e20), 2, method=method, init=[4, 5])
        assert (model.medoid_indices_.tolist(), model.inertia_) == ([2, 5], 11)

    def test_copies_share_a_label_with_one_warning(self, device, method):
        with pytest.warns(ConvergenceWarning, match="distinct") as caught:
            model = fit(device, column(1, 7, 1, 7, 1, 7), 4, method=method)
        assert (len(caught), model.inertia_, len(set(model.medoid_indices_))) == (1, 0, 4)
        assert_array_equal(model.labels_, np.tile(model.labels_[:2], 3))

    def test_every_row_may_be_a_medoid(self, device, method):
        assert_array_equal(fit(device, column(3, 1, 2), 3, method=method).labels_, [0, 1, 2])
        assert fit(device, column(3), 1, method=method).inertia_ == 0

    def test_infinite_divergences_are_avoided(self, device, method):
        model = fit(device, [[1, 0], [1, 0], [0, 1], [0.5, 0.5]], 1, metric="kl", method=method)
        assert (model.medoid_indices_[0], model.inertia_) == (3, pytest.approx(3 * np.log(2)))
        assert fit(device, [[1, 0], [0, 1]], 1, metric="kl", method=method).inertia_ == np.inf


def test_many_copies_do_not_trap_the_default_method(device):
    X = column(0, 5, 9).repeat([20, 2, 2], axis=0)
    for seed in range(20 if device == "cpu" else 2):
        assert fit(device, X, 3, random_state=seed).inertia_ == 0
        assert fit(device, X, 3, random_state=seed, init="random", n_init=1).inertia_ == 0


@pytest.mark.large
def test_many_copies_of_four_points_add_up_exactly(device):
    X = np.tile(column(-1000.75, -999.25, 999.25, 1000.75, dtype="f4"), (10_000, 1))
    model = fit(device, X, 2, sample_size=200)
    assert (model.method_, model.inertia_) == ("clara", 30_000)


def test_a_tie_goes_to_the_lowest_index(device):
    model = fit(device, column(0, 0, 2, 4, 4), 2, method="pam", init=[3, 0])
    assert model.labels_[2] == model.predict([[2]])[0] == 0
    assert fit(device, column(0, 1, 2, 3), 1, method="pam").medoid_indices_[0] == 1


def test_the_unit_changes_nothing(device):
    X = blobs(60, 2, 3)
    models = [fit(device, X * unit, 3, method="fasterpam") for unit in (1, 2.0**-300, 2.0**300)]
    assert len({tuple(model.medoid_indices_) for model in models}) == 1


@pytest.mark.parametrize(
    ("X", "metric", "inertia"),
    [
        (np.array([[10, 200], [250, 20]], "u1"), "manhattan", 420),
        (np.array([[2**60, 7], [2**60 + 1, 7]]), "hamming", 0.5),
        ([[1, 0], [0, 0], [0, 0]], "cosine", 2),
        ([[0, 179.9998], [0, -179.9998]], "geo", 44.478),
        ([[-100], [-50], [0]], "gower", 1),
        ([[1, 1, 2], [1, -1, 0], [-1, 1, 0], [-1, -1, -2]], "mahalanobis", 2 * 3**0.5 + 6**0.5),
    ],
)
def test_the_traps_of_each_metric(device, X, metric, inertia):
    assert fit(device, X, 1, metric=metric, method="pam").inertia_ == pytest.approx(inertia, 1e-5)


def test_the_layout_changes_nothing(device):
    X = blobs(50, 3, 3)
    frozen = X.copy()
    frozen.setflags(write=False)
    expected = fit(device, X, 3, n_init=1)
    for same in (
        np.asfortranarray(X),
        X.repeat(2, axis=1)[:, ::2],
        X[::-1].copy()[::-1],
        X.astype(">f8"),
        frozen,
    ):
        assert_same_bits(fit(device, same, 3, n_init=1), expected)


@pytest.mark.parametrize("value", [-1, np.nan, np.inf])
def test_a_bad_cell_of_a_matrix_is_named(device, value):
    matrix = 1 - np.eye(5)
    matrix[3, 1] = value
    with pytest.raises(ValueError, match=r"[rR]ow 3, column 1"):
        fit(device, matrix, 2, metric="precomputed")


def test_a_matrix_must_be_square(device):
    with pytest.raises(ValueError, match=r"square.*\(4, 5\)"):
        fit(device, 1 - np.eye(4, 5), 2, metric="precomputed")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n_clusters": 0}, "n_clusters must be"),
        ({"n_clusters": 5}, "n_samples=4 of positive weight should be >= n_clusters=5"),
        ({"method": "lloyd"}, "method must be one of"),
        ({"init": "k-means++"}, "init must be one of"),
        ({"init": None}, "init must be a name"),
        ({"init": [0.5, 1.5]}, "2 row numbers"),
        ({"init": [0, 1, 2]}, "2 row numbers"),
        ({"init": [1, 1]}, "twice"),
        ({"init": [1, -1]}, "row -1"),
        ({"init": [1, 4]}, "row 4.*weight 0"),
        ({"init": [[1, 2], [3, 4]]}, "init is expecting 1 features"),
        ({"n_init": 0}, "n_init must be"),
        ({"max_iter": -1}, "max_iter must be"),
        ({"sample_size": 1}, "sample_size must be an integer of at least 2"),
        ({"metric": np.hypot}, "precomputed"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        KMedoids(**{"n_clusters": 2} | settings).fit(column(0, 1, 2, 3, 4), sample_weight=[1, 1, 1, 1, 0])
