"""`leiden`, on graphs whose communities or best modularity are known."""

import numpy as np
import pytest
import scipy.sparse
from scipy.sparse.csgraph import connected_components

from gpuclust import leiden
from gpuclust.community import modularity as algorithm
from gpuclust.community import networks
from gpuclust.host import threads


def symmetric(n, starts, ends, weights=None):
    cells = scipy.sparse.coo_array(
        (np.ones(len(starts)) if weights is None else weights, (starts, ends)), (n, n)
    )
    return (cells + cells.T).tocsr()


def random_graph(seed, n, degree):
    """It has loops, hubs, lone nodes and weights of many sizes."""
    random = np.random.default_rng(seed)
    m = int(n * degree / 2)
    hubs = (n * random.random(m) ** 3).astype(int)
    return symmetric(n, random.integers(n, size=m), hubs, np.exp(random.normal(0, 2, m)))


def planted(n, groups, stray):
    random = np.random.default_rng(0)
    starts = np.repeat(np.arange(n), 8)
    within = random.integers(n // groups, size=len(starts)) * groups + starts % groups
    ends = np.where(random.random(len(starts)) < stray, random.integers(n, size=len(starts)), within)
    return symmetric(n, starts, ends), np.arange(n) % groups


def modularity(graph, labels, resolution=1.0):
    cells = graph.tocoo()
    shares = cells.data / cells.data.sum()
    inside = shares[labels[cells.row] == labels[cells.col]].sum()
    return inside - resolution * np.square(np.bincount(labels[cells.row], shares)).sum()


def assert_connected(graph, labels):
    cells = graph.tocoo()
    inside = (labels[cells.row] == labels[cells.col]) & (cells.data > 0)
    parts = connected_components(symmetric(len(labels), cells.row[inside], cells.col[inside]))[1]
    np.testing.assert_array_equal(labels, parts)  # both number by the first node


def partitions(n):
    found = [[0]]
    for _ in range(n - 1):
        found = [[*each, label] for each in found for label in range(max(each) + 2)]
    return np.array(found)


@pytest.mark.parametrize("resolution", [0.05, 1, 4, 50])
def test_every_community_is_connected(resolution):
    for seed in range(25):
        graph = random_graph(seed, 20 + 30 * seed, degree=1 + seed % 6)
        assert_connected(graph, leiden(graph, resolution, random_state=seed))


@pytest.mark.parametrize("resolution", [0.5, 1, 2])
def test_the_best_of_a_few_seeds_has_the_highest_modularity_of_all_partitions(resolution):
    every = partitions(7)
    together = every[:, :, None] == every[:, None, :]
    for seed in range(10):
        graph = random_graph(seed, 7, degree=5)
        shares = graph.toarray() / graph.sum()
        terms = shares - resolution * np.outer(shares.sum(axis=1), shares.sum(axis=1))
        found = max(
            modularity(graph, leiden(graph, resolution, random_state=at), resolution) for at in range(5)
        )
        assert found == pytest.approx((together * terms).sum(axis=(1, 2)).max(), abs=1e-6)


def test_planted_groups_are_found():
    graph, groups = planted(6000, 20, stray=0.3)
    assert modularity(graph, leiden(graph, random_state=0)) >= modularity(graph, groups) - 1e-4


@pytest.mark.parametrize(("resolution", "size"), [(1000, 1), (3, 5), (0, 150)])
def test_the_resolution_sets_the_scale_in_a_ring_of_cliques(resolution, size):
    starts, ends = np.nonzero(np.triu(np.kron(np.eye(30), np.ones((5, 5))), 1))
    links = np.arange(0, 150, 5)
    graph = symmetric(150, np.r_[starts, links], np.r_[ends, links - 1 + 150 * (links == 0)])
    np.testing.assert_array_equal(leiden(graph, resolution, random_state=0), np.arange(150) // size)


def test_resolution_zero_gives_the_components():
    graph = random_graph(0, 2000, degree=1.5)
    np.testing.assert_array_equal(leiden(graph, 0), connected_components(graph)[1])


@pytest.mark.parametrize("in_batches", [False, True])
def test_threads_do_not_change_the_result(in_batches, monkeypatch):
    monkeypatch.setattr(threads, "_WORTH_A_THREAD", 200)
    monkeypatch.setattr(algorithm, "_LEAST_BATCH", 16 if in_batches else 10**9)
    graph, groups = planted(4000, 10, stray=0.4)
    network = networks.from_matrix(graph)
    one, *others = (
        algorithm.communities(network, 1.0, np.random.default_rng(3), count) for count in (1, 2, 7)
    )
    np.testing.assert_array_equal(others, [one, one])
    assert_connected(graph, one)
    assert modularity(graph, one) >= modularity(graph, groups) - 2e-3


def test_the_gain_that_an_iteration_reports_is_real(monkeypatch):
    monkeypatch.setattr(algorithm, "_LEAST_BATCH", 16)
    graph = planted(3000, 10, stray=0.9)[0]
    network = networks.from_matrix(graph)
    total = network.strengths.sum()
    start = algorithm.singletons(3000)
    labels, gain = algorithm.iterate(network, start, 1 / total, np.random.default_rng(0), 2)
    assert modularity(graph, labels) - modularity(graph, start) == pytest.approx(2 * gain / total, abs=1e-5)


def test_the_form_and_scale_of_the_matrix_do_not_matter():
    graph = random_graph(1, 300, degree=6)
    before = graph.copy()
    expected = leiden(graph, random_state=0)
    assert expected.dtype == np.int32 and (graph != before).nnz == 0
    forms = (
        graph.tocoo(),
        scipy.sparse.csc_matrix(graph),
        graph.toarray(),
        graph * 2.0**600,
        graph * 2.0**-600,
    )
    for form in forms:
        np.testing.assert_array_equal(leiden(form, random_state=0), expected)


def test_a_stored_zero_is_no_edge():
    graph = scipy.sparse.csr_array(([0.0, 1, 1], ([0, 1, 2], [1, 2, 1])), (4, 4))
    assert leiden(graph, 0).tolist() == [0, 1, 1, 2]
    assert graph.nnz == 3
    assert leiden(scipy.sparse.csr_array((3, 3))).tolist() == [0, 1, 2]


def test_any_cell_without_its_mirror_image_is_named():
    random = np.random.default_rng(0)
    for seed in range(40):
        weights = random_graph(seed, 8, degree=3).toarray()
        row, column = random.choice(8, 2, replace=False)
        weights[row, column] = 0 if weights[row, column] and seed % 2 else weights[row, column] + 1
        with pytest.raises(ValueError, match="must be symmetric") as caught:
            leiden(scipy.sparse.csr_array(weights))
        assert {caught.value.row, caught.value.column} == {row, column}


@pytest.mark.parametrize("weight", [-1, np.nan, np.inf])
def test_a_bad_weight_is_named(weight):
    with pytest.raises(ValueError, match=r"at row 1, column 2\. A weight must be finite"):
        leiden(symmetric(3, [0, 1], [1, 2], [1.0, weight]))


def test_a_bad_shape_or_resolution_is_refused():
    with pytest.raises(ValueError, match="square"):
        leiden(scipy.sparse.csr_array((2, 3)))
    with pytest.raises(ValueError, match="resolution must be"):
        leiden(scipy.sparse.eye_array(2), -1)
