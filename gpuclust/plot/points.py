"""Rows as points, coloured by cluster."""

from typing import Any

import numpy as np

from gpuclust import parameters
from gpuclust.data.columns import names_of
from gpuclust.plot.canvas import axes, checked_labels, colour
from gpuclust.plot.projection import View, as_rows, project, stratified, taken

MOST_POINTS = 20_000
_MOST_NUMBERED = 18
_BADGE_GAP = 0.04  # of the plot's longer side


def scatter(
    X: Any, labels: Any = None, *, metric: Any = "euclidean", max_points: int = MOST_POINTS, ax: Any = None
) -> Any:
    """Draw the rows in two dimensions, with the largest clusters numbered, and return the Axes.

    More than two columns give principal components, or principal coordinates under Gower. "geo" and
    "haversine" give a map. Noise is grey. Beyond about `max_points` rows, each cluster is sampled.
    """
    names, X = names_of(X), as_rows(X, metric)
    labels = np.zeros(len(X), int) if labels is None else checked_labels(labels, len(X))
    rows = stratified(labels, parameters.whole("max_points", max_points))
    return draw_view(project(taken(X, rows), metric, names), labels[rows], ax)


def draw_view(view: View, labels: np.ndarray, ax: Any = None) -> Any:
    from matplotlib.colors import to_rgba_array

    ax, n = axes(ax), len(labels)
    found, codes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    # Noise lies underneath. The rest is shuffled, so that no cluster hides another.
    order = np.lexsort((np.random.default_rng(0).random(n), labels >= 0))
    ax.scatter(
        *view.points[order].T,
        c=to_rgba_array([colour(label) for label in found.tolist()])[codes[order]],
        s=float(np.clip(450 / np.sqrt(n), 3, 28)),
        alpha=0.8,
        linewidths=0,
        rasterized=n > 1000,
    )
    ax.set_xlabel(view.x_name, parse_math=False)
    ax.set_ylabel(view.y_name, parse_math=False)
    ax.grid(False)
    if not view.y_name:  # the points are only spread out
        ax.set_yticks([])
    if view.aspect:
        ax.set_aspect(view.aspect, adjustable="datalim")
    if len(found) > 1:
        largest = [label for label in found[np.argsort(-sizes, kind="stable")].tolist() if label >= 0]
        _number_clusters(ax, view, labels, largest[:_MOST_NUMBERED])
    return ax


def _number_clusters(ax: Any, view: View, labels: np.ndarray, numbered: list[int]) -> None:
    """Each number sits on the member nearest its cluster's median that no other number covers."""
    spans = np.maximum(np.ptp(view.points, axis=0), np.finfo(float).tiny)
    placed = np.empty((0, 2))
    for label in numbered:
        members = view.points[labels == label]
        scaled = members / (spans.max() if view.aspect else spans)
        remoteness = np.hypot(*(scaled - np.median(scaled, axis=0)).T)
        covered = (abs(scaled[:, None] - placed).max(axis=2) < _BADGE_GAP).any(axis=1)
        best = np.lexsort((remoteness, covered))[0]
        placed = np.vstack([placed, scaled[best]])
        # A small cluster would vanish under its own number.
        beside = len(members) < 10 or np.median(remoteness) < _BADGE_GAP / 2
        box = {"boxstyle": "round,pad=0.2", "fc": "white", "ec": colour(label), "lw": 1.6, "alpha": 0.9}
        style = {"ha": "center", "va": "center", "fontsize": 9, "fontweight": "bold", "bbox": box}
        ax.annotate(
            str(label), members[best], (11 * beside, 11 * beside), textcoords="offset points", **style
        )
