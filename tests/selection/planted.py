"""Standardised tables with planted groups or none, spoilt in the ways that real ones are."""

from typing import NamedTuple

import numpy as np

from gpuclust.selection.association import unrelated_variables
from gpuclust.selection.levels import find_levels

SPOILS = ("none", "rounded", "ratings", "flag", "category", "far row", "copies")


class Planted(NamedTuple):
    X: np.ndarray
    groups: np.ndarray
    k: int
    spoils: tuple[str, ...]


def standardised(X):
    return (X - X.mean(axis=0)) / X.std(axis=0)


def one_hot(codes):
    """With a total variance of 1, as `TableEncoder` gives it."""
    columns = np.eye(codes.max() + 1)[codes]
    return columns / np.sqrt(columns.var(axis=0).sum())


def without_unrelated(X):
    """Unrelated columns do not count in the scores, but they would still pull at the centres."""
    unrelated = unrelated_variables(X, find_levels(X))
    return np.delete(X, [at for variable in unrelated for at in variable], axis=1)


def _centres(k, d, stream):
    """No two are nearer than 7 deviations, or than a third of the farthest two, so that k has one answer."""
    while True:
        centres = standardised(stream.uniform(size=(k, d)))
        gaps = np.linalg.norm(centres[:, None] - centres, axis=2)[np.triu_indices(k, 1)]
        if 3 * gaps.min() >= gaps.max():
            return centres * stream.uniform(7, 12) / gaps.min()


def _without_groups(n, d, stream):
    shape = stream.choice(["standard_normal", "random", "standard_exponential"])
    X = standardised(getattr(stream, shape)((n, d)))
    if shape == "standard_normal" and stream.random() < 0.5:
        X = standardised(X + stream.normal(size=(n, 1)) * stream.normal(size=d))
    return X


def planted(seed, k=None):
    """A table with k groups, 2 to 8 unless given. With k = 1 it has none."""
    stream = np.random.default_rng([seed, k or 0])
    k = k or int(stream.integers(2, 9))
    n = int(stream.integers(300, 900))
    d = int(stream.integers(3, 9))
    shares = stream.uniform(1, 3, k)
    groups = stream.choice(k, n, p=shares / shares.sum())
    X = (
        _centres(k, d, stream)[groups] + stream.normal(size=(n, d))
        if k > 1
        else _without_groups(n, d, stream)
    )
    spoils = tuple(stream.choice(SPOILS, 2, replace=False).tolist())
    if "rounded" in spoils:
        X = X.round()
    if "ratings" in spoils:
        X[:, 0] = np.digitize(X[:, 0], np.linspace(*np.quantile(X[:, 0], [0.01, 0.99]), 6)[1:-1])
    if "copies" in spoils:
        X[:10] = X[0]
        groups[:10] = groups[0]
    if "flag" in spoils:
        X = np.column_stack([X, stream.permutation(n) < 0.04 * n])
    X = standardised(X)
    if "far row" in spoils:
        X[-1] = 100
    if "category" in spoils:
        X = np.column_stack([X, one_hot(stream.integers(stream.integers(2, 6), size=n))])
    return Planted(X, groups, k, spoils)
