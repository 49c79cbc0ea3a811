"""Counting, uniting and finding neighbours: down a tree of boxes, or by the walk over all pairs.

A tree works in reduced distances: values of SQUARES, ABSOLUTE or MAXIMUM before their finish. Rounding is
monotone, so the same formula on a box's corners bounds the reduced distances of its rows exactly.
"""

from typing import NamedTuple, Protocol

from gpuclust.backend.families.pairs import PairFormula, Walker
from gpuclust.backend.protocol import Array, Family

LEAF = 32  # rows in a leaf, and queries that go down the tree together
NOBODY = 2**31 - 1  # the id of an empty slot, which loses every tie
MIXED = -1  # the component of a node whose rows are in several


class Tree(NamedTuple):
    """Node 1 is the root, node k has children 2k and 2k + 1, and leaf l is node len(boxes) // 2 + l.

    Slot s is lane s % LEAF of leaf s // LEAF.
    """

    formula: PairFormula
    tiles: Array  # (leaves, d, LEAF) float64; infinite in empty slots
    ids: Array  # (leaves * LEAF,) int32
    boxes: Array  # (nodes, 2, d) float64 low and high corners; inside out where a node is empty
    least_ids: Array  # (nodes,) int32


class MutualReachability(NamedTuple):
    """Makes a search find the cheapest edge out of a component, at max(distance, both rows' cores)."""

    components: Array  # (n,) int32, by id
    cores: Array  # (n,) float64, by id
    bounds: Array  # float64, by component: the cost of some edge out of it. Searches may lower it.


class TreeReachability(NamedTuple):
    """`MutualReachability` laid out by a tree's slots and nodes."""

    slot_components: Array
    slot_cores: Array
    node_components: Array  # or MIXED
    node_cores: Array  # the least


class Screen(NamedTuple):
    """`quick` misses the distances of `exact` by less than `relative` of themselves plus `absolute`."""

    quick: Walker
    exact: Walker
    relative: float
    absolute: float


class NeighbourPrimitives(Protocol):
    """`parents` is an int32 union-find forest in which the lower root wins, so any order gives one result.

    Weights are int64, at most `need`, which is below 2**56; None is all ones. Lists of neighbours are
    (rows, m) int32 ids and float64 reduced distances, in order of (distance, id).
    """

    def kd_order(self, values: Array) -> Array:
        """(n,) int32 rows, such that each aligned run of LEAF * 2**h is a cell of a k-d tree."""

    def pack(self, values: Array, rows: Array) -> tuple[Array, Array]:
        """Tiles and (leaves, 2, d) boxes of int32 `rows`, which fill whole leaves and may be NOBODY."""

    def tree_count(
        self, tree: Tree, reduced_radius: float, weights: Array | None, totals: Array, need: int
    ) -> Array:
        """By slot, int64: the weight within the radius, or at least `need`.

        `totals` are the nodes' weights.
        """

    def tree_unite(
        self, tree: Tree, reduced_radius: float, low: int, high: int, node_components: Array, parents: Array
    ) -> None:
        """Unite slots within the radius whose lowest common node is `low` + 1 to `high` above the leaves.

        The first call has `high` 0, and unites within leaves. A node's component is any slot of it.
        """

    def tree_nearest(
        self,
        tree: Tree,
        queries: Array,
        rows: Array,
        m: int,
        reachability: tuple[MutualReachability, TreeReachability] | None,
    ) -> tuple[Array, Array]:
        """Lists for `rows`, whose tiles are `queries`.

        With `reachability`, m is 1, and a row with no edge within its component's bound gets NOBODY and
        that bound.
        """

    def walk_count(
        self, screen: Screen, rows: Array, others: Array, eps: float, weights: Array | None, need: int
    ) -> Array:
        """As `tree_count`, for each of `rows`. `weights` go with `others`."""

    def walk_unite(self, screen: Screen, rows: Array, eps: float, parents: Array) -> None:
        """Unite the places in `rows` that are within `eps`."""

    def walk_nearest(
        self, screen: Screen, rows: Array, others: Array, m: int, reachability: MutualReachability | None
    ) -> tuple[Array, Array]:
        """Lists of places in `others`, and distances.

        With `reachability`, `others` are all rows and m is 1.
        """

    def flatten(self, parents: Array) -> None:
        """Point every item of the forest straight at its root."""

    def review_edges(
        self,
        ids: Array,
        reduced_distances: Array,
        reachability: MutualReachability,
        targets: Array,
        costs: Array,
    ) -> None:
        """Bring each row's cheapest edge out up to date, from its list or its last one, and lower the bounds.

        Where neither settles it, the target becomes NOBODY and the cost a lower bound.
        """


NEIGHBOURS: Family[NeighbourPrimitives] = Family("neighbours")


def likely_pairs(tree: Tree, m: int) -> int:
    """A high guess at the rows that one query meets, for cutting work into pieces."""
    leaves, d, _ = tree.tiles.shape
    return min(leaves * LEAF, (4 * LEAF + 8 * m) << min(d * 2 // 3, 31))
