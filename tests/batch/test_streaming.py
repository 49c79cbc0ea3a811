import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpuclust import GaussianMixture, KMeans, kmeans_plusplus, parameters
from gpuclust.backend.families.kmeans import KMEANS
from gpuclust.data import inputs, placement
from gpuclust.data.sources import draws
from tests.batch.support import Counted, assert_same_centres, assert_same_mixture, rows

X = rows()
WEIGHTS = np.random.default_rng(1).integers(4, size=len(X)) / 3
LIMIT = "90kB"  # about ten tiles of X, of which some stay


@pytest.fixture
def streams(monkeypatch):
    """The streamed sources that have been opened."""
    opened, make = [], inputs.StreamedRows
    monkeypatch.setattr(inputs, "StreamedRows", lambda *given: opened.append(make(*given)) or opened[-1])
    return opened


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_a_streamed_fit_has_the_bits_of_one_in_memory(device, streams, metric, weights):
    given = X.copy()
    given[[3, 1400]] = 0
    start = np.vstack([X[:4], X[:2]])  # the copies leave two clusters empty
    settings = {"metric": metric, "init": start, "max_iter": 6, "device": device}
    found = KMeans(6, memory_limit=LIMIT, **settings).fit(Counted(given), sample_weight=weights)
    assert len(streams) == 1 and found.device_ == device
    expected = KMeans(6, **settings).fit(given, sample_weight=weights)
    assert_same_centres(found, expected)
    assert found.score(given, sample_weight=weights) == pytest.approx(-expected.inertia_, rel=1e-12)


@pytest.mark.large
@pytest.mark.parametrize("seed", range(12))
def test_a_seed_gives_one_fit_whatever_the_memory(device, streams, seed):
    random = np.random.default_rng(seed)
    n, d, k = random.choice([700, 9000, 20_000]), random.choice([1, 3, 20]), random.choice([1, 3, 17])
    given = rows(n, d, 6, random.choice(["f2", "f4", "f8", "i2", ">f4"]), seed)
    given = np.asfortranarray(given) if seed % 3 == 0 else given
    weights = random.exponential(size=n) / n if seed % 2 else None
    settings = {"metric": "cosine" if d > 1 and seed % 4 < 2 else "euclidean", "random_state": seed}
    settings |= {"init": "random", "n_init": 2} if seed % 5 == 0 else {}
    found = KMeans(k, memory_limit=int(n * 60), device=device, **settings).fit(given, sample_weight=weights)
    assert streams
    assert_same_centres(found, KMeans(k, device=device, **settings).fit(given, sample_weight=weights))


def test_a_sample_larger_than_the_limit_is_not_cut_short(streams, monkeypatch):
    monkeypatch.setattr("gpuclust.data.sources.base.NOT_WORTH_ASKING", 0)
    given = rows(10_000, 8)
    found = KMeans(12, random_state=0, memory_limit="200kB", device="cpu").fit(given)
    assert streams
    assert_same_centres(found, KMeans(12, random_state=0, device="cpu").fit(given))


def test_the_sample_is_drawn_alike_from_tiles(device, streams, monkeypatch):
    monkeypatch.setattr("gpuclust.centroid.sampling._FEWEST_ROWS", 100)
    settings = {"random_state": 0, "max_iter": 2, "refine": False, "device": device}
    found = KMeans(3, memory_limit=LIMIT, **settings).fit(X, sample_weight=WEIGHTS)
    assert streams
    assert_same_centres(found, KMeans(3, **settings).fit(X, sample_weight=WEIGHTS))


@pytest.mark.parametrize(
    ("kind", "method"),
    [("full", "kmeans"), ("tied", "random"), ("diag", "k-means++"), ("spherical", "random_from_data")],
)
def test_a_streamed_mixture_is_the_one_in_memory(device, streams, kind, method):
    given, weights = X.astype(float), WEIGHTS * 100
    settings = {
        "covariance_type": kind,
        "init_params": method,
        "random_state": 0,
        "tol": 0.05,
        "device": device,
    }
    found = GaussianMixture(3, memory_limit=LIMIT, **settings).fit(given, sample_weight=weights)
    assert streams and found.device_ == device
    expected = GaussianMixture(3, **settings).fit(given, sample_weight=weights)
    assert_same_mixture(found, expected, 1e-9)
    assert found.bic(given, weights) == pytest.approx(expected.bic(given, weights), rel=1e-9)


