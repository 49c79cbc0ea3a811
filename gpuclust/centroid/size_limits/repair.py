"""Greedy labels within the limits, for when the shortlists hold none."""

import numpy as np

from gpuclust.centroid.size_limits.costs import Costs
from gpuclust.centroid.size_limits.limits import Limits
from gpuclust.host.jit import kernel


@kernel
def _transfer(
    order: np.ndarray, ids: np.ndarray, choices: np.ndarray, level: int, sizes: np.ndarray, labels: np.ndarray
) -> None:
    """Try the flat places of `choices` in `order`, moving rows from above the level to below it."""
    for entry in order:
        line = entry // choices.shape[1]
        row = ids[line]
        centre = choices[line, entry % choices.shape[1]]
        if sizes[labels[row]] > level > sizes[centre]:
            sizes[labels[row]] -= 1
            sizes[centre] += 1
            labels[row] = centre


def repaired(costs: Costs, labels: np.ndarray, prices: np.ndarray, limits: Limits) -> np.ndarray:
    """Labels within the limits. Rows leave large clusters for small ones, the cheapest moves first."""
    labels = labels.copy()
    sizes = limits.sizes(labels)
    for level in (limits.most, limits.fewest):
        while sizes.min() < level < sizes.max():
            ids = np.flatnonzero(sizes[labels] > level)
            small = np.flatnonzero(sizes < level).astype(np.int32)
            choices, there, _ = costs.only(small).shortlists(prices[small], ids)
            choices = small[choices]
            own = labels[ids, None]
            losses = (there + prices[choices]) - (costs.exact(own, ids) + prices[own])
            _transfer(np.argsort(losses, axis=None, kind="stable"), ids, choices, level, sizes, labels)
    return labels
