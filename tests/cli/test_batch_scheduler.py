"""--scheduler, on worker processes of this machine."""

import os
import socket
import sys
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("typer")
pytest.importorskip("pyarrow")
pytest.importorskip("dask.array")  # which cannot be imported while the stand-in for CuPy is in place
pytest.importorskip("distributed")

from distributed import LocalCluster

from gpuclust.workflow import workers
from tests.cli.batches import blobs, customers, refusal, summary, write
from tests.conftest import ON_LOOPBACK

pytestmark = pytest.mark.usefixtures("short_chunks")


@pytest.fixture
def remote(dask_cluster):
    return "--scheduler", dask_cluster.scheduler_address, "--device", "cpu"


def tasks_run(cluster):
    return sum(prefix.state_counts["memory"] for prefix in cluster.scheduler.task_prefixes.values())


@pytest.mark.parametrize(
    "arguments",
    [
        "x.npy -k 3",
        "x.npy -k 3 --algorithm kmedoids",
        "x.csv",
        "t.parquet -k 7 --scale robust --log a --skip-rows last",
        "t.parquet -k 3 --algorithm gmm --columns a,c",
    ],
)
def test_workers_give_the_clusters_of_one_process(run, remote, dask_cluster, arguments):
    np.save("x.npy", blobs()[0])
    np.savetxt("x.csv", blobs()[0][:1200], delimiter=",")
    write("t.parquet", customers())
    file, *options = arguments.split()
    alone, before = summary(run, "cluster", file, *options, "-o", "alone.npy"), tasks_run(dask_cluster)
    found = summary(run, "cluster", file, *options, "-o", "shared.npy", "--save-model", "m", *remote)
    assert (found["sizes"], found["device"]) == (alone["sizes"], "cpu") and "distributed" in found["versions"]
    fitted = tasks_run(dask_cluster)
    assert summary(run, "predict", "m", file, "-o", "later.npy", *remote)["sizes"] == alone["sizes"]
    assert before < fitted < tasks_run(dask_cluster)
    for name in ("shared.npy", "later.npy"):
        np.testing.assert_array_equal(np.load(name), np.load("alone.npy"))


@pytest.mark.parametrize("file", ["t.parquet", "t.csv"])
def test_workers_predict_with_a_model_of_categories(run, remote, file):
    import pyarrow.csv

    table = pyarrow.table(customers())
    write("first.parquet", table.slice(100, 200))
    write("t.parquet", table)
    pyarrow.csv.write_csv(table, "t.csv")
    summary(run, "cluster", "first.parquet", "--algorithm", "dbscan", "--eps", 0.1, "--save-model", "m")
    alone = summary(run, "predict", "m", file, "-o", "alone.csv")
    assert summary(run, "predict", "m", file, "-o", "shared.csv", *remote)["notes"] == alone["notes"]
    assert Path("shared.csv").read_text() == Path("alone.csv").read_text()


def test_medoids_of_categories_are_those_of_one_process(run, remote):
    arguments = ["cluster", write("t.parquet", customers()), "-k", 5, "--algorithm", "kmedoids"]
    assert summary(run, *arguments, *remote)["profile"] == summary(run, *arguments)["profile"]


def test_refusals(run, remote, tmp_path):
    np.save("x.npy", blobs()[0])
    assert "leave out --scheduler" in refusal(run, "cluster", "x.npy", "--algorithm", "dbscan", *remote)
    assert "--scheduler is empty" in refusal(run, "cluster", "x.npy", "--scheduler", "")


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_a_file_that_only_this_process_sees_is_refused(run, remote):
    os.mkdir("only-here")
    np.save("only-here/x.npy", blobs()[0])
    message = refusal(run, "cluster", "/proc/self/cwd/only-here/x.npy", *remote)
    assert "cannot see /proc/self/cwd/only-here/x.npy" in message


def test_nobody_answers(run, monkeypatch):
    np.save("x.npy", blobs()[0])
    monkeypatch.setattr(workers, "PATIENCE", 1)
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{ours.getsockname()[1]}"
        assert f"No Dask scheduler answers at {address}" in refusal(
            run, "cluster", "x.npy", "--scheduler", address
        )
    with LocalCluster(n_workers=0, **ON_LOOPBACK) as idle:
        assert "has no workers" in refusal(run, "cluster", "x.npy", "--scheduler", idle.scheduler_address)


def test_the_extra_is_missing(run, monkeypatch):
    np.save("x.npy", blobs()[0])
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert 'pip install "gpuclust[dask]"' in refusal(run, "cluster", "x.npy", "--scheduler", "unused")
