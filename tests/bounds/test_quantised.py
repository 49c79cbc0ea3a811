"""Each term of the CPU's 8-bit screens is needed."""

import numpy as np
import pytest

from gpuclust.backend.cpu import quantised
from gpuclust.backend.cpu.byte_lanes import HAS_BYTE_PRODUCTS, LARGEST_CODE
from gpuclust.backend.cpu.kmeans import tracker
from gpuclust.backend.cpu.neighbours import byte_nearest
from gpuclust.backend.cpu.pairs import primitives as pairs
from gpuclust.backend.families.neighbours import NEIGHBOURS, Screen
from gpuclust.backend.families.pairs import PAIRS, Finish, Measure, PairFormula, Tolerance
from gpuclust.backend.protocol import Normalization
from tests.backend.quantised_support import all_squares
from tests.bounds.kmeans_inputs import Course
from tests.bounds.terms import QUARTERED, RAISED, REMOVED, Term, U, assert_needed, each_term
from tests.bounds.test_kmeans import labels

pytestmark = pytest.mark.skipif(not HAS_BYTE_PRODUCTS, reason="needs AVX2")

D = 64
QUANTISED = "backend.cpu.quantised"
SIEVE = "backend.cpu.neighbours.sieve"
NEAREST = "backend.cpu.neighbours.byte_nearest"
KMEANS = "backend.cpu.kmeans.byte_screen"


def with_unit_step(*runs):
    """A row whose step is 1: the largest code, then runs of (length, value), then zeros."""
    cells = [LARGEST_CODE] + [value for length, value in runs for _ in range(length)]
    return np.array(cells + [0] * (D - len(cells)), float)


def nearest_centre(rows, centres):
    """A witness that labels are right. Far centres with no rounding error make room for two candidates."""
    witness = labels(Course(rows, [[*centres, *[np.full(len(rows[0]), -4.0 * LARGEST_CODE)] * 14]]))

    def in_bytes(backend):
        with pytest.MonkeyPatch.context() as monkeypatch:
            monkeypatch.setattr(tracker, "worth_screening", lambda n, d, k: True)
            return witness(backend)

    return in_bytes


def errors_cover(pair):
    """A witness that the quantised distance between two rows is within their errors."""

    def cover(backend):
        rows = quantised.quantise_rows(1, pair.astype(np.float32), None, np.zeros(pair.shape[1]), 1.0)
        distance = np.sqrt(np.maximum(all_squares(rows, pair.shape[1])[0, 1], 0))
        miss = abs(distance - np.linalg.norm(pair[0] - pair[1]))
        return bool(miss <= rows.errors.sum())

    return cover


def rounded_row():
    """Rounding takes the row most of the way to the farther centre."""
    return [with_unit_step((53, 0.49), (10, 1))], [with_unit_step(), with_unit_step((63, 1))]


def centre_rounded_nearer():
    return [with_unit_step()], [with_unit_step((63, 0.49)), with_unit_step((9, 1))]


def centre_rounded_farther():
    return [with_unit_step()], [with_unit_step((25, 1)), with_unit_step((63, 0.51))]


def long_centre_rounded_farther():
    """The row is next to the origin, so only its distance to a centre says how long that centre is."""
    rounded = with_unit_step((63, LARGEST_CODE - 9.49))
    plain = np.full(D, (np.linalg.norm(rounded) + 1) / 8)
    return [np.eye(D)[0]], [plain, rounded]


def cancelling():
    """Rows and centres that 8 bits hold exactly, and whose squares cancel in float32."""
    return np.linspace(100, 100.02, 32)[:, None] * np.ones(D), [np.full(D, 100.0), np.full(D, 100.02)]


def row_rounded_to_float32():
    """Float32 rounds the row across the middle of two close centres."""
    return [np.full(D, 1 + 0.9 * U)], [np.full(D, 1 - 2.0**-13 + U), np.full(D, 1 + 2.0**-13)]


def vanishing_squares(d=1024):
    """Every square of the farther centre underflows."""
    return [np.zeros(d)], [np.full(d, 0.99 * 2.0**-75), np.eye(d)[0] * 0.8 * 2.0**-70]


def lost_terms(d=2048):
    """After one large square, each lane of the farther centre's sum loses all the rest."""
    lossy = np.where(np.arange(d) < 32, 1, 0.99 * 2.0**-12)
    plain = np.where(np.arange(d) < 32, 1 + 2.0**-20, 0)
    return [np.zeros(d)], [lossy, plain]


