"""What each cluster of documents is about."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_matrix

from gpuclust.describe.profiles import ClusterProfile, Profile

_TERMS = 15
_TERMS_DESCRIBED = 8
_TYPICAL_ROWS = 3
_LEAST_LIFT = 1.5  # a term's mean weight in the cluster, over that in the other documents


@dataclass(frozen=True)
class Topic(ClusterProfile):
    top_terms: list[str]  # the most telling first


def topics(rows: csr_matrix, terms: list[str], labels: np.ndarray) -> Profile:
    """The profile of clusters that are numbered by size."""
    n = len(labels)
    totals = _sums(rows)
    found = list[ClusterProfile]()
    for label, (members, sums, cosines) in enumerate(_clusters(rows, labels)):
        size = len(members)
        inside = sums / size
        outside = (totals - sums) / max(n - size, 1)
        telling = np.flatnonzero((sums > 0) & (inside > _LEAST_LIFT * outside))
        telling = telling if len(telling) else np.flatnonzero(sums)
        top = [terms[at] for at in telling[np.argsort((outside - inside)[telling], kind="stable")[:_TERMS]]]
        # Copies of a document have one cosine, so only the first is listed.
        typical = members[np.unique(-cosines, return_index=True)[1][:_TYPICAL_ROWS]].tolist()
        found.append(
            Topic(
                label=label,
                size=size,
                share=size / n,
                description=", ".join(top[:_TERMS_DESCRIBED]),
                typical={},
                traits=[],
                typical_rows=typical,
                top_terms=top,
            )
        )
    return Profile(clusters=found, overall={}, explained={}, n_noise=0, sampled=False)


def remoteness(rows: csr_matrix, labels: np.ndarray) -> np.ndarray:
    """Each document's cosine distance to the centre of its cluster."""
    distances = np.zeros(len(labels))
    for members, _, cosines in _clusters(rows, labels):
        distances[members] = np.maximum(1 - cosines, 0)
    return distances


def _clusters(rows: csr_matrix, labels: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """For each cluster: its rows, their sum, and the cosine of each with that."""
    for members in np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))[:-1]):
        own = rows[members]
        sums = _sums(own)
        yield members, sums, own @ (sums / np.linalg.norm(sums))


def _sums(rows: csr_matrix) -> np.ndarray:
    return np.bincount(rows.indices, rows.data, rows.shape[1])
