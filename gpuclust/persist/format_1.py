"""The migration from model format 1, which gpuclust 0.2.0 wrote.

Format 1 has the values of format 2, but holds an estimator as one mapping of all its attributes, a metric's
learnt state as a dict, and a pipeline's preparation as nested dicts and lists. The names on the left of the
tables here are frozen; a field that format 2 gains later takes its default.
"""

from typing import Any

import numpy as np

from gpuclust.persist.records import (
    EstimatorParts,
    FieldError,
    Fields,
    class_named,
    estimator_from,
    record_from,
    required_by_field,
)

_FEATURES = {"n_features_in_": "n_features", "feature_names_in_": "feature_names"}
_CLUSTERER = {**_FEATURES, "device_": "device", "labels_": "labels"}
_CENTRES = {
    **_CLUSTERER,
    "cluster_centers_": "centres",
    "_centres": "exact_centres",
    "_geometry": "geometry",
    "inertia_": "inertia",
    "n_iter_": "n_iter",
}
_HIERARCHY = {
    **_CLUSTERER,
    "_metric": "metric",
    "_rows": "rows",
    "_labels": "row_labels",
    "_matrix": "tree",
    "linkage_matrix_": "linkage_matrix",
    "children_": "children",
    "distances_": "distances",
    "n_clusters_": "n_clusters",
    "n_leaves_": "n_leaves",
    "n_connected_components_": "n_connected_components",
}
_DENSITY = {
    **_CLUSTERER,
    "_metric": "metric",
    "outlier_scores_": "outlier_scores",
    "n_clusters_": "n_clusters",
}
# By estimator, the field of format 2 for each fitted attribute of format 1.
_FITTED = {
    "KMeans": _CENTRES,
    "MiniBatchKMeans": {
        **_CENTRES,
        "_mass": "mass",
        "_trust": "trust",
        "_lengths": "lengths",
        "n_steps_": "n_steps",
    },
    "KMedoids": {
        **_CLUSTERER,
        "_metric": "metric",
        "_values": "medoid_rows",
        "_medoids": "medoid_places",
        "medoid_indices_": "medoid_indices",
        "cluster_centers_": "centres",
        "inertia_": "inertia",
        "method_": "method",
        "n_iter_": "n_iter",
    },
    "GaussianMixture": {
        **_CLUSTERER,
        "weights_": "weights",
        "means_": "means",
        "covariances_": "covariances",
        "precisions_": "precisions",
        "precisions_cholesky_": "precisions_cholesky",
        "_kind": "covariance_type",
        "_weights": "exact_weights",
        "_means": "exact_means",
        "_covariances": "exact_covariances",
        "_roots": "exact_precisions_cholesky",
        "converged_": "converged",
        "n_iter_": "n_iter",
        "lower_bound_": "lower_bound",
        "lower_bounds_": "lower_bounds",
    },
    "DBSCAN": {
        **_DENSITY,
        "_eps": "eps",
        "core_sample_indices_": "core_indices",
        "components_": "core_rows",
        "_encoded": "encoded_core_rows",
    },
    "HDBSCAN": {
        **_DENSITY,
        "_rows": "rows",
        "_cells": "cells",
        "_min_samples": "min_samples",
        "_alpha": "alpha",
        "_ceilings": "ceilings",
        "_floors": "floors",
        "_centres": "stored_centres",
        "core_distances_": "core_distances",
        "linkage_matrix_": "linkage_matrix",
        "probabilities_": "probabilities",
        "centroids_": "centroids",
        "medoids_": "medoids",
    },
    "AgglomerativeClustering": _HIERARCHY,
    "DivisiveClustering": {
        **_HIERARCHY,
        "_by_means": "by_means",
        "_forks": "forks",
        "_means": "means",
        "divisive_coefficient_": "divisive_coefficient",
    },
    "TableEncoder": {
        **_FEATURES,
        "schema_": "schema",
        "_codecs": "codecs",
        "n_missing_": "n_missing",
        "fill_values_": "fill_values",
    },
    "Gower": {},
}
_LEARNT = {
    "gower": "GowerState",
    "minkowski": "Scaling",
    "seuclidean": "Scaling",
    "mahalanobis": "Whitening",
    "haversine": "Sphere",
    "geo": "Sphere",
}


def migrated(name: str, fields: Fields) -> Any:
    """Today's object for one of format 1, whose `fields` have been migrated already."""
    if name in _FITTED:
        return _estimator(name, fields)
    if name == "Metric":
        fields["state"] = _learnt(fields["name"], fields["state"])
    elif name == "Pipeline":
        fields["preparation"] = _preparation(fields.pop("steps"))
    return record_from(name, fields)


def _estimator(name: str, attributes: Fields) -> Any:
    fitted = None
    if not _FITTED[name].keys().isdisjoint(attributes):
        fitted = {field: attributes.pop(old, None) for old, field in _FITTED[name].items()}
    known = required_by_field(class_named(name))
    parameters = {key: value for key, value in attributes.items() if key in known}
    extras = {key: value for key, value in attributes.items() if key not in known}
    return estimator_from(name, EstimatorParts(parameters=parameters, fitted=fitted, extras=extras))


def _learnt(metric: str, state: Fields) -> Any:
    if metric not in _LEARNT:
        if state:
            raise FieldError(f"the metric {metric!r} learns nothing")
        return None
    if state.keys() == {"p"}:  # Minkowski without weights
        state = {**state, "centre": None, "factors": None}
    return record_from(_LEARNT[metric], state)


def _preparation(steps: Fields) -> Any:
    vocabulary = steps.get("vocabulary")  # absent from models of tables
    parts = {
        "options": record_from("ReadOptions", steps["options"]),
        "schema": _schema(steps["schema"]),
        "encoder": steps["encoder"] and _encoder(steps["encoder"]),
        "vocabulary": vocabulary and record_from("Vocabulary", vocabulary),
    }
    return record_from("Preparation", steps | parts)


def _schema(state: Fields) -> Any:
    types = tuple(
        record_from("ColumnType", {"name": name, "kind": class_named("Kind")(kind), "levels": tuple(levels)})
        for name, kind, levels in state["types"]
    )
    return record_from("Schema", {"types": types, "named": state["named"]})


def _encoder(state: Fields) -> Any:
    """Within a pipeline, an encoder was held without what follows from its schema and codecs."""
    names = [name for name, _, _ in state["schema"]["types"]]
    codecs = dict(zip(names, state["codecs"], strict=True))
    fitted = {
        "n_features": len(names),
        "feature_names": np.array(names, object) if state["schema"]["named"] else None,
        "schema": _schema(state["schema"]),
        "codecs": [
            record_from("OneHotColumn" if "shares" in codec else "ScaledColumn", codec)
            for codec in state["codecs"]
        ],
        "n_missing": state["n_missing"],
        "fill_values": {name: codec["fill"] for name, codec in codecs.items() if "fill" in codec},
    }
    parameters = {"scale": state["scale"], "weights": dict(state["weights"]) if state["weights"] else None}
    return estimator_from("TableEncoder", EstimatorParts(parameters=parameters, fitted=fitted, extras={}))
