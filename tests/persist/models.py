"""Models of generated rows. `python -m tests.persist.models` writes the files that a format lacks."""

import json
from pathlib import Path

import numpy as np

import gpuclust
from gpuclust.persist.archive import FORMAT

FIXTURES = Path(__file__).parent / f"format_{FORMAT}"
CENTRES = np.array([[10.0, 1.0], [1.0, 10.0], [20.0, 20.0]])
CLUSTERERS = {
    "kmeans": lambda **given: gpuclust.KMeans(3, random_state=0, **given),
    "kmedoids": lambda **given: gpuclust.KMedoids(3, random_state=0, **given),
    "gmm": lambda **given: gpuclust.GaussianMixture(3, random_state=0, **given),
    "dbscan": lambda eps=1.0, **given: gpuclust.DBSCAN(eps, min_samples=3, **given),
    "hdbscan": lambda **given: gpuclust.HDBSCAN(6, 3, **given),
    "agglomerative": lambda **given: gpuclust.AgglomerativeClustering(3, linkage="average", **given),
    "diana": lambda **given: gpuclust.DivisiveClustering(3, **given),
    "bisecting": lambda **given: gpuclust.DivisiveClustering(3, method="bisecting", random_state=0, **given),
}


def groups(seed=0):
    """36 positive rows, of which row i lies near centre i % 3."""
    return CENTRES[np.arange(36) % 3] + np.random.default_rng(seed).uniform(-0.4, 0.4, (36, 2))


def write_fixtures():
    from gpuclust.cli.commands import app

    FIXTURES.mkdir()  # the files of a released format never change
    known = {}
    for name, make in CLUSTERERS.items():
        model = make(device="cpu").fit(groups())
        gpuclust.save(model, FIXTURES / f"{name}.model")
        known[name] = model.labels_[:3].tolist()
    gpuclust.save(gpuclust.TableEncoder("minmax").fit(CENTRES), FIXTURES / "encoder.model")
    table = FIXTURES / "rows.csv"
    lines = [f"{x:.2f},{y:.2f},{'abc'[i % 3]},{'SML'[i % 3]}" for i, (x, y) in enumerate(groups())]
    table.write_text("\n".join(["x,y,shop,size", *lines, ""]))
    for name, algorithm in (("encoded_pipeline", "gmm"), ("gower_pipeline", "kmedoids")):
        options = ["-k", "3", "--algorithm", algorithm, "--log", "x", "--ordinal", "size=S,M,L"]
        app(
            ["cluster", str(table), *options, "--save-model", str(FIXTURES / f"{name}.model")],
            standalone_mode=False,
        )
    (FIXTURES / "labels.json").write_text(json.dumps(known) + "\n")


if __name__ == "__main__":
    write_fixtures()
