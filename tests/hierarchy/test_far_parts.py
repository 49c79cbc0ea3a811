"""Groups that are far apart merge one at a time, into the same tree."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpuclust import linkage
from gpuclust.backend.devices import select_backend
from gpuclust.hierarchy import far_parts


@pytest.mark.parametrize("method", ["ward", "centroid", "median"])
def test_the_tree_is_that_of_all_rows_at_once(device, method, monkeypatch):
    random = np.random.default_rng(0)
    centres = np.array([[0, 0], [1e9, 0], [1e9, 3e5], [0, 4e9]])
    X = np.vstack([centres[random.integers(4, size=120)] + random.normal(size=(120, 2)), [[-7e9, 0]]])
    X[5] = X[6]
    whole = linkage(X, method, device=device)
    monkeypatch.setattr(far_parts, "_FEWEST_ROWS", 8)
    assert len(far_parts.far_parts(select_backend("cpu"), X, len(X))) >= 4
    in_parts = linkage(X, method, device=device)
    assert_array_equal(in_parts[:, [0, 1, 3]], whole[:, [0, 1, 3]])
    assert_allclose(in_parts[:, 2], whole[:, 2], 1e-12)


@pytest.mark.parametrize(("gap", "count"), [(0, None), (100, None), (1e4, 2), (1e9, 2)])
def test_only_a_gap_that_no_merge_can_reach_parts_the_rows(gap, count):
    X = np.random.default_rng(0).normal(size=(4000, 3))
    X[::2, 1] += gap
    parts = far_parts.far_parts(select_backend("cpu"), X, len(X))
    assert (parts and len(parts)) == count
