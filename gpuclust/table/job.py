"""From a file to labels, an output file and a summary."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sklearn.datasets import load_wine

from gpuclust.backend.selection import select_backend
from gpuclust.data.columns import Column, Kind, Table
from gpuclust.table import algorithms
from gpuclust.table.algorithms import Settings
from gpuclust.table.features import Features, Selection, prepare
from gpuclust.table.reading import ReadOptions, Source, read_source
from gpuclust.table.typical import typical_values
from gpuclust.table.writing import check_output, write_labelled


class Result(NamedTuple):
    labels: np.ndarray  # one for each row of the file: 0 is the largest cluster, and -1 is none
    estimator: Any  # with its own numbering of the clusters
    summary: dict[str, Any]  # what --json prints


def cluster_file(
    path: Path,
    options: ReadOptions,
    selection: Selection,
    settings: Settings,
    output: Path | None,
    note: Callable[[str], None],
) -> Result:
    """Read, cluster and write. `note` is told what the user should know, as it is found."""
    if output:
        check_output(output, path)
    algorithms.estimator_for(settings)
    select_backend(settings.device)
    source = read_source(path, options)
    for text in source.findings.notes:
        note(text)
    result = cluster_features(prepare(source, selection, options.categorical), settings)
    for text in write_labelled(output, source, result.labels) if output else ():
        note(text)
    return result


def cluster_demo(device: str) -> Result:
    """Three clusters of the wines that scikit-learn ships."""
    wine = load_wine()
    columns = zip(wine.feature_names, wine.data.T, strict=True)
    table = Table(tuple(Column(name, Kind.NUMERIC, values) for name, values in columns))
    return cluster_features(prepare(Source(table), Selection()), Settings(3, device=device))


def cluster_features(features: Features, settings: Settings) -> Result:
    estimator = algorithms.fit(features, settings)
    numbered, sizes = numbered_by_size(estimator.labels_)
    labels = np.full(len(features.observed), -1, np.int32)
    labels[features.observed] = numbered
    summary = {
        "algorithm": settings.algorithm,
        "metric": settings.metric,
        "scale": features.scale,
        "seed": settings.seed,
        "device": estimator.device_,
        "n_rows": len(labels),
        "n_clusters": len(sizes),
        "sizes": sizes,
        "n_unlabelled": len(labels) - sum(sizes),
        "columns": features.table.columns,
        "categorical": [column.name for column in features.table.typed if column.kind.has_levels],
        "left_out": features.left_out,
        "imputed": {name: {"count": n, "with": what} for name, (n, what) in features.imputed().items()},
        "typical": typical_values(features.table, numbered, len(sizes)),
    }
    return Result(labels, estimator, summary)


def numbered_by_size(labels: np.ndarray) -> tuple[np.ndarray, list[int]]:
    """Labels with the largest cluster as 0, and the sizes. Equal sizes go by first row, and -1 stays."""
    found, first, sizes = np.unique(labels[labels >= 0], return_index=True, return_counts=True)
    order = np.lexsort((first, -sizes))
    numbers = np.full(labels.max() + 2, -1, np.int32)
    numbers[found[order]] = np.arange(len(found))
    return numbers[labels], sizes[order].tolist()
