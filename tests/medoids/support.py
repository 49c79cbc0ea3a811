"""Fitting on a device, and k-medoids by brute force."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from gpuclust import KMedoids

METHODS = ["pam", "fasterpam", "alternate", "clara"]


def fit(device, X, k, sample_weight=None, random_state=0, **settings):
    model = KMedoids(k, device=device, random_state=random_state, **settings).fit(X, None, sample_weight)
    assert model.device_ == device
    return model


def blobs(n, d, k, seed=0):
    random = np.random.default_rng(seed)
    return random.normal(size=(n, d)) + 4 * random.normal(size=(k, d))[random.integers(k, size=n)]


def cost(matrix, medoids, weights=None):
    return matrix[:, medoids].min(axis=1) @ (np.ones(len(matrix)) if weights is None else weights)


def swap_costs(matrix, medoids, weights):
    """(candidate, slot): the cost after each single swap."""
    rest = (matrix[:, np.delete(medoids, slot)].min(axis=1, initial=np.inf) for slot in range(len(medoids)))
    return np.stack([weights @ np.minimum(matrix, near[:, None]) for near in rest], axis=1)


def assert_consistent(model, matrix, weights=None):
    medoids = model.medoid_indices_
    assert len(set(medoids)) == model.n_clusters
    assert_allclose(
        matrix[np.arange(len(matrix)), medoids[model.labels_]], matrix[:, medoids].min(axis=1), 1e-9
    )
    assert_allclose(model.inertia_, cost(matrix, medoids, weights), 1e-9)


def assert_no_swap_helps(model, matrix, weights=None):
    assert_consistent(model, matrix, weights)
    weights = np.ones(len(matrix)) if weights is None else weights
    assert swap_costs(matrix, model.medoid_indices_, weights).min() >= model.inertia_ * (1 - 1e-9)


def assert_same_bits(a, b):
    assert_array_equal(a.medoid_indices_, b.medoid_indices_)
    assert_array_equal(a.labels_, b.labels_)
    assert (a.inertia_, a.n_iter_) == (b.inertia_, b.n_iter_)
