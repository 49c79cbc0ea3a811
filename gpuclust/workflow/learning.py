"""The preparation of a file that is not held: made from a sample, and then corrected by all rows."""

import copy
import threading
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from gpuclust.data.sources.parquet import scan_parquet
from gpuclust.data.sources.scans import NpyScan, Scan
from gpuclust.describe.comparison import compared_column
from gpuclust.frames.columns import Column, Kind
from gpuclust.frames.encoding import TableEncoder
from gpuclust.io.chunks import ChunkedFile, rows_named_as_in_file
from gpuclust.io.options import Selection
from gpuclust.io.reading import Source
from gpuclust.preprocess.features import Features, Preparation
from gpuclust.timing import phase
from gpuclust.workflow.census import Census, take_census
from gpuclust.workflow.job import prepared
from gpuclust.workflow.settings import Settings

FEWEST_SAMPLED = 5000
MOST_SAMPLED = 100_000


class Learnt(NamedTuple):
    file: ChunkedFile  # which follows the preparation
    source: Source  # the sample and the witnesses
    features: Features  # of these, under the preparation of the whole file
    drawn: np.ndarray  # the rows of the sample
    census: Census
    counts: list[int]  # for each stretch, the rows that have values
    compared: Column | None

    @property
    def sample(self) -> Features:
        """Without the witnesses, which are extremes. A file whose rows are nearly all empty needs them."""
        drawn = np.isin(self.source.in_file(slice(None)), self.drawn)
        enough = 2 * np.count_nonzero(drawn & self.features.observed) > len(self.features.table)
        return self.features.part(drawn) if enough else self.features

    def scan(self) -> Scan | None:
        """The estimator's input for all rows. None if that is a table of categories, which no scan gives."""
        file = self.file
        steps = self.features.preparation
        some = self.features.part(slice(0))
        if not isinstance(some.rows, np.ndarray):
            return None
        if steps.encoder is None and some.vectors is not None and sum(self.counts) == file.n:
            if file.parquet is None:
                return NpyScan(file.path)
            scan = scan_parquet(file.path, [file.parquet.names[file.names.index(steps.columns[0])]])
            scan.columns = None  # the estimator will be asked about prepared rows, which have no names
            return scan
        return PreparedScan(file, steps, self.counts, some.rows.shape[1], some.rows.dtype)


@phase("prepare")
def learn(file: ChunkedFile, selection: Selection, settings: Settings) -> Learnt:
    census = take_census(file, [selection.compare] if selection.compare else [])
    rng = np.random.default_rng(settings.seed)
    drawn = rng.choice(file.n, _sample_size(file), replace=False)
    rows = np.union1d(drawn, census.witnesses)
    source = file.source(rows)
    census = census.settled(source)
    source = replace(source, counts={name: file.n - count for name, count in census.missing.items()})
    with rows_named_as_in_file(rows):
        compared = compared_column(source, selection.compare) if selection.compare else None
        features = prepared(source, selection, settings)
    steps = features.preparation
    file = file.following(features.preparation)
    if steps.encoder and len(rows) < file.n:
        encoder, with_values = _corrected(file, features)
        features = replace(features, preparation=replace(steps, encoder=encoder))
    elif census.gapped.intersection(steps.columns):
        with_values = [len(each.table) for each in each_stretch(file, steps)]
    else:
        with_values = list(map(len, file.stretches))
    drawn = np.sort(drawn[: _sample_size(file)])  # fewer, if encoding has made the rows wide
    return Learnt(file, source, features, drawn, census, with_values, compared)


def _sample_size(file: ChunkedFile) -> int:
    return min(file.n, MOST_SAMPLED, max(FEWEST_SAMPLED, file.step))


def features_of(file: ChunkedFile, steps: Preparation, rows: range) -> Features:
    with rows_named_as_in_file(rows):
        return steps.apply(file.source(rows, steps.columns))


def each_stretch(file: ChunkedFile, steps: Preparation) -> Iterator[Features]:
    return (features_of(file, steps, rows) for rows in file.stretches)


