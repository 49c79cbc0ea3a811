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
_WHAT_RAN = "{n_rows:,} rows: {algorithm} on {device}, {metric} distance, scale {scale}, seed {seed}."


def escaped(text: str) -> str:
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def say(text: str) -> None:
    print(escaped(text))


def note(text: str) -> None:
    print(f"gpuclust: {escaped(text)}", file=sys.stderr)


def show_summary(summary: dict[str, Any]) -> None:
    clusters = "1 cluster" if summary["n_clusters"] == 1 else f"{summary['n_clusters']} clusters"
    say(f"{clusters} in {_WHAT_RAN.format_map(summary)}")
    if "choice" in summary:
        _show_verdict(summary["choice"])
    _show_columns(summary)
    if summary["n_unlabelled"]:
        say(f"Labelled -1: {summary['n_unlabelled']:,} row(s) with no value in the columns used")
    _show_clusters(summary)


def show_choice(summary: dict[str, Any]) -> None:
    say(f"Choosing k for {_WHAT_RAN.format_map(summary)}")
    _show_columns(summary)
    if summary["n_unlabelled"]:
        say(f"Left out: {summary['n_unlabelled']:,} row(s) with no value in the columns used")
    _show_sweep(summary)
    say(f"Elbow: {summary['elbow_k'] or 'none'}. Rule of thumb, sqrt(n/2): {summary['rule_of_thumb_k']}.")
    _show_verdict(summary)


def _show_verdict(choice: dict[str, Any]) -> None:
    for line in (choice["verdict"], *choice["notes"]):
        say(line)


def _show_sweep(summary: dict[str, Any]) -> None:
    """One line for each k, with the figures that the estimator has."""
    rows = summary["table"]
    remarks = {summary["elbow_k"]: "elbow"} | dict.fromkeys(summary["alternatives"], "close")
    remarks[summary["best_k"]] = "best"
    sampled = [row if summary["sampled"] and row["silhouette"] is not None else None for row in rows]
    columns = {
        "k": [("{}", row["k"]) for row in rows],
        "silhouette": [("{:.3f}", row["silhouette"]) for row in rows],
        "+/-": [("{:.3f}", row and (row["silhouette_high"] - row["silhouette_low"]) / 2) for row in sampled],
        "BIC": [("{:.1f}", row["bic"]) for row in rows],
        "inertia": [("{:.4g}", row["inertia"]) for row in rows],
        "explained": [("{:.1%}", row["explained_variance"]) for row in rows],
        "largest": [("{:,}", row["sizes"][0]) for row in rows],
        "smallest": [("{:,}", row["sizes"][-1]) for row in rows],
    }
    shown = [
        [head, *("-" if value is None else form.format(value) for form, value in cells)]
        for head, cells in columns.items()
        if any(value is not None for _, value in cells)
    ]
    widths = [max(map(len, cells)) for cells in shown]
    print()
    for remark, *cells in zip(["", *(remarks.get(row["k"], "") for row in rows)], *shown, strict=True):
        print("  ".join([*map(str.rjust, cells, widths), remark]).rstrip())
    print()


def _show_columns(summary: dict[str, Any]) -> None:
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
