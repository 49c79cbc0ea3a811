"""From a file to labels, an output file and a summary."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sklearn.datasets import load_wine

from gpuclust.backend.selection import select_backend
from gpuclust.data.columns import Column, Kind, Table
from gpuclust.plot import canvas
from gpuclust.table import algorithms
from gpuclust.table.algorithms import Settings
from gpuclust.table.features import Features, Selection, prepare
from gpuclust.table.reading import ReadOptions, Source, read_source
from gpuclust.table.typical import typical_values
from gpuclust.table.writing import check_output, drafted, write_labelled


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
    source = _read(path, options, settings, note)
    result = cluster_features(prepare(source, selection, options.categorical), settings)
    for text in write_labelled(output, source, result.labels) if output else ():
        note(text)
    return result


def choose_k_for_file(
    path: Path,
    options: ReadOptions,
    selection: Selection,
    settings: Settings,
    ks: Iterable[int] | None,
    plot: Path | None,
    note: Callable[[str], None],
) -> dict[str, Any]:
    """Read, try each k and draw. Gives what --json prints."""
    if plot:
        check_output(plot, path, canvas.SUFFIXES)
    features = prepare(_read(path, options, settings, note), selection, options.categorical)
    choice = algorithms.choose(features, settings, ks)
    if plot:
        with drafted(plot) as draft:
            canvas.save(choice.plot, draft)
    return choice.to_dict() | _description(features, settings, choice.device)


def _read(path: Path, options: ReadOptions, settings: Settings, note: Callable[[str], None]) -> Source:
    """The file, once the settings are known to be good."""
    algorithms.estimator_for(settings)
    select_backend(settings.device)
    source = read_source(path, options)
    for text in source.findings.notes:
        note(text)
    return source


def cluster_demo(device: str) -> Result:
    """Three clusters of the wines that scikit-learn ships."""
    wine = load_wine()
    columns = zip(wine.feature_names, wine.data.T, strict=True)
    table = Table(tuple(Column(name, Kind.NUMERIC, values) for name, values in columns))
    return cluster_features(prepare(Source(table), Selection()), Settings(3, device=device))


def cluster_features(features: Features, settings: Settings) -> Result:
    estimator, choice = algorithms.fit(features, settings)
    numbered, sizes = numbered_by_size(estimator.labels_)
    labels = np.full(len(features.observed), -1, np.int32)
    labels[features.observed] = numbered
    summary = _description(features, settings, estimator.device_) | {
        "n_clusters": len(sizes),
        "sizes": sizes,
        "typical": typical_values(features.table, numbered, len(sizes)),
    }
    if choice:
        summary |= {"clear": choice.clear, "choice": choice.to_dict()}
    return Result(labels, estimator, summary)


def _description(features: Features, settings: Settings, device: str) -> dict[str, Any]:
    """What ran, and on which rows and columns."""
    return {
        "algorithm": settings.algorithm,
        "metric": settings.metric,
        "scale": features.scale,
        "seed": settings.seed,
        "device": device,
        "n_rows": len(features.observed),
        "n_unlabelled": len(features.observed) - len(features.table),
        "columns": features.table.columns,
        "categorical": [column.name for column in features.table.typed if column.kind.has_levels],
        "left_out": features.left_out,
        "imputed": {name: {"count": n, "with": what} for name, (n, what) in features.imputed().items()},
    }


def numbered_by_size(labels: np.ndarray) -> tuple[np.ndarray, list[int]]:
    """Labels with the largest cluster as 0, and the sizes. Equal sizes go by first row, and -1 stays."""
    found, first, sizes = np.unique(labels[labels >= 0], return_index=True, return_counts=True)
    order = np.lexsort((first, -sizes))
    numbers = np.full(labels.max() + 2, -1, np.int32)
    numbers[found[order]] = np.arange(len(found))
    return numbers[labels], sizes[order].tolist()
