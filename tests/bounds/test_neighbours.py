"""Each term of the neighbour screens is needed."""

import numpy as np
import pytest

from gpuclust.backend.families.neighbours import NEIGHBOURS
from gpuclust.backend.families.pairs import PAIRS, Finish, Measure, PairFormula
from gpuclust.backend.protocol import on_host
from gpuclust.distance import space
from gpuclust.distance.index_search import WalkSearch
from tests.bounds.kmeans_inputs import led_by
from tests.bounds.terms import HALF_STEP, QUARTERED, REMOVED, Term, assert_needed, each_gpu_witness, each_term


def tensor_pair(row, other):
    """A witness that the tensor-core walk finds a pair at exactly eps. The rows are normalized already."""

    def witness(backend):
        left, right = (backend.to_device(np.array([each], np.float64)) for each in (row, other))
        walker = backend.primitives(PAIRS).walker(Measure(PairFormula.SQUARES, Finish.ROOT), left, right)
        first = backend.xp.zeros(1, np.int32)
        eps = float(walker.matrix(first, first, np.dtype(np.float64))[0, 0])
        if backend.name == "cpu" or backend.gpu.capability < (8, 0):
            pytest.skip("needs tensor cores")
        from gpuclust.backend.cuda.neighbours.screen import ProductWalk

        walk = ProductWalk(walker)
        walk._origin = backend.xp.zeros(len(row))
        walk._scale = 1.0
        return int(walk.count(first, first, eps, None, 1)[0]) == 1

    return witness


def screened_counts(metric, spread):
    """A witness that counts are right at, and just short of, some of the distances themselves."""
    X = (1 + spread * np.random.default_rng(0).normal(size=(12, 20))).astype(np.float32)

    def witness(backend):
        rows = space.load(X, metric, device=backend.name)
        everyone = rows.everyone
        screen = WalkSearch(rows, None)._screen
        distances = on_host(screen.exact.matrix(everyone, everyone, np.dtype(np.float64)))
        count = backend.primitives(NEIGHBOURS).walk_count
        return all(
            np.array_equal(
                on_host(count(screen, everyone, everyone, eps, None, 99)), (distances <= eps).sum(1)
            )
            for distance in distances[0, 1:]
            for eps in (float(distance), float(np.nextafter(distance, 0)))
        )

    return witness


TENSOR = "neighbours/screen"
SEARCH = "distance.index_search"
LOW = [1 + 0.49 * HALF_STEP] * 32  # float16 rounds these two apart
HIGH = [1.5 + 0.51 * HALF_STEP] * 32
FAINT = led_by(1, 1.375 * 2.0**-12)  # exact in float16, with squares that a truncating sum drops

TERMS = [
    Term("float16 rounding", TENSOR, "$sqrt(warp_sum(rounding_error))$", QUARTERED, tensor_pair(LOW, HIGH)),
    Term("own rounding", TENSOR, "$sides.own_rounding_errors[at]$", REMOVED, tensor_pair(LOW, [1.5] * 32)),
    Term(
        "other's rounding",
        TENSOR,
        "$1025 * rounding_error * rounding_error$",
        QUARTERED,
        tensor_pair([1] * 32, HIGH),
    ),
    Term("cross term", TENSOR, "$1.001$ * reach", REMOVED, tensor_pair([1] * 32, HIGH), neutral=1),
    Term("truncation", TENSOR, "$(d + 32) * 0x1p-21$", REMOVED, tensor_pair(FAINT, FAINT)),
    Term("overflow", TENSOR, "(x - kept) : $INFINITE$", REMOVED, tensor_pair([64990] * 32, [65010] * 32)),
    Term("relative, CPU", SEARCH, "relative=$2e-4$,", REMOVED, screened_counts("euclidean", 1)),
    Term("relative, GPU", SEARCH, "relative=$2e-4$,", REMOVED, screened_counts("euclidean", 1), cuda=True),
    Term("absolute", SEARCH, "absolute = $2e-7$", REMOVED, screened_counts("cosine", 1e-6), cuda=True),
]


@each_term(TERMS)
def test_the_term_is_needed(term):
    assert_needed(term, TERMS)


@each_gpu_witness(TERMS)
def test_the_worst_case_is_right(backend, witness):
    assert witness(backend)
