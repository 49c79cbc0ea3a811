"""One pass over a large file, for the rows without which a sample would misjudge a column.

With these witnesses a sample has each column's ends, levels, gaps and first bad cell, so the rules that
choose and type a whole file's columns give the same answers on it.
"""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from gpuclust.data.arrays import LARGEST_VALUE
from gpuclust.data.sources.scans import NpyScan
from gpuclust.frames.columns import Column, Kind
from gpuclust.frames.encoding import MOST_LEVELS
from gpuclust.io.chunks import ChunkedFile, refused_row
from gpuclust.io.numbers import MISSING_WORDS
from gpuclust.io.reading import Source, matching
from gpuclust.io.type_inference import level_key


class Census(NamedTuple):
    witnesses: np.ndarray  # rows
    missing: dict[str, int]  # by column of the file, with skipped rows; of an embedding, in its first part
    gapped: set[str]  # the columns with a gap anywhere
    worded: dict[str, Counter[str]]  # by column, the cells such as NA that their own stretch took for a level

    def settled(self, sample: Source) -> "Census":
        """With the words that the sample and the witnesses show to be gaps counted as such."""
        everywhere = set(map(level_key, sample.findings.missing_text))
        missing = dict(self.missing)
        for name, words in self.worded.items():
            numeric = sample.table[name].kind == Kind.NUMERIC
            missing[name] += sum(count for word, count in words.items() if numeric or word in everywhere)
        more = {name for name in self.worded if missing[name] > self.missing[name]}
        return self._replace(missing=missing, gapped=self.gapped | more, worded={})


@dataclass
class _Seen:
    """Of one column so far."""

    missing: int = 0
    best: dict[str, tuple[float, int]] = field(default_factory=dict)  # by what is sought, a score and its row
    levels: dict[str | float, int] = field(default_factory=dict)  # a row of each
    worded: Counter[str] = field(default_factory=Counter)

    def offer(self, sought: str, scores: np.ndarray, rows: range) -> None:
        """Keep the first row with the highest score. NaN is no candidate."""
        highest = float(np.fmax.reduce(scores))
        if highest > self.best.get(sought, (-np.inf, 0))[0]:
            self.best[sought] = highest, rows[int(np.argmax(scores == highest))]

    def add_levels(self, column: Column, rows: range) -> None:
        if len(self.levels) > MOST_LEVELS:  # which is too many for any use
            return
        codes, first, counts = np.unique(column.stored, return_index=True, return_counts=True)
        for code, at, count in zip(codes[: MOST_LEVELS + 1].tolist(), first, counts, strict=False):
            if not np.isnan(code):
                level = level_key(column.levels[int(code)]) if column.levels else code
                self.levels.setdefault(level, rows[at])
                if level in MISSING_WORDS:
                    self.worded[str(level)] += int(count)


def take_census(file: ChunkedFile, coded: Collection[str]) -> Census:
    """The `coded` columns will be read as categories, even if they hold numbers."""
    seen = {name: _Seen() for name in file.names}
    coded = matching(file.names, coded)
    retyped = coded or file.options.na or file.options.categorical
    plain = None if file.parquet or retyped else NpyScan(file.path)
    for rows in file.stretches:
        if plain is None or not _ordinary(plain.read(rows.start, rows.stop)):
            _look(file.source(rows), rows, seen, coded)
    witnesses = {
        row for one in seen.values() for row in (*one.levels.values(), *(at for _, at in one.best.values()))
    }
    return Census(
        np.array(sorted(witnesses.union(file.skipped)), np.int64),
        {name: one.missing for name, one in seen.items()},
        {name for name, one in seen.items() if "gap" in one.best},
        {name: one.worded for name, one in seen.items() if one.worded},
    )


def _ordinary(block: np.ndarray) -> bool:
    """Whether there is no gap and no infinity. An array's columns are not screened, so that is enough."""
    return float(block.min()) >= -LARGEST_VALUE and float(block.max()) <= LARGEST_VALUE


def _look(source: Source, rows: range, seen: dict[str, _Seen], coded: Collection[str]) -> None:
    blocks = {
        name: source.embeddings[name] if name in source.embeddings else source.table[name].stored[:, None]
        for name in source.names
    }
    gaps = {name: np.count_nonzero(np.isnan(block), axis=1) for name, block in blocks.items()}
    lacking = sum(gaps.values())
    for name, one in seen.items():
        column = source.table[source.parts(name)[0]]
        one.missing += int(np.count_nonzero(column.missing))
        if gaps[name].any():  # a row that has other values, as one without any is left out
            one.offer("gap", np.where(gaps[name] > 0, -lacking, np.nan), rows)
        if name in source.findings.doubts and (row := refused_row(source.findings.doubts[name])) is not None:
            one.best.setdefault("doubt", (0, rows[row]))
        if column.kind != Kind.NOMINAL:
            one.offer("highest", np.fmax.reduce(blocks[name], axis=1), rows)
            one.offer("lowest", -np.fmin.reduce(blocks[name], axis=1), rows)
        if column.kind == Kind.NOMINAL or name in coded:
            one.add_levels(column, rows)
