"""Merging and splitting clusters, against their definitions."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from gpuclust.backend.families.linkage import LINKAGE, Means, Merges, Rule
from gpuclust.backend.families.pairs import PAIRS, Finish, Measure, PairFormula
from gpuclust.backend.protocol import Backend


def _squares(X: np.ndarray) -> np.ndarray:
    return np.square(X[:, None] - X).sum(axis=2)


def _expect_nearest(found: tuple[np.ndarray, np.ndarray], values: np.ndarray) -> None:
    np.fill_diagonal(values, np.inf)
    assert_array_equal(found[0], values.argmin(axis=1))
    assert_allclose(found[1], values.min(axis=1), 1e-11)


def check_linkage_merges(backend: Backend) -> None:
    """Slots 0 to 29 are joined by 120 to 149."""
    X = np.random.default_rng(0).normal(size=(150, 5))
    primitives = backend.primitives(LINKAGE)
    to = backend.to_device
    slots, shares = np.arange(120, dtype=np.int32), np.eye(120, 150) + np.eye(120, 150, 120)
    merges, sizes = Merges(slots[:30], slots[:30] + 120, np.zeros(30)), shares.sum(axis=1)
    shares /= sizes[:, None]

    means = primitives.means(Means(to(X), to(X * 0), to(np.ones(150)), to(np.zeros(5)), 4.0), Rule.WARD)
    means.merge(merges)
    _expect_nearest(means.nearest(slots), _squares(shares @ X) * 2 / (1 / sizes + 1 / sizes[:, None]))

    matrix = primitives.matrix(to(_squares(X)), np.ones(150), Rule.AVERAGE)
    averages = shares @ _squares(X) @ shares.T
    matrix.merge(merges)
    matrix = matrix.subset(slots)
    _expect_nearest(matrix.nearest(slots), averages)
    kept, gone, values = matrix.chain(1)
    assert_allclose(
        [averages[kept].min(), averages[gone].min(), averages[kept[0], gone[0]]], values[0], 1e-11
    )


def check_linkage_splits(backend: Backend) -> None:
    """Each of two runs holds two far-apart groups."""
    random = np.random.default_rng(0)
    rows = np.arange(330, dtype=np.int32)
    ends = np.array([30, 330], np.int32)
    groups = rows % 7 == 3
    X = random.normal(size=(330, 3)) + 50 * groups[:, None]
    primitives, values = backend.primitives(LINKAGE), backend.to_device(X)
    walker = backend.primitives(PAIRS).walker(Measure(PairFormula.SQUARES, Finish.ROOT), values, None)
    sides, diameters = primitives.splinter(walker, rows, ends)
    assert_array_equal(sides, groups)
    assert_allclose(diameters**2, [_squares(part).max() for part in (X[:30], X[30:])], 1e-12)
    sides, squares = primitives.bisect(values, rows, ends)
    assert_array_equal(sides, groups)
    assert_allclose(squares, [len(part) * part.var(axis=0).sum() for part in (X[:30], X[30:])], 1e-12)
