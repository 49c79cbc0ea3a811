"""From a file to labels, an output file and a summary."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gpuclust.backend.selection import select_backend
from gpuclust.data.columns import Column, Kind, Table
from gpuclust.outputs import drafted
from gpuclust.selection.choice import KChoice
from gpuclust.table import algorithms, cautions
from gpuclust.table.algorithms import Settings
from gpuclust.table.comparison import compare, compared_column
from gpuclust.table.features import Features, prepare
from gpuclust.table.loading import Loaded
from gpuclust.table.options import Selection
from gpuclust.table.profiles import profile
from gpuclust.table.reading import Source, typed_source
from gpuclust.table.summary import described, with_file_rows
from gpuclust.table.writing import write_labelled

if TYPE_CHECKING:
    from gpuclust.density.radius import EpsSuggestion

Tell = Callable[[str], None]  # hears each note as it arises; the summary keeps them too


class Result(NamedTuple):
    model: Any  # fitted on `features.rows` under `metric`
    features: Features
    metric: Any  # a name, or a Gower; "geo" takes latitude and longitude in degrees
    choice: KChoice | None  # if k was chosen
    suggestion: "EpsSuggestion | None"  # if eps was
    labels: np.ndarray  # the clusters, numbered by size, for each row of `features.rows`
    numbers: np.ndarray  # numbers[label] is the cluster of the model's own label; -1 stays
    added: dict[str, np.ndarray]  # the output's new columns, for each row of the file; "cluster" is first
    source: Source
    summary: dict[str, Any]  # plain values: what is printed, and what --json gives


def cluster_file(
    loaded: Loaded, selection: Selection, settings: Settings, output: Path | None, tell: Tell
) -> Result:
    """Cluster and write. `output` has been through `check_output`."""
    source = _read(loaded, selection, settings, tell)
    result = cluster_source(source, selection, settings)
    for text in write_labelled(output, source, result.added) if output else ():
        result.summary["notes"].append(text)
        tell(text)
    return result


def choose_k_for_file(
    loaded: Loaded,
    selection: Selection,
    settings: Settings,
    ks: Iterable[int] | None,
    plot: Path | None,
    tell: Tell,
) -> dict[str, Any]:
    """Try each k and draw. Gives what --json prints."""
    source = _read(loaded, selection, settings, tell)
    features = prepare(source, selection)
    choice = algorithms.choose(features, settings, ks)
    if plot:
        from gpuclust.plot import canvas

        with drafted(plot) as draft:
            canvas.save(choice.plot, draft)
    summary = described(source, features, settings, choice.device)
    summary["file_notes"] = summary.pop("notes")  # the choice has notes of its own
    return choice.to_dict() | summary


def _read(loaded: Loaded, selection: Selection, settings: Settings, tell: Tell) -> Source:
    """The typed file, once the settings are known to be good."""
    algorithms.estimator_for(settings)
    select_backend(settings.device)
    # A column with given levels is text, even if some of them are numbers.
    categorical = [*loaded.options.categorical, *(selection.ordinal or {})]
    source = typed_source(replace(loaded, options=loaded.options._replace(categorical=categorical)))
    for text in source.findings.notes:
        tell(text)
    return source


def cluster_demo(device: str) -> Result:
    """Three clusters of the wines that scikit-learn ships."""
    from sklearn.datasets import load_wine

    wine = load_wine()
    columns = zip(wine.feature_names, wine.data.T, strict=True)
    table = Table(tuple(Column(name, Kind.NUMERIC, values) for name, values in columns))
    return cluster_source(Source(table, table.columns), Selection(), Settings(3, device=device))


def cluster_source(source: Source, selection: Selection, settings: Settings) -> Result:
    compared = compared_column(source, selection.compare) if selection.compare else None
    features = prepare(source, selection)
    estimator, choice = algorithms.fit(features, settings)
    numbers, sizes = numbers_by_size(estimator.labels_)
    numbered = numbers[estimator.labels_]
    labels = features.spread(numbered, -1)
    found = profile(features.table, numbered)
    summary = described(source, features, settings, estimator.device_)
    summary["warnings"] += [caution._asdict() for caution in cautions.about_clusters(features, found)]
    summary |= {"n_clusters": len(sizes), "sizes": sizes, "profile": with_file_rows(found, source, features)}
    if compared:
        summary["compare"] = compare(compared, labels, features.observed)
    if choice:
        summary |= {"clear": choice.clear, "choice": choice.to_dict()}
    added = {"cluster": labels}
    return Result(
        estimator, features, settings.metric, choice, None, numbered, numbers, added, source, summary
    )


def numbers_by_size(labels: np.ndarray) -> tuple[np.ndarray, list[int]]:
    """Each label's number, with the largest cluster as 0, and the sizes. Equal sizes go by first row."""
    sizes = np.bincount(labels + 1, minlength=1)[1:]
    first = np.full(len(sizes) + 1, len(labels))
    np.minimum.at(first, labels, np.arange(len(labels)))
    order = np.lexsort((first[:-1], -sizes))[: np.count_nonzero(sizes)]
    numbers = np.full(len(sizes) + 1, -1, np.int32)  # the last is for label -1
    numbers[order] = np.arange(len(order))
    return numbers, sizes[order].tolist()
