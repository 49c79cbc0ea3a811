"""Clustering a file that is read a stretch at a time, because it is too large or Dask workers read it."""

import copy
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gpuclust.describe.comparison import comparison, cross_table
from gpuclust.describe.summary import highest_rows
from gpuclust.io.chunks import ChunkedFile
from gpuclust.io.options import ReadOptions, Selection
from gpuclust.io.sizing import Size
from gpuclust.io.writing import Part, needs_cells, write_parts
from gpuclust.preprocess.features import Preparation
from gpuclust.timing import phase
from gpuclust.workflow import algorithms, job, workers
from gpuclust.workflow.job import Result, Tell
from gpuclust.workflow.labelling import labelled_stretches
from gpuclust.workflow.learning import Learnt, each_stretch, features_of, learn
from gpuclust.workflow.pipeline import Pipeline, pipeline_of
from gpuclust.workflow.settings import Settings, checked

_SURE_TO_BE_SAMPLED = 40  # a cluster of which a sample expects this many rows
_ROWS_OF_A_RARE_CLUSTER = 5


def cluster_large(
    size: Size,
    options: ReadOptions,
    selection: Selection,
    settings: Settings,
    output: Path | None,
    tell: Tell,
    client: Any = None,
) -> Result:
    """As `job.cluster_file`. The result's rows are a sample, and its summary counts all."""
    learnt, notes = _learnt(size, options, selection, settings, tell, client)
    fit, on_all_rows = _fitted(learnt, checked(settings))
    pipeline = pipeline_of(fit, learnt.features)
    walk = _Walk(learnt, fit, pipeline, client)
    with phase("label"):
        parts = walk.parts(needs_cells(output))
        written = write_parts(output, learnt.file.n, parts) if output else []
        deque(parts, maxlen=0)  # with no output, the pass is still to be made
    result = _of_sample(learnt, fit, pipeline, walk.worth_showing())
    summary = result.summary
    for cluster in summary["profile"]["clusters"]:
        cluster |= {"size": (rows := fit.sizes[cluster["label"]]), "share": rows / sum(fit.sizes)}
    summary["profile"]["clusters"].sort(key=lambda cluster: cluster["label"])
    summary["profile"]["sampled"] |= len(learnt.drawn) < learnt.file.n
    if learnt.compared:
        summary["compare"] = comparison(learnt.compared, walk.crossed)
    sampled = ["k"] * bool(fit.choice) + ["the medoids"] * (not on_all_rows)
    later = _count_all_rows(
        summary, learnt, [*sampled, "the profiles", "the warnings", "a report's plots and rows"]
    )
    for text in later + written:
        tell(text)
    summary["notes"] = notes + later + written
    return result


def choose_k_for_large(
    size: Size,
    options: ReadOptions,
    selection: Selection,
    settings: Settings,
    ks: Iterable[int] | None,
    plot: Path | None,
    tell: Tell,
) -> dict[str, Any]:
    """As `job.choose_k_for_file`, on the sample that `cluster_large` would choose k on."""
    learnt, notes = _learnt(size, options, selection, settings, tell, None)
    summary = job.swept(learnt.source, learnt.sample, settings._replace(memory_limit=None), ks, plot)
    later = _count_all_rows(summary, learnt, ["the figures for each k", "the warnings"])
    for text in later:
        tell(text)
    return summary | {"file_notes": notes + later}


def _learnt(
    size: Size, options: ReadOptions, selection: Selection, settings: Settings, tell: Tell, client: Any
) -> tuple[Learnt, list[str]]:
    """Also gives the notes that have been told."""
    file = ChunkedFile.open(size.path, job.checked_options(options, selection, settings))
    workers.check_visible(client, file.files)
    notes = [] if size.fits else [f"{size}, so it is read a stretch at a time."]
    for text in notes:
        tell(text)
    learnt = learn(file, selection, settings)
    for text in learnt.source.findings.notes:
        tell(text)
    return learnt, notes + learnt.source.findings.notes


def _fitted(learnt: Learnt, settings: Settings) -> tuple[algorithms.Fit, bool]:
    """With labels for all rows that have values; and whether the estimator was given all of them."""
    scan = learnt.scan()
    if settings.scheduler:
        rows = workers.dask_rows(learnt.features.rows if scan is None else scan)
        return algorithms.fit(learnt.sample, settings, rows=rows), True
    if scan is not None:
        return algorithms.fit(learnt.sample, settings, rows=scan), True
    fit = algorithms.fit(learnt.features, settings)  # the witnesses give Gower its ranges
    labels = np.empty(sum(learnt.counts), np.int32)
    done = 0
    with phase("label"):
        for features in each_stretch(learnt.file, learnt.features.preparation):
            if n := len(features.table):
                labels[done : done + n] = fit.model.predict(features.rows)
                done = done + n
    fit.model.labels_ = labels
    numbers, sizes = algorithms.numbers_by_size(labels, fit.settings.k or 0)
    return fit._replace(numbers=numbers, sizes=sizes), False


