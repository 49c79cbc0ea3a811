"""What the rows of each cluster are like, in the original units."""

import numpy as np

from gpuclust.data.columns import Column, Kind, Table

Typical = float | str | None
_MOST_CELLS = 2**25  # a larger table is sampled, or its medians would take longer than its fit
_FEWEST_ROWS = 1000


def typical_values(table: Table, labels: np.ndarray, n_clusters: int) -> dict[str, list[Typical]]:
    """For each column, each cluster's median or commonest level. Label -1 belongs to no cluster."""
    order = np.argsort(labels, kind="stable")
    members = np.split(order, np.searchsorted(labels[order], np.arange(n_clusters)))[1:]
    step = 1 + len(table) * len(table.typed) // _MOST_CELLS
    members = [rows[:: min(step, 1 + len(rows) // _FEWEST_ROWS)] for rows in members]
    return {column.name: [_typical(column, rows) for rows in members] for column in table.typed}


def _typical(column: Column, rows: np.ndarray) -> Typical:
    values = column.stored[rows].astype(np.float64)
    values = values[~np.isnan(values)]
    if not len(values):
        return None
    if column.kind.has_levels:
        return column.levels[np.bincount(values.astype(np.intp)).argmax()]
    median = float(np.median(values))
    return str(np.datetime64(round(median), "s")) if column.kind == Kind.DATE else median
