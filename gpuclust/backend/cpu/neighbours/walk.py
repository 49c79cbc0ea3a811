"""Neighbours by the walk over all pairs. A quick context screens, and the exact one decides close calls."""

import numpy as np

from gpuclust.backend.cpu.lanes import lane_bits, load, lowest_bit
from gpuclust.backend.cpu.neighbours.parts import open_heaps, sink, sort_heaps, unite
from gpuclust.backend.cpu.pairs.fill import (
    LANES,
    STRIP,
    aligned,
    fill,
    hold,
    new_scratch,
    new_strip,
    set_ceiling,
)
from gpuclust.backend.cpu.tiles import WIDTH64
from gpuclust.backend.protocol import Array
from gpuclust.host.jit import helper, inlined, kernel
from gpuclust.host.union_find import find


@inlined
def _up_to(strip: Array, line: int, limits: Array) -> int:
    """The lanes of one line that are not above their limits. Spare lanes may be among them."""
    low = lane_bits(load(limits, 0) < load(strip, line * LANES))
    return ~(low | lane_bits(load(limits, WIDTH64) < load(strip, line * LANES + WIDTH64)) << WIDTH64)


@inlined
def _below(line: Array, value: float) -> int:
    return lane_bits(load(line, 0) < value) | lane_bits(load(line, WIDTH64) < value) << WIDTH64


@helper
def _new_room(quick: Array, exact: Array) -> tuple[Array, ...]:
    ids = np.empty(STRIP, np.int32), np.empty(STRIP, np.int32)
    return new_scratch(quick), new_scratch(exact), new_strip(STRIP), ids[0], ids[1], np.empty(STRIP, np.int64)


@helper
def _hold(room: tuple[Array, ...], rows: Array) -> int:
    hold(room[0], rows)
    hold(room[1], rows)
    return -1 if len(rows) == 64 else (1 << len(rows)) - 1


@helper
def _within(
    quick: Array, exact: Array, room: tuple[Array, ...], others: Array, lanes: int, limits: Array
) -> Array:
    """For each of `others`, which of `lanes` are within eps. `limits` are surely, exactly and maybe that."""
    scratch, exact_scratch, strip, doubted, lines, hits = room
    set_ceiling(scratch, limits[2, 0])
    fill(quick, scratch, others, strip)
    maybe = limits[2]
    surely = limits[0]
    doubts = 0
    for c in range(len(others)):
        hits[c] = lanes & _up_to(strip, c, maybe)
        if hits[c] and hits[c] & ~_up_to(strip, c, surely):
            doubted[doubts] = others[c]
            lines[doubts] = c
            doubts += 1
    if doubts:
        fill(exact, exact_scratch, doubted[:doubts], strip)
        for c in range(doubts):
            hits[lines[c]] = lanes & _up_to(strip, c, limits[1])
    return hits


@kernel
def count(
    first: int,
    last: int,
    quick: Array,
    exact: Array,
    limits: Array,
    rows: Array,
    others: Array,
    weights: Array,
    need: int,
    out: Array,
) -> None:
    room = _new_room(quick, exact)
    for top in range(first * LANES, last * LANES, LANES):
        short = _hold(room, rows[top : top + LANES])
        left = 0
        while short and left < len(others):
            some = others[left : left + STRIP]
            hits = _within(quick, exact, room, some, short, limits)
            for c in range(len(some)):
                lanes = hits[c] & short
                while lanes:
                    lane = lowest_bit(lanes)
                    lanes &= lanes - 1
                    out[top + lane] += weights[left + c] if weights.size else 1
                    short &= ~(np.int64(out[top + lane] >= need) << lane)
            left += STRIP


@kernel
def unite_pairs(
    first: int, last: int, quick: Array, exact: Array, limits: Array, rows: Array, parents: Array
) -> None:
    """A tile takes the rows up to its own end, leaving out those that all its rows are joined to already."""
    room = _new_room(quick, exact)
    some = np.empty(STRIP, np.int32)
    places = np.empty(STRIP, np.int64)
    for top in range(first * LANES, last * LANES, LANES):
        end = min(len(rows), top + LANES)
        place = 0
        shared = -1
        held = _hold(room, rows[top:end])
        while place < end:
            size = 0
            joined = False
            while place < end and size < STRIP:
                if parents[np.uint64(place)] != shared:
                    some[size] = rows[place]
                    places[size] = place
                    size += 1
                place += 1
            hits = _within(quick, exact, room, some[:size], held, limits)
            for c in range(size):
                lanes = hits[c]
                while lanes:
                    unite(parents, top + lowest_bit(lanes), places[c])
                    lanes = lanes & (lanes - 1)
                    joined = True
            if joined:
                shared = find(parents, top)
                for row in range(top + 1, end):
                    shared = shared if find(parents, row) == shared else -1


@kernel
def nearest(
    first: int,
    last: int,
    quick: Array,
    exact: Array,
    relative: float,
    absolute: float,
    rows: Array,
    others: Array,
    components: Array,
    cores: Array,
    found: Array,
    levels: Array,
) -> None:
    """Places come up in order, so only a strictly nearer one replaces a neighbour."""
    scratch, exact_scratch, strip, doubted, lines, hits = room = _new_room(quick, exact)
    limits = aligned(LANES)
    own_components = aligned(LANES)
    m = found.shape[1]
    edges = cores.size > 0
    for top in range(first * LANES, last * LANES, LANES):
        end = min(len(rows), top + LANES)
        left = 0
        unsettled = _hold(room, rows[top:end])
        open_heaps(found, levels, top, end)
        for lane in range(end - top):
            limits[lane] = np.inf
            own_components[lane] = components[rows[top + lane]] if edges else 0
        while unsettled and left < len(others):
            some = others[left : left + STRIP]
            size = 0
            fill(quick, scratch, some, strip)
            for c in range(len(some)):
                lanes = unsettled & _up_to(strip, c, limits)
                if edges and lanes:
                    component = components[some[c]]
                    apart = _below(own_components, component) | ~_below(own_components, component + 1)
                    lanes &= apart & ~_below(limits, cores[some[c]])
                if lanes:
                    doubted[size] = some[c]
                    lines[size] = c
                    hits[size] = lanes
                    size += 1
            if size and relative:
                fill(exact, exact_scratch, doubted[:size], strip)
            for c in range(size):
                lanes = hits[c]
                while lanes:
                    lane = lowest_bit(lanes)
                    lanes &= lanes - 1
                    row = top + lane
                    level = strip[c if relative else np.int64(lines[c]), lane]
                    floor = 0.0
                    if edges:
                        floor = cores[rows[row]]
                        level = max(level, floor, cores[doubted[c]])
                    if level < levels[row, 0]:
                        sink(found, levels, row, m, left + lines[c], level)
                        limits[lane] = np.nextafter(levels[row, 0], 0.0) * (1 + relative) + absolute
                        unsettled &= ~(np.int64(levels[row, 0] <= floor) << lane)
            left += STRIP
        sort_heaps(found, levels, top, end)
