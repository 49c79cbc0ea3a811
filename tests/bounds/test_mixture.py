"""Each term of the test that sends a mixture's close calls to float64 is needed."""

import numpy as np

from gpuclust import GaussianMixture
from tests.bounds.terms import REMOVED, Term, assert_needed, each_term

MEANS = np.array([[0.3, 0.7], [-0.3, -0.7]])


def labels_along_the_border(distance):
    """A witness for float32 rows that lie about `distance` out on the border between two like components."""
    rows = (distance * np.linspace(1, 2, 200)[:, None] * [0.7, -0.3]).astype(np.float32)
    nearest = (rows.astype(np.float64) @ MEANS.T).argmax(axis=1)
    clear = abs(rows.astype(np.float64) @ MEANS[0]) > 1e-13 * distance**2  # float64 itself can tell

    def witness(backend):
        model = GaussianMixture(
            2,
            covariance_type="diag",
            weights_init=[0.5, 0.5],
            means_init=MEANS,
            precisions_init=np.ones((2, 2)),
            max_iter=0,
            device=backend.name,
        )
        return np.array_equal(model.fit(rows).labels_[clear], nearest[clear])

    return witness


PLACE = "mixture.observations"
TERMS = [
    Term("float32 logs", PLACE, "* $_CLOSE_CALL$)", REMOVED, labels_along_the_border(30)),
    Term("rounding of the total", PLACE, "$2.0**-20$", REMOVED, labels_along_the_border(1e5)),
]


@each_term(TERMS)
def test_the_term_is_needed(term):
    assert_needed(term, TERMS)
