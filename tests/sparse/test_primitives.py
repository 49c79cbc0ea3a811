"""k-means' primitives on sparse rows, beside brute force and the dense ones."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array

from gpuclust.backend.devices import select_backend
from gpuclust.backend.families.kmeans import KMEANS, FixedPointFormat, Stage
from gpuclust.backend.families.statistics import STATISTICS
from gpuclust.backend.protocol import Formula, Normalization, Rows, on_host
from gpuclust.data.sparse_input import as_sparse, load_sparse
from tests.sparse.rows import AWKWARD, awkward, documents, scattered, squares

SQUARES = Formula.SQUARES


def loaded(backend, X, weights=None, factors=None):
    sparse, values, _ = load_sparse(backend, as_sparse(X))
    return sparse, Rows(
        values, *(None if a is None else backend.to_device(a[None]) for a in (weights, factors))
    )


def check_against(backend, X, centres):
    (sparse, rows), expected = loaded(backend, X), squares(X, centres)
    centres = backend.to_device(centres[None])
    labels, distances = sparse.primitives(KMEANS).two_nearest(rows, centres, SQUARES)
    assert_array_equal(on_host(labels[0, 0]), expected.argmin(axis=1))
    assert_allclose(on_host(distances[:, 0]), np.sort(expected, axis=1)[:, :2].T, 1e-9)
    matrix = on_host(sparse.primitives(KMEANS).centre_distances(rows, centres, SQUARES, True, 2.0))
    assert matrix.dtype == X.dtype
    assert_allclose(matrix, 2 * np.sqrt(expected), 1e-9 if X.dtype == np.float64 else 1e-7)


@pytest.mark.parametrize(("k", "dtype"), [(2, "f8"), (9, "f4"), (17, "f8"), (70, "f4"), (131, "f8")])
def test_any_number_of_centres_and_of_stored_values(backend, k, dtype):
    X = scattered(k, 40, 333, 45, dtype, signed=True)
    check_against(backend, X, scattered(0, k, 333, 200, signed=True).toarray())


@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_rows_meet_rows_and_means(backend, name):
    X = awkward(name)
    values = X.toarray()
    check_against(backend, X, np.concatenate([values[:12], values.reshape(6, 10, -1).mean(axis=1)]))


@pytest.mark.parametrize("seed", range(6))
def test_values_of_every_size_get_the_reference_label(backend, seed):
    random = np.random.default_rng(seed)
    sizes = 10.0 ** random.integers(
        *[(-170, 115), (-165, -130), (-9, 9)][seed % 3], [(50, 1), (1, 25)][seed // 3]
    )
    X = scattered(seed, 50, 25, 4, signed=True).toarray() * sizes
    centres = np.concatenate(
        [X[:6], X[:6] * (1 + 2e-16 * random.integers(-3, 4, (6, 25))), X[6:12] + X[12:18]]
    )
    (sparse, rows), expected = loaded(backend, csr_array(X)), squares(X, centres)
    labels, distances = sparse.primitives(KMEANS).two_nearest(rows, backend.to_device(centres[None]), SQUARES)
    assert_array_equal(on_host(labels[0, 0]), expected.argmin(axis=1))
    assert_allclose(on_host(distances[0, 0]), expected.min(axis=1), 1e-9)


def test_rounding_decides_ties_as_it_does_for_dense_rows(backend):
    X, _ = documents(0, 150, 2100, 5, 4)
    expected = squares(X, X[:20])
    assert (np.ptp(expected, axis=1) < 1e-14).mean() > 0.5
    assert len(set(expected[20:].argmin(axis=1))) > 10
    check_against(backend, X, X[:20].toarray())


def test_one_centre_has_no_runner_up(backend):
    sparse, rows = loaded(backend, csr_array([[3.0, 0], [0, 0]]))
    _, distances = sparse.primitives(KMEANS).two_nearest(
        rows, backend.to_device(np.array([[[0.0, 4]]])), SQUARES
    )
    assert distances[:, 0].tolist() == [[25, 16], [np.inf, np.inf]]


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_tracker_follows_moving_centres_with_the_dense_sums(backend, dtype):
    random, to, cpu = np.random.default_rng(0), backend.to_device, select_backend("cpu")
    X, weights, factors = scattered(0, 70, 30, 6, dtype, True), random.random(70), 0.5 + random.random(70)
    (sparse, rows), scales = loaded(backend, X, weights, factors), np.array([[2.0**-4, 2.0**40]])
    ours = sparse.primitives(KMEANS).tracker(rows, None, FixedPointFormat(to(scales), 40, 3), 3, 5, SQUARES)
    full, normalization = (
        Rows(X.toarray()[None], weights[None], factors[None]),
        Normalization(np.zeros((1, 30)), np.ones(1)),
    )
    theirs = cpu.primitives(KMEANS).tracker(
        full, normalization, FixedPointFormat(scales, 40, 3), 3, 5, SQUARES
    )
    centres = random.normal(size=(3, 5, 30)) / 3
    for step, size in enumerate([0, 0.3, 1e-3, 1e-2, 0.03, 0, 0.03, 1e-9, 0.1]):
        centres = centres + size * random.normal(size=centres.shape) * (random.random((3, 5, 1)) < 0.5)
        stage = np.array([0, Stage.EMPTY_CLUSTER * (step in (3, 4)), 0], np.int32)
        ours.assign(to(centres), to(stage))
        theirs.assign(centres, stage)
        assert_array_equal(on_host(ours.labels), theirs.labels)
        assert_array_equal(on_host(ours.sums).sum(axis=1), theirs.sums.sum(axis=1))


def test_rows_are_skipped_while_their_margins_last(backend):
    X, topics = documents(0, 60, 90, 3, 12)
    (sparse, rows), stage = loaded(backend, X), backend.xp.zeros(1, np.int32)
    means = np.stack([X.toarray()[topics == topic].mean(axis=0) for topic in range(3)])[None]
    tracker = sparse.primitives(KMEANS).tracker(rows, None, None, 1, 3, SQUARES)
    tracker.assign(backend.to_device(means), stage)
    assert_array_equal(on_host(tracker.labels[0]), topics)
    tracker.labels[...] = -7
    tracker.assign(backend.to_device(means * 1.001), stage)
    assert (tracker.labels == -7).all()


def test_moments_do_not_cancel_far_from_the_origin(backend):
    X, weights = awkward("far"), np.random.default_rng(0).random(60)
    (sparse, rows), origin = loaded(backend, X, weights), X[:1].toarray()
    gaps = X.toarray() - origin
    (found,) = sparse.primitives(STATISTICS).moments(rows, backend.to_device(origin))
    assert_allclose(found[:-2], weights @ gaps, atol=1e-4)
    assert_allclose(found[-2:], [weights @ np.square(gaps).sum(axis=1), weights.sum()], 1e-9)


@pytest.mark.parametrize("weighted", [False, True])
def test_seeding_picks_the_rows_that_dense_seeding_picks(backend, weighted):
    random, X, to = np.random.default_rng(0), scattered(0, 80, 50, 5), backend.to_device
    weights, factors = (
        (random.integers(3, size=80) * 1.0, 1 + random.random(80)) if weighted else (None, None)
    )
    (sparse, rows), arguments = loaded(backend, X, weights, factors), (np.ones(1), np.int32([3, 9]))
    arguments += (random.random((2, 7, 3)),)
    full = Rows(X.toarray()[None], *(None if a is None else a[None] for a in (weights, factors)))
    expected = select_backend("cpu").primitives(KMEANS).seed(full, *arguments, SQUARES)
    assert_array_equal(on_host(sparse.primitives(KMEANS).seed(rows, *map(to, arguments), SQUARES)), expected)


def test_seeding_repeats_a_row_when_all_are_taken(backend):
    (sparse, rows), to = loaded(backend, csr_array([[1.0, 0], [1, 0], [0, 2]])), backend.to_device
    chosen = sparse.primitives(KMEANS).seed(
        rows, to(np.ones(1)), to(np.int32([0])), to(np.full((1, 3, 2), 0.5)), SQUARES
    )
    assert chosen.tolist() == [[0, 2, 2]]


def test_take_repeats_rows_and_keeps_empty_ones(backend):
    X, picks = awkward("gaps"), np.array([3, 4, 4, 0, 59, 0, 1, 6])
    values = loaded(backend, X)[1].values
    assert_array_equal(on_host(values.take(backend.to_device(picks)).dense()[0]), X.toarray()[picks])
    assert not values.take(backend.to_device(np.array([0, 3]))).dense().any()
