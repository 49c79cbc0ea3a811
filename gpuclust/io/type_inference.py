"""What a column of text cells holds. DuckDB converts the cells; Python sees only their distinct forms."""

import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from shlex import quote

import numpy as np

from gpuclust.data.database import Database, literal
from gpuclust.frames.columns import BOOLEAN_LEVELS, Column, Kind
from gpuclust.io import numbers

_ISO_DATE = literal(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{1,9})?)?Z?)?")
_CODE = literal(r"^\s*[-+]?0\d+\s*$|_")  # DuckDB would read 007 as 7, and 1_2 as 12
_MOST_UNITS = 4  # beyond this, cells such as "12 Elm" and "7 Oak" are text
_MOST_SHAPES = 2000  # numbers have far fewer
_MOST_TIDIED = 20_000  # with more distinct cells, a column holds no categories
_FIRST_ROWS = 200


@dataclass
class Findings:
    """What reading has learnt about a file."""

    notes: list[str] = field(default_factory=list)
    doubts: dict[str, str] = field(default_factory=dict)  # by column: why it cannot be used as it is
    missing_words: set[str] = field(default_factory=set)  # those that numeric columns use
    missing_text: set[str] = field(default_factory=set)  # those that are missing in every text column

    def doubt(self, name: str, row: int, cause: str) -> None:
        self.doubts.setdefault(name, f"Data row {row + 1}, column {name!r}: {cause}")


def level_key(text: str) -> str:
    """What the spellings of one category share."""
    return unicodedata.normalize("NFKC", " ".join(text.split())).casefold().removesuffix(".")


