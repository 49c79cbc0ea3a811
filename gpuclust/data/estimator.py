"""Bookkeeping that every estimator shares."""

from typing import Any

import numpy as np

from gpuclust.backend.protocol import on_host
from gpuclust.data.arrays import as_array, holding_gpu


class HostPickleMixin:
    """Pickles hold only NumPy, so that they load without a GPU. It goes left of BaseEstimator."""

    def __getstate__(self) -> dict[str, Any]:
        state: Any = super().__getstate__()
        return {
            name: value if holding_gpu(value) is None else on_host(as_array(value))
            for name, value in state.items()
        }


def set_features(estimator: Any, count: int, names: list[str] | None) -> None:
    """scikit-learn's `n_features_in_` and `feature_names_in_`."""
    estimator.n_features_in_ = count
    vars(estimator).pop("feature_names_in_", None)
    if names is not None:
        estimator.feature_names_in_ = np.array(names, object)
