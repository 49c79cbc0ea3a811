"""Whether a file fits in memory, judged without reading its rows."""

from pathlib import Path
from typing import NamedTuple

from gpuclust import parameters
from gpuclust.data.database import Database, connect, reading
from gpuclust.data.sources.parquet_files import Listing, list_parquet
from gpuclust.host.memory import available_bytes
from gpuclust.io.loading import check_readable, is_parquet
from gpuclust.io.options import ReadOptions

# Reading a file whole makes the rows and the prepared rows, and DuckDB holds a Parquet file's cells too.
_COPIES_OF_AN_ARRAY = 2
_COPIES_OF_PARQUET = 3


class Size(NamedTuple):
    path: Path
    held: int  # the bytes of its rows; for text and workbooks, at least
    copies: int | None  # that reading it whole makes; None if it cannot be read in stretches
    room: int
    limited: bool  # whether --memory-limit sets the room

    @property
    def fits(self) -> bool:
        """Whether all that is made of the file fits."""
        return self.held * (self.copies or 1) <= self.room

    def __str__(self) -> str:
        room = f"--memory-limit is {_shown(self.room)}" if self.limited else f"{_shown(self.room)} is free"
        return f"{self.path.name} takes at least {_shown(self.held)} of memory, and {room}"

    def require(self, obstacle: str, instead: str) -> None:
        """Refuse work that needs the whole file, if not even one copy of it fits."""
        if self.held > self.room:
            more = "raise --memory-limit" if self.limited else "use a machine with more memory"
            raise MemoryError(f"{self}. {obstacle}. {instead}, or {more}.")

    def require_streamable(self) -> None:
        """Refuse a file that neither fits nor can be read in stretches."""
        if self.copies is None:
            self.require("Only .npy and Parquet files are read in stretches", "Save it as Parquet")


def size_of(path: Path, options: ReadOptions, memory_limit: str | None) -> Size:
    limit = parameters.byte_count("--memory-limit", memory_limit)
    free = available_bytes()
    check_readable(path, options)
    copies = _COPIES_OF_AN_ARRAY if path.suffix.lower() == ".npy" else None
    held = path.stat().st_size
    if copies is None and is_parquet(path):
        with reading(path.name), connect() as database:
            held = decoded_bytes(database, list_parquet(path))
            copies = _COPIES_OF_PARQUET
    return Size(path, held, copies, min(limit or free, free), limit is not None and limit <= free)


def decoded_bytes(database: Database, listing: Listing) -> int:
    """About what the cells of Parquet files take in memory."""
    each = """CASE type WHEN 'BYTE_ARRAY' THEN 16 * num_values + total_uncompressed_size
        WHEN 'FLOAT' THEN 4 * num_values ELSE 8 * num_values END"""
    query = f"SELECT coalesce(sum({each}), 0) FROM parquet_metadata({listing.patterns})"
    return int(database.sql(query).fetchall()[0][0])


def _shown(size: int) -> str:
    power = min((len(str(size)) - 1) // 3, 4)
    return f"{size / 1000**power:.4g} {('bytes', 'kB', 'MB', 'GB', 'TB')[power]}"
