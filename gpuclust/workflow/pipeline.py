"""A whole run of the command line as one model: how the file was read, the steps and the estimator."""

import math
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gpuclust.io.formats import open_file, open_rows
from gpuclust.preprocess.features import Features, Preparation
from gpuclust.workflow.algorithms import ALGORITHMS
from gpuclust.workflow.anomalies import Medoids, distances_to_middles

Added = dict[str, np.ndarray]  # the output's new columns; "cluster" is first
_CELLS_AT_ONCE = 2**22
_BLANKS = {"cluster": -1, "kind": "", "probability": np.nan, "anomaly_score": np.nan}


@dataclass(frozen=True, eq=False)
class Pipeline:
    """What `gpuclust cluster --save-model` writes, and `gpuclust.load` gives back.

    A model file holds these fields, so a new one needs a default.
    """

    algorithm: str
    preparation: Preparation
    model: Any  # the estimator, with only what it needs to predict
    numbers: np.ndarray  # numbers[label] is the cluster of the estimator's label
    ranks_anomalies: bool = False  # whether centres and trees add a score, which in format 1 they do not
    middles: np.ndarray | Medoids | None = None  # of the clusters, by label, for `distances_to_middles`

    def __repr__(self) -> str:
        return f"Pipeline({self.algorithm}, {len(self.numbers) - 1} clusters, columns={self.columns})"

    @property
    def columns(self) -> list[str]:
        """The columns that new rows must have."""
        return self.preparation.columns

    def predict(self, rows: Any) -> np.ndarray:
        """The cluster of each row of a file or a data frame, whose columns are matched by name."""
        return self.predict_columns(rows)["cluster"]

    def predict_columns(self, rows: Any) -> dict[str, np.ndarray]:
        """The columns that `gpuclust predict` adds: the cluster, and any kind, probability or score."""
        steps = self.preparation
        if isinstance(rows, str | os.PathLike):
            options = steps.options_for(Path(rows))
            raw = open_file(Path(rows), options)
        else:
            options = steps.options._replace(skip_rows=())
            raw = open_rows(rows, self.columns)
        parts = []
        n_labelled = 0
        for chunk in steps.read(raw, options, math.inf).chunks():
            for features in steps.each_slice(chunk):
                parts.append(self.added(features))
                n_labelled += len(features.table)
        self.require_rows(n_labelled)
        return joined(parts)

    def require_rows(self, n_labelled: int) -> None:
        if not (n_labelled or self.preparation.vocabulary):
            raise ValueError(f"No row has the values that the model needs, in {', '.join(self.columns)}.")

    def added(self, features: Features) -> Added:
        """The new columns for each row of a chunk, in which no row need have values."""
        labels = np.empty(0, np.int32)
        scores = np.empty(0)
        if len(features.table):
            with features.located():
                if ALGORITHMS[self.algorithm].kinds:
                    labels, scores = self.model.predict_with_scores(features.rows)
                else:
                    labels = self.model.predict(features.rows)
        return spread(self.columns_for(labels, scores, [features]), features.observed)

    def columns_for(self, labels: np.ndarray, scores: np.ndarray, slices: Iterable[Features]) -> Added:
        """The new columns for rows with the model's own `labels`.

        Only an algorithm with kinds of rows uses their `scores`.
        """
        row = ALGORITHMS[self.algorithm]
        added = {"cluster": self.numbers[labels]}
        if row.kinds:
            added["kind"] = np.array(row.kinds)[(labels >= 0) * (1 + (scores == 0))]
            added["anomaly_score"] = scores.astype(np.float64, copy=False)
        if row.is_mixture:
            added |= joined([self._densities(features) for features in slices])
        elif hasattr(self.model, "outlier_scores") or (self.ranks_anomalies and not row.kinds):
            added["anomaly_score"] = self._anomaly_scores(labels, slices)
        return added

    def _anomaly_scores(self, labels: np.ndarray, slices: Iterable[Features]) -> np.ndarray:
        scores = np.empty(len(labels))
        done = 0
        for features in slices:
            part = slice(done, done + len(features.table))
            done = part.stop
            if len(features.table) and hasattr(self.model, "outlier_scores"):
                scores[part] = self.model.outlier_scores(features.rows)
            elif len(features.table):
                scores[part] = distances_to_middles(self.model, self.middles, features, labels[part])
        return scores

    def _densities(self, features: Features) -> Added:
        probabilities = np.empty(len(features.table), features.table.dtype)
        scores = np.empty_like(probabilities)
        step = _CELLS_AT_ONCE // self.model.n_components + 1
        for start in range(0, len(scores), step):
            rows = np.asarray(features.rows)[start : start + step]
            probabilities[start : start + step] = self.model.predict_proba(rows).max(axis=1)
            scores[start : start + step] = self.model.outlier_scores(rows)
        return {"probability": probabilities, "anomaly_score": scores}


def spread(added: Added, observed: np.ndarray) -> Added:
    """Columns for the `observed` rows as columns for all, with blanks in the others."""
    if observed.all():
        return added
    wider = {name: np.full(len(observed), _BLANKS[name], values.dtype) for name, values in added.items()}
    for name, values in added.items():
        wider[name][observed] = values
    return wider


def joined(parts: list[Added]) -> Added:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
