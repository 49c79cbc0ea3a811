"""Runs every check in `checks/` on a device."""

import pkgutil
from collections.abc import Callable, Iterator
from importlib import import_module

from gpuclust.backend import checks
from gpuclust.backend.protocol import Backend


def all_checks() -> dict[str, Callable[[Backend], None]]:
    modules = (
        import_module(f"{checks.__name__}.{found.name}") for found in pkgutil.iter_modules(checks.__path__)
    )
    return {
        name.removeprefix("check_"): check
        for module in modules
        for name, check in vars(module).items()
        if name.startswith("check_") and check.__module__ == module.__name__
    }


def check_primitives(backend: Backend) -> Iterator[tuple[str, str | None]]:
    """Each primitive's name, with None if it is right and otherwise what went wrong."""
    for name, check in all_checks().items():
        try:
            check(backend)
        except Exception as error:
            yield name, f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
        else:
            yield name, None
