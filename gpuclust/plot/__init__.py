"""Plots: arrays in, matplotlib Axes out. matplotlib is imported only when one is drawn."""

from typing import TYPE_CHECKING, Any

from gpuclust.lazy import from_home, homes_in

# One plot a module. A module must not have its function's name, which importing it would hide.
if TYPE_CHECKING:
    from gpuclust.plot.curves import k_curves as k_curves
    from gpuclust.plot.k_distance import k_distance_curve as k_distance_curve
    from gpuclust.plot.points import scatter as scatter
    from gpuclust.plot.silhouettes import silhouette as silhouette
    from gpuclust.plot.traits import profile as profile
    from gpuclust.plot.trees import dendrogram as dendrogram

_HOMES = homes_in(__file__)
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    return from_home(__name__, _HOMES, name)


def __dir__() -> list[str]:
    return __all__
