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
    by_cluster = top_terms(rows, terms, labels, int(labels.max()) + 1)
    found = list[ClusterProfile]()
    for label, (members, _, cosines) in enumerate(_clusters(rows, labels)):
        size = len(members)
        top = by_cluster[label]
        # Copies of a document have one cosine, so only the first is listed.
        typical = members[np.unique(-cosines, return_index=True)[1][:_TYPICAL_ROWS]].tolist()
        found.append(
            Topic(
                label=label,
                size=size,
                share=size / n,
                description=described_by(top),
                typical={},
                traits=[],
                typical_rows=typical,
                top_terms=top,
            )
        )
    return Profile(clusters=found, overall={}, explained={}, n_noise=0, sampled=False)


def top_terms(rows: csr_matrix, terms: list[str], labels: np.ndarray, n_clusters: int) -> list[list[str]]:
    """For each label from 0, the terms whose mean weight most exceeds that in all other rows."""
    totals = _sums(rows)
    ends = np.cumsum(np.bincount(labels + 1, minlength=n_clusters + 1))
    found = []
    for members in np.split(np.argsort(labels, kind="stable"), ends[:-1])[1:]:
        sums = _sums(rows[members])
        inside = sums / max(len(members), 1)
        outside = (totals - sums) / max(len(labels) - len(members), 1)
        telling = np.flatnonzero((sums > 0) & (inside > _LEAST_LIFT * outside))
        telling = telling if len(telling) else np.flatnonzero(sums)
        order = np.argsort((outside - inside)[telling], kind="stable")
        found.append([terms[at] for at in telling[order[:_TERMS]]])
    return found


def described_by(terms: list[str]) -> str:
    return ", ".join(terms[:_TERMS_DESCRIBED])


def _clusters(rows: csr_matrix, labels: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """For each cluster: its rows, their sum, and the cosine of each with that."""
    for members in np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))[:-1]):
        own = rows[members]
        sums = _sums(own)
        yield members, sums, own @ (sums / np.linalg.norm(sums))


def _sums(rows: csr_matrix) -> np.ndarray:
    return np.bincount(rows.indices, rows.data, rows.shape[1])
