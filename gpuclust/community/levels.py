"""Which resolutions show structure, and which of them is best."""

from typing import NamedTuple

import numpy as np

from gpuclust.community import kernels
from gpuclust.community.halves import Agreement, agreement_of_halves, entropy_of
from gpuclust.community.kernels import Network

_USUAL_NEIGHBOURS = 15
_SPURIOUS_NODES = 3  # even in noise, communities agree by this over their size, with the usual neighbours
_FULL_DETAIL = 2.0  # nats, or 7.4 equal communities. Fewer are stable too easily, so they score less.
_DETAIL_POWER = 0.4
_TIE = 0.08  # of a score: about twice what it varies between splits
_LEAST_STEP = np.log(1.7)  # of entropy, between two levels
_LEAST_OTHER_ENTROPY = 0.3  # a level with less is one community and some crumbs


class StableLevels(NamedTuple):
    best: float  # a resolution; 0 gives the connected components
    stability: float  # of the best: the halves' adjusted Rand index
    resolutions: list[float]  # of all levels, rising. There are none without structure.


def find_levels(
    network: Network, n_neighbors: int, random: np.random.Generator, threads: int
) -> StableLevels:
    """The levels of a graph in which each node has listed `n_neighbors` others."""
    n = len(network.strengths)
    parted = entropy_of(np.bincount(kernels.connected_parts(network, np.zeros(n, np.int32))))
    components = StableLevels(best=0.0, stability=float(parted > 0), resolutions=[0.0] if parted else [])
    if not network.strengths.any():
        return components
    found = agreement_of_halves(network, random, threads)
    effective_n = n * min(1, _USUAL_NEIGHBOURS / n_neighbors)  # longer lists make nodes more alike
    spurious = _SPURIOUS_NODES * np.exp(found.entropies) / effective_n
    # One large, stable community has most pairs, and would hide that the other nodes are cut at random.
    agreement = np.minimum(found.members, found.overlaps) - spurious
    scores = agreement * _detail(found.entropies) * _shows_structure(found, spurious, effective_n)
    if scores.max() <= 0:
        return components
    # The components are certain. On a tie they give way, as one stray edge joins two of them.
    if (1 - _TIE) * _detail(parted) > scores.max():
        best, stability, entropy = 0.0, 1.0, parted
    else:
        place = _middle_of_plateau(scores)
        best = float(found.resolutions[0] / 2 ** (round(4 * place) / 4))
        stability, entropy = (float(each[round(place)]) for each in (found.members, found.entropies))
    entropies = {best: entropy}
    others = [
        (float(found.resolutions[at]), found.entropies[at]) for at in np.argsort(-scores) if scores[at] > 0
    ]
    for resolution, entropy in [(0.0, parted), *others]:
        is_new = all(abs(entropy - taken) >= _LEAST_STEP for taken in entropies.values())
        if is_new and entropy >= _LEAST_OTHER_ENTROPY:
            entropies[resolution] = entropy
    return StableLevels(best=best, stability=stability, resolutions=sorted(entropies))


def _detail(entropies: np.ndarray | float) -> np.ndarray:
    return np.minimum(entropies, _FULL_DETAIL) ** _DETAIL_POWER


def _shows_structure(found: Agreement, spurious: np.ndarray, n: float) -> np.ndarray:
    """By resolution: whether the halves agree more than they do on uniform or Gaussian rows.

    Noise in few columns is cut into compact cells, so the halves agree on members by up to 0.6. They do not
    agree on borders, which are thin and may lie anywhere.
    """
    members = found.members - spurious
    borders = found.borders - spurious - 12 / n  # a few dozen rows share so many edges that borders agree
    # Many communities agree in noise as well as the finest do, give or take little.
    baseline = max(found.members[0], 0.4) + 0.4 * np.exp(-found.entropies / 2)
    stands_out = (found.entropies >= _FULL_DETAIL) & (members >= baseline)
    return (borders >= 0.08) | ((borders >= 0.03) & (members >= 0.7)) | (members >= 0.93) | stands_out


def _middle_of_plateau(scores: np.ndarray) -> float:
    """The weighted mean place of the best score and the ties that adjoin it."""
    excess = scores - (1 - _TIE) * scores.max()
    runs = np.cumsum(excess < 0)
    on_plateau = (runs == runs[scores.argmax()]) & (excess >= 0)
    return float(np.average(np.flatnonzero(on_plateau), weights=excess[on_plateau]))
