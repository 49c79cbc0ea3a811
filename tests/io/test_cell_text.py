import datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gpuclust
from gpuclust.io.cell_text import as_text

NOON = datetime.datetime(2024, 1, 30, 12)
LATER = NOON + datetime.timedelta(seconds=10.5)


@pytest.mark.parametrize(
    ("values", "kind", "texts"),
    [
        (
            [1.0, -0.0, np.nan, -np.inf, 12345678901.0],
            pa.float64(),
            ["1.0", "-0.0", None, "-inf", "12345678901.0"],
        ),
        ([0.1, 1e-4, 1e-5, 1e10, 3.0], pa.float32(), ["0.1", "0.0001", "1e-05", "10000000000.0", "3.0"]),
        ([np.float16(2), np.float16(0.5)], pa.float16(), ["2.0", "0.5"]),
        ([Decimal(0), Decimal("-1e-8")], pa.decimal128(20, 8), ["0.00000000", "-0.00000001"]),
        ([NOON, LATER], pa.timestamp("ns"), ["2024-01-30 12:00:00", "2024-01-30 12:00:10.5"]),
        ([NOON], pa.timestamp("s"), ["2024-01-30 12:00:00"]),
        ([NOON], pa.timestamp("us", "Europe/Paris"), ["2024-01-30 12:00:00+00"]),
        ([NOON.time(), LATER.time()], pa.time64("us"), ["12:00:00", "12:00:10.5"]),
        ([[1.0, 2.5], [], [None]], pa.large_list(pa.float32()), ["[1.0, 2.5]", "[]", "[null]"]),
        ([[1, 2]], pa.list_(pa.int8(), 2), ["[1, 2]"]),
    ],
    ids=str,
)
def test_a_cell_has_one_text_whatever_is_beside_it(values, kind, texts):
    cells = pa.array([None, *values], kind)
    assert as_text(cells).to_pylist() == [None, *texts]
    assert [as_text(cells.slice(at, 1))[0].as_py() for at in range(len(cells))] == [None, *texts]


def test_floats_of_any_size_are_written_as_python_prints_them():
    rng = np.random.default_rng(0)
    values = rng.normal(size=2000) * 10.0 ** rng.integers(-20, 20, 2000)
    values = np.concatenate([values, values.round(), 10.0 ** np.arange(-20, 20)])
    assert as_text(pa.array(values)).to_pylist() == [repr(value) for value in values.tolist()]


def test_a_time_is_one_level_in_every_chunk(tmp_path, monkeypatch):
    monkeypatch.setattr("gpuclust.io.formats.MOST_CHUNK_ROWS", 2)
    pq.write_table(pa.table({"wave": [NOON, NOON, NOON, LATER]}), tmp_path / "t.parquet")
    column = gpuclust.read_table(tmp_path / "t.parquet", categorical=["wave"])["wave"]
    assert column.values.tolist() == [0, 0, 0, 1]


def test_a_code_for_missing_matches_its_float(tmp_path):
    pq.write_table(pa.table({"plan": [1.0, 99.0, 2.0]}), tmp_path / "t.parquet")
    column = gpuclust.read_table(tmp_path / "t.parquet", categorical=["plan"], na=["plan=99"])["plan"]
    assert column.levels == ("1.0", "2.0")
