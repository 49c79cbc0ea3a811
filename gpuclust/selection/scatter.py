"""The means of labelled rows, and how the rows spread about them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpuclust.backend.protocol import Array, Backend, on_host

_LONGEST_RUN = 256


class Scatter(NamedTuple):
    """Host float64 figures for each of k clusters."""

    sizes: np.ndarray  # (k,)
    means: np.ndarray  # (k, d), from an origin among the rows
    squares: np.ndarray  # (k,) sums of squared distances to the mean
    distances: np.ndarray  # (k,) sums of distances to the mean

    @property
    def within(self) -> float:
        return float(self.squares.sum())

    @property
    def between(self) -> float:
        weights = self.sizes[:, None]
        centre = (self.means * weights).sum(axis=0) / self.sizes.sum()
        return float((np.square(self.means - centre) * weights).sum())


def scatter(backend: Backend, values: Array, codes: np.ndarray, scale: float = 1.0) -> Scatter:
    """The scatter of (n, d) device `values` times `scale`, under host `codes` from 0 to k - 1. -1 is skipped.

    Rows are taken less their cluster's first row, so nothing cancels wherever the clusters lie. They are
    summed in runs of one length that depends only on the labels, so the order of addition is fixed.
    """
    xp = backend.xp
    sizes = np.bincount(codes + 1)[1:]
    short = codes.astype(np.int16) if len(sizes) < 2**15 else codes  # NumPy sorts int16 by radix
    order = np.argsort(short, kind="stable")[len(codes) - sizes.sum() :]
    length = min(_LONGEST_RUN, len(order) // len(sizes))
    runs = -(-sizes // length)
    first_runs = np.cumsum(runs) - runs
    first_rows = np.cumsum(sizes) - sizes
    owners = np.repeat(np.arange(len(sizes)), runs)
    # A cluster's last run is filled up with its first row, which adds nothing to the sum of offsets.
    slots = np.repeat(order[first_rows], runs * length)
    real = np.zeros(len(owners) * length, bool)
    places = np.arange(len(order)) + np.repeat(first_runs * length - first_rows, sizes)
    slots[places] = order
    real[places] = True
    rows = backend.to_device(slots.reshape(-1, length))
    owner = backend.to_device(owners)
    anchors = values[backend.to_device(order[first_rows])].astype(np.float64)
    step = max(1, backend.piece_cells // (length * values.shape[1]))

    def offsets() -> Iterator[tuple[Array, Array]]:
        for at in range(0, len(owners), step):
            part = values.take(rows[at : at + step], axis=0).astype(np.float64, copy=False)
            part -= anchors[owner[at : at + step]][:, None]
            yield owner[at : at + step], part if scale == 1 else part * scale

    def by_cluster(by_run: np.ndarray) -> np.ndarray:
        return np.add.reduceat(by_run, first_runs)

    shifts = (
        by_cluster(on_host(xp.concatenate([xp.einsum("rlj->rj", part) for _, part in offsets()])))
        / sizes[:, None]
    )
    centres = backend.to_device(shifts[:, None])
    parts = []
    for whose, part in offsets():
        part -= centres[whose]
        parts.append(xp.einsum("rlj->rl", xp.square(part, out=part)))  # NumPy sums short axes slowly
    squares = on_host(xp.concatenate(parts)) * real.reshape(-1, length)
    anchors = on_host(anchors)
    means = (anchors - np.median(anchors, axis=0)) * scale + shifts
    return Scatter(sizes, means, by_cluster(squares.sum(axis=1)), by_cluster(np.sqrt(squares).sum(axis=1)))