@dataclass
class Cells:
    """The view `data(place, c0, c1, ...)`, in which skipped rows are empty."""

    database: Database
    sql: Mapping[str, str]  # the expression for each column, by name
    na: Mapping[str, Collection[str]]  # the user's words for missing, by column
    decimal: str | None  # the mark in the rest of the file
    findings: Findings
    partial: bool  # whether these are only some of the file's rows, and so cannot settle a column's mark

    def fetch(self, expressions: Sequence[str], clause: str = "") -> list[np.ndarray]:
        """The values of all these, in one pass."""
        if not expressions:
            return []
        listed = ", ".join(f"{expression} AS v{at}" for at, expression in enumerate(expressions))
        found = self.database.sql(f"SELECT {listed} FROM data {clause}").fetchnumpy()
        return [np.asarray(values) for values in found.values()]

    def plain_numbers(self, names: Sequence[str]) -> dict[str, Column]:
        """What `as_numbers` would give, much sooner, for the columns that are spelt as programs spell."""
        heads = self.fetch([self._plain(name) for name in names], f"LIMIT {_FIRST_ROWS}")
        likely = [name for name, head in zip(names, heads, strict=True) if not np.isinf(head).any()]
        found = {}
        whole = []
        for name, values in zip(likely, self.fetch([self._plain(name) for name in likely]), strict=True):
            if not np.isfinite(values).all():
                if np.isinf(values).any() or np.isnan(values).all():
                    continue
                self._learn_missing_words(name)
            found[name] = Column(name, Kind.NUMERIC, values)
            if not (values[:_FIRST_ROWS] % 1 > 0).any():
                whole.append(name)
        coded = self.fetch([f"count_if(regexp_matches({self.sql[name]}, {_CODE}))::INT" for name in whole])
        for name, (count,) in zip(whole, coded, strict=True):
            if count:
                del found[name]
        return found

    def _plain(self, name: str) -> str:
        """The number; NaN if it is missing; infinity if it needs a closer look."""
        cell = self.sql[name]
        spelt = {".": cell, ",": f"replace(replace({cell}, '.', 'x'), ',', '.')"}
        text = spelt.get(self.decimal or "", f"replace({cell}, '.', 'x')")
        return f"coalesce(try_cast({text} AS DOUBLE), if({self._is_blank(name)}, 'NaN', 'inf')::DOUBLE)"

    def _is_blank(self, name: str, words: Collection[str] = numbers.MISSING_WORDS) -> str:
        listed = ", ".join(literal(word.lower()) for word in ("", *words, *self.na[name]))
        return f"coalesce(lower(trim({self.sql[name]})) IN ({listed}), true)"

    def _learn_missing_words(self, name: str) -> None:
        """Skipped rows count too, or skipping them could turn other columns' gaps into a category."""
        words = (
            f"SELECT DISTINCT coalesce(trim({self.sql[name]}), '') FROM cells WHERE {self._is_blank(name)}"
        )
        used = [word for (word,) in self.database.sql(words).fetchall()]
        self.findings.missing_words |= {word for word in used if word.lower() in numbers.MISSING_WORDS}

    def as_numbers(self, name: str) -> Column | None:
        """The column as numbers, or None if it is text."""
        cell = self.sql[name]
        # Cells that differ only in their digits are read alike, so one stands for all.
        shapes = self.database.sql(
            f"""SELECT max({cell}), count(*), count(DISTINCT {cell}) FROM data
                WHERE NOT {self._is_blank(name)}
                GROUP BY translate({cell}, '023456789', '111111111'), regexp_matches({cell}, '^[^0-9]*0')
                ORDER BY min(place) LIMIT {_MOST_SHAPES}"""
        ).fetchall()
        found = {text: number for text, *_ in shapes if (number := numbers.parse(text))}
        words = [text for text, *_ in shapes if text not in found and text.strip()]
        # Distinct cells count too, so that a word in most rows does not hide the numbers in the rest.
        lead = sum(n if text in found else -n for text, n, _ in shapes)
        variety = sum(distinct if text in found else -5 * distinct for text, _, distinct in shapes)
        units: Counter[str] = Counter()
        for text, n, _ in shapes:
            units.update({found[text].unit: n} if text in found else {})
        if not found or max(lead, variety) < 0 or len(units) > _MOST_UNITS or len(shapes) == _MOST_SHAPES:
            return None
        padded = next((text for text, number in found.items() if number.padded), None)
        if padded and not any(number.value % 1 for number in found.values()):
            self.findings.notes.append(f"Column {name!r} has leading zeros ({padded!r}), so it is text.")
            return None
        if words:
            self._doubt_word(name, words[0])
        mark = self._checked_mark(name, found, units.most_common(1)[0][0])
        (values,) = self.fetch([f"if({self._is_blank(name)}, 'NaN', {numbers.value_sql(cell, mark)})"])
        if np.isinf(values).any():
            self.findings.doubt(name, int(np.isinf(values).argmax()), "it is too large. Mend or empty it.")
        self._learn_missing_words(name)
        return Column(name, Kind.NUMERIC, values)

    def _row_of(self, name: str, text: str) -> int:
        return int(self.fetch(["min(place)"], f"WHERE {self.sql[name]} = {literal(text)}")[0][0])

    def _doubt_word(self, name: str, word: str) -> None:
        row = self._row_of(name, word)
        infinite = word.strip().lower().lstrip("+-") in ("inf", "infinity")
        units = " if this is a units row" if row == 0 else ""
        self.findings.doubt(
            name,
            row,
            f"{word!r} is not {'finite' if infinite else 'a number'}, unlike other cells. "
            f"Pass --na {quote(f'{name}={word.strip()}')} if it means missing, --skip-rows {row + 1}{units}, "
            f"or --ignore or --categorical {quote(name)}.",
        )

    def _checked_mark(self, name: str, found: dict[str, numbers.Written], unit: str) -> str:
        """The column's decimal mark, after doubting a cell that does not fit the others."""
        marks = numbers.proven_marks(found.values())
        known = marks.pop() if len(marks) == 1 and not self.partial else self.decimal
        mark = known or "."
        for text, number in found.items():
            if number.unit != unit and number.value:
                cause = "is not in the unit of the other cells. Mend it, or pass --ignore or --categorical."
            elif mark not in number.readings and self.partial:
                cause = f"needs --decimal {''.join(number.readings)} as the file is read in stretches."
            elif mark not in number.readings:
                cause = "has a different decimal mark from other cells. Mend it, or pass --ignore."
            elif known is None and len(set(number.readings.values())) > 1:
                either = " or ".join(f"{value:g}" for value in number.readings.values())
                cause = f"could be {either}. Pass --decimal . or --decimal , to say which."
            else:
                continue
            self.findings.doubt(name, self._row_of(name, text), f"{text!r} {cause}")
            return mark
        if known and (grouped := next((text for text in found if ".,".replace(mark, "") in text), None)):
            value = found[grouped].readings[mark]
            self.findings.notes.append(f"In column {name!r}, {grouped!r} is read as {value:.15g}.")
        return mark

    def as_dates(self, name: str) -> Column | None:
        """The column as dates, if every one is written year first."""
        cell = f"trim({self.sql[name]})"
        blank = self._is_blank(name, self.findings.missing_text)
        moment = f"if(regexp_full_match({cell}, {_ISO_DATE}), epoch(try_cast({cell} AS TIMESTAMP)), NULL)"
        seconds = f"if({blank}, 'NaN', coalesce({moment}, 'inf'))::DOUBLE"
        for clause in (f"LIMIT {_FIRST_ROWS}", ""):
            (values,) = self.fetch([seconds], clause)
            if np.isinf(values).any():
                return None
        return None if np.isnan(values).all() else Column(name, Kind.DATE, values)

    def as_levels(self, name: str, categorical: bool) -> Column:
        """The column as categories, or as booleans unless it must be `categorical`."""
        cell = f"{self.sql[name]}::VARCHAR"
        self.database.execute(
            f"""CREATE OR REPLACE TEMP TABLE spellings AS SELECT {cell} AS cell, count(*) AS n
                FROM data WHERE {cell} IS NOT NULL GROUP BY ALL ORDER BY cell"""
        )
        spellings = self.database.table("spellings").fetchnumpy()
        texts = spellings["cell"].tolist()
        if len(texts) > _MOST_TIDIED:
            levels = tuple(texts)
            codes = np.arange(len(texts), dtype=float)
        else:
            levels, codes = self._tidied(name, texts, np.asarray(spellings["n"]))
        # A join keeps no order.
        places, which = self.fetch(["place", "spellings.rowid"], f"JOIN spellings ON {cell} = cell")
        stored = np.full(self.fetch(["count(*)"])[0][0], np.nan)
        stored[places] = codes[which]
        if not categorical and 0 < len(levels) <= 2 and {*map(level_key, levels)} <= {"true", "false"}:
            truth = np.array([*(level_key(level) == "true" for level in levels), np.nan])
            return Column(name, Kind.BINARY, truth[np.nan_to_num(stored, nan=-1).astype(int)], BOOLEAN_LEVELS)
        return Column(name, Kind.NOMINAL, stored, levels)

    def _tidied(self, name: str, texts: list[str], counts: np.ndarray) -> tuple[tuple[str, ...], np.ndarray]:
        """The levels, each in its commonest spelling, and the code of each of `texts`."""
        missing = {"", *map(level_key, (*self.findings.missing_text, *self.na[name]))}
        keys = [level_key(text) for text in texts]
        spelt = dict[str, str]()
        merged = None
        for at in np.argsort(-counts, kind="stable"):
            text = " ".join(texts[at].split())
            if keys[at] not in missing and spelt.setdefault(keys[at], text) != text:
                merged = merged or f"In column {name!r}, {text!r} is read as {spelt[keys[at]]!r}."
        self.findings.notes += [merged] if merged else []
        ordered = sorted(spelt, key=spelt.__getitem__)
        code_of = {key: code for code, key in enumerate(ordered)}
        codes = np.array([code_of.get(key, np.nan) for key in keys], float)
        return tuple(spelt[key] for key in ordered), codes
