"""Keeps a forked child from inheriting a lock that another thread holds, which it would wait on for ever."""

import os
import sys
import threading
from functools import cached_property

from numba.core.compiler_lock import global_compiler_lock

# Held around the imports that a fit makes. Whoever takes both locks takes this one first.
no_fork = threading.RLock()


def _hold() -> None:
    no_fork.acquire()
    global_compiler_lock.acquire()


def _release() -> None:
    global_compiler_lock.release()
    no_fork.release()


def _renew_property_locks() -> None:
    """Before Python 3.12, all instances of a class compute a cached property under one lock."""
    modules = [module for name, module in sys.modules.items() if name.startswith("gpuclust.") and module]
    classes = {value for module in modules for value in vars(module).values() if isinstance(value, type)}
    for member in (member for each in classes for member in vars(each).values()):
        if isinstance(member, cached_property):
            vars(member)["lock"] = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_hold, after_in_parent=_release, after_in_child=_release)
    if sys.version_info < (3, 12):
        os.register_at_fork(after_in_child=_renew_property_locks)
