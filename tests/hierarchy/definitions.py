"""The linkages and DIANA from their definitions, by brute force."""

import numpy as np
from numpy.testing import assert_allclose
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist, squareform

MATRIX_METHODS = ["complete", "average", "weighted"]
MEAN_METHODS = ["ward", "centroid", "median"]
METHODS = ["single", *MATRIX_METHODS, *MEAN_METHODS]


def blobs(seed, n, d):
    random = np.random.default_rng(seed)
    return random.normal(size=(n, d)) + 3 * random.normal(size=(4, d))[random.integers(4, size=n)]


def assert_same_tree(Z, expected, tolerance=1e-10):
    assert hierarchy.is_valid_linkage(Z, throw=True)
    assert_allclose(Z[:, 2], expected[:, 2], tolerance)
    assert_allclose(hierarchy.cophenet(Z), hierarchy.cophenet(expected), tolerance)


def assert_closest_pairs(Z, X, method):
    """Each merge joins a closest pair of the clusters that there are then, at their distance."""
    D, n = squareform(pdist(X)), len(X)
    members, shares = {i: [i] for i in range(n)}, dict(enumerate(np.eye(n)))
    for step, (a, b, height, size) in enumerate(Z):
        names, W = list(members), np.array(list(shares.values()))
        sizes = np.array([len(rows) for rows in members.values()])
        if method in ("single", "complete"):
            pick, order = (
                (np.minimum if method == "single" else np.maximum),
                np.concatenate(list(members.values())),
            )
            starts = np.cumsum(sizes) - sizes
            between = pick.reduceat(pick.reduceat(D[order][:, order], starts), starts, axis=1)
        elif method in MATRIX_METHODS:
            between = W @ D @ W.T
        else:
            between = squareform(pdist(W @ X))
            between *= np.sqrt(2 / (1 / sizes + 1 / sizes[:, None])) if method == "ward" else 1
        np.fill_diagonal(between, np.inf)
        assert_allclose([between[names.index(a), names.index(b)], between.min()], height, 1e-9, 1e-12)
        share = 0.5 if method in ("weighted", "median") else len(members[a]) / size
        members[n + step] = members.pop(a) + members.pop(b)
        shares[n + step] = share * shares.pop(a) + (1 - share) * shares.pop(b)
        assert len(members[n + step]) == size


def diana_cophenetic(D):
    out, waiting = np.zeros_like(D), [list(range(len(D)))]
    while waiting:
        rest = waiting.pop()
        if len(rest) < 2:
            continue
        within = D[np.ix_(rest, rest)]
        group = [rest.pop(within.sum(axis=1).argmax())]
        while len(rest) > 1:
            gains = D[np.ix_(rest, rest)].sum(axis=1) / (len(rest) - 1) - D[np.ix_(rest, group)].mean(axis=1)
            if gains.max() <= 0:
                break
            group.append(rest.pop(gains.argmax()))
        out[np.ix_(rest, group)] = out[np.ix_(group, rest)] = within.max()
        waiting += [rest, sorted(group)]
    return squareform(out)
