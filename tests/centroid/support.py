"""Data and checks that the k-means tests share."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from gpuclust import KMeans
from tests import reference

METRICS = ["euclidean", "cosine", "manhattan"]


def fit(device, X, k, sample_weight=None, **parameters):
    """A seeded fit, unrefined unless asked, that is known to have run on `device`."""
    parameters = {"random_state": 0, "refine": False, **parameters}
    model = KMeans(k, device=device, **parameters).fit(X, sample_weight=sample_weight)
    assert model.device_ == device
    return model


def blobs(n, d, k, seed=0, spread=1.0, dtype=np.float64):
    """Gaussian groups about centres in a box of side 20. Row `i` belongs to group `i % k`."""
    random = np.random.default_rng(seed)
    centres = random.uniform(-10, 10, (k, d))
    return (centres[np.arange(n) % k] + spread * random.standard_normal((n, d))).astype(dtype)


def column(*values, dtype=np.float64):
    return np.array(values, dtype)[:, None]


def assert_exact(model, X, sample_weight=None):
    """The labels and inertia are those of brute force, from the float64 centres that the model uses."""
    labels, costs = reference.nearest(X, model._centres, model.metric)
    assert_array_equal(model.labels_, labels)
    assert_allclose(
        model.inertia_, (costs if sample_weight is None else costs * sample_weight).sum(), rtol=1e-11
    )


def assert_same_bits(model, other):
    assert_array_equal(model.labels_, other.labels_)
    assert_array_equal(model.cluster_centers_, other.cluster_centers_)
    assert (model.inertia_, model.n_iter_) == (other.inertia_, other.n_iter_)


def assert_same_groups(labels, expected):
    """The same partition, however its parts are numbered."""
    pairs = np.unique(np.asarray(labels, np.int64) * len(labels) + np.asarray(expected))
    assert len(pairs) == len(np.unique(labels)) == len(np.unique(expected))
