"""The strangest rows, and the values that make them so."""

from typing import NamedTuple

import numpy as np

from gpuclust.backend.protocol import on_host
from gpuclust.distance.space import Space
from gpuclust.frames.columns import Column, Kind
from gpuclust.plot.projection import stratified
from gpuclust.plot.traits import written
from gpuclust.workflow.run import Result

_LISTED = 15
_VALUES = 3
_COMPARED_ROWS = 5000
_UNUSUAL = 1.0  # standard deviations


class Anomaly(NamedTuple):
    row: int  # in the file, from 1
    name: str
    cluster: int
    score: float
    unusual: list[tuple[str, str, str]]  # the column, its value, and the usual one; the most unusual first


def highest(scores: np.ndarray) -> np.ndarray:
    """The rows with the highest scores. A score that most rows share marks none of them out."""
    scores = np.where(np.isnan(scores), -np.inf, scores)
    top = np.argsort(-scores, kind="stable")[:_LISTED]
    return top[scores[top] > scores.min()]


def top_anomalies(space: Space, result: Result, scores: np.ndarray) -> list[Anomaly]:
    top = highest(scores)
    if not len(top):
        return []
    found = result.summary["profile"]
    table = result.features.table
    labels = result.labels[top].tolist()
    places = result.features.places[top].tolist()
    if "embedding" in result.summary:  # no single coordinate says why
        return [
            Anomaly(row=place + 1, name=name, cluster=label, score=float(scores[row]), unusual=[])
            for row, place, name, label in zip(top, places, _names(result, places), labels, strict=True)
        ]
    typical = {cluster["label"]: cluster["typical"] for cluster in found["clusters"]}
    sample = stratified(result.labels, _COMPARED_ROWS)
    clusters = _nearest_clusters(space, result.labels, top, sample)
    usual = [typical.get(cluster, found["overall"]) for cluster in clusters]
    peers = [sample[result.labels[sample] == cluster] for cluster in clusters]
    oddness = np.array([_oddness(column, top, peers, sample) for column in result.features.logged.typed])
    anomalies = []
    for at, (row, name) in enumerate(zip(top.tolist(), _names(result, places), strict=True)):
        first, *others = np.argsort(-oddness[:, at], kind="stable")[:_VALUES]
        columns = [table.typed[j] for j in (first, *(j for j in others if oddness[j, at] >= _UNUSUAL))]
        values = [(c.name, _value(c, row), written(usual[at].get(c.name))) for c in columns]
        anomalies.append(
            Anomaly(
                row=places[at] + 1, name=name, cluster=labels[at], score=float(scores[row]), unusual=values
            )
        )
    return anomalies


def _nearest_clusters(space: Space, labels: np.ndarray, rows: np.ndarray, sample: np.ndarray) -> list[int]:
    """Each row's cluster. For noise, that of the nearest row of the sample that has one."""
    clusters = labels[rows]
    clustered = sample[labels[sample] >= 0]
    if len(clustered) and (clusters < 0).any():
        with space.backend.active():
            asked, others = (space.backend.to_device(each.astype(np.int32)) for each in (rows, clustered))
            nearest = on_host(space.walker().nearest(asked, others, 1)[0])[:, 0]
        clusters = np.where(clusters < 0, labels[clustered[nearest]], clusters)
    return clusters.tolist()


def _oddness(column: Column, rows: np.ndarray, peers: list[np.ndarray], sample: np.ndarray) -> np.ndarray:
    """How far each row's value is from those of its peers, in about the column's standard deviations."""
    known = column.stored[sample].astype(np.float64)
    known = known[~np.isnan(known)]
    spread = (known.std() if len(known) else 0.0) or 1.0
    oddness = np.zeros(len(rows))
    for at, (value, others) in enumerate(zip(column.stored[rows], peers, strict=True)):
        gaps = column.stored[others].astype(np.float64) - value
        if len(gaps := gaps[~np.isnan(gaps)]):
            oddness[at] = (
                2 * np.mean(gaps != 0) if column.kind == Kind.NOMINAL else abs(np.median(gaps)) / spread
            )
    return oddness


def _value(column: Column, row: int) -> str:
    value = float(column.stored[row])
    if np.isnan(value):
        return "missing"
    if column.kind == Kind.DATE:
        return written(str(np.datetime64(round(value), "s")))
    if column.kind.has_levels:
        return written(column.levels[int(value)])
    return written(value)


def _names(result: Result, places: list[int]) -> list[str]:
    """The rows' cells in the column that identifies them, as the file wrote them."""
    name = result.summary["profile"]["named_by"]
    return result.file.written(name, places) if name else [""] * len(places)
