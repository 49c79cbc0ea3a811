"""How iterative algorithms see rows: as shards to map over, whose statistics add in shard order."""

import operator
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import Any, TypeVar

import numpy as np

from gpuclust.backend.protocol import Array, Backend, Rows

T = TypeVar("T")


class RowSource:
    """`s` sets of `n` rows, cut into shards of consecutive rows that one backend holds."""

    def __init__(self, backend: Backend, shards: Sequence[Rows]) -> None:
        self.backend, self._shards = backend, shards
        self._ends = np.cumsum([shard.values.shape[1] for shard in shards])
        self.sets, _, self.d = shards[0].values.shape
        self.n, self.dtype = int(self._ends[-1]), shards[0].values.dtype
        self.has_factors = shards[0].factors is not None
        self.weights = None if shards[0].weights is None else self.join(shard.weights for shard in shards)

    def map(self, function: Callable[..., T], *per_shard: Iterable[Any]) -> list[T]:
        """`function(rows, *items)` for each shard, with one item from each of `per_shard`."""
        return list(map(function, self._shards, *per_shard))

    def total(self, function: Callable[..., T], *per_shard: Iterable[Any]) -> T:
        """The sum of what `map` gives."""
        return reduce(operator.add, map(function, self._shards, *per_shard))

    def join(self, parts: Iterable[Array]) -> Array:
        """Per-shard arrays, with rows on the last axis, as one."""
        first, *rest = parts
        return self.backend.xp.concatenate([first, *rest], axis=-1) if rest else first

    def take(self, indices: Array) -> Rows:
        """The rows at device `indices`, (s, m), without weights."""
        xp = self.backend.xp
        sets = xp.arange(self.sets)[:, None]
        if len(self._shards) == 1:
            values, _, factors = self._shards[0]
            return Rows(values[sets, indices], None, None if factors is None else factors[sets, indices])
        values, factors = xp.empty((*indices.shape, self.d), self.dtype), xp.empty(indices.shape)
        for shard, end in zip(self._shards, self._ends.tolist(), strict=True):
            local = indices - (end - shard.values.shape[1])
            here = xp.nonzero((local >= 0) & (indices < end))
            values[here] = shard.values[here[0], local[here]]
            if shard.factors is not None:
                factors[here] = shard.factors[here[0], local[here]]
        return Rows(values, None, factors if self.has_factors else None)

    def points(self, indices: Array) -> Array:
        """The (s, m, d) float64 points that the rows at `indices` stand for."""
        values, _, factors = self.take(indices)
        return values.astype(np.float64, order="C") if factors is None else values * factors[:, :, None]
