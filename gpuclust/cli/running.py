"""From a command's parameters to a run."""

import contextvars
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gpuclust.backend.devices import select_backend
from gpuclust.backend.families.statistics import STATISTICS
from gpuclust.cli import options
from gpuclust.cli.measuring import Measures
from gpuclust.cli.printing import note
from gpuclust.frames.columns import Column, Kind, Table
from gpuclust.io.formats import open_rows
from gpuclust.workflow import workers
from gpuclust.workflow.run import RunRequest
from gpuclust.workflow.settings import RunSettings, default_algorithm

Given = Mapping[str, Any]  # a command's parameters, by name


def request(given: Given) -> RunRequest:
    settings = RunSettings(**{name: given[name] for name in RunSettings._fields if name in given})
    if given["algorithm"] is None:
        settings = settings._replace(algorithm=default_algorithm(settings, chooses_k="ks" in given))
    return RunRequest(
        rows=Path(given["file"]),
        options=options.read_options(given),
        selection=options.selection(given),
        settings=settings,
        tell=note,
    )


def demo_request(device: str) -> RunRequest:
    """Three clusters of the wines that scikit-learn ships."""
    from sklearn.datasets import load_wine

    wine = load_wine()
    columns = zip(wine.feature_names, wine.data.T, strict=True)
    table = Table(tuple(Column(name, Kind.NUMERIC, values) for name, values in columns))
    return RunRequest(rows=open_rows(table, table.columns), settings=RunSettings(k=3, device=device))


@contextmanager
def machines(given: Given, measures: Measures) -> Iterator[Any]:
    """Gives the scheduler's client, or else None. This machine's device warms up while the file is read."""
    if given.get("scheduler") is not None:
        with workers.connected(given["scheduler"]) as client:
            yield client
        return
    measures.watch(given["device"])
    with ThreadPoolExecutor(1) as pool:
        pool.submit(contextvars.copy_context().run, _warm_up, given["device"])
        yield None


def _warm_up(device: str) -> None:
    """Load a first kernel. Any fault shows again when the run needs it."""
    backend = select_backend(device)
    with backend.active():
        backend.primitives(STATISTICS).magnitudes(backend.xp.zeros((1, 1, 1)))
