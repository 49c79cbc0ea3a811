"""The primitives of `families.neighbours` on a GPU."""

from collections.abc import Iterator
from typing import Any

import cupy
import numpy as np

from gpuclust.backend.cuda.gpu import Gpu
from gpuclust.backend.cuda.launch import THREADS, TILE_ROWS, WARPS, blocks, c_type
from gpuclust.backend.cuda.neighbours.screen import product_walk
from gpuclust.backend.cuda.pacing import pieces
from gpuclust.backend.families.neighbours import (
    LEAF,
    MutualReachability,
    Screen,
    Tree,
    TreeReachability,
)
from gpuclust.backend.protocol import Array

_BLOCK_CELL = 1024  # of build.cu
_MARK_WORDS = 128  # of tree.cu
_TILES_A_PROCESSOR = 256  # in one batch of a tree search; it bounds the memory of their bookmarks
_RESIDENT_TILES = 32  # that a multiprocessor may hold at once, however few are left
_BLOCKS_A_PROCESSOR = 6
_MOST_SPANS = 64  # so many weights, each below 2**56, still add up in 64 bits
_FEWEST_SPANS = 16  # that a batch counts on, so that it can be short and still fill the GPU
_NO_REACHABILITY = dict.fromkeys(MutualReachability._fields + TreeReachability._fields)


