"""Seeded inputs, made by NumPy or CuPy."""

from typing import Any

import numpy as np


def blobs(xp: Any, n: int, d: int, k: int, seed: int = 0) -> Any:
    """float32 rows of unit variance around k centres of standard deviation 2 (8 under 8 columns)."""
    host = np.random.default_rng(seed)
    centres = xp.asarray(host.normal(0, 8 if d < 8 else 2, (k, d)).astype(np.float32))
    rows = gaussian(xp, n, d, k, seed + 1)
    rows += centres[xp.asarray(host.integers(k, size=n))]
    return rows


def gaussian(xp: Any, n: int, d: int, k: int, seed: int = 0) -> Any:
    """float32 rows with no clusters."""
    return xp.random.default_rng(seed).standard_normal((n, d), dtype=xp.float32)


def host(array: Any) -> np.ndarray:
    """A NumPy, CuPy or PyTorch array in NumPy."""
    if hasattr(array, "cpu"):
        return array.float().cpu().numpy()
    return array.get() if hasattr(array, "get") else np.asarray(array)


def heavy(xp: Any, n: int, d: int, k: int, seed: int = 0) -> Any:
    """Blobs with the tails of Student's t at two degrees of freedom."""
    stretch = np.random.default_rng(seed + 2).chisquare(2, (n, 1)) ** -0.5 * 2**0.5 - 1
    return blobs(xp, n, d, k, seed) + gaussian(xp, n, d, k, seed + 1) * xp.asarray(stretch.astype(np.float32))


def copies(xp: Any, n: int, d: int, k: int, seed: int = 0) -> Any:
    """Blobs in which each row comes about fifty times."""
    distinct = max(n // 50, min(n, 4 * k))
    return blobs(xp, distinct, d, k, seed)[xp.asarray(np.random.default_rng(seed).integers(distinct, size=n))]


def ordered(xp: Any, n: int, d: int, k: int, seed: int = 0) -> Any:
    """Blobs, sorted by their first column."""
    rows = blobs(xp, n, d, k, seed)
    return rows[xp.argsort(rows[:, 0])]
