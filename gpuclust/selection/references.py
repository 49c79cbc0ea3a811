"""Rows without clusters that otherwise resemble the data, in a form that the same metric takes.

They are drawn on the host from a sample of the data, so every device gets the same ones.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

from gpuclust.backend.protocol import on_host
from gpuclust.distance.gower import listed
from gpuclust.distance.space import Space
from gpuclust.distance.sparse_space import SparseSpace
from gpuclust.frames.columns import Table, position, read_columns

KINDS = "uniform", "gaussian"
MOST_PRECOMPUTED_ROWS = 1500  # embedding them takes cubic time
_HALF_TURNS = {"geo": 180.0, "haversine": np.pi}

Maker: TypeAlias = Callable[[str, np.random.Generator], Any]
"""Draws a reference of one of the `KINDS`, with as many rows as the sample has."""


def reference_maker(
    X: Any, space: Space | SparseSpace, rows: np.ndarray, metric_params: Mapping[str, Any]
) -> Maker:
    """References for X, which `space` was loaded from, learnt from the host indices `rows`."""
    metric = space.metric.name
    if isinstance(space, SparseSpace):
        with space.backend.active():
            taken = space.cells.take(space.backend.to_device(rows))
            arrays = tuple(map(on_host, (taken.data, taken.columns, taken.starts)))
        return partial(_scattered, csr_array(arrays, shape=taken.shape[1:]))
    if metric == "gower":
        table = read_columns(X, listed(metric_params.get("categorical"))).take(rows)
        declared = [key for name in ("ordinal", "asymmetric") for key in listed(metric_params.get(name))]
        return partial(_mixed, table, {position(table.columns, key) for key in declared})
    with space.backend.active():
        at = space.backend.to_device(rows)
        sample = on_host(space.cells[(at[:, None], at) if space.metric.precomputed else at]).astype(float)
    if space.metric.precomputed:
        return _from_distances(sample)
    if metric in ("hamming", "jaccard"):
        return partial(_discrete, sample != 0 if metric == "jaccard" else sample)
    if metric in _HALF_TURNS:
        return _on_the_globe(sample, _HALF_TURNS[metric])
    if metric == "jensenshannon":
        return partial(_non_negative, _continuous(sample / sample.sum(axis=1, keepdims=True)))
    return _continuous(sample)


def _continuous(sample: np.ndarray) -> Maker:
    """A box along the principal axes (Tibshirani, Walther and Hastie, 2001), or the matching Gaussian."""
    centre = sample[0] + (sample - sample[0]).mean(axis=0)
    left, lengths, axes = np.linalg.svd(sample - centre, full_matrices=False)
    low = left.min(axis=0)
    high = left.max(axis=0)
    shape = left.shape

    def draw(kind: str, stream: np.random.Generator) -> np.ndarray:
        if kind == "uniform":
            return stream.uniform(low, high, shape) * lengths @ axes + centre
        return stream.normal(0, (len(sample) - 1) ** -0.5, shape) * lengths @ axes + centre

    return draw


def _discrete(sample: np.ndarray, kind: str, stream: np.random.Generator) -> np.ndarray:
    """Independent columns: of equally likely levels, or with the levels' own frequencies."""
    if kind == "uniform":
        return np.stack([stream.choice(np.unique(column), len(sample)) for column in sample.T], axis=1)
    return stream.permuted(sample, axis=0)


def _scattered(sample: csr_array, kind: str, stream: np.random.Generator) -> csr_array:
    """Rows with as many values, dealt at random: to equally likely columns, or each in its own column."""
    order = stream.permutation(sample.nnz)
    columns = sample.indices[order]
    if kind == "uniform":
        columns = stream.choice(np.unique(columns), len(columns))
    return csr_array((sample.data[order], columns, sample.indptr), shape=sample.shape)


def _mixed(table: Table, declared: set[int], kind: str, stream: np.random.Generator) -> Table:
    """Numbers as in `_continuous` and levels as in `_discrete`, with the gaps where they were."""
    drawn = [column.values.copy() for column in table.typed]
    numbers = []
    for at, (column, values) in enumerate(zip(table.typed, drawn, strict=True)):
        seen = values[~column.missing]
        if not (column.kind.has_levels or at in declared) and len(np.unique(seen)) > 2:
            numbers.append(values)
        elif len(seen):
            values[~column.missing] = _discrete(seen[:, None], kind, stream)[:, 0]
    if numbers:
        # Gower divides by each column's range, so the principal axes must not depend on its unit.
        block = np.stack(numbers, axis=1)
        centre = np.nanmean(block, axis=0)
        span = np.nanmax(block, axis=0) - np.nanmin(block, axis=0)
        fresh = _continuous(np.nan_to_num((block - centre) / span))(kind, stream) * span + centre
        for values, new in zip(numbers, fresh.T, strict=True):
            np.copyto(values, new, where=~np.isnan(values))
    columns = zip(table.typed, drawn, strict=True)
    return replace(table, typed=tuple(replace(column, stored=values) for column, values in columns))


def _non_negative(plain: Maker, kind: str, stream: np.random.Generator) -> np.ndarray:
    drawn = abs(plain(kind, stream))
    return drawn / drawn.sum(axis=1, keepdims=True)


def _on_the_globe(sample: np.ndarray, half_turn: float) -> Maker:
    """Drawn on a map that is centred on the data, so that the date line does not cut it."""
    radians = np.pi / half_turn
    meridian = np.angle(np.exp(1j * radians * sample[:, 1]).sum()) / radians
    stretch = np.cos(radians * sample[:, 0]).mean()

    def wrapped(longitudes: np.ndarray) -> np.ndarray:
        return (longitudes + half_turn) % (2 * half_turn) - half_turn

    plain = _continuous(np.stack([sample[:, 0], wrapped(sample[:, 1] - meridian) * stretch], axis=1))

    def draw(kind: str, stream: np.random.Generator) -> np.ndarray:
        north, east = plain(kind, stream).T
        return np.stack(
            [north.clip(-half_turn / 2, half_turn / 2), wrapped(east / stretch + meridian)], axis=1
        )

    return draw


def _from_distances(distances: np.ndarray) -> Maker:
    """References among points with these distances, which classical scaling (Torgerson, 1952) finds.

    Squared Euclidean and cosine distances are the squares of distances between points. They are known by
    needing far fewer axes when read that way, and their references are squared too.
    """
    distances = (distances + distances.T) / (distances.max() or 1)
    points, axes = _principal_coordinates(distances**2)
    roots, root_axes = _principal_coordinates(distances)
    formula = "sqeuclidean" if 2 * root_axes < axes else "euclidean"
    plain = _continuous(points if formula == "euclidean" else roots)

    def draw(kind: str, stream: np.random.Generator) -> np.ndarray:
        points = plain(kind, stream)
        return cdist(points, points, formula)

    return draw


def _principal_coordinates(squares: np.ndarray) -> tuple[np.ndarray, int]:
    """Points with about these squared distances, and how many axes, real or not, hold 99% of the spread."""
    means = squares.mean(axis=0)
    values, vectors = np.linalg.eigh((means + means[:, None] - means.mean() - squares) / 2)
    shares = np.cumsum(np.sort(abs(values))[::-1])
    # Positive eigenvalues no larger than the negative ones come from the metric's shape, not from the data.
    kept = values >= min(max(-values[0], 1e-6 * values[-1]), values[-1])
    return vectors[:, kept] * np.sqrt(abs(values[kept])), int(np.searchsorted(shares, 0.99 * shares[-1]))
