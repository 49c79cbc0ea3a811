"""Figures by which answers are compared. None of them uses gpuclust."""

from collections.abc import Callable
from typing import Any

import numpy as np

from bench.data import host


def inertia_on(X: Any, most_rows: int | None = None) -> Callable[[Any], float]:
    """Centres to their mean squared distance, in float64, from evenly spaced rows of X (None: all)."""
    rows = host(X[:: max(1, len(X) // (most_rows or len(X)))])

    def inertia(centres: Any) -> float:
        centres = host(centres).astype(np.float64)
        total, squares = 0.0, np.square(centres).sum(axis=1)
        for start in range(0, len(rows), 8192):
            part = rows[start : start + 8192].astype(np.float64)
            total += (squares - 2 * part @ centres.T).min(axis=1).sum() + np.square(part).sum()
        return total / len(rows)

    return inertia


def short(n: int) -> str:
    return f"{n // 10**6}M" if n % 10**6 == 0 else f"{n // 1000}k" if n % 1000 == 0 else str(n)
