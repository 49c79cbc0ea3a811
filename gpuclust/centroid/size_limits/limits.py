"""The fewest and the most rows in a cluster, and what they ask of prices.

A row goes to the centre whose squared distance plus price is least. Labels found so are the best within the
limits if each cluster with a positive price has the most rows, and each with a negative one the fewest.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuclust import parameters
from gpuclust.errors import Parameter, ParameterError


class Limits(NamedTuple):
    """Limits that n rows in k clusters can meet."""

    n: int
    k: int
    fewest: int
    most: int

    @classmethod
    def checked(cls, size_min: Any, size_max: Any, n: int, k: int) -> "Limits":
        """The user's limits, narrowed to the sizes that can occur. No cluster may be empty."""
        fewest = 1 if size_min is None else max(1, parameters.whole("size_min", size_min, least=0))
        most = n if size_max is None else parameters.whole("size_max", size_max)
        if fewest * k > n:
            raise _unmet(Parameter("size_min", fewest), n, k, f"from 1 to {n // k:,}")
        if most * k < n:
            raise _unmet(Parameter("size_max", most), n, k, f"{-(-n // k):,} or more")
        return cls(n=n, k=k, fewest=max(fewest, n - (k - 1) * most), most=min(most, n - (k - 1) * fewest))

    def sizes(self, labels: np.ndarray) -> np.ndarray:
        return np.bincount(labels, minlength=self.k)

    def allow(self, labels: np.ndarray) -> bool:
        sizes = self.sizes(labels)
        return bool(self.fewest <= sizes.min() and sizes.max() <= self.most)

    def quotas(self, sizes: np.ndarray, prices: np.ndarray) -> np.ndarray:
        """The sizes nearest to `sizes` that suit the prices."""
        return np.clip(
            sizes, np.where(prices > 0, self.most, self.fewest), np.where(prices < 0, self.fewest, self.most)
        )

    def levelled(self, prices: np.ndarray) -> np.ndarray:
        """The prices less one amount, which moves no row, such that quotas can add up to n."""
        spare = self.most - self.fewest
        full = (self.n - self.k * self.fewest) // spare if spare else self.k // 2
        return prices - np.sort(prices)[self.k - 1 - full]

    def signed(self, prices: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """The prices, with zero for each whose sign its cluster's size does not allow."""
        sizes = self.sizes(labels)
        return np.where(np.where(prices > 0, sizes == self.most, sizes == self.fewest), prices, 0.0)


def _unmet(limit: Parameter, n: int, k: int, allowed: str) -> ParameterError:
    template = "{limit} cannot be met by {n:,} rows in {k:,} clusters. It can be {allowed}."
    return ParameterError(limit.name, template, limit=limit, n=n, k=k, allowed=allowed)
