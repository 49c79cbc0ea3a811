"""The spatial index: rows in k-d order, in leaves of LEAF, under an implicit tree of bounding boxes."""

from collections.abc import Callable
from copy import copy
from typing import Any, Self

import numpy as np

from gpuclust.backend.families.neighbours import (
    LEAF,
    MIXED,
    NEIGHBOURS,
    NOBODY,
    MutualReachability,
    Tree,
    TreeReachability,
)
from gpuclust.backend.families.pairs import PairFormula
from gpuclust.backend.protocol import Array, Backend

_HEIGHTS_A_PASS = 4  # of uniting; between passes, subtrees of one component are marked


class SpatialIndex:
    """Exact searches among the rows of a finite (n, d) float array on the device.

    Reduced distances are the formula's own values: squared distances under SQUARES. Ids are row numbers, and
    the lowest wins a tie.
    """

    def __init__(self, backend: Backend, values: Array, formula: PairFormula = PairFormula.SQUARES) -> None:
        self._xp = backend.xp
        self._primitives = backend.primitives(NEIGHBOURS)
        self.values = values
        self.order = self._primitives.kd_order(values)
        self._rows = self._padded(self.order, NOBODY)
        self._height = (len(self._rows) // LEAF - 1).bit_length()
        self.tree = self._grow(formula, self._rows, self._rows)

    def among(self, members: Array) -> Self:
        """The same tree with only these rows, whose ids are their places in `members`."""
        xp = self._xp
        narrowed = copy(self)
        places = xp.full(len(self.values), NOBODY, np.int32)
        places[members] = xp.arange(len(members), dtype=np.int32)
        ids = self._by_slot(places, NOBODY)
        narrowed.tree = self._grow(self.tree.formula, xp.where(ids == NOBODY, ids, self._rows), ids)
        return narrowed

    def nearest(
        self,
        values: Array,
        rows: Array,
        m: int,
        reachability: tuple[MutualReachability, TreeReachability] | None = None,
    ) -> tuple[Array, Array]:
        """Ids and reduced distances of the m nearest to `values[rows]`; quickest in k-d order."""
        queries, _ = self._primitives.pack(values, self._padded(rows, NOBODY))
        return self._primitives.tree_nearest(self.tree, queries, rows, m, reachability)

    def lay_out(
        self, reachability: MutualReachability, last: TreeReachability | None = None
    ) -> TreeReachability:
        """`reachability` in the tree's order. `last` is an earlier result for the same cores."""
        components = self._by_slot(reachability.components, NOBODY)
        if last is None:
            cores = self._by_slot(reachability.cores, np.inf)
            least = self._fold(cores.reshape(-1, LEAF).min(axis=1), self._xp.minimum, np.inf)
        else:
            cores = last.slot_cores
            least = last.node_cores
        return TreeReachability(
            slot_components=components,
            slot_cores=cores,
            node_components=self._shared(components),
            node_cores=least,
        )

    def reaches_weight(self, reduced_radius: float, weights: Array | None, need: int) -> Array:
        """Whether each row has `need` of the int64 `weights` within the radius, its own included."""
        xp = self._xp
        slots = None if weights is None else self._by_slot(weights, 0)
        slot_weights = self._rows != NOBODY if slots is None else slots
        leaves = slot_weights.reshape(-1, LEAF).sum(axis=1, dtype=np.int64)
        totals = self._fold(xp.minimum(leaves, need), lambda a, b: xp.minimum(a + b, need), 0)
        counts = self._primitives.tree_count(self.tree, reduced_radius, slots, totals, need)
        enough = xp.empty(len(self.order), bool)
        enough[self.order] = counts[: len(enough)] >= need
        return enough

    def components(self, reduced_radius: float) -> Array:
        """By id: a number shared by the rows that steps within the radius connect."""
        xp = self._xp
        ids = self.tree.ids
        parents = xp.arange(len(ids), dtype=np.int32)
        self._primitives.tree_unite(self.tree, reduced_radius, 0, 0, None, parents)
        for low in range(0, self._height, _HEIGHTS_A_PASS):
            high = min(self._height, low + _HEIGHTS_A_PASS)
            self._primitives.tree_unite(self.tree, reduced_radius, low, high, self._shared(parents), parents)
            self._primitives.flatten(parents)
        filled = ids != NOBODY
        roots = parents[filled]
        by_id = xp.empty_like(roots)
        by_id[ids[filled]] = roots
        return by_id

    def _grow(self, formula: PairFormula, rows: Array, ids: Array) -> Tree:
        """The tree whose slots hold these `rows`, under these `ids`."""
        xp = self._xp
        tiles, corners = self._primitives.pack(self.values, rows)
        corners[:, 1] *= -1  # so that one minimum joins both corners
        boxes = self._fold(corners, xp.minimum, np.inf)
        boxes[:, 1] *= -1
        least_ids = self._fold(ids.reshape(-1, LEAF).min(axis=1), xp.minimum, NOBODY)
        return Tree(formula=formula, tiles=tiles, ids=ids, boxes=boxes, least_ids=least_ids)

    def _shared(self, components: Array) -> Array:
        """By node: the component of all its rows, or MIXED."""
        xp = self._xp
        empty = self.tree.ids == NOBODY
        low = xp.where(empty, np.int32(NOBODY), components).reshape(-1, LEAF).min(axis=1)
        high = xp.where(empty, np.int32(MIXED), components).reshape(-1, LEAF).max(axis=1)
        ends = self._fold(xp.stack([low, -high], axis=1), xp.minimum, NOBODY)
        return xp.where(ends[:, 0] == -ends[:, 1], ends[:, 0], np.int32(MIXED))

    def _fold(self, leaves: Array, join: Callable[[Array, Array], Array], neutral: Any) -> Array:
        """A value for each node, from those of the leaves."""
        width = 1 << self._height
        nodes = self._xp.full((2 * width, *leaves.shape[1:]), neutral, leaves.dtype)
        nodes[width : width + len(leaves)] = leaves
        while width > 1:
            nodes[width // 2 : width] = join(nodes[width : 2 * width : 2], nodes[width + 1 : 2 * width : 2])
            width //= 2
        return nodes

    def _by_slot(self, by_row: Array, filler: Any) -> Array:
        return self._padded(by_row.take(self.order), filler)

    def _padded(self, array: Array, filler: Any) -> Array:
        return self._xp.concatenate([array, self._xp.full(-len(array) % LEAF, filler, array.dtype)])
