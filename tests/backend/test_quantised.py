"""The CPU's 8-bit product, and the k-means screen on it."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from gpuclust.backend.cpu import quantised
from gpuclust.backend.cpu.byte_lanes import HAS_BYTE_PRODUCTS
from gpuclust.backend.cpu.cpu import Cpu
from gpuclust.backend.cpu.kmeans import byte_screen, tracker
from gpuclust.backend.cpu.kmeans.primitives import Primitives
from gpuclust.backend.cpu.lanes import FEATURES
from gpuclust.backend.protocol import Formula, Normalization, Rows
from tests import reference
from tests.backend.quantised_support import KINDS, check_product

pytestmark = pytest.mark.skipif(not HAS_BYTE_PRODUCTS, reason="needs AVX2")

_AVX2 = "sse2 sse3 ssse3 sse4.1 sse4.2 avx avx2 fma"


def test_products_are_exact_and_errors_bound_the_distances():
    check_product()


@pytest.mark.parametrize(
    ("features", "expected"),
    [(_AVX2, "90 16"), (f"{_AVX2} avxvnni", "127 16"), (f"{_AVX2} avx512f avx512bw avx512vl", "90 64")],
    ids=["AVX2", "AVX-VNNI", "AVX-512"],
)
def test_so_they_are_on_older_processors(features, expected):
    if not FEATURES.issuperset(features.split()):
        pytest.skip("this processor lacks the instructions")
    held = {
        "NUMBA_CPU_NAME": "x86-64",
        "NUMBA_CPU_FEATURES": ",".join(f"+{name}" for name in features.split()),
    }
    command = [sys.executable, "-m", "tests.backend.quantised_support"]
    done = subprocess.run(
        command, env=os.environ | held, cwd=Path(__file__).parents[2], capture_output=True, text=True
    )
    assert done.stdout.strip() == expected, done.stderr


def test_rows_that_cannot_be_rounded_have_infinite_errors():
    values = np.ones((4, 64), np.float32)
    values[1:, 5] = np.nan, np.inf, 1e30
    rows = quantised.quantise_rows(1, values, None, np.zeros(64), 1.0)
    assert np.isinf(rows.errors).tolist() == [False, True, True, True]
    assert np.isfinite(rows.steps).all() and np.isfinite(rows.squares).all()


@pytest.fixture
def any_size(monkeypatch):
    monkeypatch.setattr(tracker, "worth_screening", lambda n, d, k: True)
    monkeypatch.setattr(tracker, "enough_centres", lambda count, d: count >= 32)


def new_tracker(rows, b, k):
    d = rows.values.shape[2]
    normalization = Normalization(np.full((1, d), 0.25), np.array([4.0]))
    return tracker.CpuTracker(2, rows, normalization, None, b, k, Formula.SQUARES)


@pytest.mark.parametrize("scaled", [False, True], ids=["plain", "with factors"])
@pytest.mark.parametrize("kind", KINDS)
def test_labels_and_bounds_hold_as_centres_move(any_size, kind, scaled):
    random = np.random.default_rng(0)
    n, d, k = 333, 83, 401
    values = KINDS[kind](random, n + 2 * k, d).astype(np.float32)
    centres = values[n:].astype(float).reshape(2, k, d)
    factors = random.choice([1, 1 / 3], (1, n)) if scaled else None
    X = values[:n] * factors.T if scaled else values[:n]
    followed = new_tracker(Rows(values[None, :n], None, factors), 2, k)
    for moved in (k // 8, k // 3, 0):
        followed.assign(centres, np.zeros(2, np.int32))
        for problem in range(2):
            squares = reference.formula(X, centres[problem])
            np.testing.assert_array_equal(followed.labels[problem], squares.argmin(axis=1))
            own, other = 4 * np.sqrt(np.sort(squares, axis=1)[:, :2].T)
            upper, lower = (bound[problem] for bound in followed._bounds)
            assert not (own > upper).any() and not (lower > other).any()
        some = random.permutation(k)[:moved]
        centres[:, some] = (centres[:, some] + X[:moved]) / 2


@pytest.mark.parametrize(
    ("kind", "least", "most"), [("blobs", 1, 1), ("outliers", 0.95, 1), ("tight and far apart", 0, 0)]
)
def test_the_screen_settles_ordinary_rows_and_gives_way_on_others(any_size, kind, least, most):
    """The float32 screen is given no centres but the first, so only rows that 8 bits settle can be right."""
    values = KINDS[kind](np.random.default_rng(0), 800, 96).astype(np.float32)
    X = values[:500]
    centres = values[None, 500:].astype(float)
    followed = new_tracker(Rows(X[None]), 1, 300)
    prepare = followed._prepare

    def sabotage(centres, stage):
        prepare(centres, stage)
        followed._packed.bias[0, 1:] = np.inf

    followed._prepare = sabotage
    followed.assign(centres, np.zeros(1, np.int32))
    expected, _ = reference.nearest(X, centres[0])
    assert least <= np.mean((followed.labels[0] == expected)[expected > 0]) <= most


def test_only_large_jobs_on_wide_rows_take_the_screen():
    assert byte_screen.worth_screening(n=2048, d=384, k=256)
    for n, d, k in [(10**7, 32, 4096), (10**7, 768, 16), (1000, 128, 256), (10, 768, 65536)]:
        assert not byte_screen.worth_screening(n, d, k)


def test_the_declared_memory_covers_the_rounded_centres(any_size):
    n, d, k = 100, 65, 600
    followed = new_tracker(Rows(np.zeros((1, n, d), np.float32)), 1, k)
    held = [followed.labels, followed._previous, *followed._bounds, *followed._packed, *followed._quantised]
    declared = Primitives(Cpu(2)).tracker_bytes(n, d, k, 0)
    assert sum(array.nbytes for array in held) == pytest.approx(declared, rel=0.02)
