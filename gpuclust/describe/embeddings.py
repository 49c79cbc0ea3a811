"""Clusters of embeddings, whose single coordinates tell a reader nothing."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from gpuclust.describe.profiles import ClusterProfile, Profile, profile_of_sample
from gpuclust.frames.columns import Column, Kind, Table
from gpuclust.frames.statistics import is_whole
from gpuclust.preprocess.features import Features
from gpuclust.preprocess.prepared_file import PreparedFile

_NUMBERED = re.compile(r"(.*?)([0-9]{1,6})(\D?)")
_FEWEST_COORDINATES = 32
_FEWEST_OF_ANY_VALUES = 200  # fewer numbered columns of whole or positive numbers may be answers or weeks
_TYPICAL_ROWS = 3
_CELLS_AT_ONCE = 2**21


def coordinate_names(prepared: PreparedFile) -> set[str]:
    """The typed columns in use that are coordinates: of an embedding, a wide array or a numbered run."""
    steps = prepared.preparation
    file = prepared.file
    if steps.vocabulary or steps.raw:
        return set()
    columns = prepared.sample.table.typed
    if file.is_array:
        return {column.name for column in columns} if len(columns) >= _FEWEST_COORDINATES else set()
    names = {part for name in filter(file.is_embedding, steps.columns) for part in file.parts(name)}
    runs = defaultdict(list)
    for column in columns:
        if column.kind == Kind.NUMERIC and (found := _NUMBERED.fullmatch(column.name)):
            runs[found[1], found[3]].append(column)
    return names | {column.name for run in runs.values() if _are_coordinates(run) for column in run}


def _are_coordinates(run: list[Column]) -> bool:
    if not _FEWEST_COORDINATES <= len(run) < _FEWEST_OF_ANY_VALUES:
        return len(run) >= _FEWEST_OF_ANY_VALUES
    values = np.concatenate([column.observed[:1000] for column in run])
    return bool(np.count_nonzero(values < 0) > 0.1 * len(values)) and not is_whole(values)


def embedding_profile(
    features: Features, coordinates: set[str], labels: np.ndarray, sizes: Mapping[int, int], by_angle: bool
) -> Profile:
    """Each cluster by the rows nearest its mean, and by any columns in use that are not `coordinates`.

    `sizes` are of all rows, by label, and the labels are numbered by size. `by_angle` takes rows at length 1.
    """
    n_rows = sum(sizes.values())
    if others := tuple(column for column in features.table.typed if column.name not in coordinates):
        profile = profile_of_sample(Table(others), labels, sizes)
    else:
        clusters = [
            ClusterProfile(
                label=label,
                size=sizes[label],
                share=sizes[label] / n_rows,
                description="",
                typical={},
                traits=[],
                typical_rows=[],
            )
            for label in np.unique(labels[labels >= 0]).tolist()
        ]
        profile = Profile(
            clusters=clusters, overall={}, explained={}, n_noise=sizes[-1], sampled=len(labels) < n_rows
        )
    vectors = _vectors(features, coordinates)
    _, *members = np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels + 1))[:-1])
    described = []
    for cluster in profile.clusters:
        rows = _most_typical(vectors, members[cluster.label], by_angle)
        numbers = ", ".join(str(place + 1) for place in features.places[rows])
        description = f"like data row{'s' * (len(rows) > 1)} {numbers}"
        described.append(replace(cluster, typical_rows=rows, description=description))
    return replace(profile, clusters=described)


def _vectors(features: Features, coordinates: set[str]) -> np.ndarray:
    """The rows as the algorithm saw them, or under Gower their coordinates, with a gap as the mean."""
    if isinstance(features.rows, np.ndarray):
        return features.rows
    columns = (column for column in features.table.typed if column.name in coordinates)
    return np.column_stack(
        [np.nan_to_num(c.stored, nan=c.observed.sum() / max(len(c.observed), 1)) for c in columns]
    )


def _most_typical(vectors: np.ndarray, members: np.ndarray, by_angle: bool) -> list[int]:
    """The few members nearest their mean. Copies are equally near, so only the first is listed."""

    def block(rows: np.ndarray) -> np.ndarray:
        values = vectors[rows].astype(np.float64)
        if by_angle:
            values /= np.maximum(np.linalg.norm(values, axis=1, keepdims=True), np.finfo(float).tiny)
        return values

    parts = np.array_split(members, len(members) * vectors.shape[1] // _CELLS_AT_ONCE + 1)
    mean = sum(block(rows).sum(axis=0) for rows in parts) / len(members)
    distances = np.concatenate([np.square(block(rows) - mean).sum(axis=1) for rows in parts])
    if by_angle:  # a row of zeros has no angle, though it is nearer to a short mean than any other
        distances[np.concatenate([~vectors[rows].any(axis=1) for rows in parts])] = np.inf
    return members[np.unique(distances, return_index=True)[1][:_TYPICAL_ROWS]].tolist()
