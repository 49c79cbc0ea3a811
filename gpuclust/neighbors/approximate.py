"""Approximate lists of neighbours with true distances, for metrics that are Euclidean on their rows.

The search runs on rows that are rounded to 8 bits. Rows that the rounding does not serve, because they are
huge or their neighbours are closer than its error, take the exact search.
"""

from typing import NamedTuple

import numpy as np

from gpuclust.backend.budget import require
from gpuclust.backend.families.approximate import APPROXIMATE, MOST_COLUMNS, MOST_ROWS, Codes, ScaledRows
from gpuclust.backend.families.pairs import Finish, PairFormula
from gpuclust.backend.protocol import Array, Rows
from gpuclust.data.sources.base import ResidentRows
from gpuclust.data.sources.statistics import typical_normalization
from gpuclust.distance.cells import row_totals
from gpuclust.distance.copies import first_copies
from gpuclust.distance.index_search import MOST_INDEXED_COLUMNS
from gpuclust.distance.space import Space
from gpuclust.neighbors import descent
from gpuclust.neighbors.cells import draw, ids_of
from gpuclust.neighbors.exact import exact_lists
from gpuclust.neighbors.lists import Neighbours, with_copies
from gpuclust.neighbors.rows import UnscaledSpace, with_values, without_direction
from gpuclust.progress import reporter, silent

FEWEST_ROWS = 4096  # on each side; the exact search of fewer is as quick
_MOST_NEIGHBOURS = 256
_ERRORS_APART = 12  # a row's last neighbour must be so many rounding errors away
_HARMLESS_COPIES = 32  # of one row
_LEAST_SQUARE = 1e-280  # of a row's length, that has lost no digits to underflow
_FRAME_SAMPLE = 64
_BYTES_A_ROW = 800  # beside the codes and the lists
_BYTES_A_NEIGHBOUR = 32


class _Side(NamedTuple):
    rows: ScaledRows
    codes: Codes


def can_approximate(space: Space, m: int, others: Array | None) -> bool:
    """Whether the metric and the shapes suit `approximate_lists`."""
    sizes = (space.n, space.n if others is None else len(others))
    return (
        space.metric.measure.formula == PairFormula.SQUARES
        and MOST_INDEXED_COLUMNS < space.values.shape[1] <= MOST_COLUMNS
        and FEWEST_ROWS <= min(sizes) <= max(sizes) <= MOST_ROWS
        and m <= _MOST_NEIGHBOURS
    )


def approximate_lists(space: Space, m: int, others: Array | None, seed: int, verbose: bool) -> Neighbours:
    """As `exact_lists`, but a few neighbours may be missed."""
    backend = space.backend
    xp = backend.xp
    d = space.values.shape[1]
    _require_room(space, m, others)
    fitted = space if others is None else with_values(space, others)
    random = np.random.default_rng(seed)
    rows = _scaled(fitted)
    origin, scale = _frame(fitted, rows, random)
    primitives = backend.primitives(APPROXIMATE)
    targets = _Side(rows, primitives.quantise(rows, origin, scale))
    queries = targets
    if others is not None:
        rows = _scaled(space)
        queries = _Side(rows, primitives.quantise(rows, origin, scale))

    firsts = _first_copies(fitted, targets.codes)
    is_searched = targets.codes.errors < np.inf
    if firsts is not None:
        is_searched &= firsts == xp.arange(fitted.n)
    searched = xp.flatnonzero(is_searched).astype(np.int32)
    listed = m + 2 + m // 8  # rounding may have put a few of the m nearest just behind
    if len(searched) < 2 * max(listed, _HARMLESS_COPIES):
        return exact_lists(space, m, others, verbose)
    report = reporter(verbose, "approximate neighbours, step", descent.STEPS) or silent
    distinct = targets.codes if len(searched) == fitted.n else targets.codes.take(searched)
    graph = descent.Graph(backend, distinct, d, listed, random, report)
    keys, order = graph.own if others is None else graph.search(queries.codes, report)
    ids = ids_of(keys[:, :listed])
    errors = queries.codes.errors
    sides = _of_one_dtype(queries.rows, targets.rows)
    del graph, keys, distinct, queries, targets

    if len(searched) < fitted.n:
        ids = xp.where(ids < 0, ids, searched[ids])
        if others is None:
            ids, order = _for_every_row(space, ids, searched, order, firsts)
    ids[errors == np.inf] = -1
    found = Neighbours(*primitives.measure(*sides, order, ids, m))
    if firsts is not None:
        found = with_copies(xp, found, firsts)
    last = xp.sqrt(found.distances[:, -1]) * scale
    is_served = (last < np.inf) & ((last >= _ERRORS_APART * errors) | (last == 0))
    _finish(space, found.distances)
    _search_again(space, fitted, found, xp.flatnonzero(~is_served))
    return found


