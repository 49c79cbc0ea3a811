"""The union-find step that CPU kernels and graph algorithms share."""

from typing import Any

import numpy as np

from gpuclust.host.jit import inlined


@inlined
def find(parents: np.ndarray, item: int) -> Any:
    """The root. Halving the path needs no lock, as any ancestor is a valid parent (Jaiganesh, 2018)."""
    at = np.int64(item)
    parent = np.int64(parents[np.uint32(item)])
    while True:
        beyond = np.int64(parents[np.uint32(parent)])
        if beyond == parent:
            return parent
        parents[np.uint32(at)] = beyond
        at = beyond
        parent = np.int64(parents[np.uint32(beyond)])
