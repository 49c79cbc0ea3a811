"""The walk over pairs, under one formula. The tests cover the other formulas."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from gpuclust.backend.families.pairs import PAIRS, Finish, Leeway, Measure, PairFormula
from gpuclust.backend.protocol import Backend, Frame, on_host


def check_pair_walk(backend: Backend) -> None:
    random, to = np.random.default_rng(0), backend.to_device
    X, weights = (1000 + random.normal(size=(301, 35))).astype(np.float32), random.random(301)
    order = random.permutation(301).astype(np.int32)
    expected = np.sqrt(np.cumsum(np.square(X[order, None].astype(float) - X[order]), axis=2)[:, :, -1])
    rows, ends = to(order), to(np.array([20, 301], np.int32))
    tiles = to(np.array([[0, 20, 0], [20, 256, 1], [276, 25, 1]], np.int32))
    quick = Leeway(True, Frame(to(X[:1].astype(float)), backend.xp.ones(1)), 2.0**40)
    for leeway, tolerance in ((None, 1e-14), (quick, 1e-5)):
        walker = backend.primitives(PAIRS).walker(
            Measure(PairFormula.SQUARES, Finish.ROOT), to(X), None, leeway
        )
        assert_allclose(
            on_host(walker.matrix(rows, rows, np.dtype(float))), expected, tolerance if leeway else 0
        )
        places, distances = walker.nearest(rows, rows, 3)
        assert_array_equal(on_host(places), expected.argsort(axis=1)[:, :3])
        assert_allclose(on_host(distances), np.sort(expected, axis=1)[:, :3], tolerance)
        sums = walker.label_sums(rows, rows, ends, to(weights))
        assert_allclose(on_host(sums), np.add.reduceat(expected * weights, [0, 20], axis=1), tolerance)
        sums = walker.mutual_label_sums(rows, tiles, 2)
        assert_allclose(on_host(sums), np.add.reduceat(expected, [0, 20], axis=1), tolerance)
