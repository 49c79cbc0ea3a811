"""The layout of a graph of neighbours."""

import numpy as np
from scipy.spatial import cKDTree
from sklearn.datasets import load_digits

from gpuclust.plot.layout import neighbour_layout
from gpuclust.plot.projection import project


def neighbours(points):
    return cKDTree(points).query(points, 11)[1][:, 1:]


def share_kept(ids, points):
    return (neighbours(points)[:, :, None] == ids[:, None]).any(axis=2).mean()


def test_far_more_neighbours_stay_together_than_along_principal_components():
    X = load_digits().data
    ids = neighbours(X)
    start = project(X).points
    points = neighbour_layout(ids, start)
    assert share_kept(ids, start) < 0.15
    assert share_kept(ids, points) > 0.5
    assert np.array_equal(points, neighbour_layout(ids, start))


def test_equal_rows_get_finite_points():
    ids = (np.arange(40)[:, None] + np.arange(1, 11)) % 40
    points = neighbour_layout(ids, np.zeros((40, 2)))
    assert np.isfinite(points).all() and np.ptp(points) > 0
