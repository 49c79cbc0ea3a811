"""Files that are read a chunk at a time give what they give when read whole."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("typer")
pytest.importorskip("pyarrow")

import gpuclust
from tests.cli.batches import LIMIT, N, blobs, customers, pa, pq, refusal, summary, write

pytestmark = pytest.mark.usefixtures("short_chunks")
SAME = ("n_rows", "n_unlabelled", "sizes", "columns", "left_out", "metric", "scale", "parameters")


def spilled(found):
    return any("temporary file" in note for note in found["notes"])


def both(run, *arguments, out="npy"):
    """The summaries of a run on the whole file, which writes whole.*, and of one that streams to parts.*."""
    whole = summary(run, *arguments, "-o", f"whole.{out}")
    parts = summary(run, *arguments, "-o", f"parts.{out}", *LIMIT)
    assert not spilled(whole) and spilled(parts)
    return whole, parts


def assert_same_files(out):
    if out == "parquet":
        whole, parts = pq.read_table("whole.parquet"), pq.read_table("parts.parquet")
        assert (whole.column_names, whole.columns) == (parts.column_names, parts.columns)
    else:
        assert Path(f"whole.{out}").read_bytes() == Path(f"parts.{out}").read_bytes()


@pytest.mark.parametrize("algorithm", ["kmeans", "gmm", "kmedoids"])
def test_an_array_gets_its_true_clusters(run, device, algorithm):
    X, truth = blobs(dtype=np.float32)
    np.save("x.npy", X)
    found = summary(
        run, "cluster", "x.npy", "-k", 3, "--algorithm", algorithm, "-o", "l.npy", "--device", device, *LIMIT
    )
    np.testing.assert_array_equal(np.load("l.npy"), truth)
    assert found["device"] == device and found["sizes"] == np.bincount(truth).tolist()
    assert [c["size"] for c in found["profile"]["clusters"]] == found["sizes"]
    assert all(set(truth[c["typical_rows"]]) == {c["label"]} for c in found["profile"]["clusters"])
    assert (
        found["streamed"]["sample_rows"] == 310 and "sample of 310 rows: the profiles" in found["notes"][-1]
    )


def test_a_plain_array_reaches_the_estimator_uncopied(run, monkeypatch):
    np.save("x.npy", blobs()[0])
    given, fit = [], gpuclust.KMeans.fit
    monkeypatch.setattr(gpuclust.KMeans, "fit", lambda self, X: given.append(X) or fit(self, X))
    summary(run, "cluster", "x.npy", "-k", 3, *LIMIT)
    rows = given[0].read(0, N)
    assert not rows.flags.owndata and not rows.flags.writeable


def test_a_small_file_under_a_roomy_limit_is_read_whole(run):
    np.save("x.npy", blobs()[0][:300])
    assert "streamed" not in summary(run, "cluster", "x.npy", "-k", 3, "--memory-limit", "1GB")


def test_streaming_starts_by_itself_when_memory_is_short(run, monkeypatch):
    write("t.parquet", customers())
    monkeypatch.setattr("gpuclust.workflow.memory.available_bytes", lambda: 50_000)
    assert "50 kB is free, so the rows" in summary(run, "cluster", "t.parquet", "-k", 3)["notes"][0]


@pytest.mark.parametrize(("scale", "out"), [("standard", "csv"), ("minmax", "parquet"), ("none", "npy")])
def test_a_table_is_screened_and_scaled_by_all_its_rows(run, scale, out, monkeypatch):
    arguments = ["cluster", write("t.parquet", customers()), "-k", 3, "--scale", scale]
    arguments += ["--weight", "rare=0.001", "--save-model", "m"]
    with monkeypatch.context() as one_chunk:
        one_chunk.setattr("gpuclust.io.formats.MOST_CHUNK_ROWS", N)
        one_chunk.setattr("gpuclust.preprocess.sampling.MOST_ROWS", N)
        whole = summary(run, *arguments, "-o", f"whole.{out}")
    exact = gpuclust.load("m").preparation.encoder
    parts = summary(run, *arguments, "-o", f"parts.{out}", *LIMIT)
    learnt = gpuclust.load("m").preparation.encoder
    assert whole["left_out"] == {"serial": "identifier", "name": "identifier", "same": "constant"}
    assert {key: parts[key] for key in SAME} == {key: whole[key] for key in SAME}
    assert [c["missing"] for c in parts["file_columns"]] == [c["missing"] for c in whole["file_columns"]]
    assert {name: gap["count"] for name, gap in parts["imputed"].items()} == {"b": 1, "plan": 1}
    assert (learnt.schema_, learnt.n_missing_) == (exact.schema_, exact.n_missing_)
    for ours, theirs in zip(learnt._codecs, exact._codecs, strict=True):
        for name in set(theirs._fields) - {"fill"}:
            np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-11)
    assert "medians and other quantiles" in parts["streamed"]["from_sample"]
    assert [note for note in parts["notes"] if "apostrophe" in note or "gaps" in note] == whole["notes"]
    serials = customers()["serial"]
    names = [name for c in parts["profile"]["clusters"] for name in c["typical_names"]]
    assert names == [str(serials[row]) for c in parts["profile"]["clusters"] for row in c["typical_rows"]]
    if out == "npy":
        assert_same_files(out)
        return
    # Other chunks round the scales differently, and another sample fills the gaps.
    read = pq.read_table if out == "parquet" else pytest.importorskip("pyarrow.csv").read_csv
    first, second = (read(f"{name}.{out}").drop_columns("anomaly_score") for name in ("whole", "parts"))
    assert first.equals(second)


def test_read_options_compare_and_a_partitioned_folder(run):
    X, truth = blobs()
    X[[5, 2000], 0], X[[777, N - 1]] = -999, 1e6
    size = np.array(["S", "M", "L"])[truth]
    for year, rows in ((2023, slice(1234)), (2024, slice(1234, N))):
        columns = {"a": X[rows, 0], "b": X[rows, 1], "size": size[rows], "zone": truth[rows] * 10}
        write(f"t/year={year}/0.parquet", columns | {"truth": truth[rows] + (np.arange(N)[rows] == 99) * 7})
    options = "--na a=-999 --skip-rows 778,last --ordinal size=S,M,L --categorical zone --ignore year"
    whole, parts = both(run, "cluster", "t", "-k", 3, "--compare", "truth", *options.split(), out="tsv")
    assert parts["compare"] == whole["compare"] and parts["compare"]["levels"] == ["0", "1", "2", "9"]
    assert parts["n_unlabelled"] == 2 and "Skipped data row(s) 778, 3000." in parts["notes"]
    assert_same_files("tsv")


@pytest.mark.parametrize("gaps", [(), range(1000, 1700)])
def test_embeddings(run, gaps):
    X, truth = blobs(8, np.float32)
    vectors = pa.array([None if row in gaps else X[row] for row in range(N)], pa.list_(pa.float32()))
    write("e.parquet", {"text": [f"a b c {row}" for row in range(N)], " V": vectors})
    both(run, "cluster", "e.parquet", "-k", 3, "--metric", "euclidean", out="parquet")
    assert_same_files("parquet")
    truth[list(gaps)] = -1
    assert pq.read_table("parts.parquet")["cluster"].to_pylist() == truth.tolist()


def test_chunks_are_typed_as_the_whole_file(run):
    X, truth = blobs()
    amounts = np.where(np.arange(N) < 2000, truth * 50, truth * 50.5)  # digits alone would be codes
    columns = {"a": X[:, 0], "amount": [f"{value:g}" for value in amounts], "none": pa.nulls(N)}
    columns |= {"when": pa.array(np.arange(N), pa.timestamp("s", "UTC")), "s": [{"k": ["=x"]}] * N}
    whole, parts = both(run, "cluster", write("t.parquet", columns), "-k", 3, out="csv")
    assert (parts["columns"], parts["left_out"]) == (["a", "amount"], whole["left_out"])
    assert_same_files("csv")


def test_an_array_with_gaps_in_another_type_and_order(run):
    X = np.asfortranarray(blobs(dtype=np.float16)[0])
    X[10], X[2999, 1] = np.nan, np.nan
    np.save("x.npy", X)
    whole, parts = (
        summary(run, "cluster", "x.npy", "-k", 3, *more) for more in ((), ("--memory-limit", "30kB"))
    )
    assert (parts["sizes"], parts["n_unlabelled"]) == (whole["sizes"], 1) and "streamed" in parts
    assert parts["imputed"]["x1"]["count"] == 1


def test_a_mixtures_scores_cover_all_rows(run):
    X = blobs()[0]
    X[2718] += 6
    write("x.parquet", dict(zip("abcd", X.T, strict=True)))
    whole, parts = both(run, "cluster", "x.parquet", "-k", 3, "--algorithm", "gmm", out="parquet")
    assert [one["row"] for one in parts["anomalies"]] == [one["row"] for one in whole["anomalies"]]
    ours, theirs = (pq.read_table(f"{name}.parquet")["anomaly_score"] for name in ("parts", "whole"))
    np.testing.assert_allclose(ours, theirs, rtol=1e-6)


def test_a_cluster_that_the_sample_misses_is_profiled(run):
    X = blobs()[0]
    X[[1501, 2999]] += 1e4
    np.save("x.npy", X)
    found = summary(run, "cluster", "x.npy", "-k", 2, "--memory-limit", "150kB")
    last = found["profile"]["clusters"][-1]
    assert (last["size"], sorted(last["typical_rows"])) == (2, [1501, 2999])


@pytest.mark.parametrize(
    "options",
    ["", "--algorithm kmedoids -k 3 --metric hamming --columns plan", "--algorithm gmm -k 3 --columns a,b"],
)
def test_report_and_saved_model(run, options):
    pytest.importorskip("matplotlib")
    write("t.parquet", {name: column for name, column in customers().items() if name != "rare"})
    arguments = [*options.split(), "--report", "r.html", "--save-model", "m", "-o", "l.npy", *LIMIT]
    found = summary(run, "cluster", "t.parquet", *arguments)
    page = Path("r.html").read_text()
    assert "3 clusters in 3,000 rows" in page and "From a sample of 310 rows" in page
    assert found["streamed"]["from_sample"][0] == {"kmeans": "k", "kmedoids": "the medoids"}.get(
        found["algorithm"], "the profiles"
    )
    np.testing.assert_array_equal(gpuclust.load("m").predict("t.parquet"), np.load("l.npy"))


def test_choose_k_uses_the_sample_and_says_so(run):
    np.save("x.npy", blobs()[0])
    found = summary(run, "choose-k", "x.npy", "-k", "2-5", *LIMIT)
    assert (found["best_k"], found["n_rows"]) == (3, N) and "sample of 310" in found["file_notes"][-1]


@pytest.mark.parametrize(
    "options",
    [
        "-k 3",
        "--algorithm gmm -k 3 --columns a,b",
        "--algorithm kmedoids -k 3",
        "--algorithm dbscan --eps 0.1",
        "--algorithm hdbscan --columns a,b",
        "--algorithm agglomerative -k 3",
        "--algorithm divisive -k 3",
        "--text plan -k 3",
    ],
)
def test_every_saved_model_predicts_in_chunks(run, options):
    table = pa.table(customers())
    pq.write_table(table.slice(100, 200), "first.parquet")
    pq.write_table(table, "t.parquet")
    summary(run, "cluster", "first.parquet", *options.split(), "--save-model", "m")
    whole = summary(run, "predict", "m", "t.parquet", "-o", "whole.parquet")
    parts = summary(run, "predict", "m", "t.parquet", "-o", "parts.parquet", "--memory-limit", "80kB")
    assert parts.pop("streamed") and parts.pop("timings") and whole.pop("timings")
    assert parts | {"notes": [note for note in parts["notes"] if "temporary" not in note]} == whole
    assert_same_files("parquet")


def test_a_bad_cell_is_named_by_its_row_in_the_file(run):
    X = blobs()[0]
    summary(run, "cluster", write("good.parquet", {"a": X[:, 0], "b": X[:, 1]}), "-k", 2, "--save-model", "m")
    words = X[:, 1].astype(str)
    words[2345] = "oops"
    write("t.parquet", {"a": X[:, 0], "b": words})
    for command in (["cluster", "t.parquet"], ["predict", "m", "t.parquet"]):
        message = refusal(run, *command, "-o", "out.csv", *LIMIT)
        assert "Data row 2346, column 'b': 'oops'" in message and "--skip-rows 2346," in message
    X[2345, 2] = np.inf
    np.save("x.npy", X)
    for scale in ("none", "standard"):
        message = refusal(run, "cluster", "x.npy", "-k", 2, "--scale", scale, *LIMIT)
        assert "Data row 2346, column 'x2'" in message
    assert sorted(os.listdir()) == ["good.parquet", "m", "t.parquet", "x.npy"]


def test_what_cannot_stream_is_refused_with_what_to_do(run):
    np.save("x.npy", blobs()[0])
    np.savetxt("x.csv", blobs()[0], delimiter=",")
    write("t.parquet", customers())
    summary(run, "cluster", "x.npy", "-k", 2, "--save-model", "m")
    for command, advice in {
        "cluster x.csv --algorithm dbscan": "or raise --memory-limit",
        "cluster x.npy --algorithm hdbscan": "--algorithm hdbscan needs all rows at once. Pass --algorithm",
        "cluster x.npy --algorithm kmedoids --method pam": "--method clara",
        "cluster x.npy --metric manhattan": "Pass --algorithm kmedoids, or",
        "cluster t.parquet --text name": "--text needs all rows",
        "cluster x.npy --algorithm kmean": "--algorithm must be",
        "cluster x.npy --algorithm kmedoids --checkpoint c": "--checkpoint does not apply",
        "cluster absent.npy": "No file",
    }.items():
        assert advice in refusal(run, *command.split(), *LIMIT)
    assert "--memory-limit must be a size" in refusal(run, "cluster", "x.npy", "--memory-limit", "lots")


@pytest.mark.parametrize("more", [(), LIMIT])
@pytest.mark.parametrize("algorithm", ["kmeans", "gmm"])
def test_a_checkpoint_serves_its_own_run_and_no_other(run, algorithm, more):
    X, truth = blobs()
    np.save("x.npy", X)
    arguments = ["cluster", "x.npy", "--algorithm", algorithm, "--checkpoint", "c", "-o", "l.npy", *more]
    for _ in range(2):
        assert summary(run, *arguments)["n_clusters"] == 3 and os.listdir("c")
        np.testing.assert_array_equal(np.load("l.npy"), truth)
    assert "checkpoint" in refusal(run, *arguments, "-k", 2)


KILLED_WHILE_WRITING = """
import os, signal, sys
from gpuclust.cli import main
from gpuclust.io import formats, writing
formats.MOST_CHUNK_ROWS, write, calls = 310, writing._lines, []
def dying(*given, **more):
    calls.append(write(*given, **more))
    if len(calls) == 4:
        os.kill(os.getpid(), signal.SIGKILL)
    return calls[-1]
