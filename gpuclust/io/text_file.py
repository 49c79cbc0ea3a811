"""Delimited text, read strictly, a block of whole records at a time."""

import csv
import gzip
import io
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import IO, NoReturn

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from gpuclust.errors import Message, Parameter
from gpuclust.io.csv_dialect import find_layout
from gpuclust.io.options import ReadOptions

# Sizes are in characters. A block's size follows from the file alone, so sums over blocks round alike.
BLOCK_SIZE = 2**22
_COLUMNS_OF_A_BLOCK = 2**10  # wider files get longer blocks, as each column of each costs some calls
_LONGEST_RECORD = 2**25
_HEAD_LINES = 500
_HEAD_SIZE = 2**21
_FEWEST_HEAD_LINES = 25


class _Damage(Exception):
    """A fault in a block: the line within it, from 1, and a template for the message."""


class DelimitedText:
    """The table in a text file. `opener` gives its bytes anew for each pass."""

    def __init__(
        self, name: str, opener: Callable[[], IO[bytes]], options: ReadOptions, separator: str | None = None
    ) -> None:
        self._name = name
        self._opener = opener
        self._encoding = options.encoding
        self.layout = find_layout(name, self._head(), options.header, options.decimal, separator)
        self._names = [f"c{at}" for at in range(self.layout.width)]

    def chunks(self, columns: Sequence[int]) -> Iterator[pa.Table]:
        """The cells of the columns at these positions, as written. Empty cells are null."""
        size = BLOCK_SIZE * -(-self.layout.width // _COLUMNS_OF_A_BLOCK)
        with self._opened() as text:
            n_lines_above = self._skip_head(text)
            n_read = 0
            while block := text.read(size):
                block += self._line(text)
                try:
                    block, tidy = self._whole_records(block, text)
                    table = self._parsed(tidy, columns)
                except _Damage as damage:
                    self._refuse(damage, n_lines_above, n_read)
                n_read += len(block)
                del block, tidy
                if len(table):
                    yield table

    @contextmanager
    def _opened(self) -> Iterator[IO[str]]:
        try:
            with self._decoded("strict") as text:
                yield text
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise ValueError(f"{self._name} is damaged, or is not gzipped: {error}.") from None
        except UnicodeError:
            self._refuse_encoding()

    @contextmanager
    def _decoded(self, errors: str) -> Iterator[IO[str]]:
        with self._opener() as stream:
            try:
                text = io.TextIOWrapper(stream, self._encoding or "utf-8-sig", errors, newline="")
            except LookupError:
                given = Parameter("encoding", self._encoding)
                template = "{given} is unknown. Common ones are cp1252 and utf-16."
                raise ValueError(Message(template, given=given)) from None
            yield text

    def _line(self, text: IO[str]) -> str:
        line = text.readline(_LONGEST_RECORD)
        if len(line) == _LONGEST_RECORD:
            raise ValueError(f"{self._name} cannot be read. A row is longer than 32 MB. Save it as Parquet.")
        return line

    def _head(self) -> list[str]:
        """The lines that the layout is judged from."""
        lines = list[str]()
        size = 0
        with self._opened() as text:
            while len(lines) < _FEWEST_HEAD_LINES or (len(lines) < _HEAD_LINES and size < _HEAD_SIZE):
                line = self._line(text)
                if line.count("\0") * 4 > len(line):  # as in UTF-16 without a byte-order mark
                    self._refuse_encoding()
                if "\0" in line:
                    cause = f"Line {len(lines) + 1} holds a NUL character. Delete it."
                    raise ValueError(f"{self._name} cannot be read. {cause}")
                if not line:
                    break
                lines.append(line if lines else line.removeprefix("\ufeff"))
                size += len(line)
        return lines

    def _skip_head(self, text: IO[str]) -> int:
        """Read past any titles and the header, and give the number of their lines."""
        records = csv.reader(text, delimiter=self.layout.separator, skipinitialspace=True)
        for _ in islice(records, self.layout.skipped + (self.layout.names is not None)):
            pass
        return records.line_num

    def _whole_records(self, block: str, text: IO[str]) -> tuple[str, bytes]:
        """The block up to the end of any quoted cell that it ends in; and that as pyarrow can read it.

        pyarrow would take a quote that is left open as the start of one long cell, so quotes are checked.
        """
        ends = re.escape(self.layout.separator).replace("\\\t", "\t") + r"\r\n"
        inside = '"(?:[^"]|"")*'
        bare = f' *(?:[^" {ends}][^{ends}]*)?'
        tight = f'(?:{inside}"|{bare})'
        padded = f'(?: *{inside}" *|{bare})'
        while True:
            data = block.encode()
            if b'"' not in data or _matches(data, f"(?:{tight}[{ends}])*{tight}"):
                return block, data
            # The same cells for Python's engine, which must not go back over them.
            quoted = '"(?:[^"]++|"")*+"'
            if _matches(data, f"(?:{padded}[{ends}])*{padded}"):
                return block, re.sub(f"(?<![^{ends}]) *+({quoted}) *+", r"\1", block).encode()
            rest = self._rest_of_cell(text) if _matches(data, f"(?:{padded}[{ends}])* *{inside}") else ""
            if not rest:
                sound = re.match(f'(?:(?: *+{quoted} *+|(?! *")[^{ends}]*+)[{ends}])*+', block)
                assert sound is not None
                template = "A quote in line {line} is left open, or is followed by more text. Mend it."
                raise _Damage(_count_line_ends(sound[0]) + 1, template)
            block += rest

    def _rest_of_cell(self, text: IO[str]) -> str:
        """From within a quoted cell, the lines that close it. Empty if none do."""
        lines = []
        size = 0
        n_quotes = 1
        while n_quotes % 2 and size < _LONGEST_RECORD and (line := self._line(text)):
            lines.append(line)
            size += len(line)
            n_quotes += line.count('"')
        return "".join(lines) if n_quotes > 1 and size < _LONGEST_RECORD else ""

    def _parsed(self, data: bytes, columns: Sequence[int]) -> pa.Table:
        wanted = [self._names[at] for at in columns]
        try:
            return pyarrow.csv.read_csv(
                pa.py_buffer(data),
                pyarrow.csv.ReadOptions(
                    use_threads=False, block_size=len(data) + 1, column_names=self._names
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self.layout.separator,
                    newlines_in_values=True,
                    ignore_empty_lines=self.layout.width > 1,
                ),
                pyarrow.csv.ConvertOptions(
                    check_utf8=False,
                    column_types=dict.fromkeys(wanted, pa.string()),
                    null_values=[""],
                    strings_can_be_null=True,
                    include_columns=wanted,
                ),
            )
        except pa.ArrowInvalid:
            records = list(self._even_records(data.decode()))
        cells = [pa.array([record[at] or None for record in records], pa.string()) for at in columns]
        return pa.table(cells, wanted)

    def _even_records(self, block: str) -> Iterator[list[str]]:
        """For a block whose lines differ in length. Lines of spaces, and empty cells at the end, may."""
        width = self.layout.width
        csv.field_size_limit(max(csv.field_size_limit(), len(block)))
        records = csv.reader(io.StringIO(block, newline=""), delimiter=self.layout.separator)
        for record in records:
            if len(record) < width and len(record) < 2 and not "".join(record).strip():
                continue
            if len(record) < width or any(record[width:]):
                side = "fewer" if len(record) < width else "more"
                cause = f"has {side} cells than the table's {width} columns"
                raise _Damage(records.line_num, f"Line {{line}} {cause}. Mend or delete it.")
            yield record

    def _refuse(self, damage: _Damage, n_lines_above: int, n_read: int) -> NoReturn:
        """Lines are counted only now, by reading again the `n_read` characters before the block."""
        line, template = damage.args
        line += n_lines_above
        with self._opened() as text:
            self._skip_head(text)
            while n_read > 0:
                n_read -= len(text.readline())
                line += 1
        raise ValueError(f"{self._name} cannot be read. {template.format(line=line)}") from None

    def _refuse_encoding(self) -> NoReturn:
        line = 1
        try:
            with self._decoded("replace") as text:
                bad = (number for number, each in enumerate(text, 1) if re.search("[\0\ufffd]", each))
                line = next(bad, 1)
        except UnicodeError:  # UTF-16 without a byte-order mark
            pass
        if self._encoding:
            template = "Line {line} of {name} is not {given}. Pass another {encoding}."
        else:
            template = (
                "{name} cannot be read. Line {line} is not UTF-8. Name the file's encoding: {western} for "
                "Excel's CSV in the Americas and western Europe, or {wide} for its Unicode text."
            )
        message = Message(
            template,
            name=self._name,
            line=line,
            given=self._encoding,
            western=Parameter("encoding", "cp1252"),
            wide=Parameter("encoding", "utf-16"),
        )
        raise ValueError(message) from None


def _matches(data: bytes, pattern: str) -> bool:
    """By Arrow's engine, which takes one quick step for each byte."""
    return bool(pc.match_substring_regex(pa.scalar(data), rf"\A{pattern}\z").as_py())


def _count_line_ends(text: str) -> int:
    return text.count("\n") + text.count("\r") - text.count("\r\n")
