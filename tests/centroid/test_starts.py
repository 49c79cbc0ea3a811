"""Seeding, restarts and batches."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpuclust import kmeans_batch, kmeans_plusplus
from gpuclust.centroid import fitting
from tests import reference
from tests.centroid.support import METRICS, assert_same_bits, blobs, column, fit


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_kmeans_plusplus_returns_a_row_of_each_clear_group(device, metric, dtype):
    X = blobs(300, 5, 6, spread=1e-3, dtype=dtype)
    centres, rows = kmeans_plusplus(X, 6, metric=metric, random_state=0, device=device)
    assert_array_equal(centres, X[rows], strict=True)
    assert sorted(rows % 6) == list(range(6))


def test_kmeans_plusplus_draws_alike_on_every_device(device):
    X = blobs(500, 3, 4)
    here, on_cpu = (kmeans_plusplus(X, 9, random_state=3, device=name)[1] for name in (device, "cpu"))
    assert_array_equal(here, on_cpu)
    assert not np.array_equal(here, kmeans_plusplus(X, 9, random_state=4, device=device)[1])


def test_kmeans_plusplus_never_picks_a_weightless_row(device):
    weights = np.arange(200) % 20 == 7
    _, rows = kmeans_plusplus(blobs(200, 2, 3), 10, sample_weight=weights, random_state=0, device=device)
    assert sorted(rows) == list(range(7, 200, 20))


def test_one_trial_draws_in_proportion_to_weight_times_squared_distance():
    X, arguments = column(0, 1, 2), {"sample_weight": [1e9, 6, 1], "n_local_trials": 1, "device": "cpu"}
    seconds = [kmeans_plusplus(X, 2, random_state=seed, **arguments)[1][1] for seed in range(600)]
    assert np.bincount(seconds) / 600 == pytest.approx([0, 0.6, 0.4], abs=0.06)


def test_more_trials_give_cheaper_starts():
    X = blobs(1000, 2, 20, spread=0.3)

    def cost(trials):
        starts = (
            kmeans_plusplus(X, 20, n_local_trials=trials, random_state=s, device="cpu") for s in range(10)
        )
        return sum(reference.nearest(X, centres)[1].sum() for centres, _ in starts)

    assert cost(None) < 0.8 * cost(1)


@pytest.mark.parametrize("weights", [None, np.arange(1, 13)])
def test_a_random_start_takes_distinct_rows(device, weights):
    model = fit(device, blobs(12, 2, 3), 12, weights, init="random", n_init=1, max_iter=1)
    assert sorted(model.labels_) == list(range(12))


@pytest.mark.parametrize("metric", METRICS)
def test_batched_restarts_keep_the_best_of_separate_fits(device, metric):
    X = blobs(200, 3, 20)
    starts = list(X[np.random.default_rng(0).choice(200, (4, 6), replace=False)])
    separate = [fit(device, X, 6, init=start, metric=metric) for start in starts]
    batched = fit(device, X, 6, init=lambda X, k, random_state: starts.pop(0), n_init=4, metric=metric)
    assert len({model.inertia_ for model in separate}) > 1
    assert_same_bits(batched, min(separate, key=lambda model: model.inertia_))


@pytest.mark.parametrize("init", ["k-means++", "random"])
@pytest.mark.parametrize("n", [500, 11_000])
def test_free_memory_does_not_change_which_restart_wins(monkeypatch, init, n):
    X = blobs(n, 4, 40)
    together = fit("cpu", X, 9, init=init, n_init=18)
    assert together.inertia_ < fit("cpu", X, 9, init=init, n_init=1).inertia_
    monkeypatch.setattr(fitting, "how_many_fit", lambda *_: 1)
    assert_same_bits(fit("cpu", X, 9, init=init, n_init=18), together)


def assert_batch_equals_separate_fits(device, X, k, weights=None, init="k-means++", **parameters):
    parameters = {"refine": False, "random_state": 5, **parameters}
    found = kmeans_batch(X, k, sample_weight=weights, init=init, device=device, **parameters)
    for i, rows in enumerate(X):
        start = init if isinstance(init, str) else init[i]
        alone = fit(device, rows, k, None if weights is None else weights[i], init=start, **parameters)
        assert_array_equal(found.labels[i], alone.labels_, strict=True)
        assert_array_equal(found.cluster_centers[i], alone.cluster_centers_, strict=True)
        assert (found.inertia[i], found.n_iter[i]) == (alone.inertia_, alone.n_iter_)


def problems(n, d, dtype=np.float64):
    """Sets that differ in scale, offset and the iterations that they need."""
    sets = blobs(n, d, 9, 1) * 1e-9, blobs(n, d, 2, 2) + 1e4, blobs(n, d, 14, 3, spread=0.3) * 1e9
    return np.stack(sets).astype(dtype)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_batch_equals_separate_fits(device, metric, dtype):
    assert_batch_equals_separate_fits(device, problems(101, 3, dtype), 5, metric=metric, n_init=2)


def test_a_batch_with_given_starts_relocates_as_separate_fits_do(device):
    X = problems(101, 3)
    starts = X[:, :4].copy()
    starts[1, 3] = starts[1, 0]
    assert_batch_equals_separate_fits(device, X, 4, init=starts)


def test_a_refined_batch_equals_separate_fits(device):
    assert_batch_equals_separate_fits(device, problems(80, 2), 4, refine=True)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("n", [700, 11_000])
@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_a_weighted_refined_batch_equals_separate_fits_sampled_or_not(metric, n, init):
    X, weights = problems(n, 3), np.random.default_rng(0).exponential(size=(3, n)) * [[1], [1e-9], [1e9]]
    X[0, 5] = 0
    assert_batch_equals_separate_fits("cpu", X, 12, weights, init, metric=metric, refine=True, n_init=2)
