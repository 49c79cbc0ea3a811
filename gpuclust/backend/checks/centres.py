"""The primitives of k-means."""

import copy

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from gpuclust.backend.protocol import Backend, Formula, Frame, Grid, Progress, Rows, on_host

_N, _D, _K = 301, 37, 19


def _case(backend: Backend) -> tuple[np.ndarray, np.ndarray, np.ndarray, Rows]:
    """Rows far from the origin, whole weights, centres, and the rows on the device."""
    random = np.random.default_rng(0)
    X = (1000 + random.normal(size=(_N, _D))).astype(np.float32)
    weights, centres = random.integers(1, 4, _N).astype(float), X[:_K] + random.normal(size=(_K, _D)) / 10
    return X, weights, centres, Rows(backend.to_device(X[None]), backend.to_device(weights[None]))


def _reference(X: np.ndarray, centres: np.ndarray, formula: Formula) -> np.ndarray:
    gaps = X[:, None].astype(float) - centres
    return np.cumsum(gaps * gaps if formula == Formula.SQUARES else abs(gaps), axis=2)[:, :, -1]


def check_magnitudes(backend: Backend) -> None:
    X, _, _, rows = _case(backend)
    assert_array_equal(backend.magnitudes(rows.values), [[X.max(), X.min()]])


def check_moments(backend: Backend) -> None:
    X, weights, centres, rows = _case(backend)
    gaps = X - centres[0]
    expected = [*weights @ gaps, weights @ np.square(gaps).sum(axis=1), weights.sum()]
    assert_allclose(backend.moments(rows, backend.to_device(centres[:1]))[0], expected, rtol=1e-10)


def check_tracker_and_recentre(backend: Backend) -> None:
    X, weights, start, rows = _case(backend)
    to, xp = backend.to_device, backend.xp
    frame, grid = Frame(to(X[:1].astype(float)), xp.ones(1)), Grid(to(np.array([[2.0**-10, 2.0**48]])), 50, 2)
    eager = copy.copy(backend)
    vars(eager)["least_screened_work"] = 0  # so that a GPU takes its tensor-core path too
    for path, formula in ((backend, Formula.SQUARES), (eager, Formula.SQUARES), (backend, Formula.ABSOLUTE)):
        tracker, centres = path.tracker(rows, frame, grid, 1, _K, formula), to(start[None].copy())
        counters, floats = (xp.zeros(1, np.int32) for _ in range(2)), (xp.zeros(1) for _ in range(2))
        progress = Progress._make([*counters, *floats, xp.zeros((1, _K)), centres.copy()])
        for _ in range(3):
            labels = _reference(X, on_host(centres)[0], formula).argmin(axis=1)
            tracker.assign(centres, progress.stage)
            assert_array_equal(on_host(tracker.labels)[0], labels)
            path.recentre(tracker.sums, grid, None, False, 100, centres, progress)
            members = (labels == np.arange(_K)[:, None]) * weights
            assert_allclose(on_host(centres)[0], members @ X / members.sum(axis=1, keepdims=True), rtol=1e-14)


def check_medians(backend: Backend) -> None:
    X, weights, _, rows = _case(backend)
    labels, counts = np.arange(_N, dtype=np.int32) % _K, weights.astype(np.int64)
    arguments = (
        backend.to_device(array[None])
        for array in (X.T.argsort().astype(np.int32), counts, labels, np.zeros((), np.int32))
    )
    order, whole, on_device, stage = arguments
    found = backend.medians(rows.values, order, whole, on_device, stage, _K)
    expected = [
        np.median(X[labels == c].repeat(counts[labels == c], axis=0).astype(float), axis=0) for c in range(_K)
    ]
    assert_array_equal(on_host(found)[0], expected)


def check_distances_to_centres(backend: Backend) -> None:
    X, weights, centres, rows = _case(backend)
    for formula in Formula:
        expected, given = _reference(X, centres, formula), backend.to_device(centres[None])
        labels, distances = backend.two_nearest(rows, given, formula)
        assert_array_equal(on_host(labels)[:, 0].T, expected.argsort(axis=1)[:, :2])
        assert_array_equal(on_host(distances)[:, 0].T, np.sort(expected, axis=1)[:, :2])
        own, total = backend.own_distances(rows, given, labels[0], formula)
        assert_array_equal(on_host(own)[0], expected.min(axis=1))
        assert_allclose(total, [weights @ expected.min(axis=1)], rtol=1e-12)
        matrix = backend.centre_distances(rows, given, formula, True, 0.5)
        assert_allclose(on_host(matrix), np.sqrt(expected) / 2, rtol=1e-6)


def check_seed(backend: Backend) -> None:
    X, weights, _, rows = _case(backend)
    draws, table = np.random.default_rng(1).random((_K, 9)), _reference(X, X, Formula.SQUARES)
    expected = [7]
    for uniforms in draws[:-1]:
        closest = table[expected].min(axis=0)
        ends = np.cumsum(weights * closest)
        candidates = np.searchsorted(ends, uniforms * ends[-1], side="right")
        expected.append(candidates[(np.minimum(table[candidates], closest) @ weights).argmin()])
    first, scale = backend.to_device(np.array([7], np.int32)), backend.xp.ones(1)
    found = backend.seed(rows, scale, first, backend.to_device(draws[None]), Formula.SQUARES)
    assert_array_equal(on_host(found)[0], expected)
