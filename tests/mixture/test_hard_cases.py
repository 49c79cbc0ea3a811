"""Inputs of kinds that other tools get wrong."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning

from tests.centroid.support import assert_same_groups, column
from tests.mixture.support import KINDS, STARTS, assert_same_bits, fit, overlapping, start_at

every_kind = pytest.mark.parametrize("kind", KINDS)


def fit_with_one_warning(match, *arguments, **parameters):
    with pytest.warns(ConvergenceWarning, match=match) as caught:
        model = fit(*arguments, **parameters)
    assert len(caught) == 1 and caught[0].filename.endswith("support.py")
    assert np.isfinite(model._roots).all() and np.isfinite(model.lower_bounds_).all()
    return model


@every_kind
@pytest.mark.parametrize(("middle", "dtype"), [(30000, np.float32), (1760000000, np.float64)])
def test_variance_far_from_the_origin(device, kind, middle, dtype):
    X = column(*[middle - 1, middle + 1] * 8, dtype=dtype)
    assert_allclose(fit(device, X, 1, covariance_type=kind).covariances_, 1, rtol=2e-6)
    assert_allclose(fit(device, X, 1, **start_at([[0]], kind)).covariances_, 1, rtol=2e-6)


@every_kind
def test_one_centre_is_not_enough(device, kind):
    X = column(100000, 100001, 100004, 100005, dtype=np.float32) * np.float32([1, -1])
    X = X.T.reshape(-1, 1)
    model = fit(device, X, 4, covariance_type=kind, means_init=X.reshape(4, 2, 1).mean(axis=1))
    assert_allclose(model.covariances_, 0.25, rtol=1e-5)


@pytest.mark.large
@pytest.mark.parametrize("kind", ["full", "diag"])
def test_long_sums_do_not_drift(device, kind):
    X = np.tile(column(-1000.75, -999.25, 999.25, 1000.75, dtype=np.float32), (500_000, 1))
    model = fit(device, X, 2, reg_covar=0, **start_at([[-999.9], [1000.3]], kind))
    assert_allclose(model._means.ravel(), [-1000, 1000], rtol=1e-10)
    assert_allclose(model._covariances.ravel(), 0.5625, rtol=1e-6)


@every_kind
def test_small_units(device, kind):
    model = fit(device, column(*[-1, 1] * 6, *[99, 101] * 2) * 1e-6, 2, covariance_type=kind)
    assert sorted(np.bincount(model.labels_)) == [4, 12]
    assert_allclose(model.covariances_, 1e-12, rtol=1e-5)


@every_kind
@pytest.mark.parametrize(
    ("dtype", "units"), [(np.float32, [1e-30, 3e-7, 1e30]), (np.float64, [1e-110, 1e110])]
)
def test_the_unit_of_measure_changes_no_label(device, kind, dtype, units):
    X = np.column_stack([overlapping(120, 2, 2), np.full(120, 0.1)])
    expected = fit(device, X.astype(dtype), 2, covariance_type=kind)
    for unit in units:
        model = fit(device, (X * unit).astype(dtype), 2, covariance_type=kind)
        assert_array_equal(model.labels_, expected.labels_)
        assert_allclose(model.lower_bound_ + 3 * np.log(unit), expected.lower_bound_, atol=1e-4)


@pytest.mark.parametrize("kind", ["full", "diag"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_far_groups_keep_their_own_variances(device, kind, dtype):
    noise = np.random.default_rng(0).normal(size=(3, 60, 2)) * np.reshape([1, 3, 0.5], (3, 1, 1))
    groups = (noise + np.reshape([0, 3e4, 9e4], (3, 1, 1))).astype(dtype)
    model = fit(device, groups.reshape(-1, 2), 3, covariance_type=kind)
    own = model._covariances[model.labels_[::60]]
    assert_allclose(
        own.diagonal(0, 1, 2) if kind == "full" else own, groups.var(axis=1, dtype=float), rtol=1e-4
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("kind", ["full", "tied"])
def test_a_column_that_is_present_twice(device, kind, dtype):
    X = column(2**20, 3 * 2**20, dtype=dtype).repeat(2, axis=1).repeat(4, axis=0)
    assert_allclose(fit(device, X, 1, covariance_type=kind).covariances_, 2.0**40, rtol=2e-6)
    for reg_covar in (0, 1e-6):
        model = fit_with_one_warning("singular", device, X, 1, covariance_type=kind, reg_covar=reg_covar)
        assert_allclose(model.covariances_, 2.0**40, rtol=2e-6)


def test_nearly_dependent_float32_columns_keep_their_thin_direction(device):
    a, b = np.random.default_rng(0).normal(size=(2, 300))
    X = np.column_stack([a, a + 1e-4 * b]).astype(np.float32)
    expected = np.linalg.eigvalsh(np.cov(X.T.astype(float), bias=True))
    assert_allclose(np.linalg.eigvalsh(fit(device, X, 1, reg_covar=0)._covariances[0]), expected, rtol=1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("constant", [0, 0.1])
def test_a_constant_column_beside_a_tiny_one(device, dtype, constant):
    X = np.column_stack([np.full(8, constant), np.array([-1, -1.1, 1, 1.1] * 2) * 1e-12]).astype(dtype)
    model = fit(device, X, 2, means_init=X[[0, 2]] + [[1e-13, 0], [-1e-13, 0]])
    assert_array_equal(model.labels_, [0, 0, 1, 1] * 2)
    assert_array_equal(model.means_[:, 0], X[:2, 0])


@every_kind
@pytest.mark.parametrize("reg_covar", ["auto", 0])
def test_copies_share_a_label_when_there_are_too_few_distinct_rows(device, kind, reg_covar):
    X = np.array([[1.0, 2], [4, 3]] * 5)
    model = fit_with_one_warning("No row", device, X, 4, covariance_type=kind, reg_covar=reg_covar)
    assert_same_groups(model.labels_, [0, 1] * 5)
    assert model.converged_


@pytest.mark.large
@pytest.mark.parametrize("value", [0, 7])
def test_many_copies_of_one_point(device, value):
    model = fit_with_one_warning("collapsed", device, np.full((200_000, 2), value, np.float32), 2)
    assert_array_equal(model.means_[model.labels_[0]], [value, value])
    assert len(set(model.labels_)) == 1


@every_kind
def test_an_empty_component_is_restarted(device, kind):
    X = column(0, 1, 10, 11, 20, 21)
    for given in (
        start_at([[0], [15], [900]], kind),
        {"covariance_type": kind, "means_init": [[0], [15], [900]]},
    ):
        model = fit_with_one_warning("No row was left to component 2", device, X, 3, **given)
        assert_same_groups(model.labels_, [0, 0, 1, 1, 2, 2])


@pytest.mark.parametrize("reg_covar", ["auto", 0])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_component_on_one_outlier_collapses_without_harming_the_rest(device, reg_covar, dtype):
    rows = overlapping(80, 2, 1, dtype=dtype)
    X = np.vstack([rows, np.full((1, 2), 1e20, dtype)])
    model = fit_with_one_warning("collapsed", device, X, 2, reg_covar=reg_covar)
    assert_allclose(model.covariances_[model.labels_[0]], np.cov(rows.T, bias=True), rtol=1e-5)


@pytest.mark.parametrize(("dtype", "unit", "far"), [(np.float32, 1, 3e38), (np.float64, 1e-100, 1e119)])
def test_an_absurd_row_gets_a_finite_lowest_score(device, dtype, unit, far):
    X = (overlapping(100, 2, 2) * unit).astype(dtype)
    model, rows = fit(device, X, 2), np.vstack([X[:3], np.array([[far, -far]], dtype)])
    scores = model.score_samples(rows)
    assert np.isfinite(scores).all() and scores.argmin() == 3
    assert_allclose(scores[:3], model.score_samples(X[:3]), rtol=1e-5)
    assert_allclose(model.predict_proba(rows).sum(axis=1), 1, rtol=1e-6)


def test_a_row_without_weight_leaves_no_trace(device):
    X = overlapping(100, 2, 2)
    model = fit(device, np.vstack([[1e100, 0], X]), 2, [0] + [1] * 100, means_init=X[:2])
    assert_allclose(model.covariances_, fit(device, X, 2, means_init=X[:2]).covariances_, rtol=1e-10)


def test_layout_changes_nothing_and_the_input_is_untouched(device):
    X = overlapping(60, 3, 2)
    X.setflags(write=False)
    expected = fit(device, X, 2)
    for same in (np.asfortranarray(X), X.repeat(2, axis=1)[:, ::2], X[::-1].copy()[::-1], X.astype(">f8")):
        assert_same_bits(fit(device, same, 2), expected)
        assert_array_equal(same, X)


def test_small_integers_do_not_wrap(device):
    model = fit(device, np.array([[10, 200], [250, 20]], np.uint8), 1, covariance_type="diag", reg_covar=0)
    assert_array_equal(model.covariances_, [[120**2, 90**2]])


@pytest.mark.large
@pytest.mark.parametrize("seed", range(4))
def test_degenerate_data_never_gives_nan_or_more_than_one_warning(device, seed):
    random = np.random.default_rng(seed)
    for _ in range(50):
        n, d = random.integers(5, 30), random.integers(1, 7)
        X = random.integers(random.integers(1, 5), size=(n, d)) * 10.0 ** random.integers(-15, 15, d)
        X = (X + random.choice([0, 1e6]) * X.max(axis=0)).astype(random.choice(["f4", "f8"]))
        given = {
            "covariance_type": random.choice(KINDS),
            "init_params": random.choice(STARTS),
            "max_iter": 20,
        }
        weights = [None, 10.0 ** random.integers(-20, 20, n)][random.integers(2)]
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", ConvergenceWarning)
            model = fit(
                device, X, random.integers(1, 6), weights, reg_covar=["auto", 0][random.integers(2)], **given
            )
        assert len(caught) <= 1
        for values in (model._roots, model._covariances, model.lower_bounds_, model.score_samples(X)):
            assert np.isfinite(values).all()
        assert_allclose(model.predict_proba(X).sum(axis=1), 1, rtol=1e-5)
