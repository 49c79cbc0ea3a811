"""Rows made ready for a hierarchy: copies collapsed, and matrices made symmetric."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import squareform

from gpuclust.backend.budget import require
from gpuclust.backend.families.linkage import Merges
from gpuclust.backend.families.pairs import PairFormula
from gpuclust.backend.protocol import Array, Backend, on_host
from gpuclust.backend.selection import select_backend
from gpuclust.distance.space import Space

_CELLS_AT_ONCE = 1 << 22
_ROUNDING = 1e-3  # of a matrix's largest value: the most that a cell may differ from its mirror image
# Equal rows of a matrix are rare, and Gower puts equal rows at 1 if no column counts for them.
_NOT_BY_VALUE = PairFormula.STORED, PairFormula.GOWER, PairFormula.GOWER_FARTHEST


class Distinct(NamedTuple):
    rows: np.ndarray  # int32, ascending: the first of each set of equal rows
    sizes: np.ndarray  # float64
    copies: Merges  # each other row joins the first of its set, at 0


def distinct_rows(space: Space) -> Distinct:
    """Equal rows are found by a hash and then compared. One that a collision hides merges later, at 0."""
    xp, values, (n, d) = space.backend.xp, space.values, space.values.shape
    firsts = np.arange(n, dtype=np.int32)
    if space.metric.measure.formula not in _NOT_BY_VALUE:
        odd = space.backend.to_device(
            np.random.default_rng(0).integers(2**64, size=d, dtype=np.uint64) | np.uint64(1)
        )
        hashes, step = xp.empty(n, np.uint64), _CELLS_AT_ONCE // d + 1
        for at in range(0, n, step):
            bits = (values[at : at + step].astype(np.float64) + 0.0).view(np.uint64)  # -0.0 becomes 0.0
            hashes[at : at + step] = ((bits ^ bits >> np.uint64(32)) * odd).sum(axis=1)
        order = xp.argsort(hashes)
        order, hashes = on_host(order), on_host(hashes[order])
        starts = np.flatnonzero(np.concatenate([[True], hashes[1:] != hashes[:-1]]))
        firsts[order] = np.repeat(np.minimum.reduceat(order, starts), np.diff(starts, append=n))
        suspects = np.flatnonzero(firsts != np.arange(n))
        for at in range(0, len(suspects), step):
            some = suspects[at : at + step]
            one, other = (values[space.backend.to_device(rows)] for rows in (some, firsts[some]))
            firsts[some] = np.where(on_host((one == other).all(axis=1)), firsts[some], some)
    own = firsts == np.arange(n)
    rows, copies = np.flatnonzero(own).astype(np.int32), np.flatnonzero(~own).astype(np.int32)
    sizes = np.bincount(firsts)[rows].astype(np.float64)
    return Distinct(rows, sizes, Merges(firsts[copies], copies, np.zeros(len(copies))))


def require_matrix(backend: Backend, n: int, method: str) -> None:
    instead = (
        "On rows, the linkages 'single', 'ward', 'centroid' and 'median' need no matrix, "
        "and nor does DivisiveClustering."
    )
    require(backend, 8 * n * n, f"The {n:,} x {n:,} matrix for {method} linkage", instead)


def _blocks(n: int) -> Iterator[tuple[slice, slice]]:
    """The blocks of a square matrix that are on or above its diagonal."""
    side = math.isqrt(_CELLS_AT_ONCE) // 2
    for top in range(0, n, side):
        for left in range(top, n, side):
            yield slice(top, top + side), slice(left, left + side)


def check_symmetric(space: Space, user: str) -> None:
    space.metric.require_symmetric(user)
    if not space.metric.precomputed:
        return
    matrix = space.values
    limit = _ROUNDING * float(matrix.max())
    for down, across in _blocks(space.n):
        gaps = abs(matrix[down, across] - matrix[across, down].T)
        if float(gaps.max()) > limit:
            i, j = divmod(int(gaps.argmax()), gaps.shape[1])
            i, j = i + down.start, j + across.start
            raise ValueError(
                f"{user} needs a symmetric matrix, but X holds {float(matrix[i, j]):g} at row {i}, "
                f"column {j} and {float(matrix[j, i]):g} at row {j}, column {i}. Pass (X + X.T) / 2."
            )


def mirror_upper_half(backend: Backend, matrix: Array) -> None:
    """Make a matrix exactly symmetric from the half that SciPy and scikit-learn read."""
    for down, across in _blocks(len(matrix)):
        block = matrix[down, across]
        if down == across:
            upper = backend.xp.triu(block, 1)
            block[...] = upper + upper.T
        else:
            matrix[across, down] = block.T


def square_form(condensed: Array) -> np.ndarray:
    """The host matrix that SciPy's condensed distances stand for."""
    n = (1 + math.isqrt(1 + 8 * len(condensed))) // 2
    if n * (n - 1) // 2 != len(condensed):
        raise ValueError(
            f"A 1D X must be condensed distances, n (n - 1) / 2 of them, and {len(condensed):,} is no such "
            "number. For one column of values, pass X.reshape(-1, 1)."
        )
    host, needed = select_backend("cpu"), n * n * condensed.dtype.itemsize
    require(host, needed, f"The square form of {n:,} rows' distances", "Pass the rows and their metric.")
    return squareform(on_host(condensed), checks=False)
