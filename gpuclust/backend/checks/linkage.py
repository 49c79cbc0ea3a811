"""Merging and splitting clusters, against their definitions."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from gpuclust.backend.checks.pair_cases import pair_case
from gpuclust.backend.checks.variant import Variant
from gpuclust.backend.families.linkage import LINKAGE, Means, Merges, Rule
from gpuclust.backend.protocol import Backend

# Of 150 rows, the last 30 join the first 30, which leaves 120 clusters.
_SLOTS = np.arange(120, dtype=np.int32)
_MERGES = Merges(kept=_SLOTS[:30], gone=_SLOTS[:30] + 120, values=np.zeros(30))
_MEMBERS = np.eye(120, 150) + np.eye(120, 150, 120)
_SIZES = _MEMBERS.sum(axis=1)
_SHARES = _MEMBERS / _SIZES[:, None]
# Two runs of rows to split.
_ROWS = np.arange(300, dtype=np.int32)
_ENDS = np.array([30, 300], np.int32)


def _squares(X: np.ndarray) -> np.ndarray:
    return np.square(X[:, None] - X).sum(axis=2)


def _expect_nearest(found: tuple[np.ndarray, np.ndarray], values: np.ndarray) -> None:
    """`found` is each row's least of `values` off the diagonal, which is overwritten."""
    np.fill_diagonal(values, np.inf)
    assert_array_equal(found[0], values.argmin(axis=1))
    assert_allclose(found[1], values.min(axis=1), 1e-11)


def check_means(backend: Backend, variant: Variant) -> None:
    """Ward's values between means, after some merges."""
    xp = backend.xp
    X = np.random.default_rng(0).normal(size=(150, 5))
    start = Means(
        anchors=backend.to_device(X),
        offsets=xp.zeros(X.shape),
        sizes=xp.ones(150),
        origin=xp.zeros(5),
        scale=4.0,
    )
    means = backend.primitives(LINKAGE).means(start, Rule.WARD)
    means.merge(_MERGES)
    _expect_nearest(means.nearest(_SLOTS), _squares(_SHARES @ X) * 2 / (1 / _SIZES + 1 / _SIZES[:, None]))


def check_matrix(backend: Backend, variant: Variant) -> None:
    """The clusters move to other slots after the merges, so that the matrix closes its gaps."""
    squares = _squares(np.random.default_rng(0).normal(size=(150, 5)))
    averages = (_SHARES @ squares @ _SHARES.T)[::-1, ::-1]
    matrix = backend.primitives(LINKAGE).matrix(
        backend.to_device(squares[::-1, ::-1].copy()), np.ones(150), Rule.AVERAGE
    )
    matrix.merge(_MERGES._replace(kept=149 - _MERGES.kept, gone=149 - _MERGES.gone))
    matrix = matrix.subset(_SLOTS + 30)
    _expect_nearest(matrix.nearest(_SLOTS), averages)
    (kept,), (gone,), (value,) = matrix.chain(1)
    assert_allclose([averages[kept].min(), averages[gone].min(), averages[kept, gone]], value, 1e-11)


def _splinter_group(distances: np.ndarray) -> np.ndarray:
    """DIANA: the row that is most drawn to the group joins it, while any is."""
    totals = distances.sum(axis=1)
    moved = np.arange(len(totals)) == totals.argmax()
    while (staying := np.count_nonzero(~moved)) > 1:
        to_group = distances @ moved
        gains = np.where(moved, 0, (totals - to_group) / (staying - 1) - to_group / moved.sum())
        if gains.max() <= 0:
            break
        moved[gains.argmax()] = True
    return moved


def check_splinter(backend: Backend, variant: Variant) -> None:
    case = pair_case(variant, len(_ROWS))
    sides, diameters = backend.primitives(LINKAGE).splinter(case.walker(backend), _ROWS, _ENDS)
    assert_array_equal(sides, case.minority)
    assert_allclose(diameters, [case.distances[:30, :30].max(), case.distances[30:, 30:].max()], 1e-11)
    if variant.formula not in ("MISMATCH", "JACCARD"):  # whose ties would leave the choice to rounding
        alike = _ROWS[~case.minority]  # with no gap between groups to hide a small error
        sides, _ = backend.primitives(LINKAGE).splinter(
            case.walker(backend), alike, np.array([len(alike)], np.int32)
        )
        assert_array_equal(sides, _splinter_group(case.distances[np.ix_(alike, alike)]))


def check_bisect(backend: Backend, variant: Variant) -> None:
    case = pair_case(variant, len(_ROWS))
    sides, squares = backend.primitives(LINKAGE).bisect(backend.to_device(case.X), _ROWS, _ENDS)
    assert_array_equal(sides, case.minority)
    expected = [len(run) * run.var(axis=0).sum() for run in np.split(case.X.astype(float), _ENDS[:1])]
    assert_allclose(squares, expected, 1e-11)
