import json
from pathlib import Path

import numpy as np
import pytest

from tests.selection.test_choose_k import blobs, noise

pytest.importorskip("pyarrow")
pytest.importorskip("typer")
pytest.importorskip("rich")


@pytest.fixture(autouse=True)
def tables(tmp_path):
    np.savetxt(tmp_path / "four.csv", blobs(), delimiter=",", header="x,y", comments="")
    np.save(tmp_path / "noise.npy", noise(200))


def test_choose_k_prints_a_line_for_each_k_and_a_verdict(run):
    lines = run("choose-k", "four.csv", "-k", "1-5,9").stdout.splitlines()
    rows = [line.split() for line in lines if line[:1].isdigit()]
    assert [row[0] for row in rows] == list("123459") and rows[3][-3:] == ["30", "30", "best"]
    assert lines[-1].startswith("k = 4 is best, and the clusters are clear")


def test_choose_k_as_json(run, device, monkeypatch):
    monkeypatch.setattr("gpuclust.selection.sweep._MOST_DRAWS", 1)
    monkeypatch.setattr("gpuclust.selection.choosing._N_RESAMPLES", 2)
    found = json.loads(run("choose-k", "four.csv", "-k", "3..5", "--json", "--device", device).stdout)
    assert [found[key] for key in ("best_k", "clear", "device", "columns")] == [4, True, device, ["x", "y"]]


def test_auto_is_the_default_and_equals_naming_its_k(run):
    auto = json.loads(run("cluster", "noise.npy", "--json", "-o", "auto.npy").stdout)
    named = json.loads(
        run("cluster", "noise.npy", "--json", "-o", "named.npy", "-k", auto["n_clusters"]).stdout
    )
    del auto["timings"], named["timings"]
    assert auto.pop("stability")["overall"] == pytest.approx(named.pop("stability")["overall"], abs=0.1)
    assert {warning["kind"] for warning in named["warnings"]} <= {"unstable"}
    named["warnings"] = []
    assert auto.pop("choice")["best_k"] == named["n_clusters"] and auto == named | {"clear": False}
    assert np.array_equal(np.load("auto.npy"), np.load("named.npy"))
    assert run("cluster", "four.csv", "-k", "auto").stdout.startswith("4 clusters in 120 rows")


@pytest.mark.parametrize("command", ["cluster", "choose-k"])
def test_every_output_says_when_nothing_is_clear(run, command):
    assert "No clear clusters" in run(command, "noise.npy").stdout
    result = run(command, "noise.npy", "--json")
    assert json.loads(result.stdout)["clear"] is False and "No clear clusters" in result.stderr


@pytest.mark.parametrize(("name", "start"), [("k.png", b"\x89PNG"), ("k.SVG", b"<?xml")])
def test_the_plot_is_written(run, name, start):
    pytest.importorskip("matplotlib")
    assert f"Wrote {name}" in run("choose-k", "four.csv", "-k", "3-5", "--plot", name).stderr
    assert Path(name).read_bytes().startswith(start)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("cluster four.csv -k many", "-k must be auto or"),
        ("choose-k four.csv -k 5-2", "such as 2-10"),
        ("choose-k four.csv -k 2-500", "the most is 119"),
        ("choose-k four.csv --plot k.txt", "must end in one of .png"),
        ("choose-k absent.csv", "No file"),
    ],
)
def test_a_mistake_exits_2_with_a_message(run, arguments, message):
    result = run(*arguments.split())
    assert (result.exit_code, result.stdout) == (2, "") and message in result.stderr
