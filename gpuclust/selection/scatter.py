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
        """The sum of squares within clusters."""
        return float(self.squares.sum())

    @property
    def between(self) -> float:
        """The sum of squares between clusters."""
        weights = self.sizes[:, None]
        centre = (self.means * weights).sum(axis=0) / self.sizes.sum()
        return float((np.square(self.means - centre) * weights).sum())


class _Runs(NamedTuple):
    """The clustered rows, in order of cluster, cut into runs of one length that each hold one cluster."""

    rows: np.ndarray  # (runs, length) row numbers; a cluster's last run is padded with its first row
    is_real: np.ndarray  # (runs, length) False for the padding
    clusters: np.ndarray  # (runs,)
    first_runs: np.ndarray  # (k,) where each cluster's runs start

    def total_by_cluster(self, by_run: np.ndarray) -> np.ndarray:
        return np.add.reduceat(by_run, self.first_runs)


def _runs(codes: np.ndarray, sizes: np.ndarray) -> _Runs:
    sort_keys = codes.astype(np.int16) if len(sizes) < 2**15 else codes  # NumPy sorts int16 by radix
    n_noise = len(codes) - sizes.sum()
    order = np.argsort(sort_keys, kind="stable")[n_noise:]
    length = min(_LONGEST_RUN, len(order) // len(sizes))
    run_counts = -(-sizes // length)
    first_runs = np.cumsum(run_counts) - run_counts
    first_rows = np.cumsum(sizes) - sizes
    places = np.arange(len(order)) + np.repeat(first_runs * length - first_rows, sizes)
    rows = np.repeat(order[first_rows], run_counts * length)
    rows[places] = order
    is_real = np.zeros(len(rows), bool)
    is_real[places] = True
    return _Runs(
        rows=rows.reshape(-1, length),
        is_real=is_real.reshape(-1, length),
        clusters=np.repeat(np.arange(len(sizes)), run_counts),
        first_runs=first_runs,
    )


def scatter(backend: Backend, values: Array, codes: np.ndarray, scale: float = 1.0) -> Scatter:
    """The scatter of (n, d) device `values` times `scale`, under host `codes` from 0 to k - 1. -1 is skipped.

    Rows are taken less their cluster's first row, so nothing cancels wherever the clusters lie, and the
    padding adds nothing. The runs depend only on the labels, so the order of addition is fixed.
    """
    xp = backend.xp
    sizes = np.bincount(codes + 1)[1:]
    runs = _runs(codes, sizes)
    rows = backend.to_device(runs.rows)
    clusters = backend.to_device(runs.clusters)
    anchors = values[backend.to_device(runs.rows[runs.first_runs, 0])].astype(np.float64)
    step = max(1, backend.piece_cells // (runs.rows.shape[1] * values.shape[1]))

    def offsets() -> Iterator[tuple[Array, Array]]:
        """Some runs at a time: their clusters, and their rows less those clusters' anchors."""
        for start in range(0, len(clusters), step):
            owners = clusters[start : start + step]
            part = values.take(rows[start : start + step], axis=0).astype(np.float64, copy=False)
            part -= anchors[owners][:, None]
            yield owners, part if scale == 1 else part * scale

    run_sums = on_host(xp.concatenate([xp.einsum("rlj->rj", part) for _, part in offsets()]))
    mean_offsets = runs.total_by_cluster(run_sums) / sizes[:, None]
    centres = backend.to_device(mean_offsets[:, None])
    parts = []
    for owners, part in offsets():
        part -= centres[owners]
        parts.append(xp.einsum("rlj->rl", xp.square(part, out=part)))  # NumPy sums short axes slowly
    squares = on_host(xp.concatenate(parts)) * runs.is_real
    host_anchors = on_host(anchors)
    return Scatter(
        sizes=sizes,
        means=(host_anchors - np.median(host_anchors, axis=0)) * scale + mean_offsets,
        squares=runs.total_by_cluster(squares.sum(axis=1)),
        distances=runs.total_by_cluster(np.sqrt(squares).sum(axis=1)),
    )
