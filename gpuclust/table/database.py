"""A private DuckDB, and the quoting that keeps users' text out of its SQL."""

import duckdb

Database = duckdb.DuckDBPyConnection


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


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    return "'" + text.replace("'", "''").replace("\0", "' || chr(0) || '") + "'"


def cause(error: duckdb.Error) -> str:
    """DuckDB's message without its advice, which is about options that users cannot set."""
    lines = str(error).split("Possible")[0].split("\nLINE")[0].splitlines()
    return "; ".join(line.strip()[:200] for line in lines if line.strip())
