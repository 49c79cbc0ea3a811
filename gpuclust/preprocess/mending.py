"""Columns read and weighed as an analyst would, and the notes that say so."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import numpy as np

from gpuclust.frames.columns import BOOLEAN_LEVELS, ColumnType, Kind, Schema, Table
from gpuclust.frames.statistics import ColumnStatistics
from gpuclust.io.chunks import Chunk, ChunkedFile
from gpuclust.preprocess import amounts, answers, gaps
from gpuclust.preprocess.features import Preparation

_MOST_NAMED = 8
_ALMOST_NOTHING = 0.3  # of the values that the median row has
# The chance that two rows differ in a flag that a fifth have. A rarer flag sets rows no farther apart.
_LEAST_VARIETY = 0.32


def some_of(names: Sequence[object] | np.ndarray) -> str:
    """Names for a sentence."""
    more = f" and {len(names) - _MOST_NAMED:,} more" * (len(names) > _MOST_NAMED)
    return ", ".join(map(str, names[:_MOST_NAMED])) + more


def with_mended_cells(steps: Preparation, file: ChunkedFile, sample: Chunk, ticks: list[str]) -> Preparation:
    """With tick boxes as booleans, answer scales in their order, and codes for unknown as gaps."""
    declared = {name.strip().casefold() for name in file.options.categorical}
    types = {each.name: each for each in steps.schema.types}
    undeclared = [each for each in types.values() if each.name.casefold() not in declared]
    types |= {each.name: each for each in answers.answer_scales(undeclared)}
    ticks = [name for name in ticks if name in types]
    types |= {name: ColumnType(name, Kind.BINARY, BOOLEAN_LEVELS) for name in ticks}
    numeric = (name for name in steps.columns if name in types and types[name].kind == Kind.NUMERIC)
    codes = {name: amounts.unknown_codes(sample.column(name)) for name in numeric}
    return replace(
        steps,
        schema=Schema(tuple(types.values()), named=True),
        ticks=ticks,
        unknown_codes={name: found for name, found in codes.items() if found},
    )


def without_columns(steps: Preparation, names: Collection[str]) -> Preparation:
    return replace(
        steps,
        columns=[name for name in steps.columns if name not in names],
        schema=Schema(tuple(each for each in steps.schema.types if each.name not in names), named=True),
        ticks=[name for name in steps.ticks if name not in names],
        unknown_codes={name: codes for name, codes in steps.unknown_codes.items() if name not in names},
    )


def fewest_values(sample: Table) -> int:
    """How many values a row needs for a label."""
    usual = len(sample.typed) - float(np.median(gaps.gap_counts(sample))) if len(sample) else 0
    return max(1, int(np.ceil(_ALMOST_NOTHING * usual)))


def rare_flag_weights(sample: Table, statistics: dict[str, ColumnStatistics]) -> dict[str, float]:
    """Weights under 1 where nearly all rows have one level, as scaling would make the others remote."""
    weights = {}
    for column in sample.typed:
        own = statistics[column.name]
        if column.kind == Kind.NOMINAL and own.level_counts is not None and own.n_values:
            variety = 1 - float(np.square(own.level_counts / own.n_values).sum())
        elif own.low < own.high and _has_two_values(own):
            variety = 2 * (own.deviation / (own.high - own.low)) ** 2
        else:
            continue
        if 0 < variety < _LEAST_VARIETY:
            weights[column.name] = float(f"{variety / _LEAST_VARIETY:.2g}")
    return {name: weight for name, weight in weights.items() if weight < 1}


def _has_two_values(statistics: ColumnStatistics) -> bool:
    """Only then is the variance as large as the mean and the range allow."""
    span = statistics.high - statistics.low
    share = (statistics.mean - statistics.low) / span
    return (statistics.deviation / span) ** 2 > share * (1 - share) * (1 - 1e-6)


def notes_on_cells(steps: Preparation, declared: Collection[str]) -> Iterator[str]:
    """`declared` are the columns whose levels the user gave."""
    if steps.ticks:
        yield f"Read as tick boxes, where an empty cell means no: {some_of(steps.ticks)}."
    scales = [each for each in steps.schema.types if each.kind == Kind.ORDINAL and each.name not in declared]
    for levels in dict.fromkeys(each.levels for each in scales):
        names = [each.name for each in scales if each.levels == levels]
        yield f"Read in the order {' < '.join(levels)}: {some_of(names)}."
    for name, codes in steps.unknown_codes.items():
        listed = " and ".join(f"{code:.10g}" for code in codes)
        yield f"Read as missing in {name}: {listed}, which repeats apart from all other values."
