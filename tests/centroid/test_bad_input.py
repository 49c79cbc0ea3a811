"""A mistake gets an error that names its cause."""

import numpy as np
import pytest
import scipy.sparse
from sklearn.exceptions import NotFittedError

from gpuclust import KMeans, kmeans_batch, kmeans_plusplus
from gpuclust.backend.cpu.backend import CpuBackend
from tests.centroid.support import blobs, fit

X = blobs(40, 3, 2)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (np.inf, "infinity"), (-np.inf, "infinity")])
def test_the_first_cell_that_is_not_finite_is_named(device, dtype, value, word):
    model, bad = fit(device, X, 2), X.astype(dtype)
    bad[17, 2] = bad[30, 0] = value
    for call in (model.predict, model.transform, model.score, model.fit):
        with pytest.raises(ValueError, match=f"{word} at row 17, column 2"):
            call(bad)


def test_a_batch_names_the_problem_too(device):
    bad = np.stack([X, X, X])
    bad[2, 39, 1] = np.nan
    with pytest.raises(ValueError, match="problem 2, row 39, column 1"):
        kmeans_batch(bad, 2, device=device)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (np.empty((0, 3)), "empty: 0 sample"),
        (np.empty((3, 0)), "empty: 0 feature"),
        ([], "empty"),
        ([[1, 2], [3, 4], [5]], "ragged: row 2 has 1"),
        (np.array([[1, 2], [3, 4], [5]], object), "ragged: row 2 has 1"),
        ([1, 2, 3], "Reshape your data"),
        (np.ones((2, 2, 2)), "3D array"),
        (None, "0D array"),
        ([["a", "b"], ["c", "d"]], "numbers only"),
        ([[1, None], [2, 3]], "NaN at row 0, column 1"),
        ([[1j, 2], [3, 4]], "Complex"),
        ([[1, 10**400], [3, 4]], "too large"),
        (np.zeros((3, 1), "M8[s]"), "dates"),
        (np.ma.masked_equal([[1, 2], [-9, 4]], -9), "NaN at row 1, column 0"),
        ([[1, 2], [3, 1e200]], r"1e\+200 at row 1, column 1"),
        ([[1, 2]], "n_samples=1 should be >= n_clusters=2"),
    ],
)
def test_unusable_rows_are_refused(device, rows, message):
    with pytest.raises(ValueError, match=message):
        fit(device, rows, 2)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_values_whose_squares_vanish_are_refused(device, metric):
    with pytest.raises(ValueError, match="Rescale"):
        fit(device, X * 1e-170, 2, metric=metric)


def test_sparse_input_under_manhattan_is_told_what_to_do():
    with pytest.raises(TypeError, match="toarray"):
        fit("cpu", scipy.sparse.csr_array(X), 2, metric="manhattan")


def test_cosine_needs_a_row_with_a_direction(device):
    with pytest.raises(ValueError, match="no direction"):
        fit(device, np.zeros((5, 2)), 2, metric="cosine")


@pytest.mark.parametrize("method", ["predict", "transform", "score"])
def test_new_rows_need_a_fit_and_the_same_columns(device, method):
    with pytest.raises(NotFittedError):
        getattr(KMeans(device=device), method)(X)
    with pytest.raises(ValueError, match=r"2 features.*expecting 3"):
        getattr(fit(device, X, 2), method)(X[:, :2])


BAD_PARAMETERS = {
    "n_clusters": [0, -1, 2.5, "3", None, True],
    "metric": ["chebyshev", None, len],
    "init": ["kmeans++", None, np.ones((3, 3)), np.ones((2, 2)), np.full((2, 3), np.nan)],
    "n_init": [0, "many", 1.5, None],
    "refine": ["yes", None, 2],
    "max_iter": [0, 1.0, None],
    "tol": [-1, np.nan, np.inf, "small"],
    "random_state": [-1, "seed", 0.5],
    "algorithm": ["full"],
    "device": ["gpu", "cuda:x", None],
    "n_jobs": [0, 1.5],
}


@pytest.mark.parametrize(("name", "value"), [(n, v) for n, values in BAD_PARAMETERS.items() for v in values])
def test_a_bad_parameter_is_named(name, value):
    with pytest.raises(ValueError, match=name):
        KMeans(**{"n_clusters": 2, "device": "cpu", name: value}).fit(X)


def test_a_zero_start_is_refused_for_cosine(device):
    with pytest.raises(ValueError, match="Row 1 of init is zero"):
        fit(device, X, 2, metric="cosine", init=[[1, 0, 0], [0, 0, 0]])


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (np.ones(39), r"shape \(39,\)"),
        (np.ones((40, 1)), "2D array"),
        (np.zeros(40), "zero for every row"),
        (np.r_[np.ones(39), -1], "row 39 has -1"),
        (np.r_[1, np.nan, np.ones(38)], "row 1 has nan"),
        (np.r_[np.inf, np.ones(39)], "row 0 has inf"),
        (np.full(40, 1e-320), "Rescale"),
    ],
)
def test_bad_weights_are_named(device, weights, message):
    with pytest.raises(ValueError, match=f"sample_weight.*{message}"):
        fit(device, X, 2, weights)


def test_the_functions_check_their_arguments_too():
    with pytest.raises(ValueError, match="n_problems"):
        kmeans_batch(X, 2, device="cpu")
    with pytest.raises(ValueError, match="n_clusters=41"):
        kmeans_plusplus(X, 41, device="cpu")
    with pytest.raises(ValueError, match="n_local_trials"):
        kmeans_plusplus(X, 2, n_local_trials=0, device="cpu")


def test_a_failed_fit_leaves_the_earlier_model_whole():
    model = fit("cpu", X, 2)
    with pytest.raises(ValueError, match="too few rows"):
        model.fit(np.ones((1, 7)))
    assert model.score(X) == -model.inertia_


def test_what_cannot_fit_is_refused_with_the_bytes_needed_and_free(monkeypatch):
    model, rows = fit("cpu", X, 20), np.zeros((300_000, 3))
    monkeypatch.setattr(CpuBackend, "free_bytes", lambda self: 1000)
    with pytest.raises(MemoryError, match=r"needs [\d,]+ bytes, and 875 are free"):
        fit("cpu", rows, 2)
    with pytest.raises(MemoryError, match="use predict"):
        model.transform(rows[:200_000])
