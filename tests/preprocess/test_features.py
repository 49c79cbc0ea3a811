import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpuclust

pytest.importorskip("pyarrow")

from gpuclust import pairwise_distances
from gpuclust.io.formats import open_file
from gpuclust.io.options import ReadOptions, Selection
from gpuclust.io.reading import read_file
from gpuclust.preprocess.preparing import prepare
from gpuclust.workflow.fitting import numbers_by_size


def read(path, **options):
    return read_file(open_file(path, ReadOptions(**options)), ReadOptions(**options))


def features_of(file, selection, form="matrix"):
    return prepare(file, selection, form).sample


def applied(steps, path):
    options = steps.options_for(path)
    (chunk,) = steps.read(open_file(path, options), options, 10**9).chunks()
    return steps.apply(chunk)


@pytest.fixture
def source(tmp_path):
    rows = [
        f"{i},{i * 7},u{i},1,01/{i + 1:02}/2020,said {i} things to us,{i % 5},{'ab'[i % 2]}"
        for i in range(24)
    ]
    (tmp_path / "t.csv").write_text("\n".join([",CustomerID,who,one,day,remark,x,plan", *rows]))
    return read(tmp_path / "t.csv")


def test_useless_columns_are_left_out_with_the_reason(source):
    features = features_of(source, Selection())
    assert prepare(source, Selection()).left_out == {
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
    assert features.rows.var(axis=0).sum() == pytest.approx(2)


def test_named_columns_are_used_whatever_they_look_like(source):
    features = features_of(source, Selection(columns=["customerid"], scale="none"))
    assert features.rows[:3].tolist() == [[0], [7], [14]]
    with pytest.raises(ValueError, match="'day' holds dates"):
        features_of(source, Selection(columns=["day"]))


def test_an_array_is_not_scaled(tmp_path):
    np.save(tmp_path / "t.npy", np.float32([[1, 5], [3, 5]]))
    source = read(tmp_path / "t.npy")
    assert_array_equal(features_of(source, Selection()).rows, source.array)
    scaled = features_of(source, Selection(scale="standard")).rows
    assert (scaled.dtype, scaled.tolist()) == (np.float32, [[-1, 0], [1, 0]])


def test_clusters_are_numbers_by_size_then_first_row():
    labels = np.array([5, -1, 0, 2, 2])
    numbers, sizes = numbers_by_size(labels)
    assert (numbers[labels].tolist(), sizes) == ([1, -1, 2, 0, 0], [2, 1, 1])


def source_of(path, text, **options):
    path.write_text(text)
    return read(path, **options)


def test_weights_logs_and_ranks_reach_the_matrix_and_gower(tmp_path):
    source = source_of(tmp_path / "t.csv", "x,size\n1,l\n3,S\n7,l\n3,S\n")
    selection = Selection(scale="minmax", ordinal={"SIZE": ["s", "m", "l"]}, weights={"x": 4}, log=["x"])
    assert_allclose(features_of(source, selection).rows, [[0, 1], [1, 0], [2, 1], [1, 0]])
    features = features_of(source, selection, "either")
    distances = pairwise_distances(features.rows, metric=features.gower, device="cpu")
    assert_allclose(distances[0], [0, 0.6, 0.8, 0.6])
    assert features_of(source, Selection(columns=["x"]), "either").gower is None


@pytest.mark.parametrize("form", ["matrix", "gower"])
def test_saved_steps_apply_to_another_file_by_name(tmp_path, form):
    text = (
        "x,zip,paid,region,n\n1,02139,true,NA,1\n30,94110,false,EU,2\n999,94110,true,EU,3\n5,02139,true,NA,\n"
    )
    source = source_of(tmp_path / "a.csv", text, na=["x=999"])
    features = features_of(source, Selection(log=["x"], weights={"zip": 2}), form)
    gpuclust.save(features.preparation, tmp_path / "m")
    steps = gpuclust.load(tmp_path / "m")
    (tmp_path / "b.csv").write_text(
        "Region;more;N;PAID;zip;x\neu;NA;3;TRUE;94110;999\nNA;1;;;;\nAsia;1;;;;\n;1;;;;\n"
    )
    later = applied(steps, tmp_path / "b.csv")
    assert later.observed.tolist() == [True, True, True, False] and list(later.unseen.values()) == [{"Asia"}]
    if form == "matrix":
        assert_array_equal(later.rows[0], features.rows[2])
    else:
        assert_array_equal(
            [c.values[0] for c in later.rows.typed], [c.values[2] for c in features.rows.typed]
        )
    with pytest.raises(ValueError, match="lacks columns that the model needs: 'zip'"):
        applied(steps, source_of(tmp_path / "c.csv", "x,paid,region,n\n1,true,EU,2\n").raw.path)


def test_an_array_of_another_width_is_refused(tmp_path):
    for name, width in (("a", 2), ("b", 3)):
        np.save(tmp_path / name, np.eye(width))
    steps = features_of(read(tmp_path / "a.npy"), Selection()).preparation
    assert_array_equal(applied(steps, tmp_path / "a.npy").rows, np.eye(2))
    with pytest.raises(ValueError, match="have 3 values; the model needs 2"):
        applied(steps, tmp_path / "b.npy")
