"""Magnitudes and moments."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from gpuclust.backend.checks.variant import Variant
from gpuclust.backend.families.statistics import STATISTICS
from gpuclust.backend.protocol import Backend, Rows


def check_statistics(backend: Backend, variant: Variant) -> None:
    random = np.random.default_rng(0)
    X = (random.normal(size=(301, 37)) - 1000).astype(variant.dtype)
    X[5, 7] = 0
    weights = random.random(301)
    origin = X[:1].astype(float)
    rows = Rows(backend.to_device(X[None]), backend.to_device(weights[None]))
    primitives = backend.primitives(STATISTICS)

    assert_array_equal(primitives.magnitudes(rows.values), [[-X.min(), -X[X != 0].max()]])
    gaps = X - origin
    expected = [*weights @ gaps, weights @ np.square(gaps).sum(axis=1), weights.sum()]
    assert_allclose(primitives.moments(rows, backend.to_device(origin))[0], expected, rtol=1e-10)
