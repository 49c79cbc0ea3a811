"""The kernels beside float64 NumPy, on shapes that end within every kind of tile."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gpuclust.backend.checks.mixture import compare
from gpuclust.backend.families.mixture import MIXTURE, Components, Request
from gpuclust.backend.protocol import Rows, on_host

SHAPES = [(1, 1, 1), (65, 2, 3), (1100, 7, 9), (257, 16, 33), (130, 17, 2), (70, 131, 2)]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_sweeps_equal_the_definition(backend, shape, full, dtype):
    compare(backend, *shape, full, dtype)


@pytest.mark.parametrize("full", [False, True])
def test_sums_carry_over_from_chunk_to_chunk(backend, full, monkeypatch):
    if backend.name == "cpu":
        monkeypatch.setattr("gpuclust.backend.cpu.mixture._CYCLES_IN_A_ROUND", 1)
        monkeypatch.setattr("gpuclust.backend.cpu.mixture._MOST_SEGMENTS", 1)
    else:
        monkeypatch.setattr("gpuclust.backend.cuda.mixture._MOST_WORK", 30_000)
    compare(backend, 4500, 5, 3, full, np.float32)


@pytest.mark.parametrize(("dtype", "least"), [(np.float32, -79), (np.float64, -699)])
def test_responsibilities_keep_their_relative_precision_down_to_the_smallest(backend, dtype, least):
    offsets = np.linspace(0, least, 200).astype(dtype).astype(float)
    components, shares = (
        Components(np.zeros((200, 1)), np.ones((200, 1)), offsets),
        backend.xp.empty((1, 200), dtype),
    )
    backend.primitives(MIXTURE).posterior(Rows(backend.xp.zeros((1, 1, 1), dtype)), components, shares)
    assert_allclose(on_host(shares)[0], np.exp(offsets) / np.exp(offsets).sum(), rtol=8 * np.finfo(dtype).eps)


def test_rows_below_a_components_floor_are_left_out(backend):
    components = Components(np.zeros((3, 1)), np.ones((3, 1)), np.array([0.0, -20, -20]))
    request = Request(np.zeros((3, 1)), np.array([-10.0, -10, -30]), False)
    found = backend.primitives(MIXTURE).moments(Rows(backend.xp.ones((1, 100, 1))), components, request)
    assert_allclose(found.mass, [100, 0, 100 * np.exp(-20)], rtol=1e-7)
