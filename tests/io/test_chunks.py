"""However a text file is cut into chunks, it gives the same table or the same refusal."""

import csv
import io

import numpy as np
import pytest

pytest.importorskip("pyarrow")

from gpuclust.frames.columns import Column, Kind
from gpuclust.frames.statistics import ColumnStatistics
from gpuclust.io import text_file

CELLS = {
    "number": ["1", "2.5", "-3e2", "", "NA", " 4 "],
    "money": ["$1,200.50", "$3", "($2.25)", ""],
    "word": ["a", "A ", 'say "b"', "c,\nd", "", "NA"],
    "day": ["2024-01-31", "2023-05-06 07:08", ""],
    "flag": ["true", "FALSE", ""],
}


def outcome(read, text):
    try:
        return [(c.name, c.kind, c.levels, c.stored.tobytes()) for c in read(text).typed]
    except ValueError as error:
        return str(error)


@pytest.mark.parametrize("seed", range(12))
def test_chunks_change_nothing(read, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    columns = {name: rng.choice(cells, 60).tolist() for name, cells in CELLS.items()}
    columns["late"] = [str(row % 4) for row in range(59)] + [["007", "0.5", "oops", "5"][seed % 4]]
    columns["sparse"] = [""] * 50 + rng.choice(["x", "y"], 10).tolist()
    text = io.StringIO()
    csv.writer(text, lineterminator=["\n", "\r\n"][seed % 2]).writerows(
        [columns, *zip(*columns.values(), strict=True)]
    )
    damaged = text.getvalue() + ["", "1,2\n", '1,"open\n'][seed % 3]
    whole = outcome(read, damaged)
    assert isinstance(whole, str) == (seed % 3 > 0 or seed % 4 == 2)
    monkeypatch.setattr(text_file, "BLOCK_SIZE", int(rng.integers(20, 400)))
    assert outcome(read, damaged) == whole


@pytest.mark.parametrize("unit", [1e-200, 1, 1e140])
def test_merged_statistics_are_those_of_all_rows(unit):
    rng = np.random.default_rng(0)
    values = np.where(rng.random(500) < 0.2, np.nan, 1e6 + rng.normal(size=500))
    values[:40] = np.nan
    total = ColumnStatistics()
    for start in range(0, 500, 30):
        chunk = Column("x", Kind.NUMERIC, values[start : start + 30] * unit)
        total = total.merged(ColumnStatistics.of(chunk, start))
    assert (total.mean / unit, total.deviation / unit) == pytest.approx(
        (np.nanmean(values), np.nanstd(values)), 1e-9
    )
    assert total.extreme_rows == (np.nanargmin(values), np.nanargmax(values))
    assert total.n_missing == np.isnan(values).sum() and total.n_values + total.n_missing == 500
