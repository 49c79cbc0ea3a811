"""The one conversion from what users pass to what backends take."""

import os
import sys
from contextlib import AbstractContextManager, nullcontext
from itertools import count
from numbers import Number
from typing import Any, NoReturn

import numpy as np
import scipy.sparse
from sklearn.utils import check_array

from gpuclust.backend.families.statistics import STATISTICS
from gpuclust.backend.protocol import Array, Backend, on_host
from gpuclust.errors import CellError, Message, Parameter, ParameterError

LARGEST_VALUE = 1e120  # with LARGEST_WEIGHT, keeps every weighted sum of squares finite
LARGEST_WEIGHT = 1e30
SMALLEST_SCALE = 1e-120  # the least that the largest value, and the largest weight, may be
MOST_ROWS = 2**31 - 2**16
_CELLS_SEARCHED_AT_ONCE = 2**22
_DLPACK_GPUS = (2, 13)  # kDLCUDA and kDLCUDAManaged


def holding_gpu(X: Any) -> int | None:
    """The GPU whose memory holds X, or None."""
    if isinstance(X, np.ndarray) or not hasattr(X, "__dlpack_device__"):
        return None
    kind, index = X.__dlpack_device__()
    return int(index) if kind in _DLPACK_GPUS else None


def bytes_to_move(backend: Backend, values: Array) -> int:
    """The memory that `values` will newly take on the backend's side: none if they are there already."""
    is_on_host = holding_gpu(values) is None
    return 0 if is_on_host == (backend.name == "cpu") else int(values.nbytes)


def ways_to_fit(backend: Backend) -> str:
    """Advice for rows that are too large for the device."""
    if backend.name == "cpu":
        return "Use fewer rows or float32."
    return Message("Use fewer rows or float32, or {cpu}.", cpu=Parameter("device", "cpu"))


def column_names(X: Any) -> list[str] | None:
    """The column names of a data frame."""
    if not hasattr(type(X), "columns"):
        return None
    import narwhals

    frame = narwhals.from_native(X, eager_only=True, pass_through=True)
    return [str(name) for name in frame.columns] if isinstance(frame, narwhals.DataFrame) else None


def _on_its_device(X: Any) -> AbstractContextManager[None]:
    """The context in which the GPU that holds X, if one does, is current."""
    if (gpu := holding_gpu(X)) is None:
        return nullcontext()
    from gpuclust.backend.cuda.context import made_current

    return made_current(gpu)


def as_floats(X: Any, name: str = "X", ndim: int = 2) -> Array:
    """X as a float32 or float64 array, on the host or the GPU where it was. Copies only to convert."""
    X = as_array(X, name)
    if X.ndim != ndim and X.size:
        shapes = {1: "(n_samples,)", 2: "(n_samples, n_features)", 3: "(n_problems, n_samples, n_features)"}
        hint = " Reshape your data: X.reshape(-1, 1) for one column, X.reshape(1, -1) for one row."
        raise ValueError(
            f"{name} must have shape {shapes[ndim]}, but it is a {X.ndim}D array of shape {X.shape}."
            + (hint if (X.ndim, ndim) == (1, 2) else "")
        )
    check_not_empty(X.shape, name, ndim)
    if X.shape[max(ndim - 2, 0)] > MOST_ROWS:
        raise ValueError(f"{name} has shape {X.shape}, and the limit is {MOST_ROWS:,} rows.")
    if X.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} has dtype {X.dtype}.")
    if X.dtype.kind in "mM":
        raise ValueError(f"{name} holds dates or durations ({X.dtype}). Convert them to numbers first.")
    try:
        with _on_its_device(X):  # CuPy converts on the current GPU
            converted = X.astype(float_dtype(X.dtype), order="C", copy=False)
    except (ValueError, OverflowError) as error:
        raise ValueError(f"{name} must hold numbers only: {error}") from None
    misaligned = isinstance(converted, np.ndarray) and not converted.flags.aligned
    return converted.copy() if misaligned else converted


