"""MiniBatchKMeans.fit, and scikit-learn's conventions."""

import pickle

import numpy as np
import pytest
import scipy.sparse
import sklearn.cluster
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import check_estimator

import gpuclust
from gpuclust import MiniBatchKMeans
from gpuclust.backend.protocol import on_host
from tests.batch.support import Counted, assert_same_centres
from tests.centroid.support import assert_exact, assert_same_bits, assert_same_groups, blobs, column

METRICS = ["euclidean", "cosine"]
X = blobs(600, 5, 6, spread=2, dtype=np.float32)
WEIGHTS = np.random.default_rng(0).uniform(0, 3, 600) * (np.arange(600) % 7 > 0)


def fit(device, X, k, sample_weight=None, **parameters):
    model = MiniBatchKMeans(k, device=device, **{"random_state": 0, **parameters})
    assert model.fit(X, sample_weight=sample_weight).device_ == device
    return model


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("metric", METRICS)
def test_scikit_learns_estimator_checks_pass(metric):
    excused = {
        f"check_sample_weight_equivalence_on_{kind}_data": "random batches" for kind in ("dense", "sparse")
    }
    model = MiniBatchKMeans(metric=metric, device="cpu")
    results = check_estimator(model, expected_failed_checks=excused, on_skip=None, on_fail=None)
    assert {each["check_name"]: each["exception"] for each in results if each["status"] == "failed"} == {}
    assert sum(each["status"] == "passed" for each in results) > 40


def test_every_parameter_of_scikit_learn_has_the_same_default():
    assert sklearn.cluster.MiniBatchKMeans().get_params().items() <= MiniBatchKMeans().get_params().items()


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
def test_labels_and_inertia_are_exact_and_sparse_rows_agree(device, metric, weights):
    rows = X * (abs(X) > 2)
    rows[::50] = 0
    settings = {"metric": metric, "batch_size": 64, "max_iter": 2, "init": "random"}
    model = fit(device, rows, 6, weights, **settings)
    assert_exact(model, rows, weights)
    assert_array_equal(model.predict(rows), model.labels_)
    assert_array_equal(
        fit(device, scipy.sparse.csr_array(rows), 6, weights, **settings).labels_, model.labels_
    )
    if metric == "cosine":
        assert_allclose(np.linalg.norm(model._centres, axis=1), 1)


@pytest.mark.parametrize("metric", METRICS)
def test_weak_centres_split_strong_ones(device, metric):
    rows = blobs(1200, 12, 10, spread=0.3)
    settings = {"init": rows[[0, 10, 20, 30, 1, 11, 2, 3, 4, 5]], "batch_size": 200, "metric": metric}
    moved, stuck = (fit(device, rows, 10, max_iter=3, reassignment_ratio=r, **settings) for r in (0.01, 0))
    assert_same_groups(moved.labels_, np.arange(1200) % 10)
    assert stuck.inertia_ > 10 * moved.inertia_


def test_wide_sparse_rows_find_their_topics():
    random, topics = np.random.default_rng(0), np.arange(3000) % 12
    words = topics[:, None] * 100 + random.integers(100, size=(3000, 20))
    counts = scipy.sparse.csr_array((np.ones(60000), words.ravel(), np.arange(3001) * 20), (3000, 1200))
    start = counts[[0, 12, 24, 1, 13, 2, 3, 4, 5, 6, 7, 8]].toarray()
    assert_same_groups(fit("cpu", counts, 12, metric="cosine", init=start).labels_, topics)


@pytest.mark.parametrize("spread", [1, 100])
def test_inertia_is_below_scikit_learns_in_any_row_order(spread):
    rows = blobs(20_000, 16, 100, spread=spread, dtype=np.float32)
    theirs = sklearn.cluster.MiniBatchKMeans(100, random_state=0).fit(rows).inertia_
    for order in (np.arange(20_000), np.argsort(np.arange(20_000) % 100), np.argsort(rows[:, 0])):
        assert fit("cpu", rows[order], 100).inertia_ < theirs


