"""What ran, and on which rows and columns, as plain values."""

from dataclasses import replace
from typing import Any

import numpy as np

from gpuclust.describe.diagnostics import about_columns
from gpuclust.describe.profiles import Profile
from gpuclust.frames.columns import Column, Kind
from gpuclust.io.reading import Source
from gpuclust.preprocess.features import Features, Preparation
from gpuclust.workflow.settings import OPTIONAL, Settings

_MOST_ANOMALIES = 5
_TYPES = {
    Kind.NUMERIC: "number",
    Kind.DATE: "date",
    Kind.BINARY: "boolean",
    Kind.NOMINAL: "category",
    Kind.ORDINAL: "ordinal",
}


def described(source: Source, features: Features, settings: Settings, device: str) -> dict[str, Any]:
    steps = features.preparation
    imputed = features.imputed()
    return {
        "algorithm": settings.algorithm,
        "metric": settings.metric,
        "parameters": {name: value for name in OPTIONAL if (value := getattr(settings, name)) is not None},
        "scale": steps.scale,
        "seed": settings.seed,
        "device": device,
        "n_rows": len(features.observed),
        "n_unlabelled": len(features.observed) - len(features.table),
        "needs_whole_rows": steps.raw,
        "columns": steps.columns,
        "left_out": features.left_out,
        "imputed": {name: {"count": n, "with": what} for name, (n, what) in imputed.items()},
        "file_columns": [_column(source, features, name) for name in source.names],
        "notes": list(source.findings.notes),
        "warnings": [
            found._asdict() for found in about_columns(features, settings.algorithm, str(settings.metric))
        ],
        **about_text(steps, len(features.observed) - len(features.table), features.n_empty),
    }


def about_text(steps: Preparation, n_unlabelled: int, n_empty: int) -> dict[str, Any]:
    """The summary's `text` key, if the rows are documents."""
    if not steps.vocabulary:
        return {}
    counts = {"n_empty": n_empty, "n_without_terms": n_unlabelled - n_empty}
    return {"text": {"column": steps.columns[0], "n_terms": len(steps.vocabulary.terms), **counts}}


def highest_rows(scores: np.ndarray) -> np.ndarray:
    """The rows with the highest scores. A DBSCAN without a core row has no finite score, and lists none."""
    rows = np.flatnonzero(np.isfinite(scores))
    return rows[np.argsort(-scores[rows], kind="stable")[:_MOST_ANOMALIES]]


def anomalies(scores: np.ndarray, source: Source) -> list[dict[str, Any]]:
    return [{"row": int(source.in_file(row)), "score": float(scores[row])} for row in highest_rows(scores)]


def _column(source: Source, features: Features, name: str) -> dict[str, Any]:
    parts = source.parts(name)
    steps = features.preparation
    used = name not in features.left_out
    read = source.table[parts[0]]
    column = features.table[parts[0]] if used else read
    kind = "embedding" if name in source.embeddings else "nested" if name in source.nested else None
    all_rows = len(features.table) == len(source.table)
    gapless = kind == "nested" or (used and all_rows and features.vectors is not None)
    missing = 0 if gapless else int(np.count_nonzero(read.missing)) - len(source.skipped)
    if used and steps.vocabulary:
        kind = "text"
        missing = features.n_empty - len(source.skipped)
    return {
        "name": name,
        "type": kind or ("text" if column.kind == Kind.NOMINAL and not used else _TYPES[column.kind]),
        "width": len(parts),
        "levels": len(column.levels),
        "missing": missing,
        "used": used,
        "log": parts[0] in steps.logs,
        "weight": steps.weights.get(parts[0], 1.0),
    }


def _naming_column(source: Source, features: Features) -> str | None:
    """The column by which a reader would know a row: its identifier, or the text of its embedding."""
    if features.preparation.vocabulary:
        return features.preparation.columns[0]
    for wanted in ["free text", "identifier"] if source.embeddings else ["identifier"]:
        for name, reason in features.left_out.items():
            if reason == wanted and _tells_rows_apart(source.table[name]):
                return name
    return None


def _tells_rows_apart(column: Column) -> bool:
    head = column.observed[:1000]
    return len(np.unique(head)) >= 0.9 * len(head)


def as_places(profile: Profile, features: Features) -> Profile:
    """With each cluster described by where its most typical row is, as "high longitude" tells nobody."""

    def place(row: int) -> str:
        north, east = (float(column.stored[row]) for column in features.table.typed)
        east = (east + 180) % 360 - 180
        return f"around {abs(north):.4f} {'NS'[north < 0]}, {abs(east):.4f} {'EW'[east < 0]}"

    return replace(
        profile, clusters=[replace(c, description=place(c.typical_rows[0])) for c in profile.clusters]
    )


def with_file_rows(profile: Profile, source: Source, features: Features) -> dict[str, Any]:
    """The profile as plain values, with typical rows as positions in the file, and as it names them."""
    plain = profile.to_dict()
    places = np.flatnonzero(features.observed)
    for cluster in plain["clusters"]:
        cluster["typical_rows"] = places[cluster["typical_rows"]].tolist()
    plain["named_by"] = name = _naming_column(source, features)
    if name and source.database and plain["clusters"]:
        rows = [row for cluster in plain["clusters"] for row in cluster["typical_rows"]]
        written = dict(zip(rows, source.written(name, rows), strict=True))
        for cluster in plain["clusters"]:
            cluster["typical_names"] = [written[row] for row in cluster["typical_rows"]]
    for cluster in plain["clusters"] if source.rows is not None else ():
        cluster["typical_rows"] = source.in_file(cluster["typical_rows"]).tolist()
    return plain
