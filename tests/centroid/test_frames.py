"""Data frames in and out."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.centroid.support import assert_same_bits, blobs, fit

X = blobs(60, 2, 3)
COLUMNS = {"age": X[:, 0], "income": X[:, 1]}


@pytest.fixture(params=["pandas", "polars", "pyarrow"])
def frame(request):
    library = pytest.importorskip(request.param)
    return library.table if request.param == "pyarrow" else library.DataFrame


def test_a_frame_fits_like_its_values_and_leaves_its_names(frame):
    model = fit("cpu", frame(COLUMNS), 3)
    assert_same_bits(model, fit("cpu", X, 3))
    assert model.feature_names_in_.tolist() == ["age", "income"]
    assert_array_equal(model.predict(frame(COLUMNS)), model.labels_)
    assert not hasattr(model.fit(X), "feature_names_in_")


def test_a_float32_frame_stays_float32(frame):
    columns = {name: values.astype(np.float32) for name, values in COLUMNS.items()}
    assert fit("cpu", frame(columns), 3).cluster_centers_.dtype == np.float32


def test_columns_of_mixed_types_lose_no_digit(frame):
    columns = {"id": np.array([2**30, 2**30 + 1], np.int32), "x": np.ones(2, np.float32), "on": [True, False]}
    assert fit("cpu", frame(columns), 1).cluster_centers_.tolist() == [[2**30 + 0.5, 1, 0.5]]


def test_a_column_can_be_the_weights(frame):
    table = frame({"w": np.arange(60) % 4, "chosen": np.arange(60) % 4 > 0})
    for name in ("w", "chosen"):
        assert_same_bits(fit("cpu", X, 3, table[name]), fit("cpu", X, 3, np.asarray(table[name])))


def test_reordered_columns_are_refused_in_predict(frame):
    with pytest.raises(ValueError, match="same order"):
        fit("cpu", frame(COLUMNS), 3).predict(frame(dict(reversed(COLUMNS.items()))))


@pytest.mark.parametrize("values", [[1.5, None, 3.0], [1, None, 3], [True, None, False]])
def test_a_missing_cell_is_named_by_row_and_column_name(frame, values):
    with pytest.raises(ValueError, match="NaN at row 1, column 'income'"):
        fit("cpu", frame({"age": [1, 2, 3], "income": values}), 2)


@pytest.mark.parametrize("dtype", ["Int64", "Float32", "boolean", "object"])
def test_a_pandas_na_is_named_by_row_and_column_name(dtype):
    pandas = pytest.importorskip("pandas")
    table = pandas.DataFrame({"age": [1, 2, 3], "income": pandas.Series([1, pandas.NA, 0], dtype=dtype)})
    with pytest.raises(ValueError, match="NaN at row 1, column 'income'"):
        fit("cpu", table, 2)


def test_a_text_column_is_named(frame):
    with pytest.raises(ValueError, match="Column 'plan'"):
        fit("cpu", frame({"age": [1, 2], "plan": ["a", "b"]}), 2)


def test_text_among_numbers_is_named_by_column():
    pandas = pytest.importorskip("pandas")
    with pytest.raises(ValueError, match="Column 'income'"):
        fit("cpu", pandas.DataFrame({"age": [1, 2], "income": [5, "unknown"]}), 2)


def test_unnamed_pandas_columns_work():
    pandas = pytest.importorskip("pandas")
    assert_same_bits(fit("cpu", pandas.DataFrame(X), 3), fit("cpu", X, 3))


@pytest.mark.parametrize("name", ["pandas", "polars"])
def test_set_output_gives_a_frame_with_a_column_for_each_centre(name):
    library = pytest.importorskip(name)
    table = library.DataFrame(COLUMNS)
    model = fit("cpu", table, 2).set_output(transform=name)
    for distances in (model.transform(table), model.fit_transform(table)):
        assert isinstance(distances, library.DataFrame)
        assert list(distances.columns) == ["kmeans0", "kmeans1"]
