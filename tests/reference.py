"""Float64 brute force: what every backend must agree with."""

import numpy as np


def formula(X, centres, absolute=False):
    """(n, k) sums of squared or absolute differences, added left to right in float64."""
    X, centres = np.asarray(X, np.float64), np.asarray(centres, np.float64)
    total = np.zeros((len(X), len(centres)))
    for j in range(X.shape[1]):
        gap = X[:, j, None] - centres[None, :, j]
        total += np.abs(gap) if absolute else gap * gap
    return total


def unit_rows(X):
    """Each row times the reciprocal of its length. A zero row stays zero."""
    X = np.asarray(X, np.float64)
    X = np.ldexp(X, -np.frexp(np.abs(X).max(axis=1, keepdims=True))[1])  # exact, and squares stay in range
    lengths = np.sqrt(formula(X, np.zeros((1, X.shape[1]))))
    return X * np.divide(1, lengths, out=np.zeros_like(lengths), where=lengths > 0)


def costs(X, centres, metric="euclidean"):
    """(n, k) shares of k-means' inertia. For cosine the centres must have unit length."""
    if metric != "cosine":
        return formula(X, centres, absolute=metric == "manhattan")
    return np.where(np.any(X, axis=1, keepdims=True), formula(unit_rows(X), centres) / 2, 1.0)


def nearest(X, centres, metric="euclidean"):
    """Each row's nearest centre, the lowest among equals, and its cost."""
    table = costs(X, centres, metric)
    return table.argmin(axis=1), table.min(axis=1)


def weighted_median(values, weights):
    """The middle of the interval of points that minimise the weighted sum of distances to `values`."""
    order = np.argsort(values)
    values, below = np.asarray(values, np.float64)[order], np.cumsum(np.asarray(weights)[order])
    half = below[-1] / 2
    return (values[np.argmax(below >= half)] + values[np.argmax(below > half)]) / 2
