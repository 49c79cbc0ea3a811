"""A file's rows labelled by a fitted pipeline: whole or a stretch at a time, here or on Dask workers."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpuclust.backend.devices import select_backend
from gpuclust.describe.summary import about_text
from gpuclust.io.chunks import ChunkedFile, rows_named_as_in_file
from gpuclust.io.reading import Source
from gpuclust.io.sizing import Size
from gpuclust.io.writing import Part, needs_cells, write_parts
from gpuclust.preprocess.features import Features
from gpuclust.timing import phase
from gpuclust.workflow import workers
from gpuclust.workflow.job import Tell
from gpuclust.workflow.pipeline import Pipeline

_ROWS_SENT_AT_ONCE = 2**16


class Labelled(NamedTuple):
    """Some rows of a file."""

    added: dict[str, np.ndarray]
    observed: np.ndarray
    device: str
    gaps: dict[str, int]  # those that were filled, by column
    unseen: dict[str, set[str]]
    n_empty: int
    notes: list[str]  # on how the rows were read


@phase("label")
def _labelled(pipeline: Pipeline, features: Features, notes: Iterable[str] = ()) -> Labelled:
    added = pipeline.added_or_blank(features)
    device = select_backend(pipeline.model.device).name
    return Labelled(
        added, features.observed, device, features.gaps(), features.unseen, features.n_empty, list(notes)
    )


@phase("prepare")
def _label_source(pipeline: Pipeline, source: Source) -> Labelled:
    with rows_named_as_in_file(range(len(source.table)) if source.rows is None else source.rows):
        return _labelled(pipeline, pipeline.preparation.apply(source), source.findings.notes)


def _label_stretch(job: tuple[Pipeline, ChunkedFile], rows: range) -> Labelled:
    pipeline, file = job
    return _label_source(pipeline, file.source(rows, pipeline.columns))


def labelled_stretches(
    pipeline: Pipeline, file: ChunkedFile, with_cells: bool, client: Any
) -> Iterator[tuple[Source | None, Labelled]]:
    """Each stretch's labels, and all its columns if asked."""
    if with_cells and client is None:
        return ((source, _label_source(pipeline, source)) for source in map(file.source, file.stretches))
    sources = (file.source(rows) if with_cells else None for rows in file.stretches)
    return zip(
        sources, workers.in_order(client, _label_stretch, (pipeline, file), file.stretches), strict=True
    )


def _label_whole(pipeline: Pipeline, source: Source, client: Any) -> Labelled:
    if client is None:
        return _label_source(pipeline, source)
    with phase("prepare"):
        features = pipeline.preparation.apply(source)
    step = min(_ROWS_SENT_AT_ONCE, len(features.observed) // workers.slots(client) + 1)
    parts = (features.part(slice(at, at + step)) for at in range(0, len(features.observed), step))
    found = list(workers.in_order(client, _labelled, pipeline, parts))
    return found[0]._replace(
        added={name: np.concatenate([part.added[name] for part in found]) for name in found[0].added},
        observed=features.observed,
        gaps=features.gaps(),
        notes=source.findings.notes,
    )


class _Totals:
    def __init__(self, pipeline: Pipeline) -> None:
        # Noise first.
        self.pipeline = pipeline
        self.counts = np.zeros(len(pipeline.numbers), np.int64)
        self.gaps = Counter[str]()
        self.unseen = defaultdict[str, set[str]](set)
        self.devices = set[str]()
        self.read_notes = list[str]()
        self.n_empty = 0

    def counted(self, parts: Iterable[tuple[Source | None, Labelled]]) -> Iterator[Part]:
        for source, part in parts:
            self.counts += np.bincount(part.added["cluster"][part.observed] + 1, minlength=len(self.counts))
            self.gaps.update(part.gaps)
            for name, levels in part.unseen.items():
                self.unseen[name] |= levels
            self.devices.add(part.device)
            self.read_notes = self.read_notes or part.notes
            self.n_empty += part.n_empty
            yield source, part.added
        self.pipeline.require_rows(int(self.counts.sum()))

    def notes(self) -> list[str]:
        return [
            *self.read_notes,
            *(
                f"Column {name!r} has {len(levels):,} new level(s), such as {min(levels)!r}."
                for name, levels in self.unseen.items()
            ),
            *(f"{n:,} gap(s) in {name!r} are filled as at fit." for name, n in self.gaps.items()),
        ]


def predict_file(
    pipeline: Pipeline, size: Size, changes: dict[str, Any], output: Path, tell: Tell, client: Any = None
) -> dict[str, Any]:
    """Label a file's rows with a saved model, and write them. `changes` are to how the file is read."""
    steps = pipeline.preparation
    path = size.path
    totals = _Totals(pipeline)
    parts: Iterable[tuple[Source | None, Labelled]]
    if streamed := bool(size.copies and (client or not size.fits)):
        file = ChunkedFile.open(path, steps.options_for(path, **changes)).following(steps)
        steps.require(file.names)
        workers.check_visible(client, file.files)
        n = file.n
        parts = labelled_stretches(pipeline, file, needs_cells(output), client)
    else:
        with phase("read"):
            source = steps.read(path, **changes)
        n = len(source.table)
        parts = [(source, _label_whole(pipeline, source, client))]
    written = write_parts(output, n, totals.counted(parts))
    notes = totals.notes() + written
    n_noise, *sizes = totals.counts.tolist()
    for text in notes:
        tell(text)
    n_unlabelled = n - n_noise - sum(sizes)
    return {
        "algorithm": pipeline.algorithm,
        "device": ", ".join(sorted(totals.devices)),
        "n_rows": n,
        "n_unlabelled": n_unlabelled,
        "needs_whole_rows": steps.raw,
        "n_noise": n_noise,
        "n_clusters": len(sizes),
        "sizes": sizes,
        "columns": pipeline.columns,
        "notes": notes,
        "warnings": [],
        **about_text(steps, n_unlabelled, totals.n_empty),
        **({"streamed": {"sample_rows": 0, "from_sample": []}} if streamed else {}),
    }
