"""What can make a result misleading, and the option that mends it."""

from collections.abc import Iterator, Sequence
from shlex import quote
from typing import NamedTuple

import numpy as np

from gpuclust.data.columns import Column, Kind
from gpuclust.table.features import Features, log_unit, logged
from gpuclust.table.profiles import FEW_VALUES, Profile
from gpuclust.table.screening import is_whole, name_words

_SAMPLE = 20_000
_FEWEST_ROWS = 20  # fewer show no pattern
_HEAVY_SKEW = 2.0  # that of the exponential distribution
_NINES = {10.0**digits - 1 for digits in range(2, 10)}
_CODE_WORDS = {"code", "zip", "zipcode", "postcode", "type", "category"}
_COUNT_WORDS = {"n", "num", "number", "count", "qty", "quantity", "rating", "score", "stars", "age", "size"}
_LONGITUDE = ("lon", "lng", "long", "longitude")
_COPY = 0.9  # the share of the labels' entropy that one column tells
_MOST_NAMED = 8


class Caution(NamedTuple):
    kind: str  # skew, codes, sentinel, coordinates, mixture or copy
    columns: list[str]
    text: str


def about_columns(features: Features, algorithm: str, metric: str) -> Iterator[Caution]:
    """What can be said before the fit."""
    table, steps = features.table, features.preparation
    if algorithm == "gmm" and (levelled := [column.name for column in table.typed if column.kind.has_levels]):
        yield Caution(
            "mixture",
            levelled,
            "A Gaussian mixture gains without limit by splitting on categories, so they will decide the "
            f"clusters. Pass --ignore {_listed(levelled)}, or --algorithm kmedoids.",
        )
    if steps.whole_rows or metric in ("geo", "haversine"):
        return
    own = set(steps.columns)  # and not parts of an embedding
    numeric = [column for column in table.typed if column.kind == Kind.NUMERIC and column.name in own]
    latitude, longitude = _named(numeric, ("lat", "latitude"), 90), _named(numeric, _LONGITUDE, 360)
    if latitude and longitude:
        yield Caution(
            "coordinates",
            [latitude, longitude],
            f"{latitude} and {longitude} are used as plain numbers, which is not distance on the ground. "
            f"For places, pass --lat {quote(latitude)} --lon {quote(longitude)} "
            "with --algorithm dbscan or hdbscan.",
        )
    rng = np.random.default_rng(0)
    some = np.sort(rng.choice(len(table), min(len(table), _SAMPLE), replace=False))
    skewed, coded = [], []
    for column in numeric:
        values = column.stored[some].astype(np.float64)
        values = values[~np.isnan(values)]
        if len(values) < _FEWEST_ROWS or column.name in (latitude, longitude):
            continue
        distinct, counts = np.unique(values, return_counts=True)
        if (sentinel := _sentinel(distinct, counts)) is not None:
            count = np.count_nonzero(column.stored == sentinel)
            yield Caution(
                "sentinel",
                [column.name],
                f"{column.name} is {sentinel:.0f} in {count:,} rows, which looks like a code for "
                f"none or unknown. Pass --na {quote(f'{column.name}={sentinel:.0f}')}, "
                f"or --ignore {_listed([column.name])}.",
            )
        elif _are_codes(column.name, distinct, counts):
            coded.append(column.name)
        elif column.name not in steps.logs and len(distinct) > FEW_VALUES and _is_skewed(values):
            skewed.append(column.name)
    if coded:
        advice = f"If so, pass --categorical {_listed(coded)}, or --ignore."
        yield Caution("codes", coded, f"The numbers in {_some(coded)} look like codes, not amounts. {advice}")
    if skewed:
        advice = f"Pass --log {_listed(skewed) if len(skewed) <= _MOST_NAMED else 'all'}."
        text = f"Heavy skew in {len(skewed)} column(s) lets a few large rows decide the clusters. {advice}"
        yield Caution("skew", skewed, text)


def about_clusters(features: Features, profile: Profile) -> Iterator[Caution]:
    """What shows only in the result. Groups along one measurement are a finding, but a category's are not."""
    if len(profile.clusters) < 2 or len(features.table.typed) < 2 or len(features.table) < _FEWEST_ROWS:
        return
    for name, explained in profile.explained.items():
        if explained < _COPY:
            return
        column = features.table[name]
        if column.kind.has_levels or len(np.unique(column.observed)) <= FEW_VALUES:
            yield Caution(
                "copy",
                [name],
                f"The clusters only repeat column {name}. Pass --compare {quote(name)} to see what the "
                f"other columns say, or --weight {quote(f'{name}=0.2')}.",
            )
            return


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
    tails_off = (
        len(counts) > 3 and counts[-1] * 5 < counts.max() and counts[-1] == counts.min()
    )  # as counts do
    return bool(words & _CODE_WORDS or (numbered and not tails_off))


def _skewness(values: np.ndarray) -> float:
    centred = (values - values.mean()) / np.ptp(values)
    squares = centred * centred
    return float((squares * centred).mean() / squares.mean() ** 1.5)


def _is_skewed(values: np.ndarray) -> bool:
    """Whether the tail is heavy, and a logarithm would tame it."""
    before = _skewness(values)
    return before > _HEAVY_SKEW and abs(_skewness(logged(values, log_unit(values)))) < 0.7 * before
