"""Exact lists of neighbours from sparse input: rows, or a graph of precomputed distances."""

from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse

from gpuclust.backend.protocol import on_host
from gpuclust.data.arrays import as_floats
from gpuclust.data.sparse_input import as_sparse, is_sparse
from gpuclust.distance.space import Metric, Space
from gpuclust.distance.sparse_space import SparseSpace
from gpuclust.errors import CellError
from gpuclust.graph.sparse_graph import Graph
from gpuclust.neighbors.exact import exact_lists
from gpuclust.neighbors.lists import Neighbours, put_self_first

_DISTANCES_AT_ONCE = 1 << 23


def host_csr(X: Any) -> Any:
    """A SciPy CSR copy of sparse or dense rows, from any device."""
    if not is_sparse(X):
        return scipy.sparse.csr_array(on_host(as_floats(X)))
    rows = as_sparse(X)
    return rows.copy() if scipy.sparse.issparse(rows) else rows.get()


def lists_of_sparse_rows(space: SparseSpace, m: int, others: SparseSpace | None) -> Neighbours:
    """`nearest_neighbours` for sparse rows, from a few lines of their matrix of distances at a time."""
    backend = space.backend.dense
    xp = backend.xp
    fitted = space if others is None else others
    stored = Metric(name="precomputed", state=None, n_columns=fitted.n)
    step = _DISTANCES_AT_ONCE // fitted.n + 1
    parts = []
    for start in range(0, space.n, step):
        block = replace(space, values=space.values.take(xp.arange(start, min(start + step, space.n))))
        matrix = block.matrix(fitted, np.dtype(np.float64))
        lines = Space(
            backend=backend, metric=stored, values=matrix, cells=matrix, dtype=matrix.dtype, gpu=None
        )
        parts.append(exact_lists(lines, m, xp.empty((0, 0))))
    found = Neighbours(*(xp.concatenate(arrays) for arrays in zip(*parts, strict=True)))
    if others is None:
        put_self_first(xp, found)
    return found


def lists_of_graph(graph: Graph, m: int, own: bool) -> Neighbours:
    """The m shortest edges of each row, on the host. A graph's `own` rows need not store themselves."""
    if own:
        graph = graph.where(graph.starts != graph.ends)
    found = Neighbours(*graph.nearest(m - own))
    stored = (found.distances < np.inf).sum(axis=1)
    if stored.min() < m - own:
        row = int(stored.argmin())
        cause = f"stores {stored[row]} neighbours, and {m - own} are needed"
        raise CellError(row, None, cause, "Ask for fewer, or make the graph with more.")
    if not own:
        return found
    return Neighbours(
        ids=np.column_stack([np.arange(graph.n, dtype=np.int32), found.ids]),
        distances=np.column_stack([np.zeros(graph.n), found.distances]),
    )
