"""What can make a result misleading, and the option that mends it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from shlex import quote
from typing import TypedDict

import numpy as np
from scipy.special import entr

from gpuclust.describe.profiles import FEW_VALUES, Profile
from gpuclust.frames.columns import Column, Kind
from gpuclust.frames.statistics import is_whole
from gpuclust.preprocess.column_selection import name_words
from gpuclust.preprocess.features import Features, log_unit, logged

_SAMPLE = 20_000
_FEWEST_ROWS = 20  # fewer show no pattern
_HEAVY_SKEW = 2.0  # that of the exponential distribution
_NINES = {10.0**digits - 1 for digits in range(2, 10)}
_CODE_WORDS = {"code", "zip", "zipcode", "postcode", "type", "category"}
_COUNT_WORDS = {"n", "num", "number", "count", "qty", "quantity", "rating", "score", "stars", "age", "size"}
_LONGITUDE = ("lon", "lng", "long", "longitude")
_COPY = 0.9  # the share of the labels' entropy that one column tells
_MOST_NAMED = 8
_FEW_CODES = 5
_MOST_TRIED = 20
_MOST_CROSSED = 4
_ROWS_OF_A_COMBINATION = 5
_MOST_WITHOUT_TERMS = 0.2  # a share of the documents


class Diagnostic(TypedDict):
    kind: str  # skew, codes, sentinel, coordinates, mixture, copy, gaps, noise, dominant, terms or fit
    columns: list[str]
    text: str


def diagnostic(kind: str, columns: list[str], text: str) -> Diagnostic:
    return {"kind": kind, "columns": columns, "text": text}


def about_columns(features: Features, n_rows: int, is_mixture: bool) -> Iterator[Diagnostic]:
    """What can be said before the fit, from `features` that stand for `n_rows` rows."""
    table = features.table
    steps = features.preparation
    if steps.vocabulary:
        share = 1 - len(table) / (len(features.observed) - features.n_empty)
        if share > _MOST_WITHOUT_TERMS:
            text = f"{share:.0%} of the documents share no telling word with another, and are labelled -1."
            yield diagnostic(
                "terms", steps.columns, f"{text} Embeddings from a language model would place them."
            )
        return
    if is_mixture and (levelled := [column.name for column in table.typed if column.kind.has_levels]):
        yield diagnostic(
            "mixture",
            levelled,
            "A Gaussian mixture gains without limit by splitting on categories, so they will decide the "
            f"clusters. Pass --ignore {_listed(levelled)}, or --algorithm kmedoids.",
        )
    if steps.whole_rows or steps.raw:
        return
    own = set(steps.columns)  # and not parts of an embedding
    numeric = [column for column in table.typed if column.kind == Kind.NUMERIC and column.name in own]
    latitude = _named(numeric, ("lat", "latitude"), 90)
    longitude = _named(numeric, _LONGITUDE, 360)
    if latitude and longitude:
        yield diagnostic(
            "coordinates",
            [latitude, longitude],
            f"{latitude} and {longitude} are used as plain numbers, which is not distance on the ground. "
            f"For places, pass --lat {quote(latitude)} --lon {quote(longitude)} "
            "with --algorithm dbscan or hdbscan.",
        )
    rng = np.random.default_rng(0)
    some = np.sort(rng.choice(len(table), min(len(table), _SAMPLE), replace=False))
    skewed = []
    coded = []
    for column in numeric:
        values = column.stored[some].astype(np.float64)
        values = values[~np.isnan(values)]
        if len(values) < _FEWEST_ROWS or column.name in (latitude, longitude):
            continue
        distinct, counts = np.unique(values, return_counts=True)
        if (sentinel := _sentinel(distinct, counts)) is not None:
            count = round(np.count_nonzero(column.stored == sentinel) * n_rows / len(table))
            about = "about " if len(table) < n_rows else ""
            yield diagnostic(
                "sentinel",
                [column.name],
                f"{column.name} is {sentinel:.0f} in {about}{count:,} rows, which looks like a code for "
                f"none or unknown. Pass --na {quote(f'{column.name}={sentinel:.0f}')}, "
                f"or --ignore {_listed([column.name])}.",
            )
        elif _are_codes(column.name, distinct, counts):
            coded.append(column.name)
        elif column.name not in steps.logs and len(distinct) > FEW_VALUES and _is_skewed(values):
            skewed.append(column.name)
    if coded:
        advice = f"If so, pass --categorical {_listed(coded)}, or --ignore."
        yield diagnostic(
            "codes", coded, f"The numbers in {_some(coded)} look like codes, not amounts. {advice}"
        )
    if skewed:
        advice = f"Pass --log {_listed(skewed) if len(skewed) <= _MOST_NAMED else 'all'}."
        text = f"Heavy skew in {len(skewed)} column(s) lets a few large rows decide the clusters. {advice}"
        yield diagnostic("skew", skewed, text)


def about_clusters(features: Features, profile: Profile, labels: np.ndarray) -> Iterator[Diagnostic]:
    """What shows only in the result. Groups along one measurement are a finding, but a category's are not."""
    if len(profile.clusters) < 2 or len(features.table.typed) < 2 or len(features.table) < _FEWEST_ROWS:
        return
    for name in (name for name, explained in profile.explained.items() if explained >= _COPY):
        if _has_few_values(features.table[name]):
            yield diagnostic(
                "copy",
                [name],
                f"The clusters only repeat column {name}. Pass --compare {quote(name)} to see what the "
                f"other columns say, or --weight {quote(f'{name}=0.2')}.",
            )
            return
    if features.preparation.whole_rows or features.preparation.raw:
        return
    some = np.flatnonzero(labels >= 0)[:: len(labels) // _SAMPLE + 1]
    columns = [
        replace(column, stored=column.stored[some])
        for column in map(features.table.__getitem__, list(profile.explained)[:_MOST_TRIED])
    ]
    names = _crossing([c for c in columns if _has_few_values(c, _FEW_CODES)], labels[some])
    if 1 < len(names) < len(features.table.typed):
        advice = f"To see what the other columns say, pass --ignore {_listed(names)}."
        yield diagnostic("copy", names, f"The clusters only repeat combinations of {_some(names)}. {advice}")


def _has_few_values(column: Column, most: int = FEW_VALUES) -> bool:
    return column.kind.has_levels or all(
        len(np.unique(part)) <= most for part in (column.observed[:100], column.observed)
    )


def _crossing(columns: list[Column], labels: np.ndarray) -> list[str]:
    """A few columns, chosen greedily, whose combinations tell the labels; or none."""

    def joint(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        pairs = first * len(labels) + np.unique(second, return_inverse=True)[1]
        return np.unique(pairs, return_inverse=True)[1]

    def entropy(codes: np.ndarray) -> float:
        return float(entr(np.bincount(codes) / len(codes)).sum())

    def untold(codes: np.ndarray) -> float:
        return entropy(joint(codes, labels)) - entropy(codes)

    cells = np.zeros(len(labels), np.int64)
    names = list[str]()
    for _ in range(min(len(columns), _MOST_CROSSED)):
        tried = {c.name: joint(cells, c.stored) for c in columns if c.name not in names}
        name, cells = min(tried.items(), key=lambda pair: untold(pair[1]))
        names.append(name)
        if (cells.max() + 1) * _ROWS_OF_A_COMBINATION > len(labels):  # which would tell any labels
            break
        if untold(cells) <= (1 - _COPY) * entropy(labels):
            return names
    return []


def about_gaps(features: Features) -> Iterator[Diagnostic]:
    """For a fit that chains rows. Gower skips what a row lacks, so a row of gaps is near many others."""
    if not features.preparation.gower:
        return
    columns = features.table.typed
    gaps = sum((column.missing for column in columns), np.zeros(len(features.table), int))
    rows = features.places[2 * gaps >= len(columns)] + 1
    if len(rows):
        skip = f"--skip-rows {','.join(map(str, rows))}, or " if len(rows) <= _MOST_NAMED else ""
        text = f"{len(rows):,} row(s) lack half their values or more, and can bridge separate clusters."
        yield diagnostic("gaps", [], f"{text} Pass {skip}--metric euclidean, which fills gaps.")


def _listed(names: Sequence[str]) -> str:
    """As an option takes them in a shell."""
    return quote(",".join('"' + name.replace('"', '""') + '"' if "," in name else name for name in names))


def _some(names: Sequence[str]) -> str:
    return ", ".join(names) if len(names) <= _MOST_NAMED else f"{len(names)} columns"


def _named(columns: list[Column], words: Sequence[str], limit: float) -> str:
    named = (column for column in columns if set(name_words(column.name)) & set(words))
    return next((column.name for column in named if abs(column.observed).max(initial=0) <= limit), "")


def _sentinel(distinct: np.ndarray, counts: np.ndarray) -> float | None:
    """A repeated 99, 999, ... or -1 at either end, apart from all other values."""
    if len(distinct) < 3:
        return None
    for at, rest in ((-1, distinct[:-1]), (0, distinct[1:])):
        value = float(distinct[at])
        apart = abs(value) in _NINES and abs(rest - value).min() > np.ptp(rest)
        lone_negative = value == -1 and rest[0] >= 0 and len(rest) > FEW_VALUES
        if counts[at] > 1 and (apart or lone_negative):
            return value
    return None


def _are_codes(name: str, distinct: np.ndarray, counts: np.ndarray) -> bool:
    words = set(name_words(name))
    if not is_whole(distinct) or words & _COUNT_WORDS or distinct.tolist() == [0, 1]:
        return False
    numbered = distinct[0] in (0, 1) and np.ptp(distinct) == len(distinct) - 1 < FEW_VALUES
    # Counts tail off, and codes do not.
    tails_off = len(counts) > 3 and counts[-1] * 5 < counts.max() and counts[-1] == counts.min()
    return bool(words & _CODE_WORDS or (numbered and not tails_off))


def _skewness(values: np.ndarray) -> float:
    centred = (values - values.mean()) / np.ptp(values)
    squares = centred * centred
    return float((squares * centred).mean() / squares.mean() ** 1.5)


def _is_skewed(values: np.ndarray) -> bool:
    """Whether the tail is heavy, and a logarithm would tame it."""
    before = _skewness(values)
    return before > _HEAVY_SKEW and abs(_skewness(logged(values, log_unit(values)))) < 0.7 * before