def past_the_horizon():
    return [np.zeros(D)], [np.full(D, 2.0**70), np.ones(D)]


def in_a_walk(search, rows, others):
    """A witness that a search in 8 bits finds the nearest of `others`, which is the last."""

    def witness(backend):
        left = np.array(rows)
        right = np.array(others)
        measure = Measure(PairFormula.SQUARES, Finish.ROOT)
        tolerance = Tolerance(
            single=True, normalization=Normalization(np.zeros((1, D)), np.ones(1)), float_scale=0
        )
        walker = backend.primitives(PAIRS).walker
        screen = Screen(walker(measure, left, right, tolerance), walker(measure, left, right), 2e-4, 0.0)
        first = np.zeros(1, np.int32)
        ids = np.arange(len(right), dtype=np.int32)
        primitives = backend.primitives(NEIGHBOURS)
        with pytest.MonkeyPatch.context() as monkeypatch:
            monkeypatch.setattr(pairs, "_worth_quantising", lambda n_left, n_right, d: True)
            monkeypatch.setattr(byte_nearest, "worth_listing", lambda others, m: True)
            if search == "nearest":
                return primitives.walk_nearest(screen, first, ids, 1, None)[0][0, 0] == ids[-1]
            eps = float(np.linalg.norm(left[0] - right[-1])) * (1 + 1e-9)
            return primitives.walk_count(screen, first, ids, eps, None, 9)[0] == 1

    return witness


TERMS = [
    Term("rounding", QUANTISED, "= $residual$ + np", QUARTERED, nearest_centre(*rounded_row())),
    Term("float32 square", QUANTISED, "* $_ERROR_PER_NORM$", REMOVED, nearest_centre(*cancelling())),
    Term("underflow", QUANTISED, "+ $_UNDERFLOW$", REMOVED, errors_cover(np.outer([1, -1], [2.0**-80] * D))),
    Term("overflow", QUANTISED, "< $_LARGEST_CELL$", RAISED, errors_cover(np.full((2, 1024), 2.0**59.5))),
    Term("row", KMEANS, "= $room.tile.errors[lane]$ + centre", QUARTERED, nearest_centre(*rounded_row())),
    Term(
        "candidate",
        KMEANS,
        "$centre_errors[candidates[at, lane]]$",
        QUARTERED,
        nearest_centre(*centre_rounded_nearer()),
    ),
    Term(
        "row, to the rest", KMEANS, "return $load(tile.errors, 0)$", REMOVED, nearest_centre(*rounded_row())
    ),
    Term(
        "largest error",
        KMEANS,
        ", $centres.largest_error$)",
        QUARTERED,
        nearest_centre(*centre_rounded_farther()),
    ),
    Term("its cap", KMEANS, "$centres.relative_error$", QUARTERED, nearest_centre(*centre_rounded_farther())),
    Term(
        "distance in the cap",
        KMEANS,
        "+ $distance$ + _NORM",
        REMOVED,
        nearest_centre(*long_centre_rounded_farther()),
    ),
    Term("horizon", KMEANS, "place] == $np.inf$", REMOVED, nearest_centre(*past_the_horizon())),
    Term("recheck's sum", KMEANS, "$distance * growth$", REMOVED, nearest_centre(*lost_terms())),
    Term(
        "recheck's normalization",
        KMEANS,
        "$norm * (4 * ROUNDOFF)$",
        REMOVED,
        nearest_centre(*row_rounded_to_float32()),
    ),
    Term("recheck's underflow", KMEANS, "ROUNDOFF) + $TINY$", REMOVED, nearest_centre(*vanishing_squares())),
    Term("row", SIEVE, "+ $sieve.tile.errors[lane]$", QUARTERED, in_a_walk("count", *rounded_row())),
    Term(
        "other",
        SIEVE,
        "$sieve.sides.right.errors[np.uint32(other)]$",
        QUARTERED,
        in_a_walk("count", *centre_rounded_farther()),
    ),
    Term("row", NEAREST, "error = $own_errors[lane]$", QUARTERED, in_a_walk("nearest", *rounded_row())),
    Term(
        "other",
        NEAREST,
        "$other_errors[some[line]]$",
        QUARTERED,
        in_a_walk("nearest", *centre_rounded_nearer()),
    ),
    Term(
        "row, in the radius",
        NEAREST,
        "0] + $own_errors[lane]$",
        REMOVED,
        in_a_walk("nearest", *rounded_row()),
    ),
]


@each_term(TERMS)
def test_the_term_is_needed(term):
    assert_needed(term, TERMS)
