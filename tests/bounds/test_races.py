"""Union-find on a GPU loses no edge when threads are switched between a load and a store or an atomic."""

import numpy as np
import pytest

from gpuclust.backend.families.neighbours import NEIGHBOURS, Screen
from gpuclust.backend.families.pairs import PAIRS, Finish, Measure, PairFormula
from tests.gates.mutants import mutate, preempt, unchecked_backend

pytestmark = pytest.mark.emulator
TILE_ROWS = 256


def lost_edges():
    """The last 32 rows are in one set, and each has a neighbour of its own in the first tile.

    So every thread wants to hang the same root under another row, and no pair is met twice.
    """
    backend = unchecked_backend()
    places = np.concatenate([np.arange(TILE_ROWS), np.arange(32) + 0.1])
    measure = Measure(PairFormula.SQUARES, Finish.ROOT)
    walker = backend.primitives(PAIRS).walker(measure, backend.to_device(places[:, None]), None)
    screen = Screen(quick=walker, exact=walker, relative=0.0, absolute=0.0)
    rows = np.arange(len(places), dtype=np.int32)
    parents = backend.to_device(np.minimum(rows, TILE_ROWS))
    backend.primitives(NEIGHBOURS).walk_unite(screen, backend.to_device(rows), 0.2, parents)
    return int((parents.get() == rows)[1:32].sum())


def test_uniting_needs_its_atomic(monkeypatch):
    preempt(monkeypatch, "neighbours/walk")
    assert lost_edges() == 0
    atomic = "seen = atomicCAS(parents + high, high, low);"
    mutate(monkeypatch, "neighbours/walk", atomic, "seen = high; parents[high] = low;")
    assert lost_edges() > 0
