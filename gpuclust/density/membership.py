"""Soft membership of HDBSCAN's clusters, from a row's distance to each and its outlier score."""

from typing import NamedTuple

import numpy as np

from gpuclust.backend.protocol import Array, Backend
from gpuclust.density.fitting import NOISE
from gpuclust.density.summaries import members_of
from gpuclust.distance.space import Space
from gpuclust.graph.sparse_graph import Graph

_MOST_REPRESENTATIVES = 64  # of one cluster
_SHARPNESS = 4  # a cluster twice as far as another gets a sixteenth of its share
_LEAD = 1 + 1e-6  # enough to survive a rounding to float32
_LEAST_STRENGTH = 1e-12  # of a member, so that its own cluster leads however high its outlier score


class Placing(NamedTuple):
    """Where new rows meet the fitted tree, as host arrays by row."""

    labels: np.ndarray
    outlier_scores: np.ndarray
    heights: np.ndarray  # at which it reaches a fitted row


def distances_from_rows(space: Space, fitted: np.ndarray, labels: np.ndarray, cores: np.ndarray) -> Array:
    """(n, n_clusters) distances to the nearest of each cluster's representatives.

    These are evenly spaced in order of core distance, and so come from its dense parts and its edges alike.
    """
    backend = space.backend
    walker = space.walker(fitted)
    clusters = members_of(labels)
    distances = backend.xp.empty((space.n, len(clusters)))
    for label, members in enumerate(clusters):
        densest_first = members[np.argsort(cores[members], kind="stable")]
        count = min(len(members), _MOST_REPRESENTATIVES)
        representatives = densest_first[np.arange(count) * len(members) // count]
        _, nearest = walker.nearest(space.everyone, backend.to_device(representatives), 1)
        distances[:, label] = nearest[:, 0]
    return distances


def distances_from_graph(graph: Graph, labels: np.ndarray) -> np.ndarray:
    """(n, n_clusters) lengths of each row's shortest stored edge into each cluster, or infinity."""
    distances = np.full((graph.n, int(labels.max()) + 1), np.inf)
    edges = graph.where(labels[graph.ends] != NOISE)
    np.minimum.at(distances, (edges.starts, labels[edges.ends]), edges.lengths)
    return distances


def memberships(backend: Backend, distances: Array, placing: Placing) -> Array:
    """Turn (n, n_clusters) `distances` into memberships, in place. A row's sum to 1 less its outlier score.

    A member is as far from its own cluster as its height, and a little farther, at least, from any other.
    """
    if not distances.shape[1]:
        return distances
    xp = backend.xp
    to_device = backend.to_device
    is_member = placing.labels != NOISE
    members = np.flatnonzero(is_member)
    xp.maximum(
        distances, to_device(np.where(is_member, placing.heights * _LEAD, 0.0))[:, None], out=distances
    )
    distances[to_device(members), to_device(placing.labels[members])] = to_device(placing.heights[members])
    # Distances of 0 and of infinity compare as the ends of float64's range do.
    xp.clip(distances, 1e-150, 1e150, out=distances)
    shares = xp.divide(distances.min(axis=1, keepdims=True), distances, out=distances)
    with np.errstate(under="ignore"):
        shares **= _SHARPNESS
        strengths = np.maximum(1 - placing.outlier_scores, _LEAST_STRENGTH * is_member)
        shares *= (to_device(strengths) / shares.sum(axis=1))[:, None]
    return shares
