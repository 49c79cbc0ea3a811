"""Names that load on first use, so that importing a package costs nothing."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any


def from_home(package: str, homes: Mapping[str, str], name: str) -> Any:
    """For a package's `__getattr__`. `homes` has the module of each name, within the package."""
    if name not in homes:
        raise AttributeError(f"module {package!r} has no attribute {name!r}")
    from gpuclust.host.forks import no_fork

    with no_fork:  # also, scikit-learn fails to import from two threads at once
        return getattr(import_module(f"{package}.{homes[name]}"), name)
