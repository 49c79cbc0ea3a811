"""Bookkeeping that every estimator shares."""

from typing import Any, ClassVar

import numpy as np
from sklearn.utils.validation import validate_data

from gpuclust.backend.protocol import on_host
from gpuclust.data.arrays import as_array, column_names, holding_gpu
from gpuclust.data.inputs import Input
from gpuclust.data.sources.recognition import is_dask
from gpuclust.data.state import FittedState


class HostPickleMixin:
    """Makes pickles hold only NumPy, so they load without a GPU or Dask. List it before BaseEstimator."""

    _record: ClassVar[type[FittedState]]

    def _takes_plain_rows(self) -> bool:
        """Whether a frame's or an array's values mean the same to the model as floats."""
        return True

    def __getstate__(self) -> dict[str, Any]:
        state: Any = super().__getstate__()
        return {
            name: on_host(as_array(value)) if is_dask(value) or holding_gpu(value) is not None else value
            for name, value in state.items()
        }


def set_features(estimator: Any, count: int, names: list[str] | None) -> None:
    """scikit-learn's `n_features_in_` and `feature_names_in_`."""
    estimator.n_features_in_ = count
    vars(estimator).pop("feature_names_in_", None)
    if names is not None:
        estimator.feature_names_in_ = np.array(names, object)


def match_features(estimator: Any, given: Input, reset: bool = False) -> None:
    """Compare the input's columns with the fitted ones, or with `reset` record them."""
    count = given.rows.shape[1]
    fitted = getattr(estimator, "feature_names_in_", None)
    is_frame = not is_dask(given.X) and column_names(given.X) is not None
    if given.columns is None or (is_frame and not _has_mixed_names(given.X)):
        shown = np.empty((0, count)) if given.columns is None else given.X
        validate_data(estimator, shown, reset=reset, skip_check_array=True)
    elif reset:
        set_features(estimator, count, given.columns)
    elif fitted is None:
        validate_data(estimator, np.empty((0, count)), reset=False, skip_check_array=True)
    elif given.columns != list(fitted):
        user = type(estimator).__name__
        raise ValueError(f"The columns of X are {given.columns}, but {user} is expecting {list(fitted)}.")


def _has_mixed_names(frame: Any) -> bool:
    """Whether some of the column names are text and some not, which scikit-learn refuses."""
    return len({type(name) is str for name in frame.columns}) > 1
