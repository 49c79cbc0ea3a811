"""The passes that assign new rows by a fit's prices, shard by shard."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuclust.backend.families.kmeans import KMEANS
from gpuclust.backend.protocol import Array, Formula, Normalization
from gpuclust.centroid.dataset import Dataset
from gpuclust.centroid.size_limits.costs import Costs
from gpuclust.data.sources.base import Shard


@dataclass(frozen=True)
class PricedAssigner:
    """Stands in for an `Assigner`. A row goes to the centre whose squared distance plus price is least."""

    normalization: Normalization
    prices: np.ndarray  # (k,)

    @classmethod
    def of(cls, data: Dataset, prices: Any, k: int) -> "PricedAssigner":
        """From a model's `prices_`, which are in the metric's units, and which a user may have edited."""
        prices = np.asarray(prices, np.float64)
        if prices.shape != (k,) or not np.isfinite(prices).all():
            raise ValueError(f"prices_ must hold a finite number for each of the {k} centres, or be deleted.")
        return cls(normalization=data.normalization, prices=prices / data.geometry.gain)

    def published(self, shard: Shard, centres: Array) -> Array:
        """(n,) labels."""
        backend = shard.backend
        normalization = Normalization(*map(backend.to_device, self.normalization))
        costs = Costs(backend, shard.rows, normalization, backend.to_device(centres))
        return backend.to_device(costs.cheapest(self.prices))

    def inertia(self, shard: Shard, centres: Array) -> np.ndarray:
        """(1,) the weighted sum of the rows' squared distances to their centres, without the prices."""
        backend = shard.backend
        labels = self.published(shard, centres)[None]
        primitives = backend.primitives(KMEANS)
        return primitives.own_distances(shard.rows, backend.to_device(centres), labels, Formula.SQUARES)[1]
