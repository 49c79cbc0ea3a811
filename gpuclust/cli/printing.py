"""Text for the terminal. What comes from a user's file is never markup or an escape sequence."""

import sys
from collections import defaultdict
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

_MOST_NAMES = 30
_MOST_CLUSTERS = 24
_LONGEST_CELL = 17


def escaped(text: str) -> str:
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def say(text: str) -> None:
    print(escaped(text))


def note(text: str) -> None:
    print(f"gpuclust: {escaped(text)}", file=sys.stderr)


def show_summary(summary: dict[str, Any]) -> None:
    say(
        "{n_clusters} clusters in {n_rows:,} rows: {algorithm} on {device}, {metric} distance, "
        "scale {scale}, seed {seed}.".format_map(summary)
    )
    categorical = summary["categorical"]
    left_out = defaultdict(list)
    for name, reason in summary["left_out"].items():
        left_out[f"Left out, {reason}"].append(name)
    lists = {
        "Used as numbers": [name for name in summary["columns"] if name not in categorical],
        "Used as categories": categorical,
        **left_out,
    }
    for title, names in lists.items():
        if names:
            more = f" and {len(names) - _MOST_NAMES:,} more" if len(names) > _MOST_NAMES else ""
            say(f"{title}: {', '.join(names[:_MOST_NAMES])}{more}")
    for name, imputed in summary["imputed"].items():
        say(f"Imputed in {name}: {imputed['count']:,} missing, with {imputed['with']}")
    if summary["n_unlabelled"]:
        say(f"Labelled -1: {summary['n_unlabelled']:,} row(s) with no value in the columns used")
    _show_clusters(summary)


def _show_clusters(summary: dict[str, Any]) -> None:
    """One column for each cluster, in as many tables as the terminal's width needs."""
    sizes, console = summary["sizes"], Console()
    rows = [
        ["cluster", *map(str, range(len(sizes)))],
        ["rows", *(f"{size:,}" for size in sizes)],
        *([escaped(name)[:40], *map(_cell, values)] for name, values in summary["typical"].items()),
    ][: _MOST_NAMES + 2]
    names, *clusters = list(zip(*rows, strict=True))[: _MOST_CLUSTERS + 1]
    widest = max(len(cell) for cells in clusters for cell in cells)
    across = max(1, (console.width - max(map(len, names)) - 2) // (widest + 3))
    print("\nTypical values (medians, and commonest categories):")
    for start in range(0, len(clusters), across):
        heads, *body = zip(names, *clusters[start : start + across], strict=True)
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for at, head in enumerate(heads):
            table.add_column(head, justify="right" if at else "left")
        for cells in body:
            table.add_row(*map(Text, cells))
        console.print(table, "")
    if len(sizes) > _MOST_CLUSTERS or len(summary["typical"]) > _MOST_NAMES:
        say("--json gives every cluster and column.")


def _cell(value: float | str | None) -> str:
    if value is None:
        return "-"
    if not isinstance(value, str):
        return f"{value:.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.5g}"
    text = escaped(value)
    return text if len(text) <= _LONGEST_CELL else text[: _LONGEST_CELL - 3] + "..."
