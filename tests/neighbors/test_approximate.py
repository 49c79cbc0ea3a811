"""The approximate search: its recall, its true distances, and the rows that rounding does not serve."""

import tracemalloc

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from gpuclust import KNeighborsTransformer
from gpuclust.backend.families.approximate import APPROXIMATE, ScaledRows
from gpuclust.backend.protocol import on_host
from gpuclust.neighbors import approximate, cells, descent, repair
from gpuclust.neighbors.rows import load_rows
from gpuclust.neighbors.search import nearest_neighbours


def latent(n, d=40, rank=8, seed=0, dtype="f4"):
    """Rows with no clusters, near a space of `rank` dimensions."""
    mixing = np.random.default_rng(0).normal(size=(rank, d))
    random = np.random.default_rng(seed + 1)
    return (random.normal(size=(n, rank)) @ mixing + 0.1 * random.normal(size=(n, d))).astype(dtype)


@pytest.fixture
def searched_again(monkeypatch):
    """Makes small inputs take the approximate search, and counts the rows that then take the exact one."""
    counts = []
    exact_lists = approximate.exact_lists

    def counted(space, *arguments):
        counts.append(space.n)
        return exact_lists(space, *arguments)

    monkeypatch.setattr(approximate, "exact_lists", counted)
    monkeypatch.setattr(repair, "exact_lists", counted)
    monkeypatch.setattr(approximate, "FEWEST_ROWS", 1)
    monkeypatch.setattr(cells, "CELL_ROWS", 1)  # leaves four rows for each neighbour
    return counts


def lists(X, m=11, new=None, metric="euclidean", **given):
    model = KNeighborsTransformer(m - 1, metric=metric, exact=False, **given)
    graph = model.fit_transform(X) if new is None else model.fit(X).transform(new)
    return graph.indices.reshape(-1, m), graph.data.reshape(-1, m)


def recall(found, X, new=None, metric="euclidean"):
    """The share of true neighbours, once the lists are seen to be sorted and true, and to repeat no row."""
    ids, distances = found
    matrix = cdist(*(rows.astype(float) for rows in (X if new is None else new, X)), metric)
    matrix = np.nan_to_num(matrix, nan=1.0)
    if new is None:
        np.fill_diagonal(matrix, 0)
        np.testing.assert_array_equal(ids[:, 0], np.arange(len(X)))
    true = np.take_along_axis(matrix, ids, axis=1)
    np.testing.assert_allclose(distances, true, rtol=1e-11, atol=1e-14 * (metric != "euclidean"))
    assert (np.diff(distances) >= 0).all()
    assert (np.diff(np.sort(ids)) > 0).all()
    m = ids.shape[1]
    return (true <= np.partition(matrix, m - 1)[:, m - 1 : m] * (1 + 1e-12) + 1e-14).mean()


@pytest.mark.parametrize(("metric", "dtype"), [("euclidean", "f8"), ("cosine", "f4")])
def test_both_devices_find_the_neighbours(device, searched_again, monkeypatch, metric, dtype):
    monkeypatch.setattr(descent, "_SAMPLED_QUERIES", 4)
    monkeypatch.setattr(descent, "_MOST_PROBES", 2)
    monkeypatch.setattr(cells, "_TRAINING_ROWS", 4)
    monkeypatch.setattr(cells, "_MOST_FLAT_CENTRES", 3)
    monkeypatch.setattr(cells, "_CELL_CENTRES", 3)
    X = latent(130, 24, 4, dtype=dtype)
    new = None
    if metric == "cosine":
        X[90:] = X[0]
        X[7] = 0
    else:
        new = latent(20, 24, 4, 1)
    assert recall(lists(X, 4, new, metric, device=device), X, new, metric) >= 0.95
    assert not searched_again


@pytest.mark.large
@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cosine", "correlation"])
@pytest.mark.parametrize("m", [2, 16, 70])
def test_recall_of_fitted_and_new_rows(device, searched_again, metric, m):
    X = latent(1500)
    new = latent(300, seed=1)
    assert recall(lists(X, m, None, metric, device=device), X, None, metric) >= 0.97
    assert recall(lists(X, m, new, metric, device=device), X, new, metric) >= 0.97
    assert sum(searched_again) < 30


@pytest.mark.large
def test_the_descent_finds_what_two_probes_miss(device, searched_again, monkeypatch):
    monkeypatch.setattr(descent, "_MOST_PROBES", 2)
    X = latent(2000)
    assert recall(lists(X, 16, device=device), X) >= 0.95
    monkeypatch.setattr(descent, "STEPS", 2)
    assert recall(lists(X, 16, device=device), X) < 0.8


@pytest.mark.large
def test_many_centres_lie_in_cells_of_their_own(device, monkeypatch):
    monkeypatch.setattr(approximate, "FEWEST_ROWS", 1)
    monkeypatch.setattr(cells, "CELL_ROWS", 4)
    monkeypatch.setattr(cells, "_CELL_CENTRES", 4)
    monkeypatch.setattr(cells, "_MOST_FLAT_CENTRES", 8)
    X = latent(3000)
    assert recall(lists(X, 4, device=device), X) >= 0.97


