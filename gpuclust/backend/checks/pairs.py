"""The walk over pairs of rows."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from gpuclust.backend.checks.pair_cases import pair_case
from gpuclust.backend.checks.variant import Variant
from gpuclust.backend.families.pairs import PairFormula
from gpuclust.backend.protocol import Backend, on_host

_N = 281
_ROUNDED_FREELY = PairFormula.POWER, PairFormula.KL, PairFormula.JENSEN  # libraries' powers and logs differ


def check_pairs(backend: Backend, variant: Variant) -> None:
    case = pair_case(variant, _N)
    walker = case.walker(backend, variant.single)
    random = np.random.default_rng(0)
    order = random.permutation(_N).astype(np.int32)
    weights = random.random(_N)
    expected = case.distances[np.ix_(order, order)]
    rows = backend.to_device(order)
    tolerance = 1e-5 if variant.single else 1e-11
    exact = not variant.single and case.measure.formula not in _ROUNDED_FREELY

    assert_allclose(on_host(walker.matrix(rows, rows, np.dtype(float))), expected, 0 if exact else tolerance)

    places, distances = map(on_host, walker.nearest(rows, rows, 3))
    assert_allclose(distances, np.sort(expected, axis=1)[:, :3], tolerance)
    assert_allclose(np.take_along_axis(expected, places, axis=1), distances, tolerance)
    if exact:
        assert_array_equal(places, expected.argsort(axis=1, kind="stable")[:, :3])

    ends = backend.to_device(np.array([20, _N], np.int32))
    sums = walker.label_sums(rows, rows, ends, backend.to_device(weights))
    assert_allclose(on_host(sums), np.add.reduceat(expected * weights, [0, 20], axis=1), tolerance)

    if case.measure.symmetric:
        tiles = backend.to_device(np.array([[0, 20, 0], [20, 256, 1], [276, _N - 276, 1]], np.int32))
        sums = walker.mutual_label_sums(rows, tiles, 2)
        assert_allclose(on_host(sums), np.add.reduceat(expected, [0, 20], axis=1), tolerance)
