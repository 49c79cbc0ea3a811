from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq


def test_a_decimal_comma_far_down_gives_semicolons(run):
    rows = [f"{at % 7};{at % 5}" for at in range(600)]
    Path("t.csv").write_text("\n".join(["x;y", *rows, "1;1,5"]))
    run("cluster", "t.csv", "-k", 1, "-o", "out.csv")
    assert Path("out.csv").read_text().splitlines()[-1].startswith("1;1,5;0")


def test_whole_floats_stay_floats_in_csv(run):
    pq.write_table(pa.table({"x": [1.0, 5.0, 2.0], "y": [4, 7, 2]}), "t.parquet")
    run("cluster", "t.parquet", "-k", 1, "-o", "out.csv")
    assert Path("out.csv").read_text().splitlines()[1].startswith("1.0,4,")