class PreparedScan(Scan):
    """The prepared rows of a file, less those that have no values."""

    def __init__(
        self, file: ChunkedFile, steps: Preparation, counts: list[int], width: int, dtype: np.dtype
    ) -> None:
        self._file = file
        self._steps = steps
        self._counts = counts
        self._stretches = file.stretches
        self._starts = list(accumulate(counts, initial=0))
        self.shape = (self._starts[-1], width)
        self.dtype = dtype
        self._lock = threading.Lock()  # a Dask worker's threads share one scan
        self._last: tuple[int, Any] = -1, None  # a stretch and its rows, as reads do not end where it does

    def __reduce__(self) -> tuple[Any, ...]:
        return PreparedScan, (self._file, self._steps, self._counts, self.shape[1], self.dtype)

    def read(self, start: int, stop: int) -> np.ndarray:
        stop = min(stop, len(self))
        out = np.empty((stop - start, self.shape[1]), self.dtype)
        done = start
        while done < stop:
            at = bisect_right(self._starts, done) - 1
            rows = self._rows(at)[done - self._starts[at] : stop - self._starts[at]]
            out[done - start : done - start + len(rows)] = rows
            done += len(rows)
        return out

    def _rows(self, at: int) -> np.ndarray:
        with self._lock:
            if self._last[0] != at:
                self._last = -1, None
                rows = np.asarray(features_of(self._file, self._steps, self._stretches[at]).rows)
                if len(rows) != self._counts[at]:
                    raise ValueError(f"{self._file.path.name} has changed since it was opened.")
                self._last = at, rows
            return self._last[1]


@dataclass
class _Sums:
    """Of one column over all rows. Numbers are in the sample's scale, so that their squares lose little."""

    codec: dict[str, Any]  # the sample's, as in the encoder's state
    missing: int = 0
    totals: Any = 0  # the rows of each level; or the count, the sum and the sum of squares
    low: float = np.inf
    high: float = -np.inf

    def add(self, column: Column) -> None:
        values = column.observed.astype(np.float64)
        self.missing += len(column.stored) - len(values)
        if column.kind == Kind.NOMINAL:
            n_levels = len(self.codec["shares"])
            self.totals += np.bincount(values.astype(np.intp), minlength=n_levels)[:n_levels]
            return
        self.low = values.min(initial=self.low)
        self.high = values.max(initial=self.high)
        values -= self.codec["centre"]
        values /= self.codec["spread"]
        self.totals += np.array([len(values), values.sum(), np.square(values, out=values).sum()])

    def corrected(self, scale: str | None, sampled: np.ndarray) -> dict[str, Any]:
        """The codec with what all rows say in the place of what the `sampled` values said."""
        codec = self.codec
        if "shares" in codec:
            shares = self.totals / max(self.totals.sum(), 1)
            before, after = (1 - each @ each for each in (codec["shares"], shares))
            ratio = before / after if scale in ("standard", "robust") and after > 0 else 1.0
            return {"shares": shares, "weight": float(codec["weight"] * ratio**0.5)}
        if scale is None or not self.low < self.high:
            return codec
        if scale == "minmax":
            return codec | {"centre": float(self.low), "spread": float(self.high - self.low)}
        mean, square = self.totals[1:] / self.totals[0]
        spread = {"spread": float(codec["spread"] * (square - mean**2) ** 0.5)}
        if scale == "standard":
            return codec | spread | {"centre": float(codec["centre"] + codec["spread"] * mean)}
        return codec if len(sampled) and np.ptp(np.percentile(sampled, (25, 75))) else codec | spread


def _corrected(file: ChunkedFile, sample: Features) -> tuple[TableEncoder, list[int]]:
    """The encoder with the means, deviations, ranges and shares of all rows; and each stretch's rows."""
    steps = sample.preparation
    counts = []
    assert steps.encoder is not None
    encoder = copy.copy(steps.encoder)
    sums = [_Sums(codec._asdict()) for codec in encoder._codecs]
    for features in each_stretch(file, steps):
        counts.append(len(features.table))
        for one, column in zip(sums, features.logged.typed, strict=True):
            one.add(column)
    table = sample.logged
    codecs = [
        codec._replace(**one.corrected(encoder.scale, column.observed))
        for codec, one, column in zip(encoder._codecs, sums, table.typed, strict=True)
    ]
    n_missing = {name: one.missing for name, one in zip(table.columns, sums, strict=True)}
    return encoder._keep(encoder.schema_, codecs, n_missing), counts
