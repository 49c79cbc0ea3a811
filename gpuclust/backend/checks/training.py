"""The primitives for training many centres."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from gpuclust.backend.checks.variant import Variant
from gpuclust.backend.families.training import TRAINING, ClusterTotals, GroupedRows
from gpuclust.backend.protocol import Backend, on_host

_D = 37
_K = 13
_LENGTH = 11


def check_search(backend: Backend, variant: Variant) -> None:
    """Groups of one row and of many, with equal centres, an empty cluster, and a row that is alone."""
    random = np.random.default_rng(0)
    points = (100 + random.normal(size=(60, _D))).astype(np.float32)
    weights = random.integers(1, 4, len(points)).astype(float)
    centres = (100 + random.normal(size=(_K, _D))).astype(np.float32)
    centres[5] = centres[4]
    groups = np.repeat(np.array([0, 2, 3, 4, 7], np.int32), [1, 18, 2, 9, 7])
    rows = random.permutation(len(points))[: len(groups)].astype(np.int32)
    lists = ((np.arange(_K)[:, None] + np.arange(_LENGTH)) % _K).astype(np.int32)
    mass = np.full(_K, 9.0)
    mass[0] = weights[rows[0]]
    mass[8] = 0
    listed = lists[groups]
    distances = np.square(points[rows, None].astype(float) - centres[listed]).sum(axis=2)
    with np.errstate(divide="ignore"):
        signs = np.where(np.arange(_LENGTH) > 0, 1, -1)
        factors = mass[listed] / (mass[listed] + signs * weights[rows, None])
    factors[0, 0] = 0
    factors[listed == 8] = np.inf

    to_device = backend.to_device
    primitives = backend.primitives(TRAINING)
    given = GroupedRows(to_device(rows), to_device(groups)), to_device(centres), to_device(lists)
    assert_allclose(on_host(primitives.distances(to_device(points), *given)), distances, rtol=1e-6)
    for sizes, expected in ((None, distances), (to_device(mass), distances * factors)):
        labels, scores = primitives.two_best(to_device(points), to_device(weights), *given, sizes)
        ranking = expected.argsort(axis=1, kind="stable")[:, :2]
        assert_array_equal(on_host(labels).T, np.take_along_axis(listed, ranking, axis=1))
        assert_allclose(on_host(scores).T, np.take_along_axis(expected, ranking, axis=1), rtol=1e-6)


def check_clusters(backend: Backend, variant: Variant) -> None:
    """Four clusters: of two groups, of copies, with no rows, and with a small far group."""
    random = np.random.default_rng(0)
    sizes = [150, 3, 0, 40]
    labels = np.repeat(np.arange(4), sizes)
    n = len(labels)
    parting = np.r_[np.arange(150) % 3 == 0, np.zeros(41, bool), True, True]
    points = (100 + random.normal(size=(n, 131)) + 3 * parting[:, None]).astype(np.float32)
    points[labels == 1] = points[150]
    weights = random.integers(1, 4, n).astype(float)
    members = (labels == np.arange(4)[:, None]) * weights

    xp = backend.xp
    to_device = backend.to_device
    primitives = backend.primitives(TRAINING)
    clusters = ClusterTotals(
        sizes=xp.zeros(4, np.int32),
        mass=xp.zeros(4),
        sums=xp.zeros((4, 131)),
        centres=xp.ones((4, 131), np.float32),
    )
    rows = xp.arange(n, dtype=np.int32)
    starts = to_device(np.cumsum([0, *sizes]).astype(np.int32))
    primitives.move_rows(to_device(points), rows, to_device(weights), starts, False, clusters)
    means = members @ points / np.maximum(members.sum(axis=1, keepdims=True), 1)
    means[2] = 1
    assert_array_equal(on_host(clusters.sizes), sizes)
    assert_array_equal(on_host(clusters.mass), members.sum(axis=1))
    assert_allclose(on_host(clusters.centres), means, rtol=1e-6)

    parents = xp.arange(4, dtype=np.int32)
    gains, sides = primitives.split(to_device(points), to_device(weights), rows, starts, parents, clusters)
    assert_array_equal(on_host(sides), parting)
    halves = np.stack([members * parting, members * ~parting])
    mass = halves.sum(axis=2)
    shifts = halves @ points / np.maximum(mass, 1)[:, :, None] - means
    assert_allclose(on_host(gains), (mass * np.square(shifts).sum(axis=2)).sum(axis=0), rtol=1e-4, atol=1e-9)

    # One row leaves the first cluster, and all leave the second.
    leaving = np.array([7, 150, 151, 152], np.int32)
    starts = to_device(np.array([0, 1, 4, 4, 4], np.int32))
    primitives.move_rows(
        to_device(points), to_device(leaving), to_device(-weights[leaving]), starts, True, clusters
    )
    members[:, leaving] = 0
    sums = members @ points
    means[0] = sums[0] / np.linalg.norm(sums[0])
    assert_array_equal(on_host(clusters.sizes), [149, 0, 0, 40])
    assert_allclose(on_host(clusters.sums), sums, rtol=1e-13)
    assert_allclose(on_host(clusters.centres), means, rtol=1e-6)
