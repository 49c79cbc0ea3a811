"""DBSCAN and HDBSCAN from their definitions, on a float64 matrix."""

import numpy as np
from scipy.sparse.csgraph import connected_components


def euclidean(X, Y=None):
    X = np.asarray(X, float)
    Y = X if Y is None else np.asarray(Y, float)
    return np.sqrt(sum(np.square(X[:, j, None] - Y[:, j]) for j in range(X.shape[1])))


def blobs(seed, n, d, dtype="f8", whole=False):
    """Four groups of unlike spread and some scatter. Whole numbers make ties and copies."""
    random = np.random.default_rng(seed)
    group = random.integers(5, size=n)
    X = random.normal(size=(n, d)) * np.array([0.5, 0.7, 1, 1.5, 5])[group, None]
    X += random.normal(0, 5, (5, d))[group]
    return (np.round(2 * X) if whole else X).astype(dtype)


def partition(labels):
    """Labels renumbered by first row, with noise kept."""
    numbers = {-1: -1}
    return [numbers.setdefault(label, len(numbers) - 1) for label in np.asarray(labels).tolist()]


def dbscan(D, eps, min_samples, X=None, weights=None):
    """Labels, core rows, and distances to the nearest core row."""
    near, weights = eps >= D, np.ones(len(D)) if weights is None else weights
    cores = np.flatnonzero((near @ weights >= min_samples) & (weights > 0))
    if not len(cores):
        return np.full(len(D), -1), cores, np.full(len(D), np.inf)
    labels = np.full(len(D), -1)
    labels[cores] = partition(connected_components(near[np.ix_(cores, cores)], directed=False)[1])
    ranked = cores if X is None else cores[np.lexsort(X[cores].T[::-1])]
    gaps = D[:, cores].min(axis=1)
    return np.where(gaps <= eps, labels[ranked[D[:, ranked].argmin(axis=1)]], -1), cores, gaps


def reachability(D, min_samples, alpha=1.0):
    cores = np.sort(D, axis=1)[:, min_samples - 1]
    return np.maximum(D / alpha, np.maximum.outer(cores, cores))


def tree_weights(D):
    """Prim's, sorted."""
    best, outside, weights = D[0].copy(), np.arange(len(D)) > 0, []
    while outside.any():
        row = np.where(outside, best, np.inf).argmin()
        weights.append(best[row])
        best, outside[row] = np.minimum(best, D[row]), False
    return np.sort(weights)


def hdbscan(R, size, leaves=False, epsilon=0.0):
    """Labels, probabilities and GLOSH scores. A heap of copies counts once, unless it would then be noise."""
    groups = connected_components(R == 0, directed=False)[1]
    heaps = [np.flatnonzero(groups == g) for g in np.flatnonzero(np.bincount(groups) >= size)]
    raised, weights = R.copy(), np.ones(len(R), int)
    for heap in heaps:
        raised[np.ix_(heap, heap)] = np.delete(R[heap], heap, axis=1).min() / 2
        weights[heap[1:]] = 0
    labels = weighted_hdbscan(raised, weights, size, leaves, epsilon)[0]
    for heap in heaps:
        weights[heap[1:]] = labels[heap[0]] == -1
    return weighted_hdbscan(raised, weights, size, leaves, epsilon)


def weighted_hdbscan(R, weights, size, leaves, epsilon):
    """By taking the heaviest edges out of each cluster in turn."""
    n = len(R)
    exits, scores = np.zeros(n), np.zeros(n)

    def grow(rows, birth):
        """The best total stability, the selected (rows, death), and the least height under this cluster."""
        alive, stability, left, parts = rows, 0.0, [], [rows]
        while len(parts) == 1:
            alive, inner = parts[0], R[np.ix_(parts[0], parts[0])]
            height = tree_weights(inner)[-1]
            groups = connected_components(inner < height, directed=False)[1]
            parts = [alive[groups == g] for g in np.flatnonzero(np.bincount(groups, weights[alive]) >= size)]
            fallen = np.setdiff1d(alive, np.concatenate([[], *parts]))
            exits[fallen], left = height, [*left, *fallen]
            with np.errstate(divide="ignore"):
                stability += weights[fallen if len(parts) == 1 else alive].sum() * (1 / height - 1 / birth)
        below = [grow(part, height) for part in parts]
        floor, total = min([height, *(b[2] for b in below)]), sum(b[0] for b in below)
        scores[left] = [1 - floor / exits[row] if exits[row] else 0 for row in left]
        stable = not below if leaves else stability >= total
        if len(rows) < n and (stable or height < epsilon):
            return max(stability, total), [(rows, height)], floor
        return total, [chosen for b in below for chosen in b[1]], floor

    labels, probabilities = np.full(n, -1), np.zeros(n)
    for label, (rows, death) in enumerate(grow(np.arange(n), np.inf)[1]):
        labels[rows] = label
        probabilities[rows] = [death / exits[row] if exits[row] > death else 1 for row in rows]
    return partition(labels), probabilities, scores