def test_threads_change_no_bit():
    X = latent(6000, rank=30)
    one = lists(X, n_jobs=1)
    np.testing.assert_array_equal(lists(X, n_jobs=2), one)
    assert not np.array_equal(lists(X, random_state=1), one)


@pytest.mark.large
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_copies_and_zero_rows_do_no_harm(device, searched_again, metric):
    X = latent(2000)
    X[::2] = X[1]
    X[101:400:2] = 0
    X[401:501:2] = X[501:601:2]
    assert recall(lists(X, 16, None, metric, device=device), X, None, metric) >= 0.98
    new = X[50:500]
    assert recall(lists(X, 16, new, metric, device=device), X, new, metric) >= 0.98
    assert sum(searched_again) < 30


def test_a_few_distinct_rows_are_searched_exactly(searched_again):
    X = np.repeat(latent(5), 100, axis=0)
    assert recall(lists(X), X) == 1


@pytest.mark.large
@pytest.mark.parametrize(("metric", "factor"), [("euclidean", 1e60), ("cosine", 1e-150)])
def test_a_row_that_cannot_be_rounded_takes_the_exact_search(device, searched_again, metric, factor):
    X = latent(400, dtype="f8")
    X[7] *= factor
    distances = lists(X, 11, None, metric, device=device)[1]
    assert searched_again == [1]
    expected = KNeighborsTransformer(10, metric=metric, device=device).fit_transform(X)
    np.testing.assert_array_equal(distances[7], expected[7].data)


@pytest.mark.large
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_clumps_of_near_copies_are_searched_at_their_own_scale(device, searched_again, monkeypatch, metric):
    monkeypatch.setattr(descent, "_MOST_MEMBERS", 200)
    X = latent(1800, dtype="f8")
    X[:600:2] = X[0] + 1e-3 * latent(300, seed=1)
    X[1:1200:2] = X[1] + 1e-4 * latent(600, seed=2)
    assert recall(lists(X, 11, None, metric, device=device), X, None, metric) >= 0.97
    assert sum(searched_again) < 100
    assert recall(lists(X, 11, X[:90], metric, device=device), X, X[:90], metric) == 1


def test_small_clumps_are_searched_together(device, monkeypatch):
    monkeypatch.setattr(approximate, "FEWEST_ROWS", 70)
    monkeypatch.setattr(descent, "_SAMPLED_QUERIES", 2)
    X = np.repeat(latent(10, 21, dtype="f8"), 7, axis=0) + 1e-6 * latent(70, 21)
    assert recall(lists(X, 5, device=device), X) == 1


def test_a_curve_that_is_finer_than_the_rounding_is_searched_exactly(searched_again):
    X = np.linspace(0, 1, 3000)[:, None] ** 1.1 * latent(1)
    assert recall(lists(X), X) >= 0.99


@pytest.mark.parametrize(("scale", "shift"), [(1e-25, 0), (1e25, 0), (1, 1e9)])
def test_the_scale_and_the_origin_do_not_matter(searched_again, scale, shift):
    X = latent(800, dtype="f8") * scale + shift
    assert recall(lists(X), X) >= 0.97
    assert not searched_again


@pytest.mark.parametrize(("metric", "d"), [("manhattan", 40), ("euclidean", 20)])
def test_other_metrics_and_narrow_rows_are_exact(searched_again, monkeypatch, metric, d):
    monkeypatch.setattr(descent, "SearchGraph", None)
    X = latent(300, d)
    expected = KNeighborsTransformer(10, metric=metric).fit_transform(X)
    np.testing.assert_array_equal(lists(X, metric=metric)[0].ravel(), expected.indices)


def test_few_queries_get_the_same_lists_from_stretches_of_the_targets(backend, monkeypatch):
    primitives = backend.primitives(APPROXIMATE)
    rows = ScaledRows(backend.to_device(latent(103)), None)
    targets = primitives.quantise(rows, backend.xp.zeros(40), 1.0)
    queries = targets.take(slice(7))
    whole = on_host(cells.search_all(backend, targets, queries, 22))
    offer_cells = type(primitives).offer_cells
    askers = []

    def counted(self, queries, *arguments):
        askers.append(queries.n)
        offer_cells(self, queries, *arguments)

    monkeypatch.setattr(type(primitives), "offer_cells", counted)
    monkeypatch.setattr(cells, "_FEWEST_IN_A_STRETCH", 20)  # fewer than a list holds
    np.testing.assert_array_equal(on_host(cells.search_all(backend, targets, queries, 22)), whole)
    assert askers == [5 * 7]


def test_cosine_makes_no_copy_of_the_rows():
    X = latent(8000, 768)
    nearest_neighbours(load_rows(X, "cosine", None, "cpu", None), 16, exact=False)  # compiles
    tracemalloc.start()
    try:
        nearest_neighbours(load_rows(X, "cosine", None, "cpu", None), 16, exact=False)
        assert tracemalloc.get_traced_memory()[1] < 0.75 * X.nbytes
    finally:
        tracemalloc.stop()
