"""Shortlists, their distances, and sums by label. Small whole numbers make float32 exact, and give ties."""

import numpy as np
from numpy.testing import assert_array_equal

from gpuclust.backend.checks.variant import Variant
from gpuclust.backend.families.kmeans import FixedPointFormat
from gpuclust.backend.families.shortlists import LISTED, SHORTLISTS
from gpuclust.backend.protocol import Backend, Normalization, Rows, on_host


def check_shortlists(backend: Backend, variant: Variant) -> None:
    _check_case(backend, variant, n=301, d=37, k=21, scaled=False)
    _check_case(backend, variant, n=70, d=3, k=43, scaled=True)


def _check_case(backend: Backend, variant: Variant, n: int, d: int, k: int, scaled: bool) -> None:
    random = np.random.default_rng(0)
    put = backend.to_device
    X = random.integers(-4, 5, (n, d)).astype(variant.dtype)
    factors = random.integers(1, 4, n).astype(float) if scaled else np.ones(n)
    origin = random.integers(-2, 3, (1, d)).astype(float)
    centres = random.integers(-8, 9, (k, d)).astype(np.float32)
    bias = random.integers(-50, 50, k).astype(np.float32)
    rows = Rows(put(X[None]), factors=put(factors[None]) if scaled else None)
    normalization = Normalization(put(origin), put(np.array([2.0])))
    points = X * factors[:, None]
    normalized = (points - origin) * 2
    primitives = backend.primitives(SHORTLISTS)

    choices, last_scores = primitives.lowest_scores(rows, normalization, put(centres), put(bias))
    scores = normalized @ centres.T + bias
    expected = np.argsort(scores, axis=1, kind="stable")[:, :LISTED]
    assert_array_equal(on_host(choices), expected)
    assert_array_equal(on_host(last_scores), np.sort(scores, axis=1)[:, LISTED - 1])

    squares = primitives.listed_squares(rows, normalization, put(centres), choices)
    assert_array_equal(on_host(squares), np.square(normalized[:, None] - centres[expected]).sum(axis=2))

    sums = primitives.label_sums(rows, FixedPointFormat(put(np.ones((1, 2))), bits=20, limbs=1), k)
    terms = np.column_stack([points, np.ones(n)])
    for labels in (expected[:, 0], np.where(np.arange(n) % 3, expected[:, 0], expected[:, 1])):
        found = on_host(sums.update(put(labels[None].astype(np.int32))))
        assert_array_equal(found[0, :, 0].sum(axis=0), np.eye(k)[labels].T @ terms)
