"""Survey answers: tick boxes, and the common English scales in their order."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence

import numpy as np

from gpuclust.frames.columns import BOOLEAN_LEVELS, Column, ColumnType, Kind
from gpuclust.frames.statistics import ColumnStatistics
from gpuclust.io.type_inference import level_key

_TICKS = {"x", "y", "yes", "1", "true", "checked", "selected", "✓", "✔"}
_UNTICKED = {"n", "no", "0", "0.0", "false", "unchecked"}
_LEAST_SHARE_UNTICKED = 0.05  # fewer empty cells are gaps in a constant
_FEWEST_LEVELS = 3  # two have no order that matters
_NO_ANSWER = re.compile(
    r"(i )?(don['\u2019]?t|do not) know|not (sure|applicable)|unsure|"
    r"no (opinion|answer)|n/?a|prefer not to \w+"
)
_LADDERS = {
    "frequency": "never,almost never,hardly ever,very rarely,rarely,seldom,once in a while,occasionally,"
    "sometimes,about half the time,often,frequently,usually,very often,most of the time,almost always,always",
    "period": "never,yearly,quarterly,monthly,weekly,daily",
    "quality": "terrible,very poor,very bad,poor,bad,below average,fair,neutral,average,ok,okay,"
    "above average,good,very good,excellent,outstanding",
    "height": "none,very low,low,medium,moderate,high,very high",
    "amount": "not at all,none,very little,a little,slightly,somewhat,a moderate amount,moderately,"
    "quite a bit,a lot,very,very much,a great deal,extremely",
}
_WEAK = ("slightly", "a little", "mildly", "somewhat", "fairly", "moderately", "mostly", "quite")
_STRONG = ("very", "strongly", "highly", "extremely", "completely", "totally")
_DEGREES = (*_WEAK, "", *_STRONG)
_DENIALS = {"not at all": -0.3, "not": -0.2, "not very": -0.1, "not so": -0.1, "not too": -0.1}
_ADVERBS = "|".join(sorted(filter(None, [*_DEGREES, *_DENIALS]), key=len, reverse=True))
_GRADED = re.compile(rf"(?:(?:yes|no), )?(?:({_ADVERBS}) )?([a-z]+)(?: (at all|{_ADVERBS}))?")
_NEUTRAL = re.compile(r"neutral|undecided|neither( \w+ n?or \w+)?")
_OPPOSITES = {"difficult": "easy", "hard": "easy", "negative": "positive", "oppose": "support"}


def tick_boxes(columns: Sequence[tuple[Column, ColumnStatistics]]) -> list[str]:
    """The names of the columns that hold one mark or nothing. The statistics are of all rows."""
    marked = {}
    for column, statistics in columns:
        n_rows = statistics.n_values + statistics.n_missing
        if statistics.low == statistics.high and statistics.n_missing >= _LEAST_SHARE_UNTICKED * n_rows:
            if column.kind.has_levels:
                marked[column.name] = level_key(column.levels[int(statistics.low)])
            elif statistics.low == 1:
                marked[column.name] = "1"
    marked = {name: mark for name, mark in marked.items() if mark not in _UNTICKED}
    are_options = len(set(marked.values())) > 2
    return [name for name, mark in marked.items() if are_options or mark in _TICKS or mark in level_key(name)]


def ticked(column: Column) -> Column:
    """A tick box as a boolean without gaps."""
    unticked = [at for at, level in enumerate(column.levels) if level_key(level) in _UNTICKED]
    is_off = column.missing | np.isin(column.stored, unticked if column.levels else [0])
    return Column(column.name, Kind.BINARY, (~is_off).astype(float), BOOLEAN_LEVELS)


def answer_scales(types: Collection[ColumnType]) -> list[ColumnType]:
    """Those categories whose levels are an answer scale, as ordered ones. "Don't know" has no rank.

    Questions with one scale share its levels, so that an answer which nobody gave still takes its step.
    """
    scales = {each.name: _scale(each.levels) for each in types if each.kind == Kind.NOMINAL}
    found = {name: scale for name, scale in scales.items() if scale}
    shared = defaultdict[str, dict[float, str]](dict)
    for family, levels in found.values():
        shared[family] |= levels
    ordered = []
    for name, (family, own) in found.items():
        levels = shared[family] | own
        if len(levels) >= _FEWEST_LEVELS:
            ordered.append(ColumnType(name, Kind.ORDINAL, tuple(levels[rank] for rank in sorted(levels))))
    return ordered


def _scale(levels: Sequence[str]) -> tuple[str, dict[float, str]] | None:
    """The name of the scale that these levels are on, and the level at each rank."""
    if len(levels) > len(_DEGREES):
        return None
    by_key = {level_key(level): level for level in levels if not _NO_ANSWER.fullmatch(level_key(level))}
    if len(by_key) < 2:
        return None
    for family, ladder in _LADDERS.items():
        rungs = ladder.split(",")
        if by_key.keys() <= set(rungs):
            return family, {rungs.index(key): level for key, level in by_key.items()}
    graded = {level: _grade(key) for key, level in by_key.items()}
    stems = {grade[0] for grade in graded.values() if grade} - {""}
    by_rank = {grade[1]: level for level, grade in graded.items() if grade}
    return (stems.pop(), by_rank) if len(stems) == 1 and len(by_rank) == len(by_key) else None


def _grade(answer: str) -> tuple[str, float] | None:
    """The word that an answer grades, and how far for or against it is: "very unlikely" is far against."""
    if _NEUTRAL.fullmatch(answer):
        return "", 0
    if not (found := _GRADED.fullmatch(answer)):
        return None
    before, word, after = found.groups("")
    adverb = "not at all" if after == "at all" else before or after
    stem = _OPPOSITES.get(word) or re.sub(r"^(dis|un|in)+", "", word)
    # "Interested" and "uninterested" share a stem, and only the second is against.
    is_against = word in _OPPOSITES or re.match(r"dis|un|in(?!terest|form|volv|tens)", word) is not None
    degree = _DENIALS.get(adverb) or _DEGREES.index(adverb) + 1
    return stem, -degree if is_against else degree