class Primitives:
    """See `families.neighbours.NeighbourPrimitives`."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu

    def _build(self, kernel: str, grid: int, values: Array, **arguments: Any) -> None:
        """Run a kernel of build.cu."""
        arguments |= {"values": values, "n": len(values), "d": values.shape[1]}
        self._gpu.module("neighbours/build", REAL=c_type(values)).bind(kernel, grid, arguments)()

    def kd_order(self, values: Array) -> Array:
        """One radix sort for each level of large cells, and one kernel for all the small ones."""
        n = len(values)
        order = cupy.arange(n, dtype=np.int32)
        moved = cupy.empty(n, np.int32)
        keys = cupy.empty(n, np.uint64)
        for shift in range((n - 1).bit_length(), _BLOCK_CELL.bit_length() - 1, -1):
            self._build(
                "cell_keys", blocks(n, _BLOCK_CELL * WARPS), values, order=order, shift=shift, keys=keys
            )
            keys.sort()
            self._build(
                "follow_keys", blocks(n, THREADS), values, keys=keys, shift=shift, order=order, moved=moved
            )
            order, moved = moved, order
        self._build("split_small_cells", blocks(n, _BLOCK_CELL), values, order=order)
        return order

    def pack(self, values: Array, rows: Array) -> tuple[Array, Array]:
        leaves = len(rows) // LEAF
        d = values.shape[1]
        tiles = cupy.empty((leaves, d, LEAF))
        boxes = cupy.empty((leaves, 2, d))
        self._build(
            "pack_leaves", blocks(leaves, WARPS), values, rows=rows, leaves=leaves, tiles=tiles, boxes=boxes
        )
        return tiles, boxes

    def _over_tiles(self, kernel: str, tree: Tree, grid: int, **arguments: Any) -> None:
        """Run a kernel of tree.cu."""
        module = self._gpu.module("neighbours/tree", FORMULA=tree.formula.name)
        arguments |= tree._asdict() | {"d": tree.tiles.shape[1], "base": len(tree.boxes) // 2}
        module.bind(kernel, grid, arguments)()

    def _search(self, kernel: str, tree: Tree, count: int, m: int, **arguments: Any) -> None:
        """Search for `count` tiles of queries, with as many launches as it takes them all to finish."""
        pace = self._gpu.pace
        # Every node is priced as a leaf whose rows all enter a heap of m.
        node_seconds = LEAF * LEAF * (tree.tiles.shape[1] + m.bit_length()) * pace.float64
        for batch in pieces(count, _TILES_A_PROCESSOR * pace.processors):
            tiles = batch.stop - batch.start
            arguments |= {"first": batch.start, "last": batch.stop, "m": m}
            arguments["marks"] = cupy.zeros((tiles, _MARK_WORDS), np.int32)
            searching = tiles
            while searching:
                steps = pace.steps(max(searching, _RESIDENT_TILES * pace.processors), node_seconds)
                unfinished = cupy.zeros(1, np.int32)
                self._over_tiles(
                    kernel, tree, blocks(tiles, WARPS), steps=steps, unfinished=unfinished, **arguments
                )
                searching = int(unfinished[0])

    def tree_count(
        self, tree: Tree, reduced_radius: float, weights: Array | None, totals: Array, need: int
    ) -> Array:
        out = cupy.empty(len(tree.ids), np.int64)
        arguments = {
            "reduced_radius": reduced_radius,
            "weights": weights,
            "totals": totals,
            "need": need,
            "out": out,
        }
        self._search("tree_count", tree, count=len(tree.tiles), m=1, **arguments)
        return out

    def tree_unite(
        self, tree: Tree, reduced_radius: float, low: int, high: int, node_components: Array, parents: Array
    ) -> None:
        arguments = {
            "reduced_radius": reduced_radius,
            "low": low,
            "high": high,
            "components": node_components,
            "parents": parents,
        }
        leaves = len(tree.tiles)
        if high:
            self._search("unite_across", tree, count=leaves, m=0, **arguments)
        else:
            self._over_tiles(
                "unite_within_leaves", tree, blocks(leaves, WARPS), first=0, last=leaves, **arguments
            )

    def tree_nearest(
        self,
        tree: Tree,
        queries: Array,
        rows: Array,
        m: int,
        reachability: tuple[MutualReachability, TreeReachability] | None,
    ) -> tuple[Array, Array]:
        found = cupy.empty((len(rows), m), np.int32)
        reduced_distances = cupy.empty((len(rows), m))
        arguments = {
            "queries": queries,
            "rows": rows,
            "n": len(rows),
            "found": found,
            "distances": reduced_distances,
        }
        if reachability:
            by_id, by_slot = reachability
            arguments |= by_id._asdict() | by_slot._asdict()
        else:
            arguments |= _NO_REACHABILITY
        self._search("tree_nearest", tree, len(queries), m, **arguments)
        return found, reduced_distances

    def _shares(self, n: int, m: int, least: int = TILE_ROWS) -> dict[str, int]:
        """The `span` and `span_count` into which the m others are cut, so that few rows fill the GPU."""
        enough_blocks = self._gpu.processors * _BLOCKS_A_PROCESSOR
        wanted = min(blocks(enough_blocks, blocks(n, TILE_ROWS)), _MOST_SPANS - 1)
        span = max(blocks(m, wanted), least)
        return {"span": span, "span_count": blocks(m, span)}

    def _walk(
        self, kernel: str, screen: Any, count: int, met: int, shares: dict[str, int], **arguments: Any
    ) -> None:
        """Walk `count` rows against `met` others."""
        arguments |= screen.quick.arguments | screen._asdict() | shares
        grid = blocks(count, TILE_ROWS) * shares["span_count"]
        for chunk in screen.quick.chunks(grid, min(shares["span"], met)):
            if chunk.start and kernel == "walk_count":  # so that sums of weights stay within 64 bits
                cupy.minimum(arguments["out"], arguments["need"], out=arguments["out"])
            arguments |= {"begin": chunk.start, "end": chunk.stop}
            screen.quick.module("neighbours/walk").bind(kernel, grid, arguments)()

    def walk_count(
        self, screen: Screen, rows: Array, others: Array, eps: float, weights: Array | None, need: int
    ) -> Array:
        products = product_walk(screen.exact, len(rows), len(others))
        if products:
            counts = products.count(rows, others, eps, weights, need)
            if counts is not None:
                return counts
        out = cupy.zeros(len(rows), np.int64)
        m = len(others)
        arguments = {"others": others, "m": m, "eps": eps, "weights": weights, "need": need}
        for part, n in _batches(screen, len(rows), m, _FEWEST_SPANS):
            self._walk(
                "walk_count",
                screen,
                count=n,
                met=m,
                shares=self._shares(n, m),
                rows=rows[part],
                n=n,
                out=out[part],
                **arguments,
            )
        return out

    def walk_unite(self, screen: Screen, rows: Array, eps: float, parents: Array) -> None:
        products = product_walk(screen.exact, len(rows), len(rows))
        if products and products.unite(rows, eps, parents):
            return
        for part, n in _batches(screen, len(rows), len(rows), _FEWEST_SPANS):
            arguments = {"rows": rows, "start": part.start, "stop": part.stop, "eps": eps, "parents": parents}
            # Half the blocks lie beyond the diagonal, and short ones even out the rest.
            shares = self._shares(blocks(n, 4), part.stop)
            self._walk("walk_unite", screen, count=n, met=part.stop, shares=shares, **arguments)

    def walk_nearest(
        self, screen: Any, rows: Array, others: Array, m: int, reachability: MutualReachability | None
    ) -> tuple[Array, Array]:
        products = product_walk(screen.exact, len(rows), len(others))
        if products:
            nearest = products.nearest(rows, others, m, reachability)
            if nearest is not None:
                return nearest
        ids = cupy.empty((len(rows), m), np.int32)
        reduced_distances = cupy.empty((len(rows), m))
        arguments = {"others": others, "m": len(others), "wanted": m}
        arguments |= reachability._asdict() if reachability else _NO_REACHABILITY
        for part, n in _batches(screen, len(rows), len(others)):
            shares = self._shares(n, len(others), TILE_ROWS * m)
            shape = (n, shares["span_count"], m)
            alone = shares["span_count"] == 1
            places = ids[part] if alone else cupy.empty(shape, np.int32)
            distances = reduced_distances[part] if alone else cupy.empty(shape)
            arguments |= {"rows": rows[part], "n": n, "places": places, "distances": distances}
            self._walk("walk_nearest", screen, count=n, met=len(others), shares=shares, **arguments)
            if not alone:
                lists = {
                    "parts": places,
                    "part_distances": distances,
                    "ids": ids[part],
                    "distances": reduced_distances[part],
                }
                self._over_rows("merge_lists", n, m=m, **shares, **lists)
        return ids, reduced_distances

    def _over_rows(self, kernel: str, n: int, **arguments: Any) -> None:
        """Run a kernel of forest.cu, with a thread for each of n rows."""
        self._gpu.module("neighbours/forest").bind(kernel, blocks(n, THREADS), arguments | {"n": n})()

    def flatten(self, parents: Array) -> None:
        self._over_rows("flatten", len(parents), parents=parents)

    def review_edges(
        self,
        ids: Array,
        reduced_distances: Array,
        reachability: MutualReachability,
        targets: Array,
        costs: Array,
    ) -> None:
        lists = {"ids": ids, "distances": reduced_distances, "m": ids.shape[1]}
        self._over_rows(
            "review_edges", len(ids), targets=targets, costs=costs, **lists, **reachability._asdict()
        )


def _batches(screen: Any, n: int, m: int, span_count: int = 1) -> Iterator[tuple[slice, int]]:
    """Slices of n rows that are short enough against m others, each with its length."""
    return ((part, part.stop - part.start) for part in screen.quick.batches(n, m, span_count))