class _Walk:
    """The pass that gives the output its rows, and meanwhile finds what a sample would miss."""

    def __init__(self, learnt: Learnt, fit: algorithms.Fit, pipeline: Pipeline, client: Any) -> None:
        self._learnt = learnt
        self._fit = fit
        self._pipeline = pipeline
        self._client = client
        expected = np.array(fit.sizes) * len(learnt.drawn) / learnt.file.n
        self._rare = {int(label): list[int]() for label in np.flatnonzero(expected < _SURE_TO_BE_SAMPLED)}
        self._strange = np.empty(0, np.int64), np.empty(0)  # rows and their scores
        self.crossed: Any = 0

    def parts(self, with_cells: bool) -> Iterator[Part]:
        for rows, (source, added) in zip(self._learnt.file.stretches, self._parts(with_cells), strict=True):
            self._note(rows, added)
            yield source, added

    def worth_showing(self) -> np.ndarray:
        """The strangest rows, and some of each small cluster."""
        return np.array([*self._strange[0], *(row for rows in self._rare.values() for row in rows)], np.int64)

    def _parts(self, with_cells: bool) -> Iterator[Any]:
        file = self._learnt.file
        labels = self._fit.model.labels_
        if self._pipeline.algorithm == "gmm" or len(labels) < file.n:
            for source, part in labelled_stretches(self._pipeline, file, with_cells, self._client):
                yield source, part.added
            return
        for rows in file.stretches:
            clusters = self._fit.numbers[labels[rows.start : rows.stop]]
            yield file.source(rows) if with_cells else None, {"cluster": clusters}

    def _note(self, rows: range, added: dict[str, np.ndarray]) -> None:
        clusters = added["cluster"]
        compared = self._learnt.compared
        lacking = [label for label, found in self._rare.items() if len(found) < _ROWS_OF_A_RARE_CLUSTER]
        for at in np.flatnonzero(np.isin(clusters, lacking)).tolist():
            if len(found := self._rare[int(clusters[at])]) < _ROWS_OF_A_RARE_CLUSTER:
                found.append(rows[at])
        if "anomaly_score" in added:
            places = np.concatenate([self._strange[0], np.arange(rows.start, rows.stop)])
            scores = np.concatenate([self._strange[1], added["anomaly_score"]])
            top = highest_rows(scores)
            self._strange = places[top], scores[top]
        if compared:
            only = Preparation.of_column(compared)
            levels = features_of(self._learnt.file, only, rows)
            own = clusters[levels.observed]
            self.crossed += cross_table(levels.table.typed[0], own, own >= 0, len(self._fit.sizes))


@phase("describe")
def _of_sample(learnt: Learnt, fit: algorithms.Fit, pipeline: Pipeline, extra: np.ndarray) -> Result:
    """The result for the sample and the `extra` rows."""
    rows = np.union1d(learnt.drawn, extra)
    source = learnt.source
    features = learnt.features
    if not np.array_equal(rows, source.in_file(slice(None))):
        source = replace(learnt.file.source(rows), findings=source.findings)
        features = replace(pipeline.preparation.apply(source), left_out=features.left_out)
    result = job.summarised(source, features, fit, pipeline.added(features))
    # A report reads the model as one of these rows.
    model = copy.copy(pipeline.model)
    model.labels_ = np.argsort(fit.numbers[:-1])[result.labels]
    return result._replace(model=model)


def _count_all_rows(summary: dict[str, Any], learnt: Learnt, sampled: list[str]) -> list[str]:
    """Put the whole file's counts in a sample's summary. Gives a note on what is still the sample's."""
    file = learnt.file
    steps = learnt.features.preparation
    summary |= {"n_rows": file.n, "n_unlabelled": file.n - sum(learnt.counts)}
    for column in summary["file_columns"]:
        if column["type"] != "nested":
            column["missing"] = learnt.census.missing[column["name"]] - len(file.skipped)
    fillings = {name: what for name, (_, what) in learnt.features.imputed().items()}
    gaps = steps.encoder.n_missing_ if steps.encoder else {}
    summary["imputed"] = {
        name: {"count": count, "with": fillings.get(name, "the median")}
        for name, count in gaps.items()
        if count
    }
    if len(learnt.drawn) == file.n:
        sampled = []
    elif steps.logs or steps.scale == "robust" or summary["imputed"]:
        sampled = [*sampled, "medians and other quantiles"]
    summary["streamed"] = {"sample_rows": len(learnt.drawn), "from_sample": sampled}
    about = f"From a sample of {len(learnt.drawn):,} rows: {', '.join(sampled)}. Sizes are of all rows."
    return [about] if sampled else []
