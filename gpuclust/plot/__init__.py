"""Plots: arrays in, matplotlib Axes out. matplotlib is imported only when one is drawn."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gpuclust.plot.curves import k_curves as k_curves
    from gpuclust.plot.trees import dendrogram as dendrogram

# One plot a module. A module must not have its function's name, which importing it would hide.
_HOMES = {"dendrogram": "trees", "k_curves": "curves"}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
