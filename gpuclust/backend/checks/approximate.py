"""Rounded rows, their lists of keys, and true distances."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from gpuclust.backend.checks.variant import Variant
from gpuclust.backend.families.approximate import (
    APPROXIMATE,
    FRESH,
    NO_KEY,
    NO_LINK,
    Codes,
    Groups,
    Hops,
    ScaledRows,
)
from gpuclust.backend.protocol import Backend, on_host

_COLUMNS = 150  # more than one stage of a tile, and no whole number of words


def check_rows(backend: Backend, variant: Variant) -> None:
    random = np.random.default_rng(0)
    X = random.normal(3, size=(7, _COLUMNS)).astype(variant.dtype)
    X[5] = X[2]
    factors = np.array([1, 2, 0.7, 3, 1e30, 0.7, 1.5])
    points = X * factors[:, None]
    origin = random.normal(size=_COLUMNS)
    rows = ScaledRows(backend.to_device(X), backend.to_device(factors))
    primitives = backend.primitives(APPROXIMATE)

    found = Codes(*map(on_host, primitives.quantise(rows, backend.to_device(origin), 0.25)))
    assert_array_equal(found.errors == np.inf, factors > 1e20)
    usable = found.take(factors < 1e20)
    rounded = _rounded(usable)
    assert_array_equal(rounded[:, _COLUMNS:], 0)
    assert_allclose(usable.squares, np.square(rounded).sum(axis=1), rtol=1e-5)
    residuals = np.linalg.norm(rounded[:, :_COLUMNS] - (points[factors < 1e20] - origin) * 0.25, axis=1)
    assert_allclose(usable.errors, residuals, rtol=0.2)
    assert (residuals < 0.01 * np.sqrt(usable.squares)).all()

    ids = random.integers(-1, 7, (7, 35), dtype=np.int32)
    order = random.permutation(7).astype(np.int32)
    nearest, squares = primitives.measure(rows, rows, backend.to_device(order), backend.to_device(ids), 34)
    expected = np.where(ids < 0, np.inf, np.square(points[:, None] - points[ids]).sum(axis=2))
    assert_allclose(on_host(squares), np.sort(expected)[:, :34], rtol=1e-12)
    ranked = np.take_along_axis(ids, np.lexsort((ids, expected)), axis=1)[:, :34]
    assert_array_equal(on_host(nearest)[factors < 1e20], ranked[factors < 1e20])


def check_lists(backend: Backend, variant: Variant) -> None:
    """Small whole numbers make every distance exact, so the keys are known to the bit."""
    random = np.random.default_rng(0)
    n = 75
    points = random.integers(-4, 5, (n, _COLUMNS)).astype(np.float32)
    points[:, 0] = _largest_code(backend) * random.choice([-1, 1], n)
    points[::3] *= 2
    primitives = backend.primitives(APPROXIMATE)
    rows = primitives.quantise(ScaledRows(backend.to_device(points), None), backend.xp.zeros(_COLUMNS), 1.0)
    rows = rows._replace(  # without the rounding of the step itself
        steps=backend.xp.rint(rows.steps), squares=backend.to_device(np.square(points).sum(axis=1))
    )
    squares = np.square(points[:, None] - points).sum(axis=2)
    every_key = squares.view(np.int32).astype(np.int64) << 32 | np.arange(n) << 1 | FRESH

    members = np.split(random.permutation(n), [68, 68, 73])
    means = primitives.means(rows, _groups(backend, [members[0], members[2]]), _COLUMNS)
    assert_allclose(on_host(means), [points[members[at]].mean(axis=0) for at in (0, 2)], atol=1e-4)

    askers = np.split(random.permutation(n), [3, 5, 71])
    cell_of = np.empty(n, np.int32)
    probes = np.full((n, 2), -1, np.int32)
    for cell in range(len(members)):
        cell_of[members[cell]] = cell
        probes[askers[cell], 1] = cell
    is_offered = probes[:, 1:] == cell_of
    keys = backend.xp.full((n, 40), NO_KEY, np.int64)
    primitives.offer_cells(rows, rows, _groups(backend, askers), _groups(backend, members), keys)
    assert_array_equal(on_host(keys), _least(every_key, is_offered, 40))

    is_listed = every_key <= on_host(keys)[:, 7:8]
    is_listed &= is_offered
    expected = _least(every_key, is_listed.T & ~is_listed, 8)
    assert_array_equal(on_host(primitives.reverse_lists(keys, 8)), expected)

    order = np.concatenate([group[:2] for group in askers]).astype(np.int32)
    sources = random.integers(NO_LINK, 2 * n, (n, 3), dtype=np.int32)
    sources[order[0], 1] = NO_LINK
    links = np.full((n, 48), NO_LINK, np.int32)
    links[:, ::9] = random.integers(2 * n, size=(n, 6))
    for row in order:
        for source in sources[row][sources[row] != NO_LINK]:
            reached = np.append(links[source >> 1], source)
            is_offered[row, reached[(reached != NO_LINK) & ((reached | source) & FRESH > 0)] >> 1] = True
    hops = Hops(*map(backend.to_device, (sources, links, probes, cell_of)))
    assert 0 < primitives.descend(rows, rows, backend.to_device(order), hops, keys) <= 21 * len(order)
    assert_array_equal(on_host(keys), _least(every_key, is_offered, 40))


def _largest_code(backend: Backend) -> int:
    ones = ScaledRows(backend.xp.ones((1, _COLUMNS), np.float32), None)
    codes = backend.primitives(APPROXIMATE).quantise(ones, backend.xp.zeros(_COLUMNS), 1.0).codes
    return int(on_host(codes).view(np.int8).max())


def _rounded(rows: Codes) -> np.ndarray:
    return rows.codes.view(np.int8) * rows.steps[:, None].astype(np.float64)


def _groups(backend: Backend, groups: list[np.ndarray]) -> Groups:
    ids = np.concatenate(groups).astype(np.int32)
    bounds = np.cumsum([0, *map(len, groups)], dtype=np.int32)
    return Groups(ids=backend.to_device(ids), bounds=backend.to_device(bounds))


def _least(keys: np.ndarray, is_offered: np.ndarray, length: int) -> np.ndarray:
    return np.sort(np.where(is_offered, keys, NO_KEY))[:, :length]
