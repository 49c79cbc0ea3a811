import numpy as np
import pytest

pytest.importorskip("duckdb")

from gpuclust.table.features import Selection, prepare
from gpuclust.table.job import numbered_by_size
from gpuclust.table.reading import ReadOptions, read_source


@pytest.fixture
def source(tmp_path):
    rows = [
        f"{i},{i * 7},u{i},1,01/{i + 1:02}/2020,said {i} things to us,{i % 5},{'ab'[i % 2]}"
        for i in range(24)
    ]
    (tmp_path / "t.csv").write_text("\n".join([",CustomerID,who,one,day,remark,x,plan", *rows]))
    return read_source(tmp_path / "t.csv", ReadOptions())


def test_useless_columns_are_left_out_with_the_reason(source):
    features = prepare(source, Selection())
    assert features.left_out == {
        "x0": "identifier",
        "CustomerID": "identifier",
        "who": "identifier",
        "one": "constant",
        "day": "dates or times",
        "remark": "free text",
    }
    assert [(column.name, column.kind) for column in features.table.typed] == [
        ("x", "numeric"),
        ("plan", "nominal"),
    ]
    assert features.matrix.var(axis=0).sum() == pytest.approx(2)


def test_named_columns_are_used_whatever_they_look_like(source):
    features = prepare(source, Selection(columns=["customerid"], scale="none"))
    assert features.matrix[:3].tolist() == [[0], [7], [14]]
    with pytest.raises(ValueError, match="'day' holds dates"):
        prepare(source, Selection(columns=["day"]))


def test_an_array_is_neither_scaled_nor_copied(tmp_path):
    np.save(tmp_path / "t.npy", np.float32([[1, 5], [3, 5]]))
    source = read_source(tmp_path / "t.npy", ReadOptions())
    assert np.shares_memory(prepare(source, Selection()).matrix, source.array)
    scaled = prepare(source, Selection(scale="standard")).matrix
    assert (scaled.dtype, scaled.tolist()) == (np.float32, [[-1, 0], [1, 0]])


def test_clusters_are_numbered_by_size_then_first_row():
    labels, sizes = numbered_by_size(np.array([5, -1, 0, 2, 2]))
    assert (labels.tolist(), sizes) == ([1, -1, 2, 0, 0], [2, 1, 1])
