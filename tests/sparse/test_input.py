"""What sparse input may look like, and what is refused."""

import pickle
import sys

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal
from scipy.sparse import coo_array, csr_array, csr_matrix

import gpuclust
from gpuclust import pairwise_distances
from gpuclust.backend.protocol import on_host
from gpuclust.data.sparse_input import as_sparse, is_sparse, load_sparse
from tests.gates import fake_sparse
from tests.sparse.rows import scattered


@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("form", ["csr", "csc", "coo", "bsr", "lil", "dok", "dia"])
def test_every_format(form, kind):
    X = scattered(0, 8, 6, 2, np.float32)
    rows = as_sparse(getattr(scipy.sparse, f"{form}_{kind}")(X))
    assert (rows.format, rows.dtype) == ("csr", np.float32)
    assert_array_equal(rows.toarray(), X.toarray())


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64, np.float32, np.longdouble])
def test_untidy_rows_mean_what_toarray_says_and_stay_untouched(backend, dtype):
    X = csr_matrix((np.array([2, 0, 3, 1, 5], dtype), [4, 1, 4, 0, 2], [0, 4, 4, 5]), (3, 5))
    X.indices, X.indptr = X.indices.astype(np.int64), X.indptr.astype(np.int64)
    X.has_canonical_format = True  # as an edit of the arrays leaves it
    for array in (X.data, X.indices, X.indptr):
        array.setflags(write=False)
    before = pickle.dumps(X)
    _, rows, _ = load_sparse(backend, as_sparse(X))
    assert pickle.dumps(X) == before
    assert rows.dtype == (np.float32 if dtype == np.float32 else np.float64)
    assert rows.columns.tolist() == [0, 1, 4, 2]
    assert_array_equal(on_host(rows.dense()[0]), X.toarray())


def test_tidy_rows_are_not_copied():
    X = scattered(0, 8, 6, 2)
    rows = as_sparse(X)
    assert np.shares_memory(rows.data, X.data)
    assert np.shares_memory(rows.indices, X.indices)


@pytest.mark.parametrize(
    ("form", "array", "at", "value", "message"),
    [
        ("csr", "indices", 1, 3, "indices must be from 0 to 2"),
        ("csr", "indices", 0, -1, "indices must be from 0 to 2"),
        ("csc", "indices", 0, 2, "indices must be from 0 to 1"),
        ("csr", "indptr", 1, 9, "never fall"),
        ("csr", "indptr", 0, 1, "start at 0"),
        ("csc", "indptr", 3, 9, "past the end"),
        ("coo", "row", 0, 2, "outside the shape"),
    ],
)
def test_broken_indices_are_refused(form, array, at, value, message):
    X = csr_array([[1.0, 0, 2], [0, 3, 0]]).asformat(form)
    getattr(X, array)[at] = value
    with pytest.raises(ValueError, match=f"not a valid {form.upper()} matrix.*{message}"):
        as_sparse(X)


def test_broken_graphs_are_refused():
    graph = csr_matrix(([1.0, 1.0], [1, 0], [0, 9, 2, 2]), (3, 3))
    with pytest.raises(ValueError, match="X is not a valid CSR"):
        gpuclust.DBSCAN(metric="precomputed").fit(graph)
    with pytest.raises(ValueError, match="connectivity is not a valid CSR"):
        gpuclust.AgglomerativeClustering(connectivity=graph).fit(np.eye(3))
    with pytest.raises(ValueError, match=r"connectivity must be a matrix.*'knn'"):
        gpuclust.AgglomerativeClustering(connectivity="knn").fit(np.eye(3))


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (csr_array((0, 3)), r"0 sample\(s\)"),
        (csr_array((3, 0)), r"0 feature\(s\)"),
        (coo_array([1.0, 0]), "1D sparse array"),
        (csr_array([[1j]]), "Complex data"),
        (csr_array((2, 2**31)), "the limit is"),
    ],
)
def test_wrong_shapes_and_dtypes_are_refused(X, message):
    with pytest.raises(ValueError, match=message):
        pairwise_distances(X)


@pytest.mark.parametrize(("value", "words"), [(np.nan, "NaN"), (-np.inf, "infinity"), (1e130, r"1e\+130")])
def test_a_bad_cell_is_named(device, value, words):
    Y = csr_array([[0, 0, 0], [1, 0, 0], [0, 0, 0], [0, value, 2]])
    with pytest.raises(ValueError, match=f"Y .* {words} at row 3, column 1"):
        pairwise_distances(Y[:2], Y, device=device)


def test_what_cannot_work_says_what_to_do():
    X = scattered(0, 9, 5, 2)
    for metric in ("manhattan", "precomputed", "gower"):
        with pytest.raises(TypeError, match=r"TruncatedSVD.*toarray"):
            pairwise_distances(X, metric=metric)
    with pytest.raises(ValueError, match="Y has 4 features, but the metric is expecting 5"):
        pairwise_distances(X, np.ones((2, 4)))
    with pytest.raises(ValueError, match="too small to square"):
        pairwise_distances(X * 1e-130)
    with pytest.raises(MemoryError, match="A matrix of 2,000,000 x 2,000,000"):
        pairwise_distances(csr_array((2_000_000, 3)))
    with pytest.raises(TypeError, match=r"'manhattan'.*toarray"):
        gpuclust.KMeans(2, metric="manhattan").fit(X)


@pytest.mark.parametrize(
    "name", ["DBSCAN", "HDBSCAN", "GaussianMixture", "KMedoids", "AgglomerativeClustering"]
)
def test_other_estimators_refuse_sparse_rows(name):
    with pytest.raises((TypeError, ValueError), match="TruncatedSVD"):
        getattr(gpuclust, name)().fit(scattered(0, 20, 5, 2))


@pytest.mark.emulator
def test_cupy_matrices_give_cupy_results(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupyx.scipy.sparse", fake_sparse.module)
    X = scattered(0, 9, 5, 2)
    held = fake_sparse.csr_matrix(X)
    assert is_sparse(held)
    for device in ("cpu", "cuda"):
        assert_array_equal(pairwise_distances(held, device=device).get(), pairwise_distances(X))
