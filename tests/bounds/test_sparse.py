"""Each term of the bounds of sparse k-means is needed."""

import numpy as np
from scipy.sparse import csr_array

from gpuclust.backend.families.sparse import Csr
from gpuclust.backend.protocol import Formula, Rows, on_host
from gpuclust.backend.sparse_kmeans import SparseKMeans, SparseTracker
from tests import reference
from tests.bounds.kmeans_inputs import near_ties
from tests.bounds.terms import QUARTERED, REMOVED, Term, assert_needed, each_gpu_witness, each_term

U64 = 2.0**-53
FAINT = [(0.99 * U64) ** 0.5] * 256  # squares that the reference loses if they come after a 1
ZEROS = [0] * 256


def as_sparse(backend, rows):
    stored = csr_array(rows)
    arrays = stored.indptr.astype(np.int64), stored.indices.astype(np.int32), stored.data
    return Rows(Csr(*map(backend.to_device, arrays), d=rows.shape[1]))


def labels(rows, *steps):
    """A witness that every label is the reference's, for each set of centres in turn."""
    rows = np.array(rows, np.float64)

    def witness(backend):
        tracker = SparseTracker(SparseKMeans(backend), as_sparse(backend, rows), None, 1, len(steps[0]))
        right = True
        for centres in np.array(steps, np.float64):
            tracker.assign(backend.to_device(centres[None]), backend.xp.zeros(1, np.int32))
            nearest = reference.formula(rows, centres, Formula.SQUARES).argmin(axis=1)
            right &= np.array_equal(on_host(tracker.labels)[0], nearest)
        return right

    return witness


def tiny_distance(backend):
    """A witness that a distance is within 1e-9, though both shortcuts lose it."""
    rows = as_sparse(backend, np.array([[1, 1e-9, 0]]))
    centres = backend.to_device(np.array([[[1, 1e-9, 3e-20]]]))
    found = SparseKMeans(backend).centre_distances(rows, centres, Formula.SQUARES, True, 1.0)
    return abs(float(found[0, 0]) / 3e-20 - 1) <= 1e-9


def move_onto_the_table():
    """A centre moves to where the float32 table has it already, so that its move is measured as none."""
    centre = np.array([0.7, 0.51**0.5])
    other = [1000 - np.sqrt(((centre - [1000, 0]) ** 2).sum() + 1e-6), 0]
    return labels([[1000, 0]], [centre, other], [centre.astype(np.float32), other])


TIES = near_ties(1, noise=1e-8)
PRODUCTS = labels(TIES.rows, *TIES.steps)
SPECKS = labels([[1e-150]], [[1.5e-150], [-1e-151]])
LOST_IN_THE_CENTRE = labels([[0, *ZEROS, 1e-30]], [[1, *FAINT, 0], [1 + 32 * U64, *ZEROS, 0]])
LOST_IN_THE_ROW = labels([[0, *FAINT, 0]], [[1, *ZEROS, 0], [0, *ZEROS, 1 - 32 * U64]])
LOST_IN_THE_TOTAL = labels([[1, 1e-9, 1e-20, 0]], [[1, 1e-9, 1e-20, 3e-20], [1, 1e-9, 0, 0]])
REORDERED = labels(
    [[0, *ZEROS, 1e-30]],
    [[1, *FAINT, 0], [1 + 32 * U64, *ZEROS, 0]],
    [[*FAINT, 1, 0], [1 + 32 * U64, *ZEROS, 0]],
)
CPU = "backend.cpu.sparse.centres"
GPU = "sparse/centres"
TRACKER = "backend.sparse_kmeans"

TERMS = [
    Term("float32 products", CPU, "$2 * length * reach * epsilon$", REMOVED, PRODUCTS),
    Term("float32 products", GPU, "$2 * length * reach * epsilon$", REMOVED, PRODUCTS),
    Term("underflow", CPU, "$4 * SHORTEST$", REMOVED, SPECKS),
    Term("underflow", GPU, "$4 * SHORTEST$", REMOVED, SPECKS),
    Term("reference's rounding", CPU, "$(stored + counts[p, c] + 8)$", REMOVED, LOST_IN_THE_CENTRE),
    Term("reference's rounding", GPU, "$rounding$ * (e.value + e.error)", REMOVED, LOST_IN_THE_CENTRE),
    Term(
        "reference's rounding, closer",
        CPU,
        "error += $(described.counts[p, c] + 8)$",
        REMOVED,
        LOST_IN_THE_CENTRE,
    ),
    Term("reference's rounding, closer", GPU, "$rounding$ * e.value;", REMOVED, LOST_IN_THE_CENTRE),
    Term("sum over the row", CPU, "$rounding$ * value", REMOVED, LOST_IN_THE_ROW),
    Term("tolerance", CPU, "if $error$ > TOLERANCE", REMOVED, tiny_distance),
    Term("tolerance", GPU, "$e.error$ > TOLERANCE", REMOVED, tiny_distance),
    Term("tolerance, closer", CPU, "if $error$ <= TOLERANCE", REMOVED, tiny_distance),
    Term("tolerance, closer", GPU, "$near.error$ <= TOLERANCE", REMOVED, tiny_distance),
    Term("twofold sums", CPU, "$lost * lost$", REMOVED, LOST_IN_THE_TOTAL),
    Term("twofold sums", GPU, "$lost * lost$", REMOVED, LOST_IN_THE_TOTAL),
    Term(
        "moves",
        TRACKER,
        "$4 * farthest$",
        QUARTERED,
        labels([[9, 0]], [[1, 1], [0.9, -1]], [[0.94, 1.06], [0.96, -0.95]]),
    ),
    Term(
        "growth",
        TRACKER,
        "$(growth.max(axis=1) - growth.min(axis=1))$",
        QUARTERED,
        labels([[1e-9]], [[1], [-2]], [[2.1], [-2]]),
    ),
    Term("float32 table", TRACKER, "$2 * EPSILON32$", REMOVED, move_onto_the_table()),
    Term("rounding of centres", TRACKER, "$rounding$ * largest", REMOVED, REORDERED),
    Term(
        "rounding of rows",
        TRACKER,
        "$rounding$ * self._lengths",
        REMOVED,
        labels([[1]], [[0], [0.51 * U64]], [[0], [0.49 * U64]]),
    ),
    Term("underflow", TRACKER, "$4 * SHORTEST$", REMOVED, labels([[1e-130]], [[0], [1e-141]], [[0], [0]])),
]


@each_term(TERMS)
def test_the_term_is_needed(term):
    assert_needed(term, TERMS)


@each_gpu_witness(TERMS)
def test_the_worst_case_is_right(backend, witness):
    assert witness(backend)
