"""Equal rows, which an algorithm can treat as one."""

import numpy as np

from gpuclust.backend.families.pairs import Finish, PairFormula
from gpuclust.backend.protocol import Array, on_host
from gpuclust.distance.space import Space

_CELLS_AT_ONCE = 1 << 20
_PAIRS_AT_ONCE = 128


def first_copies(space: Space) -> np.ndarray | None:
    """Host int32: for each row, the first that equals it and is at distance 0. None if all rows differ.

    Rows are grouped by a hash and then compared, so a collision can only hide a copy. A precomputed matrix
    is not searched.
    """
    if space.metric.precomputed:
        return None
    backend = space.backend
    values = space.values
    n, d = space.values.shape
    xp = backend.xp
    step = _CELLS_AT_ONCE // d + 1
    everyone = np.arange(n, dtype=np.int32)
    factors = backend.to_device(
        np.random.default_rng(0).integers(2**64, size=d * values.dtype.itemsize // 4, dtype=np.uint64)
    )
    hashes = xp.empty(n, np.uint64)
    for at in range(0, n, step):
        hashes[at : at + step] = (_words(values[at : at + step]) * factors).sum(axis=1)
    if not (xp.diff(xp.sort(hashes)) == 0).any():
        return None
    order = xp.argsort(hashes)
    hashes = on_host(hashes[order])
    order = on_host(order)
    starts = np.flatnonzero(np.concatenate([[True], hashes[1:] != hashes[:-1]]))
    firsts = everyone.copy()
    firsts[order] = np.repeat(np.minimum.reduceat(order, starts), np.diff(starts, append=n))
    later = everyone[firsts != everyone]
    for some in np.split(later, range(step, len(later), step)):
        own = _words(values[backend.to_device(some)])
        first = _words(values[backend.to_device(firsts[some])])
        firsts[some] = np.where(on_host((own == first).all(axis=1)), firsts[some], some)
    return np.where(_is_apart_from_its_copies(space, firsts)[firsts], everyone, firsts)


def _words(values: Array) -> Array:
    """The bits in uint32, with -0.0 as 0.0. Integer steps keep the subnormals that a GPU would flush."""
    bits = values.view(f"u{values.dtype.itemsize}")
    return (bits * (bits + bits != 0)).view(np.uint32)


def _is_apart_from_its_copies(space: Space, firsts: np.ndarray) -> np.ndarray:
    """Equal rows are at 1 under cosine if they are zero, and under Gower if no column counts for them."""
    formula = space.metric.measure.formula
    finish = space.metric.measure.finish
    apart = np.zeros(space.n, bool)
    everyone = np.arange(space.n, dtype=np.int32)
    if finish == Finish.HALF or formula in (PairFormula.GOWER, PairFormula.GOWER_FARTHEST):
        last = np.zeros_like(everyone)
        walker = space.walker()
        np.maximum.at(last, firsts, everyone)
        heads = everyone[last > everyone]
        for at in range(0, len(heads), _PAIRS_AT_ONCE):
            some = heads[at : at + _PAIRS_AT_ONCE]
            one, other = map(space.backend.to_device, (some, last[some]))
            apart[some] = on_host(walker.matrix(one, other, np.dtype(np.float64)).diagonal() > 0)
    return apart
