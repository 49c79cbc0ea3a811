"""The other commands and kinds of file, as whole processes, beside the script that a user would write."""

import tempfile
from contextlib import ExitStack
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from bench import data
from bench.cases.command_line import PEER, python
from bench.cases.judging import short
from bench.harness import OURS, Case, Contest

_START = """
import pickle, sys, numpy, pandas
from sklearn import cluster, feature_extraction, metrics, mixture, pipeline, preprocessing
frame = getattr(pandas, "read_" + sys.argv[1].rpartition(".")[2])(sys.argv[1])
scaled = lambda: preprocessing.StandardScaler().fit_transform(frame)
kmeans = lambda k: cluster.KMeans(k, random_state=0)
"""
_END = """
getattr(frame.assign(cluster=labels), "to_" + sys.argv[2].rpartition(".")[2])(sys.argv[2], index=False)
"""
_SWEEP = """
X = scaled()
tried = [kmeans(k).fit_predict(X) for k in range(2, 13)]
labels = max(tried, key=lambda labels: metrics.silhouette_score(X, labels, sample_size=5000))
"""
_WORDS = (
    "labels = kmeans(12).fit_predict(feature_extraction.text.TfidfVectorizer().fit_transform(frame.note))"
)
_MODEL = """
model = pipeline.make_pipeline(preprocessing.StandardScaler(), kmeans(12)).fit(frame)
pickle.dump(model, open(sys.argv[2], "wb"))
"""


def _documents(n: int, length: int) -> Any:
    random = np.random.default_rng(0)
    words = np.array(["".join(word) for word in random.choice(list("abcdefghijklmnop"), (30_000, 7))])
    ranks = random.zipf(1.3, (n, length)) + random.integers(12, size=(n, 1)) * 2000 * random.integers(
        2, size=length
    )
    return {"note": [" ".join(line) for line in words[ranks % len(words)]]}


def command(arguments: str, script: str, suffix: str, n: int, d: int, share: float) -> Contest:
    """Everyone's answer is the number of rows written."""
    pandas, cleanup, n = import_module("pandas"), ExitStack(), max(int(n * share), 300)
    folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
    given, written, model = folder / f"in.{suffix}", folder / f"out.{suffix}", folder / "model"
    rows = _documents(n, d) if "--text" in arguments else data.blobs(np, n, d, 12).astype(float).round(3)
    getattr(pandas.DataFrame(rows).add_prefix("x" * ("--text" not in arguments)), f"to_{suffix}")(
        given, index=False
    )
    ours = (
        "-m",
        "gpuclust",
        *arguments.format(file=given, model=model).split(),
        "--device",
        "cpu",
        "-o",
        written,
    )
    if arguments.startswith("predict"):
        python("-m", "gpuclust", "cluster", given, "-k", 12, "--save-model", model)
        python("-c", _START + _MODEL, given, folder / "pickle")
    contenders = {
        OURS: partial(python, *ours),
        PEER: partial(python, "-c", _START + script + _END, given, written, folder / "pickle"),
    }
    return Contest(
        dict(contenders), lambda _: len(getattr(pandas, f"read_{suffix}")(written)), cleanup=cleanup
    )


_KMEANS = "labels = kmeans(12).fit_predict(scaled())"
_PARQUET = "parquet", 2_000_000, 23
_JOBS = {
    "cluster": ("cluster {file} -k 12", _KMEANS, [("csv", 500, 7), ("csv", 60_000, 211), _PARQUET]),
    "streamed": ("cluster {file} -k 12 --memory-limit 200MB", _KMEANS, [_PARQUET]),
    "auto-k": ("cluster {file}", _SWEEP, [("csv", 500, 7), ("csv", 100_000, 11)]),
    "gmm": (
        "cluster {file} -k 12 --algorithm gmm",
        "labels = mixture.GaussianMixture(12, random_state=0).fit_predict(scaled())",
        [("parquet", 500_000, 11)],
    ),
    "text": ("cluster {file} -k 12 --text note", _WORDS, [("csv", 100_000, 60)]),
    "predict": (
        "predict {model} {file}",
        "labels = pickle.load(open(sys.argv[3], 'rb')).predict(frame)",
        [("csv", 300_000, 23), _PARQUET],
    ),
}
CASES = [
    Case(
        f"command-{name}-{suffix}-{short(n)}x{d}", "cpu", partial(command, arguments, script, suffix, n, d), 1
    )
    for name, (arguments, script, files) in _JOBS.items()
    for suffix, n, d in files
]
