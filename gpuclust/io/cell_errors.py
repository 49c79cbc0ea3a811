"""Refusals of a file's cells."""

from typing import Any

from gpuclust.errors import CellError, Message, Phrase

# `read_table` keeps every column, so only the command line has words for these.
OR_IGNORE = Phrase("or_ignore", "")
IGNORE_OR = Phrase("ignore_or", "")


class FileCellError(CellError):
    """A cell of a file cannot be used. `row` counts data rows from 0, and the message counts from 1.

    `cause` is whole sentences, and may be a `Message`. Without a `column`, the whole row is meant.
    """

    def __init__(self, row: int, column: str | None, cause: str) -> None:
        super().__init__(row, column, cause, array="the file")
        place = "" if column is None else f", column {column!r}:"
        self.args = (Message("Data row {row}{place} {cause}", row=row + 1, place=place, cause=cause),)

    def __str__(self) -> str:
        return str(self.args[0])

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.row, self.column, self.cause)
