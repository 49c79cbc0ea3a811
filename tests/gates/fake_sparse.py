"""A stand-in for as much of `cupyx.scipy.sparse` as rows in canonical form need."""

import sys
from types import SimpleNamespace

from tests.gates import fake_cupy


class csr_matrix:
    format, has_canonical_format = "csr", True

    def __init__(self, given, shape=None):
        if not isinstance(given, tuple):
            assert given.format == "csr" and given.has_canonical_format
            given, shape = map(fake_cupy.asarray, (given.data, given.indices, given.indptr)), given.shape
        self.data, self.indices, self.indptr = given
        self.shape, self.dtype = shape, self.data.dtype


module = SimpleNamespace(csr_matrix=csr_matrix, issparse=lambda X: isinstance(X, csr_matrix))


def install():
    sys.modules["cupyx.scipy"] = sys.modules["cupyx"].scipy = SimpleNamespace(sparse=module)
    sys.modules["cupyx.scipy.sparse"] = module
