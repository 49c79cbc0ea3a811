import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import numpy as np
import pytest

pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")

import gpuclust  # noqa: E402
from gpuclust import scan_parquet  # noqa: E402
from gpuclust.data.sources.parquet_files import ParquetTable  # noqa: E402


def write(path, columns, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, **options)
    return path


def lists(rows):
    return pa.FixedSizeListArray.from_arrays(pa.array(rows.ravel()), rows.shape[1])


def whole(scan):
    return scan.read(0, len(scan))


@pytest.mark.parametrize("group", [97, 10**6])
@pytest.mark.parametrize("embedded", [False, True])
def test_any_chunks_in_any_order_are_the_files_rows(tmp_path, group, embedded):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((9000, 40), np.float32)
    for at, part in zip((1, 2, 3, 10), np.split(X, [5000, 5000, 5001]), strict=True):
        columns = {f"c{j}": column for j, column in enumerate(part.T)}
        columns = {"a": part[:, 0], "v": lists(part[:, 1:-1]), "z": part[:, -1]} if embedded else columns
        write(tmp_path / f"part.{at}.parquet", columns, row_group_size=group)
    scan = scan_parquet(tmp_path)
    assert (scan.shape, scan.dtype) == (X.shape, np.float32)
    onward = [(at, at + 700) for at in range(0, 9000, 700)] + [(at, at + 500) for at in range(0, 9000, 700)]
    for start, stop in [*onward, (7, 7), *np.sort(rng.integers(0, 9001, (8, 2))).tolist()]:
        rows = scan.read(start, stop)
        assert rows.flags.c_contiguous and rows.dtype == np.float32
        np.testing.assert_array_equal(rows, X[start:stop])
    some = rng.integers(0, 9000, 50)
    np.testing.assert_array_equal(scan.take(some), X[some])


def test_a_pass_over_a_file_decodes_it_once(tmp_path, monkeypatch):
    X = np.arange(6000.0).reshape(-1, 3)
    scan, opened = scan_parquet(write(tmp_path / "v.parquet", {"v": lists(X)})), []
    batches = ParquetTable.batches
    monkeypatch.setattr(ParquetTable, "batches", lambda *given: opened.append(given[2]) or batches(*given))
    np.testing.assert_array_equal(np.vstack([scan.read(at, at + 100) for at in range(0, 2000, 100)]), X)
    assert opened == [0]


def test_types_and_nulls(tmp_path):
    columns = {
        "f": pa.array([1.5, None, 3], pa.float32()),
        "h": np.array([1, 2, 0.5], np.float16),
        "b": [True, False, None],
        "i": [2**40 + 1, None, -1],
        "d": [Decimal("1.25"), Decimal("2.50"), None],
        "v": [None, [1, None], []],
    }
    path, nan = write(tmp_path / "t.parquet", columns), np.nan
    scan = scan_parquet(path)
    assert scan.columns == ["f", "h", "b", "i", "d", "v[0]", "v[1]"] and scan.dtype == np.float64
    expected = [[1.5, 1, 1, 2**40 + 1, 1.25, nan, nan], [nan, 2, 0, nan, 2.5, 1, nan]]
    np.testing.assert_array_equal(whole(scan), [*expected, [3, 0.5, nan, -1, nan, nan, nan]])
    narrow = scan_parquet(str(path), ["b", "f"])
    assert narrow.dtype == np.float32
    np.testing.assert_array_equal(whole(narrow), [[1, 1.5], [0, nan], [nan, 3]])


def test_files_are_matched_by_name_and_folders_are_columns(tmp_path):
    first = write(tmp_path / "year=2023" / "a.parquet", {"a": [1], "b": [2.5]})
    second = write(tmp_path / "year=2024" / "a[1]'.parquet", {"B": [4], "c": [5.0], "a": [3.5]})
    (tmp_path / "_SUCCESS").touch()
    scan = scan_parquet(tmp_path, ["a", "b", "c", "year"])
    np.testing.assert_array_equal(whole(scan), [[1, 2.5, np.nan, 2023], [3.5, 4, 5, 2024]])
    assert whole(scan_parquet([second, first, second], "a")).tolist() == [[3.5], [1], [3.5]]


