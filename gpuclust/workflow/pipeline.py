"""A whole run of the command line as one model: how the file was read, the steps and the estimator."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gpuclust.data.state import for_new_rows
from gpuclust.io.reading import memory_source
from gpuclust.preprocess.features import Features, Preparation
from gpuclust.workflow.algorithms import Fit

_CELLS_AT_ONCE = 1 << 22
_KINDS = np.array(["noise", "border", "core"])
_BLANKS: dict[str, dict[str, Any]] = {  # float32, which widens to whatever the other rows have
    "gmm": dict.fromkeys(("probability", "anomaly_score"), np.float32("nan")),
    **{name: {"kind": "", "anomaly_score": np.float32("nan")} for name in ("dbscan", "hdbscan")},
}


@dataclass(frozen=True, eq=False)
class Pipeline:
    """What `gpuclust cluster --save-model` writes, and `gpuclust.load` gives back.

    A model file holds these fields, so a new one needs a default.
    """

    algorithm: str
    preparation: Preparation
    model: Any  # the estimator, with only what it needs to predict
    numbers: np.ndarray  # numbers[label] is the cluster of the estimator's label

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
        is_path = isinstance(rows, str | os.PathLike)
        source = steps.read(Path(rows)) if is_path else memory_source(rows, steps.options)
        return self.added(steps.apply(source))

    def added(self, features: Features) -> dict[str, np.ndarray]:
        """The same, for rows that are prepared."""
        self.require_rows(len(features.table))
        return self.added_or_blank(features)

    def require_rows(self, n_with_values: int) -> None:
        if not (n_with_values or self.preparation.vocabulary):
            raise ValueError(f"No row has the values that the model needs, in {', '.join(self.columns)}.")

    def added_or_blank(self, features: Features) -> dict[str, np.ndarray]:
        """The same, for a part of a file, in which no row need have values."""
        if not len(features.table):
            blanks = {"cluster": np.int32(-1), **_BLANKS.get(self.algorithm, {})}
            return {name: np.full(len(features.observed), blank) for name, blank in blanks.items()}
        with features.located():
            if self.algorithm in ("dbscan", "hdbscan"):
                labels, scores = self.model.predict_with_scores(features.rows)
            else:
                labels = self.model.predict(features.rows)
                scores = None
        return added_columns(self.algorithm, self.model, features, self.numbers[labels], scores)


def pipeline_of(fit: Fit, features: Features) -> Pipeline:
    return Pipeline(
        algorithm=fit.settings.algorithm,
        preparation=features.preparation,
        model=for_new_rows(fit.model),
        numbers=fit.numbers,
    )


def added_columns(
    algorithm: str, model: Any, features: Features, clusters: np.ndarray, scores: np.ndarray | None
) -> dict[str, np.ndarray]:
    """The output's new columns, for each row of the file. `scores` are those of a density estimator."""
    added = {"cluster": features.spread(clusters, -1)}
    if scores is not None:
        kinds = _KINDS[(clusters >= 0) * (1 + (scores == 0))]
        kinds = kinds if algorithm == "dbscan" else np.where(clusters >= 0, "member", "noise")
        added["kind"] = features.spread(kinds, "")
    elif algorithm == "gmm":
        rows = np.asarray(features.rows)
        step = _CELLS_AT_ONCE // model.n_components + 1
        parts = [model.predict_proba(rows[at : at + step]).max(axis=1) for at in range(0, len(rows), step)]
        added["probability"] = features.spread(np.concatenate(parts), np.nan)
        scores = -model.score_samples(rows)
    return added if scores is None else added | {"anomaly_score": features.spread(scores, np.nan)}
