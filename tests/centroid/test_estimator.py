"""scikit-learn's conventions."""

import pickle

import numpy as np
import pytest
import sklearn.cluster
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from gpuclust import KMeans
from tests.centroid.support import METRICS, assert_same_bits, blobs, fit

X = blobs(120, 3, 3)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("metric", METRICS)
def test_scikit_learns_estimator_checks_pass(metric):
    excused = {
        f"check_sample_weight_equivalence_on_{kind}_data": "a random start" for kind in ("dense", "sparse")
    }
    results = check_estimator(
        KMeans(metric=metric, device="cpu"), expected_failed_checks=excused, on_skip=None, on_fail=None
    )
    assert {
        result["check_name"]: result["exception"] for result in results if result["status"] == "failed"
    } == {}
    assert sum(result["status"] == "passed" for result in results) > 40


def test_every_parameter_of_scikit_learn_has_the_same_default():
    assert sklearn.cluster.KMeans().get_params().items() <= KMeans().get_params().items()


@pytest.mark.parametrize(
    ("given", "published"), [("f2", "f4"), ("f4", "f4"), ("f8", "f8"), ("i1", "f8"), ("?", "f8"), ("O", "f8")]
)
def test_results_come_in_the_inputs_precision(device, given, published):
    rows = (X > 0).astype(given)
    model = fit(device, rows, 2)
    assert model.cluster_centers_.dtype == model.transform(rows).dtype == published
    assert model.labels_.dtype == model.predict(rows).dtype == np.int32
    assert (type(model.inertia_), type(model.n_iter_)) == (float, int)


def test_a_pickle_keeps_the_float64_centres(device):
    rows = np.array([[0], [1], [3], [4]], np.float32) + 2**23  # the means fall between float32 values
    model = pickle.loads(pickle.dumps(fit(device, rows, 2, init=rows[[0, 3]])))
    assert model.set_params(device="cpu").score(rows) == -1


def test_a_clone_is_unfitted_and_fits_alike(device):
    model = fit(device, X, 3, metric="manhattan", init=X[:3])
    twin = clone(model)
    assert not hasattr(twin, "labels_")
    assert_same_bits(twin.fit(X), model)


def test_the_shortcuts_pass_weights_on(device):
    weights = np.arange(120) % 3 == 0
    model = fit(device, X, 3, weights)
    assert_array_equal(clone(model).fit_predict(X, None, weights), model.labels_)
    assert_array_equal(clone(model).fit_transform(X, None, weights), model.transform(X))


def test_edited_centres_are_the_ones_used(device):
    model = fit(device, X, 3)
    model.cluster_centers_[:] = model.cluster_centers_[::-1].copy()
    assert_array_equal(model.predict(X), 2 - model.labels_)


def test_a_metric_set_after_the_fit_does_not_change_the_model(device):
    model = fit(device, X, 3)
    assert model.set_params(metric="cosine").score(X) == -model.inertia_


def test_a_grid_search_can_tune_it_in_a_pipeline():
    pipeline = make_pipeline(StandardScaler(), KMeans(random_state=0, device="cpu"))
    search = GridSearchCV(pipeline, {"kmeans__n_clusters": [1, 3, 2]}, cv=2).fit(X)
    assert search.best_params_ == {"kmeans__n_clusters": 3}


def test_verbose_reports_the_time_left_on_standard_error(device, capsys):
    k = 17  # fewer centres of so few rows are refined too quickly to report on
    quiet = fit(device, X, k, refine=True)
    assert capsys.readouterr() == ("", "")
    assert_same_bits(fit(device, X, k, refine=True, verbose=True), quiet)
    out, err = capsys.readouterr()
    assert out == ""
    assert all(word in err for word in ("iteration", "refinement", "s left"))
