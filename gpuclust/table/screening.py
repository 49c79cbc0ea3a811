"""Columns that would only add noise to distances."""

import re

import numpy as np

from gpuclust.data.columns import Column, Kind

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    r"([a-z]{3,9},? )?("
    r"\d{1,4}([-/.]) ?\d{1,2}\3 ?\d{2,4}|\d{4}[-/.]\d{1,2}[-/.]\d{1,2}|\d{1,2}:\d\d"
    rf"|\d{{1,2}}(st|nd|rd|th|\.)?[- ]{_MONTH},?[- ]\d{{2,4}}|{_MONTH} \d{{1,2}}(st|nd|rd|th)?,? \d{{4}}"
    r")([t ,:].*)?",
    re.IGNORECASE,
)
_IDENTIFIER_NAME = re.compile(
    r"(.* )?(id|uuid|guid)|id .*|index|unnamed \d+|index level \d+"
    r"|(account|case|customer|invoice|order|phone|record|row|sample|serial) (number|num|no|nr)"
)
_FEWEST_ROWS = 20  # below this, distinct or consecutive values say little
_MOST_LEVELS = 100


def reason_to_leave_out(column: Column) -> str | None:
    observed = column.stored[~column.missing]
    if not len(observed):
        return "empty"
    if observed.min() == observed.max():
        return "constant"
    if column.kind == Kind.DATE or is_written_date(column):
        return "dates or times"
    if column.kind == Kind.NOMINAL:
        return "identifier" if _named_as_identifier(column.name) else _reason_for_text(column, len(observed))
    if column.kind == Kind.NUMERIC and (observed == np.round(observed)).all():
        return "identifier" if _named_as_identifier(column.name) or _numbers_the_rows(observed) else None
    return None


def is_written_date(column: Column) -> bool:
    """Whether this is text such as 01/02/1965, whose order of day and month is unknown."""
    sample = column.levels[:: len(column.levels) // 200 + 1]
    return sum(_DATE.fullmatch(level) is not None for level in sample) * 2 > len(sample)


def _named_as_identifier(name: str) -> bool:
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    return _IDENTIFIER_NAME.fullmatch(" ".join(words)) is not None


def _numbers_the_rows(values: np.ndarray) -> bool:
    if abs(values).min() >= 1e15:  # too long to be a measurement, and rounded by float64
        return True
    n = len(values)
    return bool(n >= _FEWEST_ROWS and np.ptp(values) == n - 1 and len(np.unique(values)) == n)


def _reason_for_text(column: Column, n_observed: int) -> str | None:
    n_levels = len(column.levels)
    wordy = np.mean([len(level.split()) for level in column.levels[:1000]]) >= 4
    if wordy and n_observed * 2 < len(column.stored):  # remarks, made on a few rows
        return "free text"
    if n_levels == n_observed > 2 or (n_observed >= _FEWEST_ROWS and n_levels * 2 > n_observed):
        return "free text" if wordy else "identifier"
    return f"too many levels ({n_levels:,})" if n_levels > _MOST_LEVELS else None