def test_tiles_that_fit_are_read_once():
    def rows_read(limit, max_iter):
        scan = Counted(X)
        KMeans(9, init=X[:9], max_iter=max_iter, tol=0, memory_limit=limit).fit(scan)
        return sum(scan.reads)

    assert rows_read("110kB", 5) == rows_read("110kB", 2)
    assert 0 < rows_read("40kB", 5) - rows_read("40kB", 4) < len(X)


def test_paths_and_memmaps_are_rows(tmp_path):
    np.save(tmp_path / "X.npy", X)
    expected = KMeans(4, random_state=0).fit(X)
    for given in (tmp_path / "X.npy", str(tmp_path / "X.npy"), np.load(tmp_path / "X.npy", mmap_mode="r")):
        for limit in (None, LIMIT):
            model = KMeans(4, random_state=0, memory_limit=limit).fit(given)
            assert_same_centres(model, expected)
            assert_array_equal(model.predict(given), expected.labels_)


def test_a_files_columns_are_matched_by_name():
    model = KMeans(2, random_state=0).fit(Counted(X[:, :2].copy(), ["a", "b"]))
    assert model.feature_names_in_.tolist() == ["a", "b"]
    assert_array_equal(model.predict(Counted(X[:, :2].copy(), ["a", "b"])), model.labels_)
    for method in (model.predict, model.score):
        with pytest.raises(ValueError, match=r"expecting \['a', 'b'\]"):
            method(Counted(X[:, :2].copy(), ["b", "a"]))


@pytest.mark.parametrize("estimator", [KMeans, GaussianMixture])
def test_a_bad_cell_is_named_by_its_row_in_the_whole(device, estimator):
    bad, model = X.copy(), estimator(1, memory_limit=LIMIT, device=device).fit(X[:50])
    bad[1234, 2] = np.nan
    for method in (model.predict, model.score, model.fit):
        with pytest.raises(ValueError, match="NaN at row 1234, column 2"):
            method(bad)


def test_streaming_starts_by_itself(backend, device, streams, monkeypatch):
    monkeypatch.setattr(type(backend), "free_bytes", lambda self: 100_000)
    expected = KMeans(4, init=X[:4], max_iter=3, device=device).fit(X)
    monkeypatch.setattr(placement, "NOT_WORTH_ASKING", 0)
    assert not streams
    assert_same_centres(KMeans(4, init=X[:4], max_iter=3, device=device).fit(X), expected)
    assert streams


@pytest.mark.parametrize("limit", [None, LIMIT])
def test_a_failed_allocation_shrinks_the_tile(backend, device, monkeypatch, limit):
    def model(**more):
        def init(X, k, random_state):
            return X[random_state.permutation(9)[:k]]

        settings = {"init": init, "n_init": 1, "refine": False, "max_iter": 2, "device": device}
        return KMeans(3, random_state=np.random.RandomState(0), **settings, **more)

    expected = model().fit(X)
    make, sizes = type(backend.primitives(KMEANS)).tracker, []

    def tracker(first, rows, *rest):
        sizes.append(rows.values.shape[1])
        if sizes[-1] > 100:
            raise MemoryError("out of memory")
        return make(first, rows, *rest)

    monkeypatch.setattr(type(backend.primitives(KMEANS)), "tracker", tracker)
    found = model(memory_limit=limit).fit(X)
    assert sizes[0] > 100
    assert_same_centres(found, expected)
    assert_array_equal(found.predict(Counted(X)), expected.labels_)


def test_a_draw_survives_shards_that_change_between_its_passes(backend):
    def counts(shard):
        return (shard.rows.weights * 1000).astype(np.int64)

    uniforms, source = (
        np.random.default_rng(0).random(50),
        inputs.StreamedRows(backend, Counted(X), WEIGHTS, 10**5),
    )
    source._most_held, run = 0, source.map

    def shrinking(*arguments):
        yield from run(*arguments)
        source._step = 37

    source.map = shrinking
    whole = inputs.resident(backend, X, WEIGHTS)
    for found, expected in zip(
        *(draws.with_replacement(each, counts, uniforms) for each in (source, whole)), strict=True
    ):
        assert found.tolist() == expected.tolist()


@pytest.mark.parametrize("dtype", ["f2", "f4"])
@pytest.mark.parametrize("estimator", [KMeans, GaussianMixture])
def test_the_limit_holds(estimator, dtype):
    given, limit = rows(400_000, 8, dtype=dtype), 6_000_000
    model = estimator(4, random_state=0, memory_limit=limit).fit(given[:9000])  # loads the kernels
    tracemalloc.start()
    model.fit(given).predict(given)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < limit + 2 * model.labels_.nbytes


