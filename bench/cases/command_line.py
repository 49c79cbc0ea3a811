"""Whole processes: a CSV file to a labelled one beside a pandas and scikit-learn script, and --help."""

import subprocess
import sys
import tempfile
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from bench import data
from bench.cases.judging import short
from bench.harness import OURS, Case, Contest

K = 8
PEER = "pandas and scikit-learn"
_SCRIPT = f"""
import sys
import pandas
from sklearn.cluster import KMeans
from sklearn.preprocessing import StandardScaler

frame = pandas.read_csv(sys.argv[1])
frame["cluster"] = KMeans({K}, random_state=0).fit_predict(StandardScaler().fit_transform(frame))
frame.to_csv(sys.argv[2], index=False)
"""


def python(*arguments: object) -> str:
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def labelled_csv(device: str, n: int, d: int, share: float) -> Contest:
    """The answer is the inertia of the written labels on the standardised rows."""
    duckdb, _ = map(import_module, ("duckdb", "typer"))  # a bare checkout may lack what the command needs
    X = data.blobs(np, max(int(n * share), 200), d, K).astype(np.float64).round(4)
    folder = tempfile.TemporaryDirectory(prefix="gpuclust-bench-")  # lives as long as `run` does
    with duckdb.connect() as database:
        database.register("rows", {f"x{at}": values for at, values in enumerate(X.T.copy())})
        database.table("rows").write_csv(str(Path(folder.name, "in.csv")))
    X = (X - X.mean(axis=0)) / X.std(axis=0)

    def run(ours: bool) -> Path:
        given, written = Path(folder.name, "in.csv"), Path(folder.name, f"out-{ours}.csv")
        command = ("-m", "gpuclust", "cluster", given, "-k", K, "--device", device, "-o", written)
        python(*(command if ours else ("-c", _SCRIPT, given, written)))
        return written

    def inertia(written: Path) -> float:
        labels = duckdb.connect().read_csv(str(written)).select("cluster").fetchnumpy()["cluster"]
        return float(sum(X[labels == k].var(axis=0).sum() * (labels == k).sum() for k in np.unique(labels)))

    peer = partial(run, False) if find_spec("pandas") else "pandas is not installed"
    return Contest({OURS: partial(run, True), PEER: peer}, inertia)


def help_text(share: float) -> Contest:
    """The aim is under 0.5 s. An interpreter that does nothing is the floor."""
    contenders = {
        OURS: partial(python, "-m", "gpuclust", "cluster", "--help"),
        "bare Python": partial(python, "-c", "print('Usage')"),
    }
    return Contest(dict(contenders), lambda text: float("Usage" in text))


def _case(device: str, n: int, d: int, target: float | None = None) -> Case:
    return Case(f"csv-to-labels-{short(n)}x{d}", device, partial(labelled_csv, device, n, d), target)


CASES = [
    _case("cpu", 1_000_000, 20, 3),
    _case("cuda", 1_000_000, 20, 3),
    Case("help", "cpu", help_text, unranked=("bare Python",)),
]