def test_rows_count_by_their_weights(device):
    rows = column(*[0, 1] * 100, 50, 1000)
    model = fit(device, rows, 2, [3, 1] * 100 + [5, 0])
    assert_allclose(np.sort(model.cluster_centers_[:, 0]), [0.25, 50], atol=0.02)


def test_a_higher_ratio_moves_light_centres_more_readily():
    rows, start = column(*[0, 1] * 500, *[20] * 10), column(0.5, 20)
    assert 20 in fit("cpu", rows, 2, init=start).cluster_centers_
    assert 20 not in fit("cpu", rows, 2, init=start, reassignment_ratio=1, max_iter=2).cluster_centers_


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
def test_streaming_gives_the_same_bits(device, metric, weights):
    settings = {"metric": metric, "batch_size": 50, "max_iter": 2}
    scan = Counted(X)
    streamed = fit(device, scan, 6, weights, memory_limit="50kB", **settings)
    assert len(scan.reads) > 3
    assert_same_centres(streamed, fit(device, X, 6, weights, **settings))


def test_how_many_batches_are_fetched_at_once_changes_nothing(monkeypatch):
    rows, reads = blobs(20_000, 8, 10, spread=3), []
    expected = fit("cpu", rows, 10, batch_size=100, max_no_improvement=None, max_iter=1)
    for floor in (0, 2**24):
        monkeypatch.setattr("gpuclust.data.sources.base.NOT_WORTH_ASKING", floor)
        settings = {"batch_size": 100, "max_no_improvement": None, "max_iter": 1, "memory_limit": "1MB"}
        assert_same_centres(fit("cpu", scan := Counted(rows), 10, **settings), expected)
        reads.append(sum(scan.reads) / len(rows))
    assert reads[1] <= 6 < reads[0]


def test_threads_give_the_same_bits():
    rows = blobs(20_000, 16, 60, spread=3, dtype=np.float32)
    assert_same_bits(fit("cpu", rows, 64, n_jobs=1), fit("cpu", rows, 64, n_jobs=2))


def test_files_give_the_same_bits(tmp_path):
    pandas = pytest.importorskip("pandas")
    pytest.importorskip("pyarrow")
    np.save(tmp_path / "rows.npy", X)
    pandas.DataFrame(X, columns=list("abcde")).to_parquet(tmp_path / "rows.parquet", row_group_size=128)
    for name in ("rows.npy", "rows.parquet"):
        assert_same_centres(fit("cpu", tmp_path / name, 6, memory_limit="30kB"), fit("cpu", X, 6))


@pytest.mark.parametrize("metric", METRICS)
def test_a_dask_array_gives_the_same_bits(dask_client, metric):
    rows = pytest.importorskip("dask.array").from_array(X, (170, 5))
    settings = {"metric": metric, "batch_size": 50}
    found, expected = (fit("cpu", each, 6, WEIGHTS, **settings) for each in (rows, X))
    assert_same_centres(found, expected)
    assert_same_centres(found.partial_fit(rows), expected.partial_fit(X))


