"""Random rows for mini-batches. A seed gives the same ones, however many are fetched at once."""

import numpy as np

from gpuclust.backend.protocol import Array, Rows
from gpuclust.centroid.dataset import Dataset
from gpuclust.centroid.sampling import drawn


def at_most(data: Dataset, size: int, stream: np.random.Generator) -> Dataset:
    """Resident rows: all of them with their weights, or a draw of `size` if there are more."""
    return drawn(data, size, stream) if data.source.n > size else data.gathered()


class Batches:
    """The batches of a fit, in order. Rows that are not resident cost a pass, so many are fetched at once."""

    def __init__(self, data: Dataset, size: int, stream: np.random.Generator, likely: int, most: int) -> None:
        """The fit will `likely` take so many batches, and at `most` so many."""
        source = data.source
        self._data = data
        self._size = size
        self._stream = stream
        self._likely = likely
        self._left = most
        self._room = 0 if source.resident else int(min(source.room_for_rows() / size, most))
        self._held: list[Array] = []

    def take(self, count: int) -> Dataset:
        """The next `count` batches, end to end."""
        data = self._data
        xp = self._data.backend.xp
        rows = count * self._size
        if data.source.resident:
            return drawn(data, self._size, self._stream, count)
        held = self._held[0].shape[1] // self._size if self._held else 0
        lacking = count - held
        if lacking > 0:
            # The rest is copied, so that the old fetch is freed before the new one comes.
            rest = [None if field is None else field.copy() for field in self._held]
            self._held = rest
            fetched = max(lacking, min(self._room, self._likely, self._left))
            self._held = list(drawn(data, self._size, self._stream, fetched).rows)
            self._likely = 2 * self._likely
            self._left = self._left - fetched
            for i, field in enumerate(rest):
                self._held[i] = None if field is None else xp.concatenate([field, self._held[i]], axis=1)
        taken = Rows(*(None if field is None else field[:, :rows].copy() for field in self._held))
        self._held = [None if field is None else field[:, rows:] for field in self._held]
        return data.of(taken)