def _require_room(space: Space, m: int, others: Array | None) -> None:
    n = space.n + (0 if others is None else len(others))
    needed = n * (2 * space.values.shape[1] + _BYTES_A_ROW + _BYTES_A_NEIGHBOUR * m)
    if others is not None and space.backend.name != "cpu":
        needed += others.nbytes
    require(
        space.backend,
        needed,
        f"Finding neighbours for {space.n:,} rows",
        "Use fewer rows, or another device.",
    )


def _scaled(space: Space) -> ScaledRows:
    """The rows as the formula takes them. One too short to square is NaN, like one with no direction."""
    if not isinstance(space, UnscaledSpace):
        return ScaledRows(space.values, None)
    xp = space.backend.xp
    squares = row_totals(space.backend, PairFormula.SQUARES, space.values)[:, 0]
    return ScaledRows(space.values, 1 / xp.sqrt(xp.where(squares > _LEAST_SQUARE, squares, np.nan)))


def _frame(space: Space, rows: ScaledRows, random: np.random.Generator) -> tuple[Array, float]:
    """An origin amid the rows, and a scale at which float32 holds their squares."""
    backend = space.backend
    drawn = draw(backend, random, space.n, _FRAME_SAMPLE)
    sample = rows.values[drawn] * (1.0 if rows.factors is None else rows.factors[drawn][:, None])
    origin, scale = typical_normalization(ResidentRows(backend, Rows(backend.xp.nan_to_num(sample)[None])))
    return origin[0], float(scale[0])


def _first_copies(space: Space, codes: Codes) -> Array | None:
    """For each row the first that equals it, if some row may have enough copies to crowd a cell."""
    xp = space.backend.xp
    marks = codes.squares.view(np.int32).astype(np.int64) << 32 | codes.steps.view(np.int32)
    marks = xp.sort(marks[codes.errors < np.inf])
    if not (marks[_HARMLESS_COPIES:] == marks[:-_HARMLESS_COPIES]).any():
        return None
    firsts = first_copies(space)
    return None if firsts is None else space.backend.to_device(firsts)


def _of_one_dtype(queries: ScaledRows, targets: ScaledRows) -> list[ScaledRows]:
    dtype = np.result_type(queries.values.dtype, targets.values.dtype)
    return [side._replace(values=side.values.astype(dtype, copy=False)) for side in (queries, targets)]


def _for_every_row(
    space: Space, ids: Array, searched: Array, order: Array, firsts: Array | None
) -> tuple[Array, Array]:
    """Lines of ids for all rows, and their order, from those of the rows that were searched."""
    xp = space.backend.xp
    lines = xp.full((space.n, ids.shape[1]), -1, np.int32)
    lines[searched] = ids
    places = xp.zeros(space.n, np.int32)
    places[searched[order]] = xp.arange(len(order), dtype=np.int32)
    if firsts is not None:
        lines = lines[firsts]
        places = places[firsts]
    return lines, xp.argsort(places).astype(np.int32)


def _finish(space: Space, squares: Array) -> None:
    """Turn squared distances into the metric's, in place."""
    xp = space.backend.xp
    finish = space.metric.measure.finish
    if finish == Finish.ROOT:
        xp.sqrt(squares, out=squares)
    elif finish == Finish.HALF:
        squares /= 2
        xp.minimum(squares, 2.0, out=squares)


def _search_again(space: Space, fitted: Space, found: Neighbours, rows: Array) -> None:
    """Give these rows their exact lists."""
    if not len(rows):
        return
    m = found.ids.shape[1]
    is_blank = without_direction(space)[rows]
    found.ids[rows[is_blank]] = space.backend.xp.arange(m, dtype=np.int32)  # all rows are equally far
    found.distances[rows[is_blank]] = 1.0
    rows = rows[~is_blank]
    if len(rows):
        asking = with_values(space, space.values[rows])
        found.ids[rows], found.distances[rows] = exact_lists(asking, m, fitted.values)