def test_steps_and_passes_are_counted_as_in_scikit_learn():
    model = fit("cpu", X, 3, batch_size=70, max_iter=10, max_no_improvement=None)
    assert (model.n_steps_, model.n_iter_) == (6000 // 70, 10)
    for rule in ({"max_no_improvement": 10}, {"max_no_improvement": None, "tol": 1e-4}):
        model = fit("cpu", X, 3, batch_size=70, **rule)
        assert 1 < model.n_iter_ == np.ceil(model.n_steps_ * 70 / 600) < 30


def test_without_labels_inertia_is_an_estimate():
    model = fit("cpu", X, 6, WEIGHTS, batch_size=200)
    centres, inertia, labels = model.cluster_centers_, model.inertia_, model.labels_
    assert_array_equal(model.set_params(compute_labels=False).fit_predict(X, sample_weight=WEIGHTS), labels)
    assert_array_equal(model.cluster_centers_, centres)
    assert not hasattr(model, "labels_") and model.inertia_ == pytest.approx(inertia, rel=0.1)


@pytest.mark.emulator
def test_the_host_waits_for_rounds_and_not_for_steps():
    from tests.gates.fake_cupy import counts

    before = counts.waits
    model = fit("cuda:0", X, 4, batch_size=2, max_iter=10, max_no_improvement=None)
    assert counts.waits - before < model.n_steps_ / 10


def test_results_stay_where_the_input_was(backend):
    rows = backend.to_device(X)
    model = fit(backend.name, rows, 3, init=lambda sample, k, random_state: sample[:k], max_iter=2)
    model.set_params(init="random")
    assert type(model.partial_fit(rows).labels_) is type(model.cluster_centers_) is type(rows)
    assert_array_equal(pickle.loads(pickle.dumps(model)).labels_, on_host(model.labels_))


@pytest.mark.parametrize(("offset", "scale"), [(1_760_000_000, 1), (0, 1e-100), (0, 1e100)])
def test_place_and_units_do_not_matter(device, offset, scale):
    model = fit(device, offset + scale * column(0, 1, 4, 5, 10, 11), 3)
    assert_same_groups(model.labels_, [0, 0, 1, 1, 2, 2])
    assert model.inertia_ == pytest.approx(1.5 * scale**2, rel=1e-5, abs=0)


def test_copies_share_a_label_with_one_warning(device):
    with pytest.warns(ConvergenceWarning, match=r"distinct clusters \(2\)") as caught:
        model = fit(device, column(*[0.1, 7] * 20), 4)
    assert_same_groups(model.labels_, [0, 1] * 20)
    assert len(caught) == 1 and model.inertia_ < 1e-28


def test_a_centre_without_rows_is_put_to_use(device):
    model = fit(device, column(0, 1, 10, 11, 20, 21), 3, init=column(0, 15, 900))
    assert_same_groups(model.labels_, [0, 0, 1, 1, 2, 2])


def test_rows_that_cancel_keep_their_centres_direction(device):
    model = fit(device, np.array([[1.0, 0], [-1, 0]]), 1, metric="cosine")
    assert abs(model.cluster_centers_).tolist() == [[1, 0]]


def test_choose_k_finds_the_groups():
    assert (
        gpuclust.choose_k(blobs(600, 5, 4, spread=0.5), estimator=MiniBatchKMeans(random_state=0)).best_k == 4
    )


@pytest.mark.parametrize(
    "parameter",
    [
        {"batch_size": 0},
        {"init_size": 0},
        {"max_no_improvement": -1},
        {"reassignment_ratio": -1},
        {"compute_labels": "no"},
        {"metric": "manhattan"},
        {"n_init": "all"},
        {"init": "first"},
        {"init": X[:2]},
        {"n_clusters": 601},
    ],
    ids=lambda parameter: next(iter(parameter)),
)
def test_a_bad_parameter_is_named(parameter):
    for method in ("fit", "partial_fit"):
        with pytest.raises(ValueError, match=next(iter(parameter))):
            getattr(MiniBatchKMeans(**parameter), method)(X)


@pytest.mark.parametrize("parameters", [{"init_size": 2}, {"init": X[:3], "n_init": 2}])
def test_a_parameter_that_is_overruled_warns(parameters):
    with pytest.warns(RuntimeWarning, match="init"):
        fit("cpu", X, 3, **parameters)


def test_a_bad_cell_is_named_even_if_no_batch_holds_it(device):
    rows = X.copy()
    rows[431, 2] = np.nan
    with pytest.raises(ValueError, match="NaN at row 431, column 2"):
        fit(device, rows, 3, compute_labels=False)
