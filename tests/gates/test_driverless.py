"""The fourth gate: the public API through the real CuPy, for what the stand-in cannot see."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.emulator


def test_the_tour_passes_through_the_real_cupy(tmp_path):
    """One test for every stop, so that parallel runs make the tour once."""
    pytest.importorskip("typer")
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    command = [sys.executable, "-m", "tests.gates.driverless_stops", tmp_path]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    outcomes = json.loads((tmp_path / "outcomes.json").read_text())
    failures = [f"{stop}: {failure}" for stop, failure in outcomes.items() if failure]
    assert not failures, "\n".join(failures)
    assert {"KMeans", "HDBSCAN", "command_line", "pinned_memory"} <= outcomes.keys()
