"""Prices that bring the clusters close to their limits, found from the rows' shortlists.

`choices` (n, m) int32 are the centres that each row may join, and `costs` (n, m) float64 its costs there.
"""

import numpy as np

from gpuclust.centroid.size_limits.limits import Limits
from gpuclust.host.heaps import Heaps, least_key, pop, push
from gpuclust.host.jit import inlined, kernel

_DAMPING = 0.7
_LEAST_RISE = 1e-10  # of the bound; less may be rounding


@kernel
def _choose(
    choices: np.ndarray, costs: np.ndarray, prices: np.ndarray, labels: np.ndarray, values: np.ndarray
) -> None:
    """Fill in each row's cheapest centre, and its two lowest priced costs."""
    for row in range(len(choices)):
        best = second = np.inf
        label = 0
        for place in range(choices.shape[1]):
            centre = choices[row, place]
            value = costs[row, place] + prices[np.uint32(centre)]
            label = centre if value < best else label
            second = min(second, max(best, value))
            best = min(best, value)
        labels[row] = label
        values[0, row] = best
        values[1, row] = second


@inlined
def _keep_smallest(heaps: Heaps, centre: int, count: int, gap: float, bars: np.ndarray) -> None:
    """Keep the centre's `count` smallest gaps, negated. Only one below `bars[centre]` can join them."""
    if heaps.lengths[centre] == count:
        pop(heaps, centre)
    push(heaps, centre, -gap, 0)
    if heaps.lengths[centre] == count:
        bars[centre] = -least_key(heaps, centre)


@kernel
def _steps(
    choices: np.ndarray,
    costs: np.ndarray,
    prices: np.ndarray,
    labels: np.ndarray,
    values: np.ndarray,
    surplus: np.ndarray,
    heaps: Heaps,
    steps: np.ndarray,
) -> None:
    """Fill in the change of each price that would end its cluster's surplus, if the others stayed."""
    leaving = np.empty(len(prices))
    joining = np.empty(len(prices))
    for centre in range(len(prices)):
        leaving[centre] = np.inf if surplus[centre] > 0 else -np.inf
        joining[centre] = np.inf if surplus[centre] < 0 else -np.inf
    for row in range(len(choices)):
        own = labels[row]
        best = values[0, row]
        if values[1, row] - best < leaving[own]:
            _keep_smallest(heaps, own, surplus[own], values[1, row] - best, leaving)
        for place in range(choices.shape[1]):
            centre = choices[row, place]
            gap = costs[row, place] + prices[np.uint32(centre)] - best
            if (gap < joining[np.uint32(centre)]) & (centre != own):
                _keep_smallest(heaps, centre, -surplus[centre], gap, joining)
    for centre in range(len(prices)):
        gap = -least_key(heaps, centre) if heaps.lengths[centre] else 0.0
        steps[centre] = gap if surplus[centre] > 0 else -gap


def approach(
    choices: np.ndarray, costs: np.ndarray, prices: np.ndarray, limits: Limits, sweeps: int, enough: float
) -> np.ndarray:
    """Better prices, by damped steps of all at once, until the sizes miss by `enough` rows in all.

    A step is kept only if it raises the lower bound that prices put on the total cost.
    """
    labels = np.empty(limits.n, np.int32)
    values = np.empty((2, limits.n))
    steps = np.empty(limits.k)
    trial = limits.levelled(prices)
    highest = -np.inf
    for sweep in range(sweeps + 1):
        _choose(choices, costs, trial, labels, values)
        sizes = limits.sizes(labels)
        quotas = limits.quotas(sizes, trial)
        bound = values[0].sum() - (trial * quotas).sum()
        if sweep and not bound > highest:
            break
        highest = bound + _LEAST_RISE * abs(bound)
        prices = trial
        surplus = sizes - quotas
        if sweep == sweeps or abs(surplus).sum() <= enough:
            break
        _steps(choices, costs, prices, labels, values, surplus, Heaps.empty(abs(surplus)), steps)
        trial = prices + _DAMPING * steps
        if limits.fewest < limits.most:  # a cluster's quota changes where its price crosses zero
            trial[np.sign(trial) * np.sign(prices) < 0] = 0
        trial = limits.levelled(trial)
    return prices
