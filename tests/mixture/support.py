"""Data and checks that the mixture tests share."""

import numpy as np
from numpy.testing import assert_array_equal

from gpuclust import GaussianMixture

KINDS = ["full", "tied", "diag", "spherical"]
STARTS = ["kmeans", "k-means++", "random", "random_from_data"]
PARAMETERS = ["weights_", "means_", "covariances_", "precisions_", "precisions_cholesky_"]
UNCONVERGED = "ignore:EM did not converge"


def fit(device, X, k, sample_weight=None, **parameters):
    """A seeded fit that is known to have run on `device`."""
    model = GaussianMixture(k, device=device, **{"random_state": 0, **parameters})
    assert model.fit(X, sample_weight=sample_weight).device_ == device
    return model


def overlapping(n, d, k, seed=0, dtype=np.float64):
    """Slanted groups that overlap. Row `i` belongs to group `i % k`."""
    random, groups = np.random.default_rng(seed), np.arange(n) % k
    slants = np.eye(d) + random.normal(size=(k, d, d)) / (2 * d**0.5)
    noise = np.einsum("ni,nij->nj", random.normal(size=(n, d)), slants[groups])
    return (random.normal(size=(k, d))[groups] * 3 / d**0.5 + noise).astype(dtype)


def start_at(means, kind):
    """A whole start with equal weights and unit covariances."""
    k, d = np.shape(means)
    units = {"full": [np.eye(d)] * k, "tied": np.eye(d), "diag": np.ones((k, d)), "spherical": np.ones(k)}
    given = {"weights_init": np.full(k, 1 / k), "means_init": means, "precisions_init": np.array(units[kind])}
    return {"covariance_type": kind, **given}


def assert_same_bits(model, other):
    for name in ("_weights", "_means", "_covariances", "labels_", "lower_bounds_"):
        assert_array_equal(getattr(model, name), getattr(other, name))
