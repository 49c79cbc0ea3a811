"""What a column of text cells holds: numbers, dates, booleans or categories."""

import re
import unicodedata
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from gpuclust.data.columns import BOOLEAN_LEVELS, Column, Kind, date_column, text_column
from gpuclust.table import numbers

_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{1,6})?)?)?")
_INFINITY = re.compile(r"[-+]?inf(inity)?", re.IGNORECASE)
_MOST_UNITS = 4  # beyond this, cells such as "12 Elm" and "7 Oak" are text


@dataclass
class Findings:
    """What reading has learnt about a file."""

    notes: list[str] = field(default_factory=list)
    doubts: dict[str, str] = field(default_factory=dict)  # by column: why it cannot be used as it is
    missing_words: set[str] = field(default_factory=set)  # those that numeric columns use

    def doubt(self, name: str, row: int, cause: str) -> None:
        self.doubts.setdefault(name, f"Data row {row + 1}, column {name!r}: {cause}")


def as_numbers(name: str, cells: list[str], decimal: str | None, findings: Findings) -> Column | None:
    """The column as numbers, or None if it is text. `decimal` is the rest of the file's mark."""
    counts = Counter(cells)
    parsed = {cell: numbers.parse(cell) for cell in counts if not numbers.is_blank(cell)}
    found = {cell: number for cell, number in parsed.items() if number}
    words = [cell for cell in parsed if cell not in found]
    units = Counter(number.unit for number in found.values())
    # Distinct cells count too, so that a word in most rows does not hide the numbers in the rest.
    few = sum(counts[cell] for cell in found) < sum(counts[cell] for cell in words)
    if not found or (few and len(found) < 5 * len(words)) or len(units) > _MOST_UNITS:
        return None
    if padded := next((cell for cell, number in found.items() if number.padded), None):
        findings.notes.append(f"Column {name!r} has leading zeros ({padded!r}), so it is read as text.")
        return None

    def doubt(cell: str, cause: str) -> None:
        findings.doubt(name, cells.index(cell), f"{cell!r} {cause}")

    if words:
        cause = "is not finite" if _INFINITY.fullmatch(words[0].strip()) else "is not a number"
        doubt(words[0], f"{cause}, unlike other cells. Mend or empty it, or pass --ignore or --categorical.")
    usual_unit = units.most_common(1)[0][0]
    marks = numbers.proven_marks(found.values())
    mark = marks.pop() if len(marks) == 1 else decimal
    values = {}
    for cell, number in found.items():
        values[cell] = number.readings.get(mark or ".", number.value)
        if number.unit != usual_unit and number.value:
            doubt(cell, "is not in the unit of the other cells. Mend it, or pass --ignore or --categorical.")
        elif (mark or ".") not in number.readings:
            doubt(cell, "has a different decimal mark from other cells. Mend it, or pass --ignore.")
        elif mark is None and len(set(number.readings.values())) > 1:
            either = " or ".join(f"{value:g}" for value in number.readings.values())
            doubt(cell, f"could be {either}. Pass --decimal . or --decimal , to say which.")
        elif not np.isfinite(values[cell]):
            doubt(cell, "is too large. Mend or empty it, or pass --ignore.")
    if mark and (grouped := next((cell for cell in found if {".": ",", ",": "."}[mark] in cell), None)):
        findings.notes.append(f"In column {name!r}, {grouped!r} is read as {values[grouped]:.15g}.")
    findings.missing_words |= {cell.strip() for cell in counts if cell not in parsed} - {""}
    return Column(name, Kind.NUMERIC, np.array([values.get(cell, np.nan) for cell in cells]))


def as_text(name: str, cells: list[str], findings: Findings, categorical: bool) -> Column:
    """The column as dates, booleans or categories. Call it after `as_numbers` has seen every column."""
    missing = {"", *(word.casefold() for word in findings.missing_words)}
    spellings: dict[str, str] = {}
    level_of: dict[str, str | None] = {}
    for cell, _ in Counter(cells).most_common():
        text = " ".join(cell.split())
        key = unicodedata.normalize("NFKC", text).casefold()
        level_of[cell] = None if key in missing else spellings.setdefault(key.removesuffix("."), text)
    if merged := next((c for c, level in level_of.items() if level and level.split() != c.split()), None):
        findings.notes.append(f"In column {name!r}, {merged!r} is read as {level_of[merged]!r}.")
    column = text_column(name, [level_of[cell] for cell in cells])
    if categorical or not column.levels:
        return column
    if spellings.keys() <= {"true", "false"}:
        truth = np.where(column.missing, np.nan, column.decoded() == spellings.get("true", ""))
        return Column(name, Kind.BINARY, truth, BOOLEAN_LEVELS)
    return _as_dates(column) if all(map(_ISO_DATE.fullmatch, column.levels)) else column


def _as_dates(column: Column) -> Column:
    try:
        return date_column(column.name, column.decoded().astype("datetime64[us]"))
    except ValueError:  # a day that does not exist
        return column
