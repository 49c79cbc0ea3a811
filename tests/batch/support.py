import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from gpuclust.data.sources.scans import Scan
from tests.centroid.support import blobs


def rows(n=1500, d=5, k=4, dtype=np.float32, seed=0):
    return blobs(n, d, k, spread=3, seed=seed).astype(dtype)


class Counted(Scan):
    """Rows that are copied out on each read, as a file's are."""

    def __init__(self, X, columns=None):
        self.X, self.shape, self.dtype, self.columns, self.reads = X, X.shape, X.dtype, columns, []

    def read(self, start, stop):
        self.reads.append(stop - start)
        return self.X[start:stop].copy()


def assert_same_centres(found, expected):
    assert_array_equal(np.asarray(found.labels_), expected.labels_)
    assert_array_equal(found._centres, expected._centres)
    assert found.n_iter_ == expected.n_iter_
    assert_allclose(found.inertia_, expected.inertia_, rtol=1e-12)


def assert_same_mixture(found, expected, rtol=1e-4):
    assert_array_equal(np.asarray(found.labels_), expected.labels_)
    assert found.n_iter_ == expected.n_iter_
    for name in ("weights_", "means_", "covariances_", "lower_bounds_"):
        assert_allclose(getattr(found, name), getattr(expected, name), rtol=rtol, atol=rtol / 10)
