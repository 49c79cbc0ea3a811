"""Columns that take only some values: whole numbers, ratings, flags and one-hot encoded categories.

They are known by their values, so they may have been scaled or logged, and their gaps filled.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from gpuclust.frames.columns import Table

MOST_LEVELS = 12
_LEAST_ROWS_PER_VALUE = 3  # with fewer repeats, a column is as good as continuous
_WIDEST_GAP = 2.5  # in steps; a wider one is an empty range, and not the next level
_LEAST_SHARE_BEYOND_A_GAP = 0.05  # fewer rows than this are the tail of a count
_MOST_ONE_HOT_VALUES = 3  # off, on, and the share that stands in for a missing category


class Levels(NamedTuple):
    """What is discrete about the d columns of a matrix."""

    steps: np.ndarray  # (d,) the usual distance from one value to the next; 0 for a continuous column
    variables: list[list[int]]  # the columns of each variable with few levels; several if it is one-hot


def values_of(table: Table) -> np.ndarray:
    """A table's numbers and codes as a new float64 matrix."""
    return np.stack([column.values for column in table.typed], axis=1)


def find_levels(
    values: np.ndarray, one_hot: Sequence[Sequence[int]] | None = None, coded: Collection[int] = ()
) -> Levels:
    """The levels of host (n, d) `values`, in which NaN is missing.

    `one_hot` lists the columns of each encoded category; None looks for them among adjacent columns. `coded`
    columns hold codes of categories, which have levels but no step.
    """
    d = values.shape[1]
    steps = np.zeros(d)
    n_levels = np.zeros(d, int)  # 0 unless they are few
    for at, column in enumerate(np.sort(np.ascontiguousarray(values.T), axis=1)):
        distinct, counts = np.unique(column[~np.isnan(column)], return_counts=True)
        if at in coded:
            n_levels[at] = len(distinct)
        elif 1 < len(distinct) <= counts.sum() / _LEAST_ROWS_PER_VALUE:
            steps[at] = _step(distinct, counts)
            if len(distinct) <= MOST_LEVELS and not _has_empty_range(distinct, counts, steps[at]):
                n_levels[at] = len(distinct)
    if one_hot is None:
        one_hot = _one_hot_runs(values, (steps > 0) & (n_levels > 0) & (n_levels <= _MOST_ONE_HOT_VALUES))
    groups = [list(group) for group in one_hot]
    for group in groups:
        steps[group] = np.nan_to_num(np.ptp(values[:, group], axis=0))
    grouped = {at for group in groups for at in group}
    singles = [[at] for at in np.flatnonzero(n_levels > 1).tolist() if at not in grouped]
    return Levels(steps=steps, variables=sorted(groups + singles))


def _step(distinct: np.ndarray, counts: np.ndarray) -> float:
    """The median gap between values. A gap weighs as its rarer end, so that filled-in values count little."""
    gaps = np.diff(distinct.astype(np.float64))
    if len(gaps) == 2 and counts[1] < _LEAST_SHARE_BEYOND_A_GAP * counts.sum():  # a flag, and its fill
        return float(gaps.sum())
    order = np.argsort(gaps, kind="stable")
    weights = np.cumsum(np.minimum(counts[:-1], counts[1:])[order])
    return float(gaps[order[np.searchsorted(weights, weights[-1] / 2)]])


def _has_empty_range(distinct: np.ndarray, counts: np.ndarray, step: float) -> bool:
    """Whether the values fall in groups with several steps between them, which is evidence of clusters."""
    below = np.cumsum(counts)[:-1] / counts.sum()
    between_groups = np.minimum(below, 1 - below) >= _LEAST_SHARE_BEYOND_A_GAP
    return bool((between_groups & (np.diff(distinct) > _WIDEST_GAP * step)).any())


def _one_hot_runs(values: np.ndarray, eligible: np.ndarray) -> list[list[int]]:
    """Runs of adjacent `eligible` columns in which most rows have one at its highest, and none has two."""
    runs: list[list[int]] = []
    covered = np.zeros(len(values), bool)
    shares = []
    for at in np.flatnonzero(eligible).tolist():
        is_on = values[:, at] == np.nanmax(values[:, at])
        if not runs or runs[-1][-1] != at - 1 or (is_on & covered).any():
            runs.append([])
            shares.append(0.0)
            covered[:] = False
        runs[-1].append(at)
        covered |= is_on
        shares[-1] = float(covered.mean())
    return [run for run, share in zip(runs, shares, strict=True) if len(run) > 1 and share > 0.75]


def spread(values: np.ndarray, levels: Levels, stream: np.random.Generator) -> np.ndarray:
    """A copy of `values` in which each is drawn anew from the range that would round to it.

    Rows that share a rounded value lie at distance 0, which every score takes for a perfect cluster.
    """
    widths = levels.steps.copy()
    for variable in levels.variables:
        if len(variable) > 2:  # a category gains as much variance as one of two levels, however many it has
            widths[variable] *= np.sqrt(2 / len(variable))
    stepped = np.flatnonzero(widths)
    result = values.copy()
    result[:, stepped] += stream.uniform(-0.5, 0.5, (len(values), len(stepped))) * widths[stepped]
    return result
