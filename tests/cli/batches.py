"""Files and helpers for the tests of streamed and distributed runs."""

import json
from pathlib import Path

import numpy as np
import pytest

pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
N = 3000
LIMIT = ("--memory-limit", "40kB")


def blobs(d=4, dtype=np.float64):
    """Three clusters of distinct sizes, far apart, and each row's cluster."""
    rng = np.random.default_rng(0)
    truth = rng.choice(3, N, p=[0.5, 0.3, 0.2])
    return (rng.standard_normal((N, d)) + 12 * np.eye(d)[truth] + 5 * truth[:, None]).astype(dtype), truth


def write(name, columns):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), name, row_group_size=700)
    return name


def customers():
    """Columns that a sample alone would misjudge."""
    (X, truth), rng, rows = blobs(), np.random.default_rng(1), np.arange(N)
    blank = (rows >= 1000) & (rows < 1700)  # more than a chunk
    plan = np.array(["basic", "plus", "pro"], object)[truth]
    plan[2900], plan[40] = "legacy", None
    return {
        "serial": rng.permutation(N) + 7,
        "name": [f"=user {row}" if row % 1000 == 3 else f"user {row}" for row in rows],
        "a": pa.array(X[:, 0] * 1000, mask=blank),
        "b": pa.array(X[:, 1], mask=blank | (rows == 2500)),
        "c": pa.array(X[:, 2].astype(str), mask=blank),
        "plan": pa.array(plan, pa.string(), mask=blank),
        "rare": pa.array(rows == 2222, mask=blank),
        "same": np.ones(N),
    }


def summary(run, *arguments):
    result = run(*arguments, "--json")
    assert result.exit_code == 0 and "feature names" not in result.stderr, result.stderr
    return json.loads(result.stdout)


def refusal(run, *arguments):
    result = run(*arguments)
    assert result.exit_code == 2, result.output
    return result.stderr
