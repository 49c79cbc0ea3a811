import asyncio
import os
import pickle
import signal

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpuclust
from gpuclust import GaussianMixture, KMeans
from gpuclust.backend.devices import select_backend
from gpuclust.data.sources.base import Allowance
from gpuclust.data.sources.scans import NpyScan
from tests.batch.support import assert_same_centres, assert_same_mixture, rows
from tests.conftest import ON_LOOPBACK

da = pytest.importorskip("dask.array")
dask_rows = pytest.importorskip("gpuclust.data.sources.dask_rows")

X = rows(20_000)
WEIGHTS = np.random.default_rng(1).integers(4, size=len(X)) / 3
CHUNKS = (1, 6999, 0, 3000, 5000, 5000), (2, 3)


@pytest.mark.parametrize(
    ("settings", "weights"),
    [
        ({}, None),
        ({"metric": "cosine"}, WEIGHTS),
        ({"init": "random", "n_init": 2, "max_iter": 4}, WEIGHTS),
        ({"init": np.vstack([X[:4], X[:1]]), "max_iter": 9}, None),
    ],
)
def test_k_means_on_workers_has_the_bits_of_one_in_memory(dask_client, settings, weights):
    lazy = da.from_array(X, CHUNKS)
    found = KMeans(5, random_state=0, **settings).fit(lazy, sample_weight=weights)
    assert isinstance(found.labels_, da.Array) and found.device_ == "cpu"
    expected = KMeans(5, random_state=0, **settings).fit(X, sample_weight=weights)
    assert_same_centres(found, expected)
    lazy_weights = None if weights is None else da.from_array(weights, 777)
    assert found.score(lazy, sample_weight=lazy_weights) == pytest.approx(-expected.inertia_, rel=1e-12)


@pytest.mark.parametrize("method", ["kmeans", "random"])
def test_a_mixture_on_workers_is_the_one_in_memory(dask_client, method):
    given, settings = X.astype(float), {"init_params": method, "random_state": 0, "tol": 0.01}
    found = GaussianMixture(3, **settings).fit(da.from_array(given, CHUNKS), sample_weight=WEIGHTS * 9)
    assert_same_mixture(found, GaussianMixture(3, **settings).fit(given, sample_weight=WEIGHTS * 9), 1e-9)


def test_rows_stay_on_the_workers_which_share_them_evenly(dask_client, monkeypatch):
    lazy = da.random.default_rng(0).random((400_000, 8), chunks=(50_000, 8))
    lazy = lazy.persist(workers=next(iter(dask_client.nthreads())))
    run, traffic, groups = dask_rows.DaskRows._run, [], []

    def watched(source, function, arguments, added):
        found = run(source, function, arguments, added)
        traffic.append(len(pickle.dumps((function, arguments, found[1]))))
        groups.append(sorted(found[0]))
        return found

    monkeypatch.setattr(dask_rows.DaskRows, "_run", watched)
    KMeans(4, max_iter=3, random_state=0).fit(lazy)
    assert max(traffic) < lazy.nbytes / 50
    assert [len(group) for group in groups[-1]] == [4, 4] and groups[-1] == groups[2]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("estimator", [KMeans, GaussianMixture])
def test_a_worker_that_is_killed_changes_nothing(dask_client, monkeypatch, estimator):
    lazy, settings = da.from_array(X, 2500), {"random_state": 0, "max_iter": 8, "tol": 0}
    settings |= {"init": X[:7]} if estimator is KMeans else {"means_init": X[:7]}
    expected = estimator(7, **settings).fit(lazy)
    before, submit, tasks = dask_client.run(os.getpid), dask_rows.DaskRows._submit, []

    def deadly(source, worker, *rest):
        tasks.append(worker)
        if len(tasks) == 13:  # the scheduler has yet to hear of it when the task arrives
            os.kill(before[worker], signal.SIGKILL)
        return submit(source, worker, *rest)

    monkeypatch.setattr(dask_rows.DaskRows, "_submit", deadly)
    found = estimator(7, **settings).fit(lazy)
    dask_client.wait_for_workers(2)
    assert set(dask_client.run(os.getpid).values()) != set(before.values())
    for name in (
        ("_centres", "inertia_") if estimator is KMeans else ("_means", "_covariances", "lower_bounds_")
    ):
        assert_array_equal(getattr(found, name), getattr(expected, name))
    assert_array_equal(found.labels_.compute(), expected.labels_.compute())


def test_methods_map_lazily_over_chunks(dask_client):
    means, mixture = KMeans(3, random_state=0).fit(X), GaussianMixture(2, random_state=0).fit(X)
    for method in (
        means.predict,
        means.transform,
        mixture.predict,
        mixture.predict_proba,
        mixture.score_samples,
    ):
        found, expected = method(da.from_array(X, CHUNKS)), method(X)
        assert (found.shape, found.dtype, found.numblocks[0]) == (expected.shape, expected.dtype, 5)
        assert_allclose(found.compute(), expected, rtol=1e-6)


