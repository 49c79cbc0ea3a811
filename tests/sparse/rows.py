"""Sparse test rows, and their distances by float64 brute force."""

import numpy as np
from scipy.sparse import csr_array


def scattered(seed, n, d, each, dtype=np.float64, signed=False):
    random = np.random.default_rng(seed)
    values = random.normal(size=(n, d)) if signed else random.random((n, d))
    return csr_array((values * (random.random((n, d)) < each / d)).astype(dtype))


def documents(seed, n, d, k, each, dtype=np.float64):
    """Unit rows that draw most of their terms from one of k topics, and those topics."""
    random = np.random.default_rng(seed)
    topics, X = np.arange(n) % k, np.zeros((n, d))
    own = topics[:, None] * (d // k) + random.integers(d // k, size=(n, each))
    terms = np.where(random.random((n, each)) < 0.8, own, random.integers(d, size=(n, each)))
    X[np.arange(n)[:, None], terms] = 0.5 + random.random((n, each))
    return csr_array((X / np.linalg.norm(X, axis=1, keepdims=True)).astype(dtype)), topics


def awkward(name, n=60, d=40):
    X = scattered(1, n, d, 4, signed=True).toarray()
    if name == "far":
        X[:, 3] = 1_760_000_000 + np.arange(n) % 7
    elif name == "copies":
        X = X[np.arange(n) % 9] * (1 + 1e-12 * (np.arange(n) % 4 == 0))[:, None]
    elif name == "ones":
        X = 1.0 * (X > 0)
    elif name == "outlier":
        X[5, 7], X[11] = 1e100, X[11] * 1e-60
    elif name == "small":
        X *= 1e-100
    elif name == "gaps":
        X[::3] = 0
    return csr_array(X)


AWKWARD = "far", "copies", "ones", "outlier", "small", "gaps"


def dense(X):
    return np.asarray(X.toarray() if hasattr(X, "toarray") else X, np.float64)


def squares(X, Y):
    """The reference formula: from left to right, over every column."""
    X = dense(X)
    return np.stack([np.cumsum(np.square(X - y), axis=1)[:, -1] for y in dense(Y)], axis=1)


def distances(X, Y, metric):
    if metric != "cosine":
        found = squares(X, X if Y is None else Y)
        return np.sqrt(found) if metric == "euclidean" else found
    left, right = (
        rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-300)
        for rows in (dense(X), dense(X if Y is None else Y))
    )
    found = np.where(left.any(axis=1)[:, None] & right.any(axis=1), squares(left, right) / 2, 1)
    return found * (1 - np.eye(len(left))) if Y is None else found
