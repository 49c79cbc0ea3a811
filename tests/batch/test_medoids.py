import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from gpuclust import Gower, KMedoids, pairwise_distances
from gpuclust.centroid.medoids import samples
from tests.batch.support import Counted, rows

X = rows(3000, 3).astype(float)


@pytest.fixture
def small_samples(monkeypatch):
    monkeypatch.setattr("gpuclust.data.sources.base.NOT_WORTH_ASKING", 0)
    monkeypatch.setattr(samples, "default_sample_size", lambda k: 100)
    monkeypatch.setattr(samples, "_MOST_ROWS", 200)


def assert_describes_all_rows(model, given, weights=1, metric="euclidean"):
    distances = cdist(given, given[model.medoid_indices_], metric)
    assert_array_equal(model.cluster_centers_, given[model.medoid_indices_])
    assert_array_equal(np.asarray(model.labels_), distances.argmin(axis=1))
    assert model.inertia_ == pytest.approx((distances.min(axis=1) * weights).sum(), rel=1e-9)


@pytest.mark.parametrize("weights", [None, np.arange(len(X)) % 3])
def test_rows_that_fit_a_sample_give_the_fit_in_memory(weights):
    settings = {"method": "clara", "sample_size": 300, "random_state": 0}
    found = KMedoids(4, memory_limit="100kB", **settings).fit(Counted(X), sample_weight=weights)
    expected = KMedoids(4, **settings).fit(X, sample_weight=weights)
    assert_array_equal(found.medoid_indices_, expected.medoid_indices_)
    assert_array_equal(found.labels_, expected.labels_)
    assert found.score(Counted(X), sample_weight=weights) == pytest.approx(-expected.inertia_, rel=1e-12)
    assert_allclose(found.transform(Counted(X)), expected.transform(X), rtol=1e-12)


@pytest.mark.parametrize("metric", ["cityblock", "cosine"])
def test_samples_find_good_medoids_and_label_every_row(device, small_samples, metric):
    weights, settings = np.arange(len(X)) % 3, {"metric": metric, "random_state": 0, "n_init": 1}
    model = KMedoids(4, memory_limit="200kB", device=device, **settings).fit(X, sample_weight=weights)
    assert model.device_ == device and weights[model.medoid_indices_].all()
    assert_describes_all_rows(model, X, weights, metric)
    settings["method"] = "fasterpam"
    assert model.inertia_ < 1.1 * KMedoids(4, **settings).fit(X, sample_weight=weights).inertia_


@pytest.mark.parametrize("seed", range(4))
def test_a_small_far_group_is_not_missed(small_samples, seed):
    given = np.vstack([X, X[:2] + 1e5])
    assert KMedoids(5, memory_limit="200kB", random_state=seed).fit(given).medoid_indices_[-1] >= len(X)


def test_a_heavy_row_does_not_crowd_the_others_out_of_the_sample(small_samples):
    weights = np.where(np.arange(len(X)) == 17, 1e12, 1)
    model = KMedoids(4, memory_limit="200kB", random_state=0).fit(X, sample_weight=weights)
    assert 17 in model.medoid_indices_
    assert (
        model.inertia_
        < 1.1 * KMedoids(4, method="fasterpam", random_state=0).fit(X, sample_weight=weights).inertia_
    )


def test_given_rows_start_the_search_and_faults_name_the_row_in_the_whole(small_samples):
    model = KMedoids(2, init=[2999, 7], max_iter=0, memory_limit="200kB").fit(X)
    assert model.medoid_indices_.tolist() == [2999, 7]
    for at in (2999, 1501):  # in the sample, and not
        bad = X.copy()
        bad[at, 1] = np.nan
        with pytest.raises(ValueError, match=f"NaN at row {at}, column 1"):
            model.fit(bad)
        assert model.medoid_indices_.tolist() == [2999, 7]  # a fit that fails changes nothing
        assert_describes_all_rows(model, X)
    with pytest.raises(ValueError, match="row 3000, which is not among"):
        model.set_params(init=[0, 3000]).fit(X)


def test_a_files_columns_can_be_named_in_gower(small_samples):
    given = np.column_stack([X[:, 0], np.arange(len(X)) % 3])
    given[5, 0] = np.nan
    scan, gower = Counted(given, ["x", "code"]), Gower(categorical=["code"], weights={"code": 9})
    model = KMedoids(3, metric=gower, memory_limit="200kB", random_state=0).fit(scan)
    assert len(set(zip(model.labels_, given[:, 1], strict=True))) == 3
    assert_array_equal(model.predict(scan), model.labels_)
    assert_array_equal(model.predict(given[6:].astype(int)), model.predict(given[6:].astype(int) * 1.0))


def test_methods_that_need_every_pair_are_refused_but_a_matrix_is_used_as_it_is(small_samples):
    with pytest.raises(MemoryError, match="stream only with method='clara'"):
        KMedoids(3, method="pam", memory_limit="200kB").fit(X)
    model = KMedoids(3, "precomputed", memory_limit="10kB", random_state=0).fit(pairwise_distances(X[:200]))
    assert_array_equal(model.labels_, KMedoids(3, random_state=0).fit(X[:200]).labels_)


@pytest.mark.parametrize("metric", ["euclidean", "gower"])
@pytest.mark.parametrize("weights", [None, np.arange(len(X)) % 3])
def test_the_limit_changes_no_medoid(small_samples, metric, weights):
    noise = np.random.default_rng(0).random(X.shape)
    found = [
        KMedoids(6, metric, memory_limit=limit, random_state=0)
        .fit(noise, sample_weight=weights)
        .medoid_indices_
        for limit in (None, "2MB", "60kB")
    ]
    assert_array_equal(found, [found[0]] * 3)


def test_the_limit_holds():
    given, limit = rows(1_500_000, 4), 100_000_000
    model = KMedoids(4, method="clara", random_state=0, memory_limit=limit).fit(given[:9000])
    tracemalloc.start()
    model.fit(given)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < limit + model.labels_.nbytes


def test_medoids_of_a_dask_array(dask_client, small_samples, monkeypatch):
    monkeypatch.setattr(samples, "_MOST_ROWS", 500)
    model = KMedoids(4, random_state=0).fit(pytest.importorskip("dask.array").from_array(X, 700))
    assert_array_equal(model.medoid_indices_, KMedoids(4, random_state=0).fit(X).medoid_indices_)
    assert_describes_all_rows(model, X)
