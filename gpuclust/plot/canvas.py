"""What the plots share: colours, Axes and files."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

# From Okabe and Ito's palette, which colour-blind readers can tell apart.
MAIN, ACCENT, QUIET = "#0072B2", "#D55E00", "#666666"
SUFFIXES = ".png", ".svg", ".pdf"
_FIGURE: dict[str, Any] = {"figsize": (8, 6), "layout": "constrained"}


def axes(ax: Any) -> Any:
    """`ax`, or the Axes of a new pyplot figure, with a quiet frame."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.figure(**_FIGURE).add_subplot()
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(axis="y", color="#E6E6E6")
    ax.set_axisbelow(True)
    return ax


def save(draw: Callable[[Any], Any], path: Path) -> None:
    """Write what `draw(ax)` draws. It bypasses pyplot, so it needs no display."""
    from matplotlib.figure import Figure

    figure = Figure(**_FIGURE)
    draw(figure.add_subplot())
    figure.savefig(path, dpi=130)
