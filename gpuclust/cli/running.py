"""How a command's work is done: on the whole file or a stretch at a time, here or on a scheduler."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gpuclust.cli import options
from gpuclust.cli.measuring import Measures
from gpuclust.cli.printing import note
from gpuclust.io.options import Selection
from gpuclust.timing import phase

if TYPE_CHECKING:
    from gpuclust.io.loading import Loaded
    from gpuclust.io.sizing import Size
    from gpuclust.workflow.job import Result
    from gpuclust.workflow.pipeline import Pipeline
    from gpuclust.workflow.settings import Settings

Given = Mapping[str, Any]  # a command's parameters, by name


def cluster(
    given: Given, file: Path, selection: Selection, output: Path | None, measures: Measures
) -> "Result":
    size = _streamed(given, file, selection)
    loaded = None if size or given["scheduler"] is not None else _load(given, file)
    from gpuclust.workflow import job, workers

    with workers.connected(given["scheduler"]) as client:
        _watch(given, measures)
        if size:
            from gpuclust.workflow.batch import cluster_large

            return cluster_large(
                size, options.read_options(given), selection, _settings(given), output, note, client
            )
        return job.cluster_file(loaded or _load(given, file), selection, _settings(given), output, note)


def choose_k(
    given: Given,
    file: Path,
    selection: Selection,
    ks: list[int] | None,
    plot: Path | None,
    measures: Measures,
) -> dict[str, Any]:
    from gpuclust.workflow import batch, job

    _watch(given, measures)
    if size := _streamed(given, file, selection):
        return batch.choose_k_for_large(
            size, options.read_options(given), selection, _settings(given), ks, plot, note
        )
    return job.choose_k_for_file(_load(given, file), selection, _settings(given), ks, plot, note)


def predict(
    given: Given, pipeline: "Pipeline", file: Path, output: Path, measures: Measures
) -> dict[str, Any]:
    from gpuclust.io.sizing import size_of
    from gpuclust.workflow import labelling, workers

    changes = options.read_changes(given)
    size = size_of(file, pipeline.preparation.options_for(file, **changes), given["memory_limit"])
    size.require_streamable()
    pipeline.model.set_params(device=given["device"], memory_limit=given["memory_limit"])
    with workers.connected(given["scheduler"]) as client:
        _watch(given, measures)
        return labelling.predict_file(pipeline, size, changes, output, note, client)


def _streamed(given: Given, file: Path, selection: Selection) -> "Size | None":
    """The file's size, if it is to be read in stretches. What would have to be, and cannot, is refused."""
    from gpuclust.io.sizing import size_of

    size = size_of(file, options.read_options(given), given["memory_limit"])
    remote = given.get("scheduler") is not None
    if size.fits and not remote:
        return None
    from gpuclust.workflow.job import checked_options
    from gpuclust.workflow.settings import obstacle_to_streaming

    checked_options(options.read_options(given), selection, _settings(given))
    if obstacle := obstacle_to_streaming(_settings(given), selection):
        option, instead = obstacle
        if remote:
            raise ValueError(f"{option} needs all rows in one process. {instead}, or leave out --scheduler.")
        size.require(f"{option} needs all rows at once", instead)
        return None
    size.require_streamable()
    return size if size.copies else None


def _watch(given: Given, measures: Measures) -> None:
    if given.get("scheduler") is None:  # the workers' GPUs are not this machine's
        measures.watch(given["device"])


def _settings(given: Given) -> "Settings":
    from gpuclust.workflow.settings import Settings

    return Settings(**{name: given[name] for name in Settings._fields if name in given})


@phase("read")
def _load(given: Given, file: Path) -> "Loaded":
    """The file's cells. The libraries take about as long to start, so they do that meanwhile."""
    from gpuclust.io.loading import load

    with ThreadPoolExecutor(1) as pool:
        pool.submit(lambda: import_module("gpuclust.workflow.job").warm_up(given["device"]))
        return load(file, options.read_options(given))
