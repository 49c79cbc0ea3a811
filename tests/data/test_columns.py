import datetime

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpuclust.frames.columns import Kind, conform, read_columns

pd = pytest.importorskip("pandas")
pl = pytest.importorskip("polars")
pa = pytest.importorskip("pyarrow")

NAN = np.nan
CELLS = {
    "age": [20, None, 60],
    "plan": ["None", "NA", None],
    "paid": [True, None, False],
    "since": [datetime.date(1970, 1, 2), None, datetime.date(1970, 1, 1)],
}
SIZES, ORDER = ["large", "small", None], ["small", "medium", "large"]


def mixed_frame(library):
    ordered = pd.Categorical(SIZES, ORDER, ordered=True)
    if library == "pandas":
        return pd.DataFrame({**CELLS, "size": ordered})
    if library == "polars":
        return pl.DataFrame({**CELLS, "size": pl.Series(SIZES, dtype=pl.Enum(ORDER))})
    return pa.table({**CELLS, "size": pa.array(ordered)})


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
def test_every_library_gives_the_same_kinds_levels_and_values(library):
    table = read_columns(mixed_frame(library))
    assert [c.kind for c in table.typed] == ["numeric", "nominal", "binary", "date", "ordinal"]
    assert (table["plan"].levels, table["size"].levels) == (("NA", "None"), tuple(ORDER))
    expected = [[20, NAN, 60], [1, 0, NAN], [1, NAN, 0], [86400, NAN, 0], [2, 0, NAN]]
    assert_array_equal([c.values for c in table.typed], expected)


def test_new_rows_are_matched_by_name_and_coded_against_learnt_levels():
    schema = read_columns(pd.DataFrame({"a": ["p", "q"], "b": [1, 2]}), nominal=["b"]).schema
    new = conform(pl.DataFrame({"extra": [[1]] * 3, "b": [2.0, None, 7.0], "a": ["z", "q", "c"]}), schema)
    assert new.columns == ["a", "b"]
    assert_array_equal([c.values for c in new.typed], [[3, 1, 2], [1, NAN, 2]])


def test_ordinal_override_ranks_by_the_given_levels():
    table = read_columns(np.array([["large"], ["small"]]), ordinal={0: ORDER})
    assert (table.typed[0].kind, table.typed[0].values.tolist()) == (Kind.ORDINAL, [2, 0])
    assert_array_equal(conform([["huge"], ["medium"]], table.schema).typed[0].values, [NAN, 1])
    with pytest.raises(ValueError, match="holds 'huge' at row 1, column 'x0'"):
        read_columns([["large"], ["huge"]], ordinal={0: ORDER})


def test_booleans_may_come_back_as_zeros_and_ones():
    assert conform([[1], [0]], read_columns([[True]]).schema).typed[0].values.tolist() == [1, 0]


def test_long_integers_stay_distinct_as_levels():
    table = read_columns(np.array([[2**60], [2**60 + 1]]), nominal=[0])
    assert table.typed[0].values.tolist() == [0, 1]


def test_lists_keep_numbers_beside_text():
    table = read_columns([[1.5, "a"], [None, "b"]])
    assert_array_equal([c.values for c in table.typed], [[1.5, NAN], [0, 1]])


def test_mistakes_name_the_column():
    schema = read_columns(pd.DataFrame({"a": [1.0]})).schema
    with pytest.raises(ValueError, match=r"lacks columns .* 'a'"):
        conform(pd.DataFrame({"b": [1.0]}), schema)
    with pytest.raises(ValueError, match="'a' of X was numeric at fit, and is now nominal"):
        conform(pd.DataFrame({"a": ["one"]}), schema)
    with pytest.raises(ValueError, match="'a' of X holds numbers, but also the text 'two'"):
        read_columns(pd.DataFrame({"a": [1, "two"]}))
    with pytest.raises(ValueError, match="no column 'c'"):
        read_columns(pd.DataFrame({"a": [1]}), nominal=["c"])
