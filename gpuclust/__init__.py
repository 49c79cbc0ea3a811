"""Exact, fast clustering on the GPU or the CPU."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from gpuclust.centroid.functions import kmeans_batch as kmeans_batch
    from gpuclust.centroid.functions import kmeans_plusplus as kmeans_plusplus
    from gpuclust.centroid.kmeans import KMeans as KMeans
    from gpuclust.data.encoding import TableEncoder as TableEncoder
    from gpuclust.table.reading import read_table as read_table

# Names load on first use, so that importing the package costs nothing.
_HOMES = {
    "KMeans": "centroid.kmeans",
    "TableEncoder": "data.encoding",
    "kmeans_batch": "centroid.functions",
    "kmeans_plusplus": "centroid.functions",
    "read_table": "table.reading",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'gpuclust' has no attribute {name!r}")
    return getattr(import_module(f"gpuclust.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
