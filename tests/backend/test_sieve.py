"""The CPU's neighbour searches on 8-bit rows give what the reference formula gives."""

import numpy as np
import pytest
from scipy.sparse.csgraph import connected_components

from gpuclust.backend.cpu.byte_lanes import HAS_BYTE_PRODUCTS
from gpuclust.backend.cpu.neighbours import byte_nearest
from gpuclust.backend.cpu.pairs import primitives as pairs
from gpuclust.backend.families.neighbours import NEIGHBOURS, MutualReachability
from gpuclust.distance import space
from gpuclust.distance.index_search import WalkSearch
from tests.backend.quantised_support import KINDS

pytestmark = pytest.mark.skipif(not HAS_BYTE_PRODUCTS, reason="needs AVX2")

N = 900
D = 70


class Case:
    """A search in 8 bits, and all its reference distances."""

    def __init__(self, X, metric, others=None):
        rows = space.load(X, metric, device="cpu")
        self.screen = WalkSearch(rows, others)._screen
        assert self.screen.quick.quantised is not None
        self.primitives = rows.backend.primitives(NEIGHBOURS)
        self.rows = rows.everyone
        self.others = np.arange(len(X if others is None else others), dtype=np.int32)
        self.distances = self.screen.exact.matrix(self.rows, self.others, np.dtype(np.float64))

    def radii(self):
        """Some of the distances themselves, and the floats just short of them."""
        for share in (0.002, 0.02, 0.6):
            eps = float(np.quantile(self.distances, share, method="lower"))
            yield from (eps, float(np.nextafter(eps, 0)))


@pytest.fixture(autouse=True)
def any_size(monkeypatch):
    monkeypatch.setattr(pairs, "_worth_quantising", lambda n_left, n_right, d: True)
    monkeypatch.setattr(byte_nearest, "worth_listing", lambda others, m: True)


def rows_of(kind):
    return KINDS[kind](np.random.default_rng(0), N, D).astype(np.float32)


# "ties" has rows of zeros, which have no direction.
@pytest.fixture(
    params=[(kind, "euclidean") for kind in KINDS]
    + [("blobs", "sqeuclidean"), ("blobs", "cosine"), ("ties", "cosine")],
    ids=" ".join,
)
def case(request):
    kind, metric = request.param
    return Case(rows_of(kind), metric)


def assert_nearest(case, others, m):
    places, distances = case.primitives.walk_nearest(case.screen, case.rows, others, m, None)
    table = case.distances[:, others]
    expected = np.argsort(table, axis=1, kind="stable")[:, :m]
    np.testing.assert_array_equal(places, expected)
    np.testing.assert_array_equal(distances, np.take_along_axis(table, expected, axis=1))


def test_nearest(case):
    assert_nearest(case, case.others, 1)
    assert_nearest(case, case.others[::-1][:777].copy(), 35)


def test_counts(case):
    weights = np.random.default_rng(0).integers(3, size=N)
    for eps in case.radii():
        counts = case.primitives.walk_count(case.screen, case.rows, case.others, eps, weights, 20)
        np.testing.assert_array_equal(
            np.minimum(counts, 20), np.minimum((case.distances <= eps) @ weights, 20)
        )


def test_components(case):
    for eps in case.radii():
        parents = case.rows.copy()
        case.primitives.walk_unite(case.screen, case.rows, eps, parents)
        case.primitives.flatten(parents)
        _, expected = connected_components(case.distances <= eps)
        np.testing.assert_array_equal(np.unique(parents, return_inverse=True)[1], expected)


def test_cheapest_edges(case):
    components = case.distances[:, :7].argmin(axis=1).astype(np.int32)
    components[:2] = 7, 8
    cores = np.sort(case.distances, axis=1)[:, 3].copy()
    reachability = MutualReachability(components, cores, np.full(9, np.inf))
    targets, costs = case.primitives.walk_nearest(case.screen, case.rows, case.others, 1, reachability)
    table = np.maximum(case.distances, np.maximum.outer(cores, cores))
    table[components[:, None] == components] = np.inf
    np.testing.assert_array_equal(targets[:, 0], table.argmin(axis=1))
    np.testing.assert_array_equal(costs[:, 0], table.min(axis=1))


def test_new_rows_against_kept_ones():
    X = rows_of("blobs")
    case = Case(X[:100], "euclidean", others=X[100:])
    assert_nearest(case, case.others, 5)


@pytest.mark.parametrize(("kind", "share"), [("blobs", 0), ("tight and far apart", 1)])
def test_lists_are_left_to_float32_only_where_8_bits_tell_little(kind, share):
    case = Case(rows_of(kind), "euclidean")
    *_, left_over = case.primitives._nearest_in_bytes(case.screen.quick, case.rows, case.others, 5)
    assert left_over.mean() == share
