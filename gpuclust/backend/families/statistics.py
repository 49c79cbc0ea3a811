"""Single passes over the rows. Shapes use the letters of `protocol`."""

from typing import Protocol

import numpy as np

from gpuclust.backend.protocol import Array, Family, Rows


class StatisticsPrimitives(Protocol):
    def magnitudes(self, values: Array) -> np.ndarray:
        """Host (s, 2): each set's largest and smallest non-zero magnitude. NaN counts as infinite."""

    def moments(self, rows: Rows, origin: Array) -> np.ndarray:
        """Host (s, d + 2): weighted sums of `row - origin`, of its squared norm, and of one."""


STATISTICS: Family[StatisticsPrimitives] = Family("statistics")
