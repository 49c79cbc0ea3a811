import json

import pytest

from bench import __main__ as bench
from bench import gpu_check, harness


def test_a_case_runs_beside_its_peers_and_agrees_with_them(device, tmp_path, capsys):
    kind, out = device.split(":")[0], tmp_path / "results.json"
    name = {"cpu": "lloyd-gaussian-1Mx2-k100", "cuda": "lloyd-gaussian-10Mx16-k16"}[kind]
    bench.main([name, "--device", kind, "--share", "0.00003", "--repeats", "1", "--json", str(out)])
    (result,) = json.loads(out.read_text())["results"]
    assert result["answers"]["gpuclust"] == pytest.approx(
        result["answers"]["scikit-learn" if kind == "cpu" else "CuPy"], 0.02
    )
    assert ("share_of_bandwidth" in result) == (kind == "cuda")
    assert name in capsys.readouterr().out


def test_a_missed_target_is_marked():
    result = {
        "case": "x",
        "seconds": {"gpuclust": 1, "peer": 1.5},
        "ratio": 1.5,
        "absent": {},
        "answer_gap": 0,
    }
    assert "MISSED" in harness.line(result | {"target": 2})
    assert "MISSED" not in harness.line(result | {"target": 1.3})


def test_the_gpu_check_goes_on_past_a_step_that_fails_or_hangs(tmp_path, monkeypatch):
    steps = [
        ("a", 9, ["-c", "1/0"]),
        ("b", 0.2, ["-c", "import time; time.sleep(9)"]),
        ("c", 9, ["-c", "print(42)"]),
    ]
    monkeypatch.setattr(gpu_check, "STEPS", steps)
    assert gpu_check.main(["--out", str(tmp_path)]) == 1
    assert (tmp_path / "summary.txt").read_text() == "a: failed\nb: ran out of time\nc: passed\n"
    assert (tmp_path / "c.log").read_text() == "42\n"
