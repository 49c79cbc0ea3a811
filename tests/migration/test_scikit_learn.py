"""scikit-learn's installed tests, run against our classes."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.migration.excused import EXCUSES, Excuse

ROOT = Path(__file__).parents[2]
# The modules, and for each of our names the fewest tests that must call it and pass.
SUITES = {
    "density and hierarchies": (
        [f"sklearn.cluster.tests.test_{name}" for name in ("dbscan", "hdbscan", "hierarchical")],
        {"DBSCAN": 15, "dbscan": 10, "HDBSCAN": 60, "AgglomerativeClustering": 25},
    ),
    "k-means": (["sklearn.cluster.tests.test_k_means"], {"KMeans": 50, "kmeans_plusplus": 3}),
    "mixtures": (["sklearn.mixture.tests"], {"GaussianMixture": 20}),
}


def run(modules, folder):
    """In a process and folder of its own, where our pytest settings do not apply."""
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    inherited = {key: value for key, value in os.environ.items() if not key.startswith(("PYTEST", "SKLEARN"))}
    options = "-q --tb=line -p tests.migration.plugin -p no:cacheprovider --outcomes=outcomes.json --pyargs"
    done = subprocess.run(
        [sys.executable, "-m", "pytest", *options.split(), *modules],
        cwd=folder,
        env=inherited | {"PYTHONPATH": path, "GPUCLUST_DEVICE": "cpu"},
        capture_output=True,
        text=True,
    )
    assert done.returncode in (0, 1) and (folder / "outcomes.json").exists(), done.stdout + done.stderr
    return json.loads((folder / "outcomes.json").read_text())


def surprises(outcomes, excuses):
    """An excuse for a test that this release lacks is no surprise, so no release needs to be skipped."""
    for test, result in outcomes.items():
        name = test.partition("::")[2]
        own = [e for e in excuses if re.fullmatch(rf"({'|'.join(e.tests)})(\[.*\])?", name)]
        if result["theirs"]:
            yield f"{test} fitted scikit-learn's own {result['theirs']}"
        elif result["outcome"] == "passed" and any(e.always for e in own):
            yield f"{test} passes, and needs no excuse"
        elif result["outcome"] == "failed" and not any(re.search(e.error, result["error"]) for e in own):
            yield f"{test} fails: {result['error'][:200]}"


@pytest.mark.parametrize("suite", SUITES)
def test_only_the_excused_tests_fail(suite, tmp_path):
    modules, fewest = SUITES[suite]
    outcomes = run(modules, tmp_path)
    if found := list(surprises(outcomes, EXCUSES)):
        pytest.fail("\n".join(found), pytrace=False)
    for name, least in fewest.items():
        assert sum(r["outcome"] == "passed" and name in r["ours"] for r in outcomes.values()) >= least, name


@pytest.mark.parametrize(
    ("test", "outcome", "error", "theirs", "surprising"),
    [
        ("test_a[1]", "failed", "known", [], False),
        ("test_b", "passed", "", [], False),
        ("test_a[1]", "failed", "other", [], True),
        ("test_a", "passed", "", [], True),
        ("test_ab", "failed", "known", [], True),
        ("test_b", "passed", "", ["KMeans"], True),
    ],
)
def test_what_counts_as_a_surprise(test, outcome, error, theirs, surprising):
    outcomes = {f"module::{test}": {"outcome": outcome, "error": error, "theirs": theirs}}
    assert any(surprises(outcomes, [Excuse(None, "known", ("test_a",))])) == surprising


def test_the_manual_lists_every_difference_that_excuses_a_test():
    page = (ROOT / "docs/migration.md").read_text(encoding="utf-8")
    assert [e.difference for e in EXCUSES if e.difference and e.difference not in page] == []
