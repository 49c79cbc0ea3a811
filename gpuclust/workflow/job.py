"""From a file to labels, an output file and a summary."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gpuclust.backend.devices import select_backend
from gpuclust.backend.families.statistics import STATISTICS
from gpuclust.describe import diagnostics
from gpuclust.describe.comparison import compare, compared_column
from gpuclust.describe.profiles import profile
from gpuclust.describe.summary import anomalies, as_places, described, with_file_rows
from gpuclust.describe.topics import topics
from gpuclust.frames.columns import Column, Kind, Table
from gpuclust.io.loading import Loaded
from gpuclust.io.options import ReadOptions, Selection
from gpuclust.io.reading import Source
from gpuclust.io.writing import write_labelled
from gpuclust.outputs import atomic_write
from gpuclust.preprocess.documents import source_with_text
from gpuclust.preprocess.features import Features, check_places, prepare
from gpuclust.selection.choice import KChoice
from gpuclust.timing import phase
from gpuclust.workflow import algorithms
from gpuclust.workflow.pipeline import Pipeline, added_columns, pipeline_of
from gpuclust.workflow.settings import TAKES, Settings, check_text, checked, columns_for, own_device
from gpuclust.workflow.workers import dask_rows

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
    pipeline: Pipeline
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
    check_text(settings, selection)
    if "k" not in TAKES[checked(settings).algorithm]:
        raise ValueError(
            f"{settings.algorithm} finds the number of clusters itself. "
            f"Run gpuclust cluster FILE --algorithm {settings.algorithm}."
        )
    source = _read(loaded, selection, settings, tell)
    return swept(source, prepared(source, selection, settings), settings, ks, plot)


def swept(
    source: Source, features: Features, settings: Settings, ks: Iterable[int] | None, plot: Path | None
) -> dict[str, Any]:
    fit = algorithms.fit(features, checked(settings), ks)
    choice = fit.choice
    assert choice is not None
    if plot:
        from gpuclust.plot import canvas

        with phase("write"), atomic_write(plot) as draft:
            canvas.save(choice.plot, draft)
    summary = _described(source, features, fit)
    del summary["parameters"]["k"]
    summary["file_notes"] = summary.pop("notes")  # the choice has notes of its own
    return choice.to_dict() | summary


def checked_options(options: ReadOptions, selection: Selection, settings: Settings) -> ReadOptions:
    """How to read the file, once the settings are known to be good."""
    check_text(settings, selection)
    columns_for(checked(settings), selection)
    select_backend(own_device(settings))
    # A column with given levels is text, even if some of them are numbers.
    return options._replace(categorical=[*options.categorical, *(selection.ordinal or {})])


def _read(loaded: Loaded, selection: Selection, settings: Settings, tell: Tell) -> Source:
    loaded = replace(loaded, options=checked_options(loaded.options, selection, settings))
    with phase("read"):
        source = source_with_text(loaded, selection.text)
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
    features = prepared(source, selection, settings)
    rows = dask_rows(features.rows) if settings.scheduler else None
    fit = algorithms.fit(features, checked(settings), rows=rows)
    with phase("label"):
        labels = fit.numbers[fit.model.labels_]
        scores = getattr(fit.model, "outlier_scores_", None)
        added = added_columns(settings.algorithm, fit.model, features, labels, scores)
    result = summarised(source, features, fit, added)
    if compared:
        result.summary["compare"] = compare(compared, added["cluster"], features.observed)
    return result


@phase("describe")
def summarised(
    source: Source, features: Features, fit: algorithms.Fit, added: dict[str, np.ndarray]
) -> Result:
    settings = fit.settings
    model = fit.model
    n = len(fit.model.labels_)
    labels = added["cluster"][features.observed]
    summary = _described(source, features, fit)
    words = features.preparation.vocabulary
    found = topics(features.rows, words.terms, labels) if words else profile(features.table, labels)
    doubts = [
        *diagnostics.about_sizes(settings, fit.sizes, n),
        *diagnostics.about_clusters(features, found, labels),
    ]
    doubts += diagnostics.about_gaps(features, settings)
    summary["warnings"] += [caution._asdict() for caution in doubts]
    summary |= {"n_clusters": len(fit.sizes), "sizes": fit.sizes, "n_noise": n - sum(fit.sizes)}
    found = as_places(found, features) if settings.metric == "geo" else found
    summary["profile"] = with_file_rows(found, source, features)
    if "anomaly_score" in added:
        summary["anomalies"] = anomalies(added["anomaly_score"], source)
    if fit.suggestion:
        summary["suggested_eps"] = fit.suggestion.eps
    if fit.choice:
        summary |= {"clear": fit.choice.clear, "choice": fit.choice.to_dict()}
    metric = features.gower or settings.metric
    pipeline = pipeline_of(fit, features)
    return Result(
        model,
        features,
        metric,
        fit.choice,
        fit.suggestion,
        labels,
        fit.numbers,
        added,
        source,
        pipeline,
        summary,
    )


@phase("prepare")
def prepared(source: Source, selection: Selection, settings: Settings) -> Features:
    features = prepare(source, *columns_for(checked(settings), selection))
    if settings.lat:
        check_places(features)
        left_out = {
            name: why.replace("not in --columns", "not a coordinate")
            for name, why in features.left_out.items()
        }
        features = replace(features, left_out=left_out)
    return features


def _described(source: Source, features: Features, fit: algorithms.Fit) -> dict[str, Any]:
    summary = described(source, features, fit.settings, fit.model.device_)
    summary["warnings"] += [diagnostics.Caution("fit", [], text)._asdict() for text in fit.troubles]
    return summary


def warm_up(device: str) -> None:
    """Open the device and load a first kernel, which can overlap with reading a file."""
    backend = select_backend(device)
    with backend.active():
        backend.primitives(STATISTICS).magnitudes(backend.xp.zeros((1, 1, 1)))
