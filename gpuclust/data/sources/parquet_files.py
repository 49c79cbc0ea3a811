"""Which files make a Parquet table, and the SQL for some of its rows."""

import os
import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple, Self

from gpuclust.data.database import Database, identifier, pattern

PARQUET_SUFFIXES = (".parquet", ".pq")
Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
_PLACE = "file_row_number"  # DuckDB's own column, unless the file has one of that name


class Listing(NamedTuple):
    name: str  # for messages
    files: list[Path]
    partitioned: bool  # whether folders such as year=2024 are columns

    @property
    def patterns(self) -> str:
        return f"[{', '.join(map(pattern, self.files))}]"

    def table(self) -> str:
        """All rows. Columns are matched by name, and are null in a file that lacks them."""
        return f"read_parquet({self.patterns}, union_by_name = true, hive_partitioning = {self.partitioned})"


def list_parquet(paths: Paths) -> Listing:
    """A file, a folder's files in order of name, or several of these in the order given."""
    if not isinstance(paths, str | os.PathLike):
        each = [list_parquet(path) for path in paths]
        if not each:
            raise ValueError("The list of Parquet files is empty.")
        files = [file for one in each for file in one.files]
        partitioned = all(one.partitioned for one in each)
        return Listing(each[0].name + " and the files after it" * (len(each) > 1), files, partitioned)
    path = Path(paths)
    if path.is_file():
        return Listing(path.name, [path.absolute()], False)
    if not path.is_dir():
        raise FileNotFoundError(f"No file {path}.")
    found = (file.relative_to(path) for file in path.rglob("*") if file.is_file())
    parts = [
        file
        for file in sorted(found, key=_counting_order)
        if file.suffix.lower() in PARQUET_SUFFIXES and not any(part[0] in "._" for part in file.parts)
    ]
    if not parts:
        raise ValueError(f"{path} is a folder with no Parquet files. Name a file in it.")
    partitioned = all("=" in str(part.parent) for part in parts)
    return Listing(path.name, [path.absolute() / part for part in parts], partitioned)


def _counting_order(path: Path) -> str:
    """So that part.2 comes before part.10."""
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), path.as_posix())


@dataclass(frozen=True)
class ParquetTable:
    """What the files' footers say. It holds no connection, so it pickles."""

    listing: Listing
    names: list[str]
    types: list[str]  # DuckDB's
    starts: list[int]  # the first row of each file, and then the number of rows

    @classmethod
    def open(cls, database: Database, listing: Listing) -> Self:
        whole = database.sql(f"FROM {listing.table()}")
        footers = f"SELECT file_name, num_rows FROM parquet_file_metadata({listing.patterns})"
        counts = {Path(name): count for name, count in database.sql(footers).fetchall()}
        starts = list(accumulate((counts[file] for file in listing.files), initial=0))
        if not starts[-1]:
            raise ValueError(f"{listing.name} has column names but no rows.")
        return cls(listing, whole.columns, list(map(str, whole.types)), starts)

    def __len__(self) -> int:
        return self.starts[-1]

    def pieces(self, start: int, stop: int) -> Iterator[tuple[int, int, int]]:
        """The files that hold these rows, each with its part of them."""
        while start < stop:
            file = bisect_right(self.starts, start) - 1
            end = min(stop, self.starts[file + 1])
            yield file, start, end
            start = end

    def select(
        self, database: Database, columns: Sequence[int], file: int, start: int, stop: int, only: str = ""
    ) -> str:
        """A query for rows of one file, in order. Column 3 is called c3, and has the table's type.

        `only` names a table whose column `place` lists the rows that are wanted among these.
        """
        hive = "true, hive_types_autocast = false" if self.listing.partitioned else "false"
        rows = f"read_parquet({pattern(self.listing.files[file])}, hive_partitioning = {hive})"
        present = {name.lower() for name in database.sql(f"FROM {rows}").columns}
        cells = ", ".join(
            f"{identifier(name) if (name := self.names[at]).lower() in present else 'NULL'}"
            f"::{self.types[at]} AS c{at}"
            for at in columns
        )
        first = self.starts[file]
        place = _PLACE
        if _PLACE in present:  # counting is slower, as nothing is skipped
            place = "_" * max(map(len, present)) + "place"
            rows = f"(SELECT *, row_number() OVER () - 1 AS {place} FROM {rows})"
        wanted = f"{place} >= {start - first} AND {place} < {stop - first}"
        if only:  # a join keeps no order
            wanted += f" AND {place} IN (SELECT place - {first} FROM {only}) ORDER BY {place}"
        return f"SELECT {cells} FROM {rows} WHERE {wanted}"
