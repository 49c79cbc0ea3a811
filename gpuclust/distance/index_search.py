"""Neighbour searches under any symmetric metric: by the spatial index where it pays, else by the walk."""

import math
import sys
from collections.abc import Iterator
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Self, TypeAlias

import numpy as np

from gpuclust.backend.budget import require
from gpuclust.backend.families.neighbours import (
    LEAF,
    NEIGHBOURS,
    MutualReachability,
    Screen,
    TreeReachability,
)
from gpuclust.backend.families.pairs import Finish, PairFormula
from gpuclust.backend.protocol import Array
from gpuclust.distance.copies import first_copies
from gpuclust.distance.index import SpatialIndex
from gpuclust.distance.space import Space
from gpuclust.progress import reporter

MOST_INDEXED_COLUMNS = 20
_BYTES_A_ROW = 200  # beside the index's copies of the rows
_LIST_CELLS = 1 << 24  # of neighbour lists, made at once
_LISTED_ROWS = 1 << 17  # at once, or an eighth of all: enough to fill a GPU
_FIRST_COUNTED = 1024
_WORTH_FINDING_COPIES = 256  # rows on each side


class IndexSearch:
    """From the rows of a space to its own, or to `others`. Levels rise with distance, and spare the root."""

    def __init__(self, space: Space, others: Array | None) -> None:
        self.space = space
        self._measure = space.metric.measure
        self._own = others is None
        self._index = SpatialIndex(
            space.backend, space.values if others is None else others, self._measure.formula
        )
        self._laid_out: TreeReachability | None = None

    @cached_property
    def order(self) -> Array:
        """The space's rows, in the order in which they are best asked about."""
        return (
            self._index.order
            if self._own
            else self.space.backend.primitives(NEIGHBOURS).kd_order(self.space.values)
        )

    def among(self, members: Array) -> Self:
        """A search for these rows only. Ids are then places in `members`."""
        narrowed = copy(self)
        narrowed._index = self._index.among(members)
        return narrowed

    def distances(self, levels: Array) -> Array:
        xp = self.space.backend.xp
        finish = self._measure.finish
        if finish == Finish.ARC:
            return 2 * self._measure.parameter * xp.arcsin(xp.minimum(xp.sqrt(levels) / 2, 1.0))
        if finish == Finish.HALF:
            return xp.minimum(levels / 2, 2.0)
        return xp.sqrt(levels) if finish == Finish.ROOT else levels

    def levels(self, distances: Array) -> Array:
        """The inverse of `distances`, exactly but for great circles. It goes on rising past the farthest."""
        xp = self.space.backend.xp
        finish = self._measure.finish
        if finish == Finish.ARC:
            half = distances / (2 * self._measure.parameter)
            return xp.square(2 * xp.sin(xp.minimum(half, math.pi / 2))) + xp.maximum(half - math.pi / 2, 0.0)
        if finish == Finish.HALF:
            return distances * 2
        return distances * distances if finish == Finish.ROOT else distances

    def reach(self, eps: float) -> float:
        """The highest level whose distance is at most eps, by bisecting the floats."""
        finish = {
            Finish.NONE: float,
            Finish.ROOT: math.sqrt,
            Finish.HALF: lambda level: min(level / 2, 2.0),
            Finish.ARC: lambda level: 2 * self._measure.parameter * math.asin(min(math.sqrt(level) / 2, 1.0)),
        }[self._measure.finish]
        low = 0
        high = int(np.float64(np.inf).view(np.int64))
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if finish(np.int64(middle).view(np.float64)) <= eps else (low, middle)
        return float(np.int64(low).view(np.float64))

    def reaches_weight(self, reach: float, weights: Array | None, need: int) -> Array:
        """Whether each row has `need` of the int64 `weights` within `reach`, its own included."""
        return self._index.reaches_weight(reach, weights, need)

    def components(self, reach: float) -> Array:
        """By id: a number below n + LEAF, shared by the rows that steps of at most `reach` connect."""
        return self._index.components(reach)

    def nearest(self, rows: Array, m: int, terms: MutualReachability | None = None) -> tuple[Array, Array]:
        """Ids and levels, in order of (level, id). All `terms` given to one search have the same cores."""
        if terms is None:
            return self._index.nearest(self.space.values, rows, m)
        self._laid_out = self._index.lay_out(terms, self._laid_out)
        return self._index.nearest(self.space.values, rows, m, (terms, self._laid_out))