def check_not_empty(shape: tuple[int, ...], name: str, ndim: int = 2) -> None:
    """Refuse an input without rows or columns, in scikit-learn's words."""
    if 0 in shape:
        lacking = "feature" if ndim > 1 and shape[-1] == 0 and shape[0] else "sample"
        raise ValueError(f"{name} is empty: 0 {lacking}(s) (shape={shape}) while a minimum of 1 is required.")


def float_dtype(dtype: np.dtype) -> np.dtype:
    """The dtype in which values of `dtype` are worked on."""
    is_narrow_float = dtype.kind not in "biuOSUT" and dtype.itemsize <= 4
    return np.dtype(np.float32 if is_narrow_float else np.float64)


def as_array(X: Any, name: str = "X") -> Array:
    """X as a NumPy or CuPy array, in its own dtype."""
    if isinstance(X, np.ma.MaskedArray):
        return np.ma.filled(X.astype(X.dtype if X.dtype.kind == "f" else np.float64), np.nan)
    if isinstance(X, np.ndarray):
        if X.ndim == 1 and X.dtype.kind == "O":
            _refuse_ragged(X, name)
        return np.asarray(X)
    if scipy.sparse.issparse(X) or type(X).__module__.startswith("cupyx.scipy.sparse"):
        raise TypeError(
            "Sparse input is not supported here, but only in KMeans, MiniBatchKMeans, "
            "KNeighborsTransformer, pairwise_distances and "
            f"the silhouette. Reduce {name} with scikit-learn's TruncatedSVD, or pass {name}.toarray()."
        )
    if isinstance(X, str | os.PathLike):
        raise TypeError(
            f"{name} is a path, and this method needs all rows in memory. Pass read_table({name})."
        )
    torch = sys.modules.get("torch")
    if torch and isinstance(X, torch.Tensor):
        X = X.detach().float() if X.dtype == torch.bfloat16 else X.detach()
    if holding_gpu(X) is not None:
        import cupy

        with _on_its_device(X):
            return X if isinstance(X, cupy.ndarray) else cupy.from_dlpack(X)
    if column_names(X) is not None:
        return _frame_values(X, name)
    try:
        return np.asarray(X)
    except ValueError:
        _refuse_ragged(X, name)
        raise


def _refuse_ragged(rows: Any, name: str) -> None:
    """Raise if the rows differ in length, naming the first that does."""
    lengths = [len(row) if hasattr(row, "__len__") and not isinstance(row, str) else 1 for row in rows]
    for i, length in enumerate(lengths):
        if length != lengths[0]:
            message = f"{name} is ragged: row {i} has {length} values, and row 0 has {lengths[0]}."
            raise ValueError(message) from None


def _frame_values(X: Any, name: str) -> np.ndarray:
    """A data frame of numbers as a host array. A column of any other type is refused by name."""
    import narwhals

    frame = narwhals.from_native(X, eager_only=True)
    schema = frame.schema
    for column, dtype in schema.items():
        if not (dtype.is_numeric() or dtype in (narwhals.Boolean, narwhals.Object, narwhals.Unknown)):
            raise CellError(
                None, str(column), f"holds {dtype} values, not numbers", "Drop or encode it.", array=name
            )
    if not frame.columns:
        return np.empty((len(frame), 0))
    if narwhals.Object in schema.dtypes():
        return np.column_stack([_column_values(column, name) for column in frame.iter_columns()])
    # scikit-learn sees the precision of pandas columns only.
    single = all(dtype == narwhals.Float32 for dtype in schema.dtypes())
    dtypes = np.float32 if single else (np.float64, np.float32)
    return check_array(X, dtype=dtypes, ensure_all_finite=False, ensure_min_samples=0)


