"""A tour of the public API, which must give the CPU's answers on a GPU."""

from functools import partial

import numpy as np
import scipy.sparse
from numpy.testing import assert_allclose

import gpuclust
from tests.density import plain

X = plain.blobs(0, 90, 3, "f4")
LABELS = np.arange(len(X)) % 3
ESTIMATORS = [name for name in gpuclust.__all__ if hasattr(getattr(gpuclust, name), "fit_predict")]


def fit(name, device):
    """A default fit: where it ran, and its labels for its own rows and for new ones."""
    model = getattr(gpuclust, name)(device=device)
    if "random_state" in model.get_params():
        model.set_params(random_state=0)
    answers = [model.fit_predict(X)]
    if hasattr(model, "predict"):
        answers.append(model.predict(X[::7] + 0.01))
    return model.device_, answers


FUNCTIONS = {
    "k_means": partial(gpuclust.k_means, X, 3, random_state=0),
    "sparse k_means": partial(gpuclust.k_means, scipy.sparse.csr_array(X), 3, random_state=0),
    "kmeans_batch": partial(gpuclust.kmeans_batch, X.reshape(2, -1, 3), 3, random_state=0),
    "kmeans_plusplus": partial(gpuclust.kmeans_plusplus, X, 3, random_state=0),
    "dbscan": partial(gpuclust.dbscan, X, 1.0),
    "suggest_eps": lambda device: gpuclust.suggest_eps(X, device=device).eps,
    "linkage": partial(gpuclust.linkage, X, "average"),
    "pairwise_distances": partial(gpuclust.pairwise_distances, X),
    "silhouette_samples": partial(gpuclust.silhouette_samples, X, LABELS),
    "calinski_harabasz_score": partial(gpuclust.calinski_harabasz_score, X, LABELS),
    "davies_bouldin_score": partial(gpuclust.davies_bouldin_score, X, LABELS),
    "stability": lambda device: (
        gpuclust.stability(gpuclust.DBSCAN(1.0), X, 2, random_state=0, device=device).clusters
    ),
    "choose_k": lambda device: gpuclust.choose_k(X, [2, 3], device=device).best_k,
}


def assert_same(found, expected):
    if isinstance(expected, tuple | list):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    else:
        assert_allclose(found, expected, rtol=1e-5, atol=1e-6)


def write_customers(path):
    """A table of yearly spending: two coded columns, and six skewed ones of whole numbers."""
    random = np.random.default_rng(0)
    kinds = random.integers(4, size=120)
    spending = np.exp(random.normal(8, 1, (4, 6))[kinds] + random.normal(0, 0.4, (len(kinds), 6)))
    rows = np.c_[1 + kinds % 2, random.integers(1, 4, len(kinds)), spending]
    header = "Channel,Region,Fresh,Milk,Grocery,Frozen,Detergents_Paper,Delicassen"
    np.savetxt(path, rows, "%d", ",", header=header, comments="")
    return path
