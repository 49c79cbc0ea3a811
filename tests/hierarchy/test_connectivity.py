"""Trees in which only linked clusters merge."""

import numpy as np
import pytest
from scipy.cluster import hierarchy
from sklearn import cluster
from sklearn.neighbors import kneighbors_graph

from gpuclust import AgglomerativeClustering, linkage, pairwise_distances
from gpuclust.hierarchy import constrained


def rows(seed, n=90):
    return np.random.default_rng(seed).normal(size=(n, 3))


@pytest.mark.parametrize("method", constrained.METHODS)
def test_with_every_pair_linked_the_tree_is_scipys(method, device):
    X = rows(0, 50) + 1.7e9
    model = AgglomerativeClustering(linkage=method, connectivity=np.ones((50, 50)), device=device).fit(X)
    assert model.device_ == device
    np.testing.assert_allclose(model.linkage_matrix_, hierarchy.linkage(X - 1.7e9, method), rtol=1e-12)


@pytest.mark.filterwarnings("ignore:the number of connected")
@pytest.mark.parametrize("method", constrained.METHODS)
@pytest.mark.parametrize("seed", range(3))
def test_a_graph_in_parts_gives_scikit_learns_tree_and_cuts(method, seed, device):
    X = rows(seed)
    links = kneighbors_graph(X, 1 + 2 * seed).toarray() * np.equal.outer(X[:, 0] > 0, X[:, 0] > 0)
    given = {"linkage": method, "connectivity": links}
    theirs = cluster.AgglomerativeClustering(None, distance_threshold=1.2, **given).fit(X)
    with pytest.warns(UserWarning, match=f"has {theirs.n_connected_components_} parts"):
        ours = AgglomerativeClustering(None, distance_threshold=1.2, device=device, **given).fit(X)
    assert ours.n_connected_components_ == theirs.n_connected_components_
    np.testing.assert_allclose(ours.distances_, theirs.distances_)
    assert ours.children_.tolist() == np.sort(theirs.children_).tolist()
    assert len(set(zip(ours.labels_, theirs.labels_, strict=True))) == ours.n_clusters_ == theirs.n_clusters_


def test_a_precomputed_matrix_gives_the_tree_of_its_rows():
    X = rows(0)
    model = AgglomerativeClustering(linkage="average", connectivity=kneighbors_graph(X, 6), metric="cosine")
    tree = model.fit(X).linkage_matrix_
    model.set_params(metric="precomputed").fit(pairwise_distances(X, metric="cosine"))
    np.testing.assert_allclose(model.linkage_matrix_, tree)


def test_equal_rows_that_are_not_linked_stay_apart():
    path = np.eye(6, k=1)
    labels = AgglomerativeClustering(3, connectivity=path).fit_predict([[0], [0], [9], [9], [0], [0]])
    assert labels[::2].tolist() == labels[1::2].tolist() and len(set(labels)) == 3


@pytest.mark.parametrize("method", constrained.METHODS)
@pytest.mark.parametrize("n", [1, 2])
def test_the_fewest_rows(method, n):
    model = AgglomerativeClustering(n, linkage=method, connectivity=np.ones((n, n))).fit(rows(0, n))
    assert sorted(model.labels_) == list(range(n))


def test_other_linkages_are_refused():
    with pytest.raises(ValueError, match="With connectivity, linkage must be one of"):
        AgglomerativeClustering(linkage="median", connectivity=np.ones((3, 3))).fit(rows(0, 3))


def test_linkage_takes_scipys_keyword():
    assert linkage(y=rows(0)).tolist() == linkage(rows(0)).tolist()
    with pytest.raises(TypeError, match="once"):
        linkage(rows(0), y=rows(0))
