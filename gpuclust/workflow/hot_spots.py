"""Hot spots among places. A city is one lasting cluster, and its user wants the busy places within it."""

from typing import Any

import numpy as np

METHOD = "spots"
_MOST_SHARE = 1 / 3  # of the rows, in one hot spot
_SPRAWLING_SHARE = 0.5
# How much closer the rows of a part lie than those at its edge. Chance parts of one crowd reach about 1.25.
_LEAST_CONTRAST = 1.35


def split_sprawl(model: Any) -> None:
    """Cut a fitted HDBSCAN again, if a cluster holds most rows and has dense parts of its own."""
    labels = np.asarray(model.labels_)
    sizes = np.bincount(labels + 1)[1:]
    if sizes.max(initial=0) <= _SPRAWLING_SHARE * len(labels):
        return
    sprawl = labels == sizes.argmax()
    second = int(np.sort(sizes)[:-1].max(initial=1))
    model.recut(max_cluster_size=max(int(_MOST_SHARE * len(labels)), second))
    if _contrast(np.asarray(model.labels_)[sprawl], model.core_distances_[sprawl]) < _LEAST_CONTRAST:
        model.recut(max_cluster_size=None)


def _contrast(labels: np.ndarray, core_distances: np.ndarray) -> float:
    """Over the clustered rows, the mean ratio of their cluster's highest core distance to its median."""
    parts = [core_distances[labels == label] for label in np.unique(labels[labels >= 0])]
    if not parts:
        return 0.0
    ratios = [part.max() / median if (median := np.median(part)) else np.inf for part in parts]
    return float(np.average(ratios, weights=[len(part) for part in parts]))
