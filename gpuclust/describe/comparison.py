"""Clusters against a column that took no part in the fit."""

from typing import Any

import numpy as np

from gpuclust.frames.columns import Column, Table, read_columns
from gpuclust.io.reading import Source, matching

_MOST_LEVELS = 1000


def compared_column(source: Source, asked: str) -> Column:
    """The column as categories. Call it before the fit, so that a refusal comes early."""
    (name,) = matching(source.names, [asked])
    if name in source.embeddings or name in source.nested:
        raise ValueError(f"--compare needs a column of categories, and {name!r} holds lists or structs.")
    if name in source.findings.doubts:
        raise ValueError(source.findings.doubts[name])
    n_levels = len(np.unique(source.table[name].observed))
    if not 0 < n_levels <= _MOST_LEVELS:
        raise ValueError(f"--compare takes 1 to {_MOST_LEVELS:,} categories, and {name!r} has {n_levels:,}.")
    return read_columns(Table((source.table[name],)), [name])[name]


def cross_table(column: Column, labels: np.ndarray, observed: np.ndarray, n_clusters: int) -> np.ndarray:
    """The rows that have both, by cluster and level. Noise comes first."""
    both = observed & ~column.missing
    width = len(column.levels)
    height = n_clusters + 1
    cells = (labels[both].astype(np.intp) + 1) * width + column.stored[both].astype(np.intp)
    return np.bincount(cells, minlength=width * height).reshape(height, width)


def compare(column: Column, labels: np.ndarray, observed: np.ndarray) -> dict[str, Any]:
    return comparison(column, cross_table(column, labels, observed, int(labels.max()) + 1))


def comparison(column: Column, counts: np.ndarray) -> dict[str, Any]:
    """The cross table and its adjusted Rand index. Noise is one more cluster."""
    shown = [*range(1, len(counts)), *([0] if counts[0].any() else [])]
    return {
        "column": column.name,
        "adjusted_rand_index": _adjusted_rand_index(counts),
        "n_rows": int(counts.sum()),
        "levels": list(column.levels),
        "clusters": [at - 1 for at in shown],
        "counts": counts[shown].tolist(),
    }


def _adjusted_rand_index(counts: np.ndarray) -> float:
    """Hubert and Arabie (1985), in whole numbers."""
    both, first, second, total = (
        int((n * (n - 1) // 2).sum()) for n in (counts, counts.sum(axis=1), counts.sum(axis=0), counts.sum())
    )
    room = (first + second) * total - 2 * first * second
    return 2 * (both * total - first * second) / room if room else 1.0
