"""scikit-learn's conventions, frames, and choosing k."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.utils.estimator_checks import check_estimator

from gpuclust import Gower, KMedoids, choose_k, pairwise_distances
from gpuclust.backend.protocol import on_host
from tests.medoids.support import METHODS, assert_no_swap_helps, blobs, fit

X = blobs(90, 3, 3, seed=1)


def customers(library="pandas"):
    random, group = np.random.default_rng(0), np.arange(90) % 3
    ages = 20 + 20 * group + random.normal(size=90)
    columns = {
        "age": [None if row % 11 == 5 else age for row, age in enumerate(ages)],
        "plan": np.array(["None", "NA", "02139"])[group].tolist(),
        "spend": (group + random.normal(0, 0.1, 90)).tolist(),
    }
    return pytest.importorskip(library).DataFrame(columns)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("method", ["auto", "alternate", "clara"])
def test_scikit_learns_estimator_checks_pass(method):
    excused = {"check_sample_weight_equivalence_on_dense_data": "the start is drawn at random"}
    model = KMedoids(method=method, device="cpu")
    results = check_estimator(model, expected_failed_checks=excused, on_skip=None, on_fail=None)
    assert {each["check_name"]: each["exception"] for each in results if each["status"] == "failed"} == {}
    assert sum(each["status"] == "passed" for each in results) > 40


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_a_gower_frame_gives_real_rows_as_centres(device, library):
    frame, metric = customers(library), Gower(weights={"plan": 2})
    model = fit(device, frame, 3, metric=metric, n_init=2)
    assert_no_swap_helps(model, pairwise_distances(frame, metric=metric))
    assert model.cluster_centers_[:, 1].tolist() == [frame["plan"][int(row)] for row in model.medoid_indices_]
    assert model.feature_names_in_.tolist() == ["age", "plan", "spend"]
    assert_array_equal(model.predict(frame[:2]), model.labels_[:2])  # with the ranges of the whole frame
    assert fit(device, frame, 3, metric=metric, method="clara").inertia_ == pytest.approx(model.inertia_)
    restarted = fit(device, frame, 3, metric=metric, init=model.cluster_centers_, max_iter=0)
    assert_array_equal(restarted.medoid_indices_, model.medoid_indices_)


def test_device_input_gives_device_output_and_a_host_pickle(device, backend):
    rows = backend.to_device(X.astype("f4"))
    model = fit(device, rows, 3, n_init=1)
    results = (
        model.labels_,
        model.medoid_indices_,
        model.cluster_centers_,
        model.predict(rows),
        model.transform(rows),
    )
    assert {type(result) for result in results} == {type(rows)}
    assert [result.dtype for result in results] == ["i4", "i8", "f4", "i4", "f4"]
    copy = pickle.loads(pickle.dumps(model)).set_params(device="cpu")
    assert_array_equal(copy.predict(X.astype("f4")), on_host(model.labels_))
    assert_array_equal(copy.cluster_centers_, X.astype("f4")[copy.medoid_indices_])


@pytest.mark.parametrize("method", METHODS)
def test_verbose_shows_the_time_left(method, capsys):
    assert fit("cpu", X, 3, method=method, verbose=True).method_ == method
    assert "s left" in capsys.readouterr().err


@pytest.mark.parametrize("metric", ["manhattan", "gower", "precomputed"])
def test_choose_k_finds_three_groups(metric):
    rows = X if metric == "manhattan" else customers()
    rows = pairwise_distances(rows, metric="gower") if metric == "precomputed" else rows
    choice = choose_k(rows, range(2, 6), KMedoids(metric=metric), random_state=0)
    assert (choice.best_k, choice.clear, len(choice.best_estimator.medoid_indices_)) == (3, True, 3)
