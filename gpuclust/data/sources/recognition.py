"""Which inputs are Dask collections, and which can be read as a scan."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from gpuclust.data.sources.scans import ArrayScan, NpyScan, Scan


def is_dask(X: Any) -> bool:
    """Whether X is one of Dask's own collections. Wrappers, such as xarray's, are read as any array is."""
    return hasattr(type(X), "__dask_graph__") and type(X).__module__.startswith("dask")


def as_scan(X: Any) -> Scan | None:
    """X as a scan, if it is one, a path, a list of paths or a host matrix of numbers."""
    if isinstance(X, np.ndarray):
        plain = X.ndim == 2 and X.size and X.dtype.kind in "biuf" and not isinstance(X, np.ma.MaskedArray)
        return ArrayScan(np.asarray(X)) if plain else None
    if isinstance(X, str | os.PathLike) and Path(X).suffix.lower() == ".npy":
        return NpyScan(Path(X))
    if isinstance(X, str | os.PathLike) or (isinstance(X, list) and X and isinstance(X[0], os.PathLike)):
        from gpuclust.data.sources.parquet import scan_parquet

        return scan_parquet(X)
    return X if isinstance(X, Scan) else None
