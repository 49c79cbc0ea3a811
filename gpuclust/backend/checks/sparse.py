"""Sparse rows against centres and against each other."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from gpuclust.backend.checks.variant import Variant
from gpuclust.backend.families.kmeans import KMEANS
from gpuclust.backend.families.pairs import Finish
from gpuclust.backend.families.sparse import Csr
from gpuclust.backend.protocol import Backend, Formula, Rows, on_host
from gpuclust.backend.sparse_backend import SparseBackend

_N = 90
_D = 601
_K = 19


def _rows(backend: Backend, dtype: str) -> tuple[np.ndarray, Csr]:
    """Unit rows, most pairs of which share no column: their distances differ only by rounding."""
    to = backend.to_device
    random = np.random.default_rng(0)
    X = random.random((_N, _D)) * (random.random((_N, _D)) < 0.007)
    X[0] = random.random(_D)
    X = (X / np.maximum(np.linalg.norm(X, axis=1, keepdims=True), 1e-9)).astype(dtype)
    starts = np.concatenate([[0], np.count_nonzero(X, axis=1).cumsum()]).astype(np.int64)
    columns = X.nonzero()[1].astype(np.int32)
    return X.astype(float), Csr(starts=to(starts), columns=to(columns), data=to(X[X != 0]), d=_D)


def _reference(X: np.ndarray, Y: np.ndarray) -> np.ndarray:
    return np.stack([np.cumsum(np.square(X - y), axis=1)[:, -1] for y in Y], axis=1)


def check_rows(backend: Backend, variant: Variant) -> None:
    X, csr = _rows(backend, variant.dtype)
    sparse = SparseBackend(backend)
    rows = Rows(csr)
    squares = np.square(X).sum(axis=1)
    assert_allclose(on_host(sparse.family.squares(rows)), squares, 1e-14)
    assert_allclose(
        on_host(sparse.family.points(rows, unit=True)), X[X != 0] / np.sqrt(squares[X.nonzero()[0]]), 1e-14
    )
    labels = np.arange(_N, dtype=np.int32) % _K
    members = labels == np.arange(_K)[:, None]
    totals = sparse.label_totals(rows, backend.to_device(labels[None]), _K)
    assert_allclose(on_host(totals), members @ np.c_[X, np.ones(_N)], 1e-12)


def check_centres(backend: Backend, variant: Variant) -> None:
    X, csr = _rows(backend, variant.dtype)
    primitives = SparseBackend(backend).primitives(KMEANS)
    centres = backend.to_device(X[None, 1 : _K + 1])
    expected = _reference(X, X[1 : _K + 1])
    labels, distances = primitives.two_nearest(Rows(csr), centres, Formula.SQUARES)
    assert_array_equal(on_host(labels[0, 0]), expected.argmin(axis=1))
    assert_allclose(
        on_host(distances[:, 0]), np.sort(expected, axis=1)[:, :2].T, 1e-6 if variant.single else 1e-9
    )
    matrix = primitives.centre_distances(Rows(csr), centres, Formula.SQUARES, root=False, gain=1.0)
    assert_allclose(on_host(matrix), expected, 1e-6 if variant.single else 1e-9)


def check_pairs(backend: Backend, variant: Variant) -> None:
    xp = backend.xp
    X, csr = _rows(backend, "float64")
    sparse = SparseBackend(backend)
    index = sparse.postings(csr)
    expected = np.sqrt(_reference(X[:9], X))
    tolerance = 1e-6 if variant.single else 1e-9
    arguments = csr, index.squares, xp.arange(9, dtype=np.int32), index, Finish.ROOT
    matrix = xp.empty((9, _N), variant.dtype)
    sparse.family.pair_distances(*arguments, None, matrix)
    assert_allclose(on_host(matrix), expected, tolerance)
    if not variant.single:  # sums are always float64
        sums = xp.empty((9, 2))
        sparse.family.pair_distances(*arguments, backend.to_device(np.array([20, _N], np.int32)), sums)
        assert_allclose(on_host(sums), np.add.reduceat(expected, [0, 20], axis=1), tolerance)