class WalkSearch:
    """As IndexSearch, over all pairs. Levels are distances."""

    def __init__(self, space: Space, others: Array | None) -> None:
        self.space = space
        self.order = space.everyone
        self._primitives = space.backend.primitives(NEIGHBOURS)
        count = (
            space.n if others is None else space.metric.n_columns if space.metric.precomputed else len(others)
        )
        self._members = space.backend.xp.arange(count, dtype=np.int32)
        measure = space.metric.measure
        exact = space.walker(others)
        self._screen = Screen(exact, exact, 0.0, 0.0)
        if measure.formula.is_plain_norm and measure.finish != Finish.ARC:
            # Close calls go to the reference, so float32's tolerance does for any input. The slack is twice
            # that, and covers the least distances, which float32 may flush to zero.
            quick = replace(space, dtype=np.dtype(np.float32)).walker(others, exact=False)
            absolute = 2e-7 if measure.finish == Finish.HALF else 1e-30 * (space.values.dtype == np.float32)
            self._screen = Screen(quick, exact, 2e-4, absolute)

    def among(self, members: Array) -> Self:
        narrowed = copy(self)
        narrowed._members = members
        return narrowed

    def distances(self, levels: Array) -> Array:
        return levels

    def levels(self, distances: Array) -> Array:
        return distances

    def reach(self, eps: float) -> float:
        return min(eps, sys.float_info.max / 2)

    def reaches_weight(self, reach: float, weights: Array | None, need: int) -> Array:
        """Rows that have enough drop out between ever longer stretches of the others."""
        counts = self.space.backend.xp.zeros(self.space.n, np.int64)
        short = self.order
        start = 0
        while len(short) and start < self.space.n:
            part = slice(start, start + max(_FIRST_COUNTED, start // 2))
            counts[short] += self._primitives.walk_count(
                self._screen,
                short,
                self._members[part],
                reach,
                None if weights is None else weights[part],
                need,
            )
            short = short[counts[short] < need]
            start = part.stop
        return counts >= need

    def components(self, reach: float) -> Array:
        parents = self.space.backend.xp.arange(len(self._members), dtype=np.int32)
        self._primitives.walk_unite(self._screen, self._members, reach, parents)
        self._primitives.flatten(parents)
        return parents

    def nearest(self, rows: Array, m: int, terms: MutualReachability | None = None) -> tuple[Array, Array]:
        """Copies of a row have the same neighbours, so one of them asks for all."""
        if min(len(rows), len(self._members)) < _WORTH_FINDING_COPIES or self._firsts is None:
            return self._primitives.walk_nearest(self._screen, rows, self._members, m, terms)
        xp = self.space.backend.xp
        firsts = self._firsts[rows]
        if terms is not None:
            joined = terms.components[firsts] == terms.components[rows]
            firsts = xp.where(joined & (terms.cores[firsts] == terms.cores[rows]), firsts, rows)
        asking, places = xp.unique(firsts, return_inverse=True)
        ids, levels = self._primitives.walk_nearest(self._screen, asking, self._members, m, terms)
        return ids[places], levels[places]

    @cached_property
    def _firsts(self) -> Array | None:
        firsts = first_copies(self.space)
        return None if firsts is None else self.space.backend.to_device(firsts)


Search: TypeAlias = IndexSearch | WalkSearch


def search_for(space: Space, others: Array | None = None) -> Search:
    """The quicker search from a space to itself, or to `others`, which a fitted space has kept."""
    backend = space.backend
    measure = space.metric.measure
    d = space.values.shape[1]
    targets = None if others is None else backend.to_device(others)
    sides = [space.values] if targets is None else [space.values, targets]
    indexed = (
        measure.formula.is_plain_norm
        and d <= MOST_INDEXED_COLUMNS
        and (others is None or space.n >= LEAF)  # a few new rows do not repay the building
        # A row with no direction has no place in a box.
        and not (measure.finish == Finish.HALF and any(backend.xp.isnan(side).any() for side in sides))
    )
    copies = 24 * d if indexed else 8 * d * (measure.formula == PairFormula.SQUARES)
    needed = sum(map(len, sides)) * (_BYTES_A_ROW + copies)
    require(backend, needed, f"Finding neighbours for {space.n:,} rows", "Use fewer rows, or another device.")
    return (IndexSearch if indexed else WalkSearch)(space, targets)


def nearest_in_parts(search: Search, m: int, verbose: bool = False) -> Iterator[tuple[Array, Array, Array]]:
    """Rows with the ids and levels of their m nearest, in parts whose size does not grow with m."""
    n = search.space.n
    step = max(min(max(_LISTED_ROWS, n // 8), _LIST_CELLS // m) // LEAF, 1) * LEAF
    report = reporter(verbose, "neighbours of row", n)
    for start in range(0, n, step):
        rows = search.order[start : start + step]
        yield rows, *search.nearest(rows, m)
        if report:
            report(start + len(rows))
