"""Sparse rows against centres and against each other."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from gpuclust.backend.families.pairs import Finish
from gpuclust.backend.families.sparse import Csr
from gpuclust.backend.protocol import Backend, Formula, Rows, on_host
from gpuclust.backend.sparse import SparseBackend


def _rows(backend: Backend) -> tuple[np.ndarray, Csr]:
    """Unit rows, most pairs of which share no column: their distances differ only by rounding."""
    random, to = np.random.default_rng(0), backend.to_device
    X = random.random((90, 601)) * (random.random((90, 601)) < 0.007)
    X[0] = random.random(601)
    X /= np.maximum(np.linalg.norm(X, axis=1, keepdims=True), 1e-9)
    starts = np.concatenate([[0], np.count_nonzero(X, axis=1).cumsum()]).astype(np.int64)
    return X, Csr(to(starts), to(X.nonzero()[1].astype(np.int32)), to(X[X != 0]), 601)


def _reference(X: np.ndarray, Y: np.ndarray) -> np.ndarray:
    return np.stack([np.cumsum(np.square(X - y), axis=1)[:, -1] for y in Y], axis=1)


def check_sparse_centres(backend: Backend) -> None:
    (X, csr), sparse = _rows(backend), SparseBackend(backend)
    rows, centres, expected = Rows(csr), backend.to_device(X[None, 1:20]), _reference(X, X[1:20])
    labels, distances = sparse.two_nearest(rows, centres, Formula.SQUARES)
    assert_array_equal(on_host(labels[0, 0]), expected.argmin(axis=1))
    assert_allclose(on_host(distances[:, 0]), np.sort(expected, axis=1)[:, :2].T, 1e-9)
    assert_allclose(
        on_host(sparse.centre_distances(rows, centres, Formula.SQUARES, False, 1.0)), expected, 1e-9
    )
    members = expected.argmin(axis=1) == np.arange(19)[:, None]
    assert_allclose(on_host(sparse.label_totals(rows, labels[0], 19)), members @ np.c_[X, np.ones(90)], 1e-12)


def check_sparse_pairs(backend: Backend) -> None:
    (X, csr), sparse, xp = _rows(backend), SparseBackend(backend), backend.xp
    assert_allclose(on_host(sparse.family.points(Rows(csr), True)), X[X != 0], 1e-14)
    index, expected = sparse.postings(csr), np.sqrt(_reference(X[:9], X))
    arguments = csr, index.squares, xp.arange(9, dtype=np.int32), index, Finish.ROOT
    matrix, sums = xp.empty((9, 90)), xp.empty((9, 2))
    sparse.family.pair_distances(*arguments, None, matrix)
    assert_allclose(on_host(matrix), expected, 1e-9)
    sparse.family.pair_distances(*arguments, backend.to_device(np.array([20, 90], np.int32)), sums)
    assert_allclose(on_host(sums), np.add.reduceat(expected, [0, 20], axis=1), 1e-9)