def test_a_sample_is_fetched_in_stretches_within_the_limit():
    scan = Counted(rows(30_000, 8))
    KMeans(4, random_state=0, max_iter=2, memory_limit=400_000).fit(scan)
    assert max(scan.reads) * scan.row_bytes < 400_000 / 4


def test_a_scan_is_loaded_in_small_stretches(backend, monkeypatch):
    monkeypatch.setattr("gpuclust.data.sources.scans._BYTES_READ_AT_ONCE", X.nbytes // 2)
    scan = Counted(X)
    assert scan.load(backend).tolist() == X.tolist()
    assert max(scan.reads) < len(X) / 30


def test_a_method_that_cannot_stream_says_so():
    with pytest.raises(TypeError, match="needs all rows in memory"):
        kmeans_plusplus(Counted(X), 2)


class Fixed(KMeans):
    def __init__(self, k):
        super().__init__(k)
        self.k = k


def test_a_subclass_with_a_required_parameter_pickles():
    model = Fixed(3).fit(X)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.labels_)


def test_tiled_methods_give_what_whole_ones_do(device):
    means, mixture = (
        KMeans(3, init=X[:3], device=device).fit(X[:99]),
        GaussianMixture(2, device=device).fit(X[:99]),
    )
    for model, names in (
        (means, ["predict", "transform"]),
        (mixture, ["predict", "predict_proba", "score_samples"]),
    ):
        for name in names:
            expected, scan = getattr(model.set_params(memory_limit=None), name)(X), Counted(X)
            found = getattr(model.set_params(memory_limit="300kB"), name)(scan)
            assert found.dtype == expected.dtype and max(scan.reads) < len(X) == sum(scan.reads)
            assert_allclose(found, expected, rtol=1e-6)


def test_what_cannot_stream_is_refused():
    with pytest.raises(MemoryError, match="KMedoids"):
        KMeans(3, metric="manhattan", memory_limit=LIMIT).fit(X)
    with pytest.raises(MemoryError, match=r"needs [\d,]+ bytes, and 1,000 are free within memory_limit"):
        KMeans(3, memory_limit="1kB").fit(np.zeros((10**6, 1)))


@pytest.mark.parametrize(
    ("given", "count"),
    [("512MB", 512 * 10**6), (" 1.5 GiB", 3 * 2**29), ("2g", 2 * 10**9), (1e6, 10**6), ("4096", 4096)],
)
def test_sizes_are_read_as_people_write_them(given, count):
    assert parameters.byte_count("memory_limit", given) == count


@pytest.mark.parametrize("given", [512, "512", "lots", "-1GB", "1,5GB", True, float("nan"), "50%"])
def test_a_size_that_is_unclear_is_refused(given):
    with pytest.raises(ValueError, match="memory_limit must be a size"):
        KMeans(2, memory_limit=given).fit(X)


@pytest.mark.parametrize("seed", range(10))
def test_a_word_for_each_row_skips_only_rows_that_stay(streams, seed):
    random = np.random.default_rng(seed)
    d, k = random.choice([1, 2, 9, 40]), random.choice([2, 7, 70])
    given = rows(20_000, d, 5, seed=seed) * np.float32(10.0 ** random.integers(-20, 20))
    given = np.round(given / given.std(dtype=float), 1) if seed % 3 == 0 else given  # many ties
    given[seed] *= 1e9 if seed % 2 else 1
    settings = {"init": np.unique(given[:900], axis=0)[:k], "max_iter": 25, "tol": 0}
    k = len(settings["init"])
    found = KMeans(k, memory_limit=9 * len(given), **settings).fit(given)
    assert streams[0]._worker.primitives(KMEANS).tracker_bytes(1, d, 0, 0) == 4 and streams[0]._held
    assert_same_centres(found, KMeans(k, **settings).fit(given))


def test_a_stream_past_32_bit_offsets_is_right_in_its_last_row(device, request):
    if request.config.getoption("device") != "cuda":
        pytest.skip("takes 9 GB, so only on a machine with a GPU")
    given = np.zeros((2**25 + 3, 64), np.float32)
    given[-1], given[::2, 0] = 1e4, 1
    model = KMeans(3, init=given[[0, 1, -1]] + 0.25, device=device, memory_limit="1GB").fit(given)
    assert model.labels_[-3:].tolist() == [0, 1, 2] and model.inertia_ == 0
