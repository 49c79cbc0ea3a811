"""Each metric from its definition, in extended precision."""

import numpy as np

from gpuclust.distance.metrics import RECIPES

WIDE = np.longdouble


def _unit(rows):
    lengths = np.sqrt((rows * rows).sum(axis=1, keepdims=True))
    return rows / lengths


def _kl(p, q):
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(p > 0, p * np.log(p / q), 0).sum(axis=2)


def distances(X, Y, metric, **parameters):
    X, Y = np.asarray(X, WIDE), np.asarray(Y, WIDE)
    if metric == "correlation":
        X, Y = (rows - rows.mean(axis=1, keepdims=True) for rows in (X, Y))
    if metric in ("cosine", "correlation"):
        X, Y = _unit(X), _unit(Y)
    if metric in ("kl", "jensenshannon"):
        X, Y = (rows / rows.sum(axis=1, keepdims=True) for rows in (X, Y))
    x, y = np.broadcast_arrays(X[:, None], Y[None])
    gaps = abs(x - y)
    if metric in ("geo", "haversine"):
        unit, radius = (np.arctan(WIDE(1)) / 45, 6_371_008.8) if metric == "geo" else (1, 1)
        sines = np.sin(gaps * unit / 2) ** 2
        half = sines[..., 0] + np.cos(x[..., 0] * unit) * np.cos(y[..., 0] * unit) * sines[..., 1]
        return (2 * radius * np.arcsin(np.sqrt(np.minimum(half, 1)))).astype(float)
    p = WIDE(parameters.get("p", 2))
    found = {
        "euclidean": lambda: np.sqrt((gaps**2).sum(axis=2)),
        "sqeuclidean": lambda: (gaps**2).sum(axis=2),
        "manhattan": lambda: gaps.sum(axis=2),
        "chebyshev": lambda: gaps.max(axis=2),
        "minkowski": lambda: (parameters.get("w", 1) * gaps**p).sum(axis=2) ** (1 / p),
        "seuclidean": lambda: np.sqrt((gaps**2 / parameters["V"]).sum(axis=2)),
        "cosine": lambda: (gaps**2).sum(axis=2) / 2,
        "correlation": lambda: (gaps**2).sum(axis=2) / 2,
        "mahalanobis": lambda: np.sqrt((((x - y) @ parameters["VI"].astype(WIDE)) * (x - y)).sum(axis=2)),
        "hamming": lambda: (x != y).mean(axis=2),
        "jaccard": lambda: (
            ((x != 0) != (y != 0)).sum(axis=2) / np.maximum(((x != 0) | (y != 0)).sum(axis=2), 1)
        ),
        "kl": lambda: _kl(x, y),
        "jensenshannon": lambda: np.sqrt(np.maximum(_kl(x, (x + y) / 2) + _kl(y, (x + y) / 2), 0) / 2),
    }[metric]()
    return found.astype(float)


def rows_for(metric, random, n, d, dtype="f8"):
    """Rows that the metric accepts, and its parameters."""
    X = random.normal(size=(n, d)) + 4 * random.normal(size=(3, d))[random.integers(3, size=n)]
    if metric in ("geo", "haversine"):
        X = random.uniform(-1, 1, (n, 2)) * ([90, 180] if metric == "geo" else [1.5, 3])
    if metric in ("hamming", "jaccard"):
        X = random.integers(3, size=(n, d))
    if metric in ("kl", "jensenshannon"):
        X = random.exponential(size=(n, d)) + 0.01
    mixing = random.normal(size=(d, d))
    parameters = {"minkowski": {"p": 2.5}, "mahalanobis": {"VI": mixing @ mixing.T + np.eye(d)}}
    parameters["seuclidean"] = {"V": 1 + mixing[0] ** 2}
    return X.astype(dtype), parameters.get(metric, {})


METRICS = [name for name in RECIPES if name not in ("gower", "precomputed")]
