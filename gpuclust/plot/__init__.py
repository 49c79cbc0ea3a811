"""Plots: arrays in, matplotlib Axes out. matplotlib is imported only when one is drawn."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gpuclust.plot.blades import silhouette as silhouette
    from gpuclust.plot.curves import k_curves as k_curves
    from gpuclust.plot.k_distance import k_distance_curve as k_distance_curve
    from gpuclust.plot.points import scatter as scatter
    from gpuclust.plot.traits import profile as profile
    from gpuclust.plot.trees import dendrogram as dendrogram

# One plot a module. A module must not have its function's name, which importing it would hide.
_HOMES = {
    "dendrogram": "trees",
    "k_curves": "curves",
    "k_distance_curve": "k_distance",
    "profile": "traits",
    "scatter": "points",
    "silhouette": "blades",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
