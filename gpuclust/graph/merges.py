"""Union-find on the host, for the steps that each depend on the last."""

import numpy as np

from gpuclust.backend.protocol import Array
from gpuclust.host.jit import kernel
from gpuclust.host.union_find import find


@kernel
def _link(low: Array, high: Array, parents: Array, nodes: Array, sizes: Array, out: Array) -> int:
    """Fill `out` with a merge for each edge. Returns how many came before one that closes a cycle."""
    for step in range(len(low)):
        a = find(parents, low[step])
        b = find(parents, high[step])
        if a == b:
            return step
        if sizes[a] < sizes[b]:
            a, b = b, a
        parents[b] = a
        sizes[a] = sizes[a] + sizes[b]
        out[step, 0] = min(nodes[a], nodes[b])
        out[step, 1] = max(nodes[a], nodes[b])
        out[step, 3] = sizes[a]
        nodes[a] = len(parents) + step
    return len(low)


def linkage_from_edges(n: int, low: np.ndarray, high: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """SciPy's linkage matrix, with one merge for each edge of a forest on n rows, in the given order."""
    low, high = (np.ascontiguousarray(ends, np.int32) for ends in (low, high))
    if len(low) != len(high) or any(((ends < 0) | (ends >= n)).any() for ends in (low, high)):
        raise ValueError(f"Each edge must join two of the {n} rows.")
    out = np.empty((len(low), 4))
    out[:, 2] = weights
    parents = np.arange(n, dtype=np.int32)
    nodes = np.arange(n, dtype=np.uint32)
    sizes = np.ones(n, np.int32)
    done = _link(low, high, parents, nodes, sizes, out)
    if done < len(low):
        raise ValueError(f"Edge {done} closes a cycle.")
    return out


@kernel
def _contract(a: Array, b: Array, parents: Array, kept: Array) -> None:
    for edge in range(len(a)):
        one = find(parents, a[edge])
        other = find(parents, b[edge])
        parents[max(one, other)] = min(one, other)
        kept[edge] = one != other
    count = 0
    for item in range(len(parents)):  # a parent is lower, so it has its number already
        root = parents[item] == item
        parents[item] = count if root else np.int64(parents[parents[item]])
        count += root


def contract(count: int, a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """New numbers from 0 for `count` components that int32 edges join, and which edges close no cycle."""
    numbers = np.arange(count, dtype=np.int32)
    kept = np.empty(len(a), bool)
    _contract(a, b, numbers, kept)
    return numbers, kept
