"""The command line: argument parsing and printing."""

import io
import sys


def main() -> None:
    from gpuclust.cli.commands import app

    if isinstance(sys.stdout, io.TextIOWrapper):  # a column's name may be beyond the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    app(prog_name="gpuclust")
