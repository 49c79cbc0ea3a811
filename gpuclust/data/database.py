"""A private DuckDB, and the quoting that keeps users' text out of its SQL."""

import glob
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb

Database = duckdb.DuckDBPyConnection
NUMBER = r"U?(TINYINT|SMALLINT|INTEGER|BIGINT|HUGEINT|FLOAT|DOUBLE|DECIMAL\(\d+, ?\d+\))"  # types
_MOST_FRUGAL_THREADS = 4  # each holds pages of every column


def connect() -> Database:
    """An in-memory database that fetches nothing and leaves no files behind."""
    database = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
            "temp_directory": "",
        }
    )
    database.execute("SET enable_progress_bar = false")
    return database


def connect_frugally(threads: int = 1) -> Database:
    """One that keeps no more of a file than it is decoding. By default, DuckDB holds whole row groups."""
    database = connect()
    wanted = {
        "threads": min(threads, _MOST_FRUGAL_THREADS),
        "async_threads": 0,
        "disable_parquet_prefetching": True,
        "enable_external_file_cache": False,
        "parquet_metadata_cache": True,
    }
    for (name,) in database.sql("SELECT name FROM duckdb_settings()").fetchall():  # versions differ
        if name in wanted:
            database.execute(f"SET GLOBAL {name} = {wanted[name]}")
    return database


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    return "'" + text.replace("'", "''").replace("\0", "' || chr(0) || '") + "'"


def cause(error: duckdb.Error) -> str:
    """DuckDB's message without its advice, which is about options that users cannot set."""
    lines = str(error).split("Possible")[0].split("\nLINE")[0].splitlines()
    return "; ".join(line.strip()[:200] for line in lines if line.strip())


def pattern(path: Path) -> str:
    """A file's name as a literal. DuckDB takes patterns and URLs, not names."""
    return literal(glob.escape(str(path.absolute())))


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Turns DuckDB's errors into one that names the file."""
    try:
        yield
    except duckdb.Error as error:
        raise ValueError(f"{name} cannot be read. {cause(error)}") from None
