"""One seed gives the same bits, however the work is divided."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from gpuclust.backend import devices
from tests.centroid.support import METRICS, assert_same_bits, blobs, fit


@pytest.fixture
def many_cores(monkeypatch):
    monkeypatch.setattr(devices, "core_count", lambda: 16)


@pytest.mark.parametrize("state", [int, np.int64, np.random.RandomState, np.random.default_rng])
def test_one_seed_gives_the_same_bits(device, state):
    X = blobs(200, 3, 9)
    first, again, other = (fit(device, X, 7, random_state=state(seed), max_iter=4) for seed in (1, 1, 2))
    assert_same_bits(first, again)
    assert not np.array_equal(first.labels_, other.labels_)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(("n", "d", "k"), [(40_000, 3, 9), (900, 600, 120)])
def test_the_thread_count_changes_no_bit(many_cores, metric, n, d, k):
    X, weights = blobs(n, d, 7, spread=4, dtype=np.float32), np.random.default_rng(0).exponential(size=n)
    parameters = {"metric": metric, "refine": k < 10, "max_iter": 5}
    alone, *others = (fit("cpu", X, k, weights, n_jobs=jobs, **parameters) for jobs in (1, 3, -1))
    for other in others:
        assert_same_bits(other, alone)


def test_concurrent_fits_equal_fits_in_turn():
    X = blobs(30_000, 8, 10, spread=4)

    def run(seed):
        return fit("cpu", X, 10, random_state=seed)

    with ThreadPoolExecutor(4) as pool:
        for seed, model in enumerate(list(pool.map(run, range(6)))):
            assert_same_bits(model, run(seed))
