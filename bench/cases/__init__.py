"""Every case: the `CASES` of each module here, in the modules' alphabetical order."""

import pkgutil
from importlib import import_module

_MODULES = (import_module(f"{__name__}.{found.name}") for found in pkgutil.iter_modules(__path__))
CASES = [case for module in _MODULES for case in getattr(module, "CASES", ())]
