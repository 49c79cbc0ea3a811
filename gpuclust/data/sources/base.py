"""How iterative algorithms see rows: as shards to map over, whose statistics add in shard order.

A mapped function is called as `function(shard, *arguments)`, perhaps in another process, and perhaps twice.
So it must pickle, and what it gives must depend on the shard's rows and the arguments alone. Shards
may be cut differently from one pass to the next.
"""

import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple, TypeVar

import numpy as np

from gpuclust.backend.budget import NOT_WORTH_ASKING
from gpuclust.backend.families.sparse import Csr
from gpuclust.backend.protocol import Array, Backend, Rows, on_host
from gpuclust.data.arrays import checked_magnitudes
from gpuclust.host.memory import return_freed

T = TypeVar("T")
Change = Callable[[Backend, Rows], Rows]
"""Gives rows other weights or factors, each by its own values alone."""

_WORTH_MAKING_ROOM = 2**26
WORKING_BYTES_PER_ROW = 64
"""What a pass may take for each row of a shard and each problem: labels, bounds, queues and distances."""


@dataclass
class Allowance:
    """The bytes that some shards may still spend on what they remember."""

    spare: float


class _Memo(NamedTuple):
    """The one thing that a shard remembers."""

    key: Hashable
    value: Any
    size: float  # in bytes


_NO_MEMO = _Memo(key=None, value=None, size=0)


class Shard:
    """Consecutive rows on a device. `given` are the rows before the source's change."""

    def __init__(
        self, backend: Backend, given: Rows, start: int, change: Change | None, allowance: Allowance
    ) -> None:
        self.backend = backend
        self.given = given
        self.start = start
        self._allowance = allowance
        self.rows = change(backend, given) if change else given
        self.n = given.values.shape[1]
        self._memo = _NO_MEMO

    def recall(self, key: Hashable) -> Any:
        """What is remembered under `key`, or None."""
        return self._memo.value if self._memo.key == key else None

    def remember(self, key: Hashable, make: Callable[[], T], size: float) -> T:
        """`make()`, which saves later passes work if its `size` bytes can stay. One thing stays at a time."""
        if self._memo.key == key:
            return self._memo.value
        self.forget()
        value = make()
        if size <= self._allowance.spare:
            self._allowance.spare -= size
            self._memo = _Memo(key=key, value=value, size=size)
        return value

    def forget(self) -> None:
        """Drop what is remembered, and give its bytes back to the allowance."""
        self._allowance.spare += self._memo.size
        self._memo = _NO_MEMO

    def changed(self, change: Change) -> "Shard":
        """This shard's given rows under another change."""
        self.forget()
        return Shard(self.backend, self.given, self.start, change, self._allowance)


