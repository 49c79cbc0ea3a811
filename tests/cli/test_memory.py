"""Memory decides where rows are kept, and never which clusters they get."""

import gzip
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("typer")
csv = pytest.importorskip("pyarrow.csv")

from gpuclust.centroid.medoids import samples  # noqa: E402
from gpuclust.io.store import ChunkStore  # noqa: E402
from gpuclust.preprocess.sampling import sample_size  # noqa: E402
from tests.cli.batches import N, pa, pq, refusal, summary, write  # noqa: E402

pytestmark = pytest.mark.usefixtures("short_chunks")


def structureless(name, gaps):
    """Small skewed values with no groups, on which the least difference moves the clusters."""
    rng = np.random.default_rng(0)
    cells = rng.lognormal(-5, 1, (5, N))
    cells[rng.random(cells.shape) < gaps] = np.nan
    table = pa.table({f"x{at}": pa.array(values, from_pandas=True) for at, values in enumerate(cells)})
    if name.endswith(".npy"):
        np.save(name, cells.T)
    elif name.endswith(".parquet"):
        pq.write_table(table, name, row_group_size=700)
    else:
        with (gzip.open if name.endswith(".gz") else open)(name, "wb") as file:
            csv.write_csv(table, file)
    return name


@pytest.mark.parametrize(
    ("name", "gaps", "options"),
    [
        ("t.parquet", 0.1, "-k 6"),
        ("t.csv", 0.1, "-k 6 --skip-rows 7,last"),
        ("t.csv.gz", 0.7, "-k 6"),
        ("t.npy", 0.1, "-k 6"),
        ("t.parquet", 0, "-k 6 --scale robust"),
        ("t.parquet", 0, "-k 6 --log all --metric cosine"),
        ("t.parquet", 0, "-k 6 --algorithm kmedoids"),
        ("t.csv", 0.1, "-k 6 --algorithm kmedoids"),
        ("t.parquet", 0, "-k 6 --algorithm kmedoids --metric gower"),
        ("t.csv", 0, "-k 4 --algorithm gmm"),
        ("t.npy", 0, "-k auto"),
    ],
)
def test_every_limit_gives_the_same_labels_and_summary(run, monkeypatch, name, gaps, options):
    monkeypatch.setattr(samples, "default_sample_size", lambda k: 100)
    monkeypatch.setattr(samples, "_MOST_ROWS", 400)
    arguments = ["cluster", structureless(name, gaps), *options.split(), "-o", "l.npy"]
    found = []
    for limit in ((), ("--memory-limit", "300kB"), ("--memory-limit", "40kB")):
        said = summary(run, *arguments, *limit)
        found.append([np.load("l.npy").tolist(), said["profile"], said["imputed"], said.get("choice")])
    assert found[0] == found[1] == found[2]


def test_the_sample_of_wide_rows_leaves_room_for_many_clusters(monkeypatch):
    monkeypatch.undo()
    assert sample_size(12_000, 1024) == 12_000


@pytest.mark.skipif(sys.platform == "win32", reason="an open file keeps its name there")
def test_spilled_rows_have_no_name_that_a_killed_run_could_leave(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    store = ChunkStore(allowance=100)
    arrays = [np.arange(6.0).reshape(3, 2), pa.array(["a", None]), np.empty(0), np.ones(50, np.float32)]
    for key, array in enumerate(arrays):
        store.put(key, array)
    assert store.spilled and not store.held_bytes and os.listdir(tmp_path) == []
    assert [store.get(key).tolist() for key in range(4)] == [array.tolist() for array in arrays]


@pytest.mark.parametrize("limit", [(), ("--memory-limit", "40kB")])
def test_columns_that_pass_through_parquet_keep_their_types_and_values(run, limit):
    pandas = pytest.importorskip("pandas")
    rows = np.arange(N)
    frame = pandas.DataFrame({"A": rows % 7 * 0.5, "a": rows % 5}, index=pandas.Index(rows * 3, name="key"))
    frame["size"] = pandas.Categorical.from_codes(rows % 3, ["S", "M", "L", "XL"], ordered=True)
    frame["when"] = pandas.to_datetime(rows, unit="h", utc=True).tz_convert("Asia/Tokyo")
    frame["lasting"] = pandas.to_timedelta(rows, unit="s")
    table = pa.Table.from_pandas(frame)
    table = table.append_column("long", pa.array([10**50 + row for row in range(N)], pa.decimal256(60, 2)))
    pq.write_table(table, "t.parquet", row_group_size=700)
    summary(run, "cluster", "t.parquet", "-k", 2, "--columns", "A", "-o", "o.parquet", *limit)
    assert (
        pq.read_table("o.parquet")
        .drop_columns(["cluster", "anomaly_score"])
        .equals(pq.read_table("t.parquet"))
    )
    pandas.testing.assert_frame_equal(pandas.read_parquet("o.parquet")[frame.columns], frame)


def test_a_very_wide_file_gets_its_clusters(run):
    rows = np.random.default_rng(0).normal(size=(20, 2500)) + np.arange(20)[:, None] % 2 * 9
    np.savetxt("t.csv", rows, "%.3f", ",")
    found = summary(run, "cluster", "t.csv", "-k", 2, "--no-header")
    assert (found["sizes"], len(found["columns"])) == ([10, 10], 2500)


def test_a_column_whose_name_looks_like_a_row_is_named_as_it_is(run):
    write("t.parquet", {"row 50": np.arange(20.0) % 7, "b": np.arange(20.0) % 3})
    summary(run, "cluster", "t.parquet", "-k", 2, "--save-model", "m")
    write("u.parquet", {"row 50": ["x", "y"], "b": [1.0, 2.0]})
    assert "Column 'row 50' was numeric at fit" in refusal(run, "predict", "m", "u.parquet", "-o", "l.npy")


@pytest.mark.parametrize("row", [10, 2900])
def test_an_estimators_refusal_names_the_files_row_and_column(run, row):
    cells = np.random.default_rng(0).random((N, 2))
    cells[row - 1, 1] = -1
    np.savetxt("t.csv", cells, "%.3f", ",", header="x,y", comments="")
    options = "-k 2 --algorithm kmedoids --metric kl --skip-rows 1,2,3"
    assert f"Data row {row}, column 'y'" in refusal(run, "cluster", "t.csv", *options.split())


def test_a_report_lists_a_far_row_that_is_neither_sampled_nor_extreme(run):
    pytest.importorskip("matplotlib")
    cells = np.random.default_rng(0).normal(size=(N, 2)) + np.arange(N)[:, None] % 2 * 40
    cells[2344] = 0, 30
    np.save("x.npy", cells)
    summary(run, "cluster", "x.npy", "-k", 2, "--report", "r.html")
    assert "2,345" in Path("r.html").read_text() or ">2345<" in Path("r.html").read_text()


def test_the_command_line_advises_flags(run):
    Path("t.csv").write_text("x,y\nmm,kg\n1,2\n3,4\n5,7\n")
    advice = (
        "x=mm if it means missing, --skip-rows 1 if this is a units row or a second row of names, "
        "or --ignore or --categorical x."
    )
    assert advice in refusal(run, "cluster", "t.csv")