def test_awkward_column_names(tmp_path):
    columns = {"file_row_number": [9, 8, 7], 'a"; --': [1, 2, 3], "c0": [4, 5, 6]}
    scan = scan_parquet(write(tmp_path / "t.parquet", columns))
    assert scan.columns == list(columns) and scan.read(1, 3).tolist() == [[8, 2, 5], [7, 3, 6]]


def test_refusals_name_the_cause(tmp_path):
    path = write(tmp_path / "t.parquet", {"x": [1.0], "city": ["Oslo"], "s": [{"a": 1}], "e": [[0.0][:0]]})
    (tmp_path / "bad.parquet").write_text("x\n1\n")
    (tmp_path / "none").mkdir()
    for paths, columns, message in [
        (path, None, r"not numbers: 'city' \(string\), 's'.*columns=\["),
        (path, ["y"], "no column 'y'"),
        (path, ["x", "x"], "none twice"),
        (path, [], "at least one"),
        (path, ["e"], "'e'"),
        ([], None, "empty"),
        (tmp_path / "bad.parquet", None, "bad.parquet cannot be read"),
        (tmp_path / "none", None, "no Parquet files"),
        (write(tmp_path / "0.parquet", {"x": np.zeros(0)}), None, "no rows"),
    ]:
        with pytest.raises(ValueError, match=message):
            scan_parquet(paths, columns)
    with pytest.raises(FileNotFoundError):
        scan_parquet(tmp_path / "absent.parquet")


def test_an_uneven_list_far_into_the_file_is_refused_each_time(tmp_path):
    scan = scan_parquet(write(tmp_path / "v.parquet", {"v": [[1.0, 2.0]] * 700_000 + [[1.0, 2.0, 3.0]]}))
    for _ in range(2):
        with pytest.raises(ValueError, match="Column 'v' holds lists of 2 values and of 3"):
            whole(scan)


def test_a_file_that_shrinks_is_refused(tmp_path):
    scan = scan_parquet(write(tmp_path / "t.parquet", {"x": np.arange(100.0)}))
    write(tmp_path / "t.parquet", {"x": np.arange(10.0)})
    with pytest.raises(ValueError, match="fewer rows"):
        whole(scan)


def test_pickles_small_in_mid_read_and_serves_threads(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X = np.arange(40_000.0).reshape(-1, 2)
    scan = scan_parquet(write(tmp_path / "v.parquet", {"v": lists(X)}).name)
    scan.read(0, 10)
    monkeypatch.chdir("/")
    saved = pickle.dumps(scan)
    assert len(saved) < 1500
    copy = pickle.loads(saved)
    with ThreadPoolExecutor(3) as pool:
        parts = list(pool.map(lambda at: copy.read(at, at + 2000), range(0, len(X), 2000)))
    np.testing.assert_array_equal(np.vstack(parts), X)


def test_needs_no_pandas_and_exits_in_mid_read(tmp_path):
    path = write(tmp_path / "t.parquet", {"x": np.arange(3e6)})
    code = (
        "import sys; sys.modules.update(pandas=None); import gpuclust; "
        "scan = gpuclust.scan_parquet(sys.argv[1]); print(scan.read(5, 7).tolist())"
    )
    done = subprocess.run([sys.executable, "-c", code, path], capture_output=True, text=True, check=True)
    assert done.stdout == "[[5.0], [6.0]]\n"


def test_an_estimator_takes_the_path_and_names_a_null(tmp_path):
    X = np.random.default_rng(0).standard_normal((500, 2)) + np.arange(500)[:, None] % 2 * 9
    path = write(tmp_path / "t.parquet", {"a": X[:, 0], "b": X[:, 1]})
    model = gpuclust.KMeans(2, init=X[:2], device="cpu", memory_limit="4kB")
    assert model.fit(path).labels_.tolist() == [0, 1] * 250
    write(path, {"a": X[:, 0], "b": [*X[:-1, 1], None]})
    with pytest.raises(ValueError, match="NaN at row 499, column 'b'"):
        model.fit(path)
