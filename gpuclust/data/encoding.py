"""Mixed tables as numbers, for the algorithms that take means."""

from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from gpuclust import parameters
from gpuclust.data.columns import Column, Kind, check_finite, conform, names_of, read_columns

SCALES = ("standard", "minmax", "robust")
MOST_LEVELS = 1000
MOST_ONE_HOT_CELLS = 2**30


class _Scaled(NamedTuple):
    """A column that stays one column: numbers, dates, booleans and ranks."""

    fill: float
    centre: float
    spread: float

    def names(self, name: str, levels: tuple[str, ...]) -> list[str]:
        return [name]

    def write(self, column: Column, out: np.ndarray) -> None:
        unknown = column.missing | (column.values > 1) if column.kind == Kind.BINARY else column.missing
        out[:, 0] = (np.where(unknown, self.fill, column.values) - self.centre) / self.spread


class _OneHot(NamedTuple):
    shares: np.ndarray
    weight: float

    def names(self, name: str, levels: tuple[str, ...]) -> list[str]:
        return [f"{name}_{level}" for level in levels]

    def write(self, column: Column, out: np.ndarray) -> None:
        (known,) = np.nonzero(column.values < len(self.shares))
        out[known, column.values[known].astype(np.intp)] = self.weight
        out[column.missing] = self.shares * self.weight


class TableEncoder(TransformerMixin, BaseEstimator):
    """Scales numbers, one-hot encodes categories and fills in missing values.

    It takes NumPy arrays, pandas, polars and pyarrow frames, and the result of `read_table`. Frames are
    matched to the fitted columns by name. Dates count as seconds, booleans as 0 and 1, and ordered categories
    as their rank. A missing number becomes the median, a missing category the share of each level, and a
    level unseen at fit all zeros.

    Parameters
    ----------
    scale : {"standard", "minmax", "robust"} or None, default="standard"
        Mean 0 and variance 1; range 0 to 1; median 0 and interquartile range 1; or the units as given.
        A category counts as one column: its one-hot columns have a total variance of 1 under "standard" and
        "robust", and otherwise put two different levels at distance 1.

    Attributes
    ----------
    n_missing_ : dict
        For each column, the number of values that were missing at fit.
    fill_values_ : dict
        For each column that is not one-hot encoded, what stands in for a missing value, before scaling.
    schema_ : Schema
        Each column's name, kind and levels.
    n_features_in_, feature_names_in_
        As in scikit-learn.
    """

    def __init__(self, scale: str | None = "standard") -> None:
        self.scale = scale

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn each column's kind, levels and scale. `y` is ignored."""
        if self.scale is not None:
            parameters.one_of("scale", self.scale, (*SCALES, None))
        table = check_finite(read_columns(X))
        _refuse_explosion(table.typed)
        self._codecs = [
            _one_hot(column, self.scale) if column.kind == Kind.NOMINAL else _scaled(column, self.scale)
            for column in table.typed
        ]
        self.schema_, self.n_features_in_ = table.schema, len(table.typed)
        self.n_missing_ = {column.name: int(column.missing.sum()) for column in table.typed}
        pairs = zip(table.columns, self._codecs, strict=True)
        self.fill_values_ = {name: codec.fill for name, codec in pairs if isinstance(codec, _Scaled)}
        if table.named:
            self.feature_names_in_ = np.array(table.columns, dtype=object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_
        return self

    def transform(self, X: Any) -> np.ndarray:
        """The encoded rows: float32 if every numeric column is, and otherwise float64."""
        check_is_fitted(self)
        if names_of(X) is None and len(getattr(X, "shape", ())) == 2:
            validate_data(self, np.empty((0, X.shape[1])), reset=False, skip_check_array=True)
        table = check_finite(conform(X, self.schema_))
        widths = [len(names) for names in self._names(table.columns)]
        out = np.zeros((len(table), sum(widths)), table.dtype)
        blocks = np.split(out, np.cumsum(widths)[:-1], axis=1)
        for column, codec, block in zip(table.typed, self._codecs, blocks, strict=True):
            codec.write(column, block)
        return out

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The output's column names. A one-hot column is called `column_level`."""
        check_is_fitted(self)
        fitted = [learnt.name for learnt in self.schema_.types]
        names = fitted if input_features is None else list(input_features)
        if self.schema_.named and names != fitted:
            raise ValueError("input_features is not equal to feature_names_in_.")
        if len(names) != len(fitted):
            raise ValueError(f"input_features should have length equal to {len(fitted)}, not {len(names)}.")
        return np.array([name for block in self._names(names) for name in block], dtype=object)

    def _names(self, names: list[str]) -> list[list[str]]:
        columns = zip(self._codecs, names, self.schema_.types, strict=True)
        return [codec.names(name, learnt.levels) for codec, name, learnt in columns]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _scaled(column: Column, scale: str | None) -> _Scaled:
    observed = column.values[~column.missing]
    if not len(observed):
        return _Scaled(0.0, 0.0, 1.0)
    median, low, span = float(np.median(observed)), observed.min(), np.ptp(observed)
    if scale is None:
        return _Scaled(median, 0.0, 1.0)
    if span == 0 or scale == "minmax":  # a constant is known by its range: its computed variance is not 0
        return _Scaled(median, low, span or 1.0)
    unit = (observed - low) / span  # whose squares neither overflow nor vanish
    if scale == "standard":
        return _Scaled(median, low + span * unit.mean(), span * unit.std())
    # A mostly constant column has no interquartile range, and must not keep its units for that.
    return _Scaled(median, median, np.ptp(np.percentile(observed, (25, 75))) or span * unit.std())


def _one_hot(column: Column, scale: str | None) -> _OneHot:
    counts = np.bincount(column.values[~column.missing].astype(np.intp), minlength=len(column.levels))
    shares = counts / max(counts.sum(), 1)
    variance = 1 - shares @ shares
    return _OneHot(shares, (variance if scale in ("standard", "robust") and variance > 0 else 2.0) ** -0.5)


def _refuse_explosion(columns: tuple[Column, ...]) -> None:
    nominal = [column for column in columns if column.kind == Kind.NOMINAL]
    if not nominal:
        return
    widest = max(nominal, key=lambda column: len(column.levels))
    n_rows, width = len(widest.stored), sum(len(column.levels) for column in nominal)
    if len(widest.levels) > MOST_LEVELS or n_rows * width > MOST_ONE_HOT_CELLS:
        raise ValueError(
            f"Column {widest.name!r} has {len(widest.levels):,} levels, so one-hot encoding would take "
            f"{n_rows:,} rows by {width:,} columns. The limits are {MOST_LEVELS:,} levels a column and "
            f"{MOST_ONE_HOT_CELLS:,} cells. Leave the column out, or group its rare levels."
        )
