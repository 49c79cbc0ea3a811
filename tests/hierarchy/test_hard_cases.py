import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster import hierarchy
from sklearn.exceptions import ConvergenceWarning

from gpuclust import AgglomerativeClustering, DivisiveClustering, cut_tree, linkage
from tests.hierarchy.definitions import MEAN_METHODS, METHODS, assert_same_tree, blobs

EVERY_METHOD = [*METHODS, "diana", "bisecting"]


def model_of(method, k=2, **settings):
    if method in METHODS:
        return AgglomerativeClustering(k, linkage=method, **settings)
    return DivisiveClustering(k, method=method, random_state=0, **settings)


@pytest.mark.parametrize("method", EVERY_METHOD)
def test_far_from_the_origin(device, method):
    X = np.round(blobs(0, 40, 2) * 2**20) / 2**20
    near, far = (model_of(method, 3, device=device).fit(X + shift) for shift in (0, 1_760_000_000))
    assert_allclose(far.linkage_matrix_, near.linkage_matrix_, 1e-13)
    assert_array_equal(far.predict(X + 1_760_000_000), near.labels_)
    metres = np.float32([[612000, 5270000], [612003, 5270004]])
    assert model_of(method, device=device).fit(metres).distances_.tolist() == [5]


@pytest.mark.parametrize("method", MEAN_METHODS)
def test_centring_is_not_enough(device, method):
    """Float32 cannot tell the rows of either group apart."""
    tight = np.round(blobs(1, 50, 3) * 2**20) / 2**20
    Z = linkage(np.concatenate([tight + 2.0**30, 2 * tight - 2.0**30]), method, device=device)
    heights = hierarchy.linkage(tight, method)[:, 2]
    assert_allclose(np.sort(Z[:-1, 2]), np.sort([*heights, *(2 * heights)]), 1e-12)


@pytest.mark.parametrize("method", ["ward", "centroid"])
@pytest.mark.parametrize(("unit", "outlier"), [(1e-100, 1), (1e100, 1), (1, 1e30)])
def test_units_and_outliers(device, method, unit, outlier):
    X = blobs(2, 70, 2) * unit
    X[:2] *= outlier
    assert_same_tree(linkage(X, method, device=device), hierarchy.linkage(X, method))


def test_duplicates(device):
    assert linkage(np.c_[[9, 0, 4, 0, 9, 0]], device=device)[:, 2].tolist() == [0, 0, 0, 4, 5]


@pytest.mark.parametrize("method", EVERY_METHOD)
def test_copies_share_a_label_with_one_warning(device, method):
    with pytest.warns(ConvergenceWarning, match="distinct") as caught:
        model = model_of(method, 4, device=device).fit(np.tile([[0.1, 0.0], [0.7, -0.0]], (4, 1)))
    assert len(caught) == 1
    assert model.n_clusters_ == 2
    assert model.labels_.tolist() in ([0, 1] * 4, [1, 0] * 4)
    assert len(set(cut_tree(model.linkage_matrix_, 4))) == 4


@pytest.mark.large
@pytest.mark.parametrize("method", [*METHODS, "bisecting"])
def test_200_000_copies_take_linear_memory(device, method):
    X = np.full((200_000, 2), 0.1)
    X[7] = 3
    model_of(method, device=device).fit(X[:9])  # compiles
    tracemalloc.start()
    model = model_of(method, device=device).fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.count_nonzero(model.distances_) == 1
    assert (model.labels_ == model.labels_[7]).sum() == 1
    assert peak < 500 * len(X)


def test_a_cut_through_an_inversion(device):
    X = [[0, 0], [2, 0], [1, 1.8]]
    Z = linkage(X, "centroid", device=device)
    assert_allclose(Z[:, 2], [2, 1.8])
    assert cut_tree(Z, 2).tolist() == [0, 0, 1]
    assert cut_tree(Z, height=1.9).tolist() == [0, 1, 2]
    assert model_of("centroid", device=device).fit_predict(X).tolist() in ([0, 0, 1], [1, 1, 0])


def test_a_cut_through_ties(device):
    X = np.arange(6)[:, None]
    assert set(cut_tree(linkage(X, device=device), 3)) == {0, 1, 2}
    assert set(model_of("single", 3, device=device).fit_predict(X)) == {0, 1, 2}


def test_integers_do_not_wrap(device):
    assert linkage(np.uint8([[10, 200], [250, 20]]), "average", "manhattan", device=device)[0, 2] == 420
    assert linkage(np.int64([[2**60, 7], [2**60 + 1, 7]]), "complete", "hamming", device=device)[0, 2] == 0.5


@pytest.mark.parametrize("method", ["single", "average", "diana"])
def test_zero_vectors_are_not_copies_under_cosine(device, method):
    model = model_of(method, metric="cosine", device=device).fit([[1, 0], [0, 0], [0, 0]])
    assert model.distances_.tolist() == [1, 1]


@pytest.mark.parametrize("method", ["ward", "complete", "diana", "bisecting"])
def test_layout_changes_nothing(device, method):
    X = blobs(3, 20, 3)
    X.setflags(write=False)
    expected = model_of(method, device=device).fit(X).linkage_matrix_
    for same in (np.asfortranarray(X), X.astype(">f8"), X.repeat(2, axis=1)[:, ::2], X[::-1].copy()[::-1]):
        assert_array_equal(model_of(method, device=device).fit(same).linkage_matrix_, expected)


@pytest.mark.parametrize("method", EVERY_METHOD)
def test_one_row(device, method):
    model = model_of(method, 1, device=device).fit([[1.0, 2.0]])
    assert model.linkage_matrix_.shape == (0, 4)
    assert model.labels_.tolist() == model.predict([[5, 5]]).tolist() == [0]
