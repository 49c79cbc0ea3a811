"""What the plots share: colours, Axes and files."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from gpuclust.backend.protocol import on_host
from gpuclust.data.arrays import as_array

# From Okabe and Ito's palette, which colour-blind readers can tell apart.
MAIN = "#0072B2"
ACCENT = "#D55E00"
QUIET = "#666666"
NOISE_COLOUR = "#B4B4B4"
# Okabe and Ito's come first, for the largest clusters. None is grey, which is noise.
PALETTE = (
    *(MAIN, "#E69F00", "#009E73", "#CC79A7", "#56B4E9", ACCENT, "#5D3A9B", "#999933", "#882255", "#44CCBB"),
    *("#8C564B", "#AA44CC", "#1B5E20", "#F28E9B", "#1A237E", "#7CC242", "#B71C1C", "#9E9AE8"),
)
SUFFIXES = ".png", ".svg", ".pdf"
_FIGURE: dict[str, Any] = {"figsize": (8, 6), "layout": "constrained"}


def colour(label: int) -> str:
    """A cluster's colour, which depends on nothing but its label."""
    return NOISE_COLOUR if label < 0 else PALETTE[label % len(PALETTE)]


def shown(text: object, most: int = 40) -> str:
    """A user's text, on one line and cut short. Draw it with `parse_math=False`."""
    line = "".join(
        c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(text)[: most + 1]
    )
    return line if len(line) <= most else line[: most - 1] + "…"


def checked_labels(labels: Any, n: int) -> np.ndarray:
    """Host integers, with -1 for every negative one."""
    labels = on_host(as_array(labels, "labels"))
    if labels.shape != (n,) or labels.dtype.kind not in "iub":
        given = f"{labels.dtype} of shape {labels.shape}"
        raise ValueError(f"labels must be {n:,} integers, one for each row, not {given}.")
    return np.maximum(labels.astype(np.int64), -1)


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