class RowSource(ABC):
    """`sets` sets of `n` rows. Only resident rows have more than one set.

    Arguments and results are arrays of `backend`. A mapped function puts its arguments on `shard.backend`.
    """

    sets = 1
    resident = False
    has_factors = False
    room: float = math.inf  # the bytes that a sample of the rows may take

    def __init__(self, backend: Backend, n: int, d: int, dtype: np.dtype, weighted: bool) -> None:
        self.backend = backend
        self.n = n
        self.d = d
        self.dtype = dtype
        self.weighted = weighted
        self.device = backend.name  # where the shards are worked on

    @abstractmethod
    def map(self, function: Callable[..., T], *arguments: Any) -> Iterable[T]:
        """One pass: the function's result for each shard, in order."""

    @abstractmethod
    def change(self, change: Change) -> None:
        """Apply `change` to the given rows from now on."""

    def total(self, function: Callable[..., T], *arguments: Any, exact: bool = False) -> T:
        """The sum of what `map` gives. If it is `exact`, the order of adding is free."""
        return reduce(operator.add, self.map(function, *arguments))

    def collect(self, function: Callable[..., Array], *arguments: Any) -> Array:
        """Results with a line for each row, as one array. It is on the host unless the rows are resident."""
        out = None
        at = 0
        for part in self.map(function, *arguments):
            out = np.empty((self.n, *part.shape[1:]), part.dtype) if out is None else out
            out[at : at + len(part)] = on_host(part)
            at += len(part)
            if out.nbytes >= _WORTH_MAKING_ROOM:
                return_freed()  # `out` then grows into what the shards forget
        return out

    def take(self, indices: Array) -> Rows:
        """The rows at device `indices`, (s, m)."""
        parts = [part for part in self.map(_own_rows, indices[0]) if part]
        order = self.backend.xp.argsort(self.backend.xp.concatenate([places for places, _ in parts]))
        fields = zip(*(rows for _, rows in parts), strict=True)
        values, weights, factors = (self.backend.xp.concatenate(field)[order][None] for field in fields)
        return Rows(values, weights if self.weighted else None, factors if self.has_factors else None)

    def points(self, indices: Array) -> Array:
        """The (s, m, d) float64 points that the rows at `indices` stand for."""
        values, _, factors = self.take(indices)
        values = values.dense() if isinstance(values, Csr) else values
        return values.astype(np.float64, order="C") if factors is None else values * factors[:, :, None]

    def room_for_rows(self, working: int = WORKING_BYTES_PER_ROW) -> float:
        """The most rows that a sample may have, when each is held twice, and takes `working` bytes more."""
        return max(self.room, NOT_WORTH_ASKING) / (2 * self.d * self.dtype.itemsize + working)

    def checked_magnitudes(self, columns: list[str] | None) -> np.ndarray:
        """(s, 2) largest and smallest non-zero magnitudes, after refusing a bad cell by row and column."""
        return widest(self.map(_checked_magnitudes, columns))

    def forget(self) -> None:  # noqa: B027
        """Nobody will ask for what the shards remember."""


class ResidentRows(RowSource):
    """Rows that one device holds whole, as one shard."""

    resident = True

    def __init__(self, backend: Backend, rows: Rows, magnitudes: np.ndarray | None = None) -> None:
        self.sets, n, d = rows.values.shape
        super().__init__(backend, n, d, rows.values.dtype, rows.weights is not None)
        self.shard = Shard(backend, rows, 0, None, Allowance(math.inf))
        self._magnitudes = magnitudes
        self.has_factors = rows.factors is not None

    def map(self, function: Callable[..., T], *arguments: Any) -> list[T]:
        return [function(self.shard, *arguments)]

    def change(self, change: Change) -> None:
        self.shard = self.shard.changed(change)

    def collect(self, function: Callable[..., Array], *arguments: Any) -> Array:
        return function(self.shard, *arguments)

    def take(self, indices: Array) -> Rows:
        values, *rest = self.shard.rows
        at = (self.backend.xp.arange(self.sets)[:, None], indices)
        values = values.take(indices[0]) if isinstance(values, Csr) else values[at]
        return Rows(values, *(None if field is None else field[at] for field in rest))

    def checked_magnitudes(self, columns: list[str] | None) -> np.ndarray:
        return super().checked_magnitudes(columns) if self._magnitudes is None else self._magnitudes

    def forget(self) -> None:
        self.shard.forget()


def widest(magnitudes: Iterable[np.ndarray]) -> np.ndarray:
    """(s, 2) magnitudes that cover those of each part."""
    return reduce(lambda a, b: np.where([True, False], np.maximum(a, b), np.minimum(a, b)), magnitudes)


def _checked_magnitudes(shard: Shard, columns: list[str] | None) -> np.ndarray:
    return checked_magnitudes(shard.backend, shard.rows.values, "X", columns, shard.start)


def _own_rows(shard: Shard, indices: Array) -> tuple[Array, tuple[Array, ...]] | None:
    """Which of `indices` are in the shard, and those rows, with ones for absent weights and factors."""
    xp = shard.backend.xp
    local = shard.backend.to_device(indices) - shard.start
    places = xp.flatnonzero((local >= 0) & (local < shard.n))
    if not len(places):
        return None
    rows = local[places]
    return places, tuple(xp.ones(len(rows)) if field is None else field[0][rows] for field in shard.rows)