def test_faults_are_named_as_for_one_array(dask_client):
    bad, model = X.copy(), KMeans(2, random_state=0).fit(X)
    bad[12_345, 3] = np.inf
    for call in (model.fit, lambda rows: model.predict(rows).compute()):
        with pytest.raises(ValueError, match="infinity at row 12345, column 3"):
            call(da.from_array(bad, CHUNKS))
    lazy = da.from_array(X, CHUNKS)
    for weights, message in (
        (WEIGHTS - np.eye(1, len(X), 9000)[0] * 9, "row 9000 has"),
        (0, "zero for every"),
    ):
        with pytest.raises(ValueError, match=message):
            model.fit(lazy, sample_weight=weights)
    for given, message in ((lazy[:, 0], "1D array"), (lazy[:0], "empty"), (lazy * 1j, "Complex")):
        with pytest.raises(ValueError, match=message):
            model.fit(given)


@pytest.mark.parametrize("fault", [{"sample_weight": -WEIGHTS}, {}], ids=["on opening", "in a pass"])
def test_a_fit_that_fails_leaves_nothing_on_the_cluster(dask_client, fault):
    bad = X.copy()
    bad[12_345, 3] = np.nan
    with pytest.raises(ValueError, match=r"row \d+"):
        KMeans(2).fit(da.from_array(bad, CHUNKS), **fault)
    dask_client.sync(asyncio.sleep, 0)  # futures are released on the client's loop
    assert not dask_client.futures


def test_the_wrong_number_of_columns_is_refused_before_anything_is_computed():
    with pytest.raises(ValueError, match="X has 5 features, but KMeans is expecting 2"):
        KMeans(2).fit(X[:99, :2]).predict(da.from_array(X))


def test_a_dask_frame_is_read_as_a_pandas_frame_is():
    pd, dd = pytest.importorskip("pandas"), pytest.importorskip("dask.dataframe")
    frame, model = pd.DataFrame(X[:99, :2]), KMeans(2, random_state=0)
    assert not hasattr(model.fit(dd.from_pandas(frame, 3)), "feature_names_in_")
    assert_same_centres(model, KMeans(2, random_state=0).fit(frame))
    frame.columns = ["a", "b"]
    assert model.fit(dd.from_pandas(frame, 3)).feature_names_in_.tolist() == ["a", "b"]
    for column, message in (
        ("12", "Column 'c' of X holds"),
        (pd.Categorical([7] * 99), "Column 'c' of X holds"),
        (pd.Timestamp(0), "Column 'c' of X holds"),
        (pd.array([1] * 98 + [None], "Int64"), "NaN at row 98, column 'c'"),
    ):
        with pytest.raises(ValueError, match=message):
            model.fit(dd.from_pandas(frame.assign(c=column), 3))


def test_only_dasks_own_arrays_and_frames_are_lazy():
    class Labelled:  # as xarray's arrays are
        def __dask_graph__(self):
            return None

        def __array__(self, dtype=None, copy=None):
            return X[:99]

    assert_same_centres(KMeans(2, random_state=0).fit(Labelled()), KMeans(2, random_state=0).fit(X[:99]))
    with pytest.raises(TypeError, match="Pass a Dask array or data frame"):
        KMeans(2).fit(pytest.importorskip("dask").delayed(X))


def test_a_small_chunk_does_not_keep_sums_that_outweigh_it():
    chunk = dask_rows._WorkerChunk(0, (10, 5), X[:10])
    shard = chunk.shard(select_backend("cpu"), None, Allowance(np.inf))
    for size, kept in ((100, "state"), (10_000, None)):
        shard.remember(size, lambda: "state", size)
        assert shard.recall(size) == kept


def test_workers_read_a_file_themselves_and_the_model_is_saved_with_its_labels(dask_client, tmp_path):
    np.save(tmp_path / "X.npy", X)
    lazy = dask_rows.as_dask(NpyScan(tmp_path / "X.npy"))
    assert len(pickle.dumps(lazy)) < X.nbytes / 20
    model, expected = KMeans(4, random_state=0).fit(lazy), KMeans(4, random_state=0).fit(X)
    gpuclust.save(model, tmp_path / "model")
    for copy in (gpuclust.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert isinstance(copy.labels_, np.ndarray)
        assert_same_centres(copy, expected)


@pytest.mark.parametrize("limit", [None, "400kB"])
def test_without_a_client_chunks_of_unknown_size_are_streamed_here(limit):
    lazy = da.from_array(X, CHUNKS)
    found = KMeans(4, init=X[:4], max_iter=3, memory_limit=limit).fit(lazy[lazy[:, 0] > 0])
    assert_same_centres(found, KMeans(4, init=X[:4], max_iter=3).fit(X[X[:, 0] > 0]))


@pytest.mark.emulator
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_workers_use_their_own_gpu_and_send_only_numpy():
    distributed, given = pytest.importorskip("distributed"), X[:900].astype(float)
    # Workers that are threads share the stand-in for CuPy, whose arrays refuse to be mixed with NumPy's.
    with distributed.Client(
        processes=False, protocol="tcp://", n_workers=1, threads_per_worker=1, **ON_LOOPBACK
    ):
        lazy, settings = da.from_array(given, 400), {"max_iter": 2, "random_state": 0}
        start = {"metric": "cosine", "init": given[[0, 1, 1]]}
        means = KMeans(3, device="cuda", **start, **settings).fit(lazy, sample_weight=WEIGHTS[:900])
        mixture = GaussianMixture(2, device="cuda", **settings).fit(lazy)
        assert means.device_ == mixture.device_ == "cuda:0"
        assert_array_equal(
            means.labels_, KMeans(3, **start, **settings).fit(given, None, WEIGHTS[:900]).labels_
        )
        assert_same_mixture(mixture, GaussianMixture(2, **settings).fit(given), 1e-9)
