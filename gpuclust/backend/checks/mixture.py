"""The primitives of Gaussian mixtures."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp, softmax

from gpuclust.backend.checks.variant import Variant
from gpuclust.backend.families.mixture import MIXTURE, Components, Request
from gpuclust.backend.protocol import Backend, Rows, on_host


def compare(backend: Backend, n: int, d: int, k: int, full: bool, dtype: type, place: float = 1000) -> None:
    """Check the posterior and the moments of overlapping components around `place`."""
    random = np.random.default_rng(0)
    primitives = backend.primitives(MIXTURE)
    to = backend.to_device
    X: np.ndarray = (place + random.normal(size=(n, d))).astype(dtype)
    weights = random.random(n)
    roots = np.eye(d) + full * np.triu(random.normal(size=(k, d, d))) / d
    roots *= 1 + random.normal(size=(k, 1, d)).clip(-2, 2) / 10
    means = place + random.normal(size=(k, d)) / d**0.5
    offsets = -random.random(k)
    components = Components(
        means=means, roots=roots if full else np.einsum("cii->ci", roots), offsets=offsets
    )
    logs = offsets - np.square((X - means[:, None]) @ roots).sum(axis=2).T / 2
    rows = Rows(to(X[None]), to(weights[None]))
    tolerance = 1e-4 if dtype == np.float32 else 1e-11

    shares = backend.xp.empty((n, k), dtype)
    top, total, labels = map(on_host, primitives.posterior(rows, components, shares))
    assert_allclose(top + np.log(total), logsumexp(logs, axis=1), rtol=tolerance, atol=tolerance)
    assert_allclose(on_host(shares), softmax(logs, axis=1), atol=tolerance)
    # Rounding may settle a near tie either way.
    assert_allclose(logs[np.arange(n), labels], logs.max(axis=1), rtol=tolerance / 10, atol=tolerance / 10)

    request = Request(about=means[::-1].astype(dtype), floors=np.full(k, -30.0), full=full)
    gaps = X.astype(float) - request.about[:, None]
    for owners, expected, likelihood in (
        (components, softmax(logs, axis=1), logsumexp(logs, axis=1)),
        (to(labels), np.eye(k)[labels], np.zeros(n)),
    ):
        found = primitives.moments(rows, owners, request)
        counts = expected.T * weights
        second = (gaps * counts[:, :, None]).transpose(0, 2, 1) @ gaps
        slack = tolerance * n / k
        assert_allclose(found.mass, counts.sum(axis=1), atol=slack)
        assert_allclose(found.first, (gaps * counts[:, :, None]).sum(axis=1), atol=slack)
        assert_allclose(found.second, second if full else np.einsum("cii->ci", second), atol=slack)
        assert_allclose(found.likelihood, weights @ likelihood, rtol=tolerance)


def check_mixture(backend: Backend, variant: Variant) -> None:
    dtype = np.dtype(variant.dtype).type
    if variant.macros["FULL"] == "1":
        compare(backend, n=301, d=37, k=5, full=True, dtype=dtype)
        _compare_factors(backend)
        return
    for place in (1000, 2):  # near the origin, rows are whitened without an anchor
        compare(backend, n=301, d=37, k=35, full=False, dtype=dtype, place=place)


def _compare_factors(backend: Backend) -> None:
    rows = np.random.default_rng(0).normal(size=(3, 40, 19))
    matrices = rows.transpose(0, 2, 1) @ rows
    matrices[2, 7, 7] = -1
    roots = backend.primitives(MIXTURE).factorise(matrices)
    assert_allclose(roots[:2], np.linalg.inv(np.linalg.cholesky(matrices[:2])).transpose(0, 2, 1), atol=1e-12)
    assert_array_equal(np.isnan(roots.diagonal(0, 1, 2)).any(axis=1), [False, False, True])
