"""Copies of a row become weight. That saves work, and makes weights and repeated rows search alike."""

import numpy as np

from gpuclust.centroid.medoids.pool import Pool
from gpuclust.distance.copies import first_copies


def without_copies(pool: Pool, k: int, start: np.ndarray | None) -> tuple[Pool, np.ndarray | None]:
    """The distinct rows in order of first appearance, and the places among them of `start`, whose rows stay.

    The pool is left as it is if k different medoids would need some of the copies.
    """
    firsts = first_copies(pool.space)
    if firsts is None:
        return pool, start
    _, heads, groups = np.unique(firsts[pool.host_rows], return_index=True, return_inverse=True)
    kept, groups = np.unique(heads[groups], return_inverse=True)  # a first copy may have had no weight
    if (len(kept) if start is None else len(set(groups[start]))) < k:
        return pool, start
    if start is not None:
        kept[groups[start]] = start
        start = groups[start]
    return pool.subset(kept, np.bincount(groups, pool.host_weights)), start
