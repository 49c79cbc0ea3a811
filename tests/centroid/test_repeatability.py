"""One seed gives the same bits, however the work is divided."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpuclust.backend import selection
from gpuclust.backend.protocol import Rows, on_host
from gpuclust.centroid.dataset import GEOMETRIES, prepare
from gpuclust.centroid.lloyd import Stopping, lloyd
from gpuclust.data.source import RowSource
from tests.centroid.support import METRICS, assert_same_bits, blobs, fit


@pytest.fixture
def many_cores(monkeypatch):
    monkeypatch.setattr(selection, "core_count", lambda: 16)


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


def assert_shards_change_nothing(device, metric, cuts):
    X, backend = blobs(cuts[-1], 3, 4, spread=4), selection.select_backend(device)
    starts = X[None, [0, 1, 2, 3, 0]] / np.linalg.norm(X[[0, 1, 2, 3, 0]], axis=1, keepdims=True)
    with backend.active():
        whole = prepare(backend, X, np.linspace(0.5, 2, len(X)), GEOMETRIES[metric])
        (rows,) = whole.source.map(lambda rows: rows)
        shards = [
            Rows(*(None if field is None else field[:, low:high].copy() for field in rows))
            for low, high in itertools.pairwise(cuts)
        ]
        expected, found = (
            lloyd(data, backend.to_device(starts), Stopping(8, 1e-4))
            for data in (whole, replace(whole, source=RowSource(backend, shards)))
        )
        for field in ("centres", "labels", "distances", "iterations"):
            assert_array_equal(on_host(getattr(found, field)), on_host(getattr(expected, field)))
    assert_allclose(found.inertia, expected.inertia, rtol=1e-13)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_cutting_the_rows_into_shards_changes_no_centre_or_label(device, metric):
    assert_shards_change_nothing(device, metric, [0, 1, 130, 400])


def test_shards_of_very_different_sizes_count_each_row_once(many_cores):
    assert_shards_change_nothing("cpu", "euclidean", [0, 700, 60_000])


def test_concurrent_fits_equal_fits_in_turn():
    X = blobs(30_000, 8, 10, spread=4)

    def run(seed):
        return fit("cpu", X, 10, random_state=seed)

    with ThreadPoolExecutor(4) as pool:
        for seed, model in enumerate(list(pool.map(run, range(6)))):
            assert_same_bits(model, run(seed))
