"""A backend whose statistics and k-means primitives also take sparse rows."""

from typing import Any

import numpy as np

from gpuclust.backend.families.kmeans import KMEANS, FixedPointFormat
from gpuclust.backend.families.sparse import SHORTEST, SPARSE, Csr, Postings
from gpuclust.backend.families.statistics import STATISTICS
from gpuclust.backend.protocol import Array, Backend, Family, Formula, Rows, T, on_host
from gpuclust.backend.sparse_kmeans import SparseKMeans, postings


class SparseBackend:
    """A `protocol.Backend` on the device of `dense`, whose rows may be a `Csr`."""

    def __init__(self, dense: Backend) -> None:
        self.dense = dense
        self.family = dense.primitives(SPARSE)
        self._sparse_primitives: dict[Family[Any], Any] = {
            KMEANS: SparseKMeans(dense),
            STATISTICS: _SparseStatistics(self),
        }

    def __getattr__(self, name: str) -> Any:
        """Arrays, memory and transfers are those of the dense backend."""
        return getattr(vars(self).get("dense"), name)

    def primitives(self, family: Family[T]) -> T:
        return self._sparse_primitives.get(family) or self.dense.primitives(family)

    def frugal(self) -> "SparseBackend":
        return self

    def postings(self, rows: Csr) -> Postings:
        """An index of float64 rows by column."""
        return postings(self.xp, self.family, rows)

    def label_totals(self, rows: Rows, labels: Array, k: int) -> Array:
        """(k, d + 1) weighted sums of sparse rows, and of one, by their (1, n) labels."""
        xp = self.xp
        _, n, d = rows.values.shape
        longest = float(self.family.squares(rows).max()) ** 0.5 + SHORTEST
        heaviest = 1.0 if rows.weights is None else float(rows.weights.max())
        bits = min(52, 62 - n.bit_length())
        scales = np.ldexp(1.0, np.array([0, bits]) - np.frexp([longest, max(heaviest, SHORTEST)])[1])
        sums = xp.zeros((1, 1, 2, k, d + 1), np.int64)
        summed = xp.full((1, n), -1, np.int32)
        fixed_point = FixedPointFormat(scales=self.to_device(scales[None]), bits=bits, limbs=2)
        self.family.move_rows(rows, fixed_point, labels, summed, sums)
        totals = (sums[0, 0, 1] / 2.0**bits + sums[0, 0, 0]) / float(scales[1])
        totals[:, :d] /= float(scales[0])
        return totals


class _SparseStatistics:
    """`StatisticsPrimitives` whose rows may be a `Csr`."""

    def __init__(self, backend: SparseBackend) -> None:
        self._backend = backend
        self._dense = backend.dense.primitives(STATISTICS)

    def magnitudes(self, values: Array) -> np.ndarray:
        if not isinstance(values, Csr):
            return self._dense.magnitudes(values)
        if not len(values.data):
            return np.array([[0, np.inf]])
        return self._dense.magnitudes(values.data[None, :, None])

    def moments(self, rows: Rows, origin: Array) -> np.ndarray:
        if not isinstance(rows.values, Csr):
            return self._dense.moments(rows, origin)
        labels = self._backend.xp.zeros((1, rows.values.shape[1]), np.int32)
        (sums,) = on_host(self._backend.label_totals(rows, labels, 1))
        _, squares = self._backend.primitives(KMEANS).own_distances(
            rows, origin[:, None], labels, Formula.SQUARES
        )
        return np.concatenate([sums[:-1] - sums[-1] * on_host(origin)[0], squares, sums[-1:]])[None]