writing._lines = dying
main()
"""


def test_a_run_killed_while_writing_leaves_the_old_output(run):
    np.save("x.npy", blobs()[0])
    Path("out.csv").write_text("old")
    command = [
        sys.executable,
        "-c",
        KILLED_WHILE_WRITING,
        "cluster",
        "x.npy",
        "-k",
        "3",
        "-o",
        "out.csv",
        *LIMIT,
    ]
    done = subprocess.run(command, env=os.environ | {"PYTHONPATH": str(Path(gpuclust.__file__).parents[1])})
    assert done.returncode == -signal.SIGKILL and Path("out.csv").read_text() == "old"


def test_a_decimal_comma_that_only_some_chunks_prove_holds_for_all(run):
    cells = [f"{row % 9 + 1},{row % 900 + 100}" if row < 2400 else f"{row % 9},5" for row in range(N)]
    arguments = ["cluster", write("t.parquet", {"a": blobs()[0][:, 0], "b": cells}), "-k", 1]
    summary(run, *arguments, "--scale", "none", "--save-model", "m", *LIMIT)
    mean = np.mean([float(cell.replace(",", ".")) for cell in cells])
    assert gpuclust.load("m").model.cluster_centers_[0, 1] == pytest.approx(mean)


def test_a_linkages_matrix_is_held_to_the_limit(run):
    np.save("x.npy", blobs()[0][:100])
    arguments = ["cluster", "x.npy", "-k", 3, "--algorithm", "agglomerative", "--linkage"]
    assert "needs 80,000 bytes" in refusal(run, *arguments, "average", *LIMIT)
    assert summary(run, *arguments, "average", "--memory-limit", "80kB")["n_clusters"] == 3
    assert summary(run, *arguments, "ward", *LIMIT)["n_clusters"] == 3


@pytest.mark.parametrize("algorithm", ["kmeans", "gmm"])
def test_a_refused_checkpoint_is_explained_in_options(run, algorithm):
    np.save("x.npy", blobs()[0])
    np.save("y.npy", blobs()[0][::-1])
    summary(run, "cluster", "x.npy", "-k", 3, "--algorithm", algorithm, "--checkpoint", "c")
    for arguments, cause in {
        "x.npy -k 2 --checkpoint c": "(-k 3)",
        "x.npy -k 3 --seed 1 --checkpoint c": "(--seed 0)",
        "y.npy -k 3 --checkpoint c": "other data",
        "x.npy --checkpoint y.npy": "takes a folder",
        "x.npy --checkpoint l.npy -o l.npy": "named for two things",
    }.items():
        assert cause in refusal(run, "cluster", *arguments.split(), "--algorithm", algorithm)


def test_a_word_for_missing_is_counted_where_a_chunk_alone_cannot_tell(run):
    numbers = [f"{row % 40}.5" if row < 2200 else "NA" for row in range(N)]
    write("t.parquet", {"a": blobs()[0][:, 0], "b": numbers, "c": ["x", "y", "NA"] * (N // 3)})
    for found in both(run, "cluster", "t.parquet", "-k", 2):
        assert [column["missing"] for column in found["file_columns"]] == [0, 800, 1000]