def _column_values(column: Any, name: str) -> np.ndarray:
    """A narwhals series that may hold any objects as float64, with NaN for every kind of missing value."""
    try:
        return np.where(column.is_null().to_numpy(), np.nan, column.to_numpy()).astype(np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise CellError(None, str(column.name), f"must hold numbers only: {error}", array=name) from None


def checked_magnitudes(
    backend: Backend, values: Array, name: str, columns: list[str] | None = None, first_row: int = 0
) -> np.ndarray:
    """`backend.magnitudes`, after refusing a cell that is not finite or is too large, by row and column."""
    magnitudes = backend.primitives(STATISTICS).magnitudes(values)
    if magnitudes[:, 0].max() <= LARGEST_VALUE:
        return magnitudes
    s = int(np.argmax(magnitudes[:, 0] > LARGEST_VALUE))
    limit = min(LARGEST_VALUE, float(np.finfo(values.dtype).max))
    step = _CELLS_SEARCHED_AT_ONCE // values.shape[2] + 1
    start = next(at for at in count(0, step) if not (abs(values[s, at : at + step]) <= limit).all())
    first_bad = int(backend.xp.argmin(abs(values[s, start : start + step]) <= limit))
    row, column = divmod(first_bad, values.shape[2])
    value = float(values[s, start + row, column])
    refuse_cell(
        name,
        value,
        row=first_row + start + row,
        column=columns[column] if columns else column,
        problem=s if len(values) > 1 else None,
    )


def refuse_cell(name: str, value: float, row: int, column: str | int, problem: int | None = None) -> NoReturn:
    """Raise the error for a cell of the array `name` that is not finite or is too large."""
    if np.isfinite(value):
        cause = f"holds {value:g}"
        advice = f"The limit is {LARGEST_VALUE:g}. Rescale or drop it."
    else:
        cause = "contains NaN" if np.isnan(value) else "contains infinity"
        advice = "Drop or fill it."
    raise CellError(row, column, cause, advice, array=name, problem=problem)


def check_scale(largest: float, name: str = "X") -> None:
    """Refuse values whose squares would all vanish."""
    if 0 < largest < SMALLEST_SCALE:
        raise ValueError(
            f"The largest value of {name} is {largest:g}, and below {SMALLEST_SCALE:g} values are too small "
            f"to square. Rescale {name}."
        )


def as_weights(backend: Backend, weights: Any, shape: tuple[int, ...]) -> Array | None:
    """`sample_weight` as (s, n) float64 on the device, for rows laid out in `shape`: (n,) or (s, n)."""
    if weights is None:
        return None
    weights = as_floats(
        np.full(shape, weights) if isinstance(weights, Number) else weights, "sample_weight", len(shape)
    )
    if weights.shape != shape:
        raise ParameterError(
            "sample_weight",
            "{sample_weight} has shape {found}, and the rows need {shape}.",
            found=weights.shape,
            shape=shape,
        )
    weights = backend.to_device(weights).astype(np.float64, copy=False).reshape(-1, shape[-1])
    check_heaviest(heaviest(backend, weights))
    return weights


def heaviest(backend: Backend, weights: Array, first_row: int = 0) -> float:
    """The least of the sets' largest weights, after refusing a weight that is out of range."""
    valid = (weights >= 0) & (weights <= LARGEST_WEIGHT)
    if not valid.all():
        at = int(backend.xp.argmin(valid))
        raise ParameterError(
            "sample_weight",
            "{sample_weight} must be from 0 to {most:g}, but row {row} has {weight:g}.",
            most=LARGEST_WEIGHT,
            row=first_row + at % weights.shape[-1],
            weight=float(weights.ravel()[at]),
        )
    return float(weights.max(axis=1).min())


def check_heaviest(weight: float) -> None:
    """Refuse weights whose largest is 0, or too small to compute with."""
    if weight == 0:
        raise ParameterError(
            "sample_weight", "{sample_weight} is zero for every row; at least one weight must be positive."
        )
    if weight < SMALLEST_SCALE:
        raise ParameterError(
            "sample_weight",
            "{sample_weight} is at most {weight:g}, and must reach {least:g}. Rescale it.",
            weight=weight,
            least=SMALLEST_SCALE,
        )


def deliver(array: Array, gpu: int | None) -> Array:
    """A result where the input was: NumPy for host input, CuPy on the same GPU for device input."""
    if gpu is None:
        return on_host(array)
    from gpuclust.backend.cuda.transfer import to_gpu

    return to_gpu(array, gpu)
