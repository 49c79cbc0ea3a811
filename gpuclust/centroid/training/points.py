"""Rows as the float32 points that training works on."""

from typing import NamedTuple, Self

import numpy as np

from gpuclust.backend.protocol import Array, on_host
from gpuclust.centroid.dataset import Dataset

_LARGEST_EXPONENT = 40  # squared distances then stay far within float32
_SMALLEST_TYPICAL = 2.0**-30
_RESOLUTION = (
    2.0**-18
)  # the least radius of clusters that float32 serves, over their distance from its origin


class Points(NamedTuple):
    """Resident rows of one set, less those without weight. A point is `(row - origin) * scale`."""

    values: Array  # (n, d) float32
    weights: Array  # (n,) float64, positive and at most 1
    heaviest: float  # the weight that 1 stands for
    origin: Array  # (d,) float64
    scale: float
    rounded: bool  # whether the values are less precise than the rows

    @classmethod
    def of(cls, rows: Dataset, whole: Dataset) -> Self:
        """`rows` are `whole`, or were drawn from it. Most float32 rows are used where they are."""
        xp = rows.backend.xp
        values = rows.rows.values[0]
        weights, factors = (None if field is None else field[0] for field in rows.rows[1:])
        n, d = values.shape
        heaviest = 1.0 if weights is None else float(weights.max())
        weights = xp.ones(n) if weights is None else weights / heaviest
        kept = xp.flatnonzero(weights > 0)
        largest = float(whole.magnitudes[0, 0])
        typical = 1 / float(whole.normalization.scale[0])
        in_range = largest < 2.0**_LARGEST_EXPONENT and typical > _SMALLEST_TYPICAL
        single = values.dtype == np.float32
        origin = xp.zeros(d)
        scale = 1.0
        if not whole.geometry.spherical and not (single and in_range):
            origin = whole.normalization.origin[0]
            scale = float(np.ldexp(1.0, min(_LARGEST_EXPONENT - int(np.frexp(largest)[1]), 500)))
        rounded = not (single and in_range) or factors is not None
        if rounded or len(kept) < n:
            converted = xp.empty((len(kept), d), np.float32)
            step = max(1, rows.backend.piece_cells // d)
            for top in range(0, len(kept), step):
                some = kept[top : top + step]
                piece = values[some] - origin
                piece *= scale if factors is None else factors[some][:, None]
                converted[top : top + step] = piece
            values = converted
        return cls(
            values=values,
            weights=weights[kept],
            heaviest=heaviest,
            origin=origin,
            scale=scale,
            rounded=rounded,
        )

    def from_rows(self, centres: Array) -> Array:
        """(k, d) float64 centres as points. Those far beyond every row are pulled in."""
        edge = 2.0 ** (_LARGEST_EXPONENT + 4)
        return ((centres - self.origin) * self.scale).clip(-edge, edge).astype(np.float32)

    def to_rows(self, centres: Array) -> Array:
        """(k, d) float64 points, in place, in the rows' own terms."""
        centres /= self.scale
        centres += self.origin
        return centres

    def resolves(self, centres: Array, mass: Array, inertia: float) -> bool:
        """Whether rounding to float32 is small beside clusters with these centres and this inertia."""
        lengths = on_host((centres * centres).sum(axis=1))
        return not self.rounded or inertia > _RESOLUTION**2 * float((lengths * on_host(mass)).sum())
