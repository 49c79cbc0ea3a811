"""Labels, scores and distances equal brute force, on data made to fool a low-precision screen."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests import reference
from tests.centroid.support import METRICS, assert_exact, fit

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def awkward_rows(random, n, d):
    """One of several textures, at a random offset, scale and precision."""
    X = random.standard_normal((n, d))
    match random.integers(6):
        case 0:  # a lattice, full of exact ties
            X = np.rint(X)
        case 1:  # ties, broken below the precision of float32
            X = np.rint(X) + 1e-9 * random.standard_normal((n, d))
        case 2:  # tight groups far apart
            X += 1e5 * random.standard_normal((3, d))[random.integers(3, size=n)]
        case 3:  # columns in very different units
            X *= 10.0 ** random.integers(-6, 6, d)
        case 4:  # heavy tails
            X *= np.exp(4 * random.standard_normal((n, 1)))
    dtype, exponent = [(np.float32, 70), (np.float64, 300)][random.integers(2)]
    scale = 2.0 ** random.choice([0, 0, -exponent, exponent, 45])
    return ((X + random.choice([0, 0, 1e3, -1e6])) * scale).astype(dtype)


def check(device, random, metric, n, d, k, **parameters):
    X, unseen = np.split(awkward_rows(random, 2 * n, d), 2)
    weights = random.exponential(size=n) ** 3 if random.random() < 0.3 else None
    model = fit(device, X, k, weights, metric=metric, **parameters)
    assert_exact(model, X, weights)
    table = reference.costs(unseen, model._centres, metric)
    assert_array_equal(model.predict(unseen), table.argmin(axis=1))
    assert_allclose(-model.score(unseen), table.min(axis=1).sum(), rtol=1e-11)
    distances = np.sqrt(table) if metric == "euclidean" else table
    assert_allclose(model.transform(unseen), distances.astype(X.dtype), rtol=1e-6, atol=1e-37)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("seed", range(10))
def test_small_fits_agree_with_brute_force(device, metric, seed):
    random = np.random.default_rng([seed, METRICS.index(metric)])
    n, d = random.choice([33, 64, 129, 257]), [1, 2, 3, 7, 8, 9, 16, 33, 64, 130][seed]
    check(device, random, metric, n, d, random.choice([1, 2, 5, 7, 17, 33]), max_iter=6)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("seed", range(30))
def test_long_fits_with_many_centres_agree_with_brute_force(metric, seed):
    random = np.random.default_rng([seed, METRICS.index(metric), 1])
    n, d, k = random.integers(150, 1500), random.choice([2, 5, 24, 41]), random.choice([3, 13, 49, 100])
    max_iter, refine = random.choice([2, 5, 300]), seed % 3 == 0
    check("cpu", random, metric, n, d, k, tol=0, max_iter=max_iter, refine=refine)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("seed", range(6))
def test_sampled_fits_agree_with_brute_force(metric, seed):
    check("cpu", np.random.default_rng([seed, METRICS.index(metric), 2]), metric, 11_000, 3, 6, refine=True)


@pytest.mark.parametrize("d", [2, 40, 200])
def test_rows_a_hair_from_the_bisector_go_to_the_right_side(device, d):
    random = np.random.default_rng(d)
    centres = 100 + random.standard_normal((20, d))
    a, b = centres[random.integers(20, size=(2, 300))]
    X = (a + b) / 2 + (a - b) * random.standard_normal((300, 1)) * 10.0 ** random.integers(-16, -2, (300, 1))
    model = fit(device, centres, 20, init=centres)
    assert_array_equal(model.predict(X), reference.nearest(X, centres)[0])


@pytest.mark.parametrize("metric", METRICS)
def test_a_tie_goes_to_the_lowest_index(device, metric):
    centres = np.array([[0.0, -1], [0, 1], [1, 0], [-1, 0]])
    model = fit(device, centres, 4, init=centres, metric=metric)
    assert model.predict([[1, 1], [-1, 1], [1, -1], [-1, -1], [0, 0]]).tolist() == [1, 1, 0, 0, 0]


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_rows_and_centres_of_any_size_can_meet_in_predict(device, metric):
    sizes = 10.0 ** np.arange(-100, 101, 10)[:, None]
    centres = np.random.default_rng(0).standard_normal((21, 3)) * sizes
    X = np.random.default_rng(1).standard_normal((210, 3)) * sizes.repeat(10, axis=0)
    model = fit(device, centres, 21, init=centres, metric=metric)
    for rows in (X, X[:30], X[90:120], X[-30:], X[70:130].astype(np.float32)):
        assert_array_equal(model.predict(rows), reference.nearest(rows, centres, metric)[0])
