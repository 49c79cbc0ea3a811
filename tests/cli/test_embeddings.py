"""Leiden on the command line, and clusters of embeddings in words and rows."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("pyarrow")
pytest.importorskip("typer")

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

import gpuclust

WORDS = [("refund", "invoice"), ("password", "login"), ("parcel", "courier")]
COORDINATE = re.compile(r"\b(x|dim_)\d+|v\[\d+\]")


def topics(sizes=(120, 80, 50), width=40):
    """Embeddings, their topics, and texts in which each topic has two words of its own."""
    truth = np.repeat(range(len(sizes)), sizes)
    rng = np.random.default_rng(0)
    X = (2 * rng.normal(size=(len(sizes), width)))[truth] + rng.normal(size=(len(truth), width))
    texts = [f"please help with the {' and '.join(WORDS[topic])} n{row}" for row, topic in enumerate(truth)]
    return X.astype(np.float32), truth, texts


def write_parquet(X, **columns):
    pq.write_table(pa.table({**columns, "v": pa.array(list(X), pa.list_(pa.float32()))}), "in.parquet")


def write_csv(X, stem="dim_", **columns):
    coordinates = {f"{stem}{at}": column for at, column in enumerate(X.T)}
    pyarrow.csv.write_csv(pa.table(columns | coordinates), "in.csv")


@pytest.fixture
def cluster(run):
    def cluster(options, command="cluster"):
        result = run(command, *shlex.split(options), "--json")
        assert result.exit_code == 0, result.stderr
        return json.loads(result.stdout, parse_constant=pytest.fail)

    return cluster


def first_terms(summary):
    return [set(each["top_terms"][:2]) for each in summary["profile"]["clusters"]]


def nearest_to_mean(X, members):
    distances = np.linalg.norm(X[members] - X[members].mean(axis=0, dtype=np.float64), axis=1)
    return members[np.argsort(distances)[:3]].tolist()


@pytest.mark.parametrize(
    "algorithm", ["leiden", "kmeans -k 3", "hdbscan", "agglomerative -k 3", "gmm -k 3 --covariance diag"]
)
def test_every_algorithm_describes_embeddings_by_terms_and_typical_rows(cluster, algorithm):
    X, truth, texts = topics()
    write_parquet(X, id=[f"T{row}" for row in range(len(X))], text=texts)
    summary = cluster(f"in.parquet --algorithm {algorithm}")
    assert (summary["embedding"], summary["profile"]["described_by"]) == ({"width": 40}, "text")
    assert first_terms(summary) == [*map(set, WORDS)]
    for each in summary["profile"]["clusters"]:
        assert each["typical_rows"] == nearest_to_mean(X, np.flatnonzero(truth == each["label"]))
        assert each["typical_names"] == [texts[row] for row in each["typical_rows"]]
    assert all(each["name"] == texts[each["row"]] for each in summary["anomalies"])
    assert not COORDINATE.search(json.dumps(summary))


@pytest.mark.parametrize("file", ["in.parquet", "in.parquet --columns v", "in.csv", "in.npy"])
def test_no_kind_of_file_is_described_by_coordinates(run, cluster, file):
    X, _, texts = topics()
    write_parquet(X, text=texts)
    write_csv(X, text=texts)
    np.save("in.npy", X)
    summary = cluster(f"{file} -k 3")
    assert not COORDINATE.search(json.dumps(summary["profile"]))
    printed = run("cluster", *file.split(), "-k", 3).stdout
    assert not COORDINATE.search(printed.partition("share")[2])
    typical = summary["profile"]["clusters"][0]["typical_rows"][0]
    assert (f"like data rows {typical + 1}, " if file == "in.npy" else texts[typical]) in printed


def test_other_columns_in_use_keep_their_typical_values(cluster):
    X, truth, texts = topics()
    write_csv(X, text=texts, shop=["abc"[topic] for topic in truth])
    summary = cluster("in.csv --algorithm leiden")
    assert summary["metric"] == "gower"
    assert [each["typical"] for each in summary["profile"]["clusters"]] == [{"shop": s} for s in "abc"]
    assert first_terms(summary) == [*map(set, WORDS)]


def test_numbered_answers_are_no_embedding(cluster):
    X, _, _ = topics()
    write_csv(np.clip(X.round() + 3, 1, 5), stem="Q")
    summary = cluster("in.csv -k 3")
    assert "embedding" not in summary and "Q" in summary["profile"]["clusters"][0]["description"]


def test_an_ignored_text_is_not_quoted(cluster):
    X, _, texts = topics()
    write_parquet(X, text=texts)
    assert "refund" not in json.dumps(cluster("in.parquet -k 3 --ignore text"))


def test_texts_with_gaps_or_no_shared_word_leave_the_typical_rows(cluster):
    X, truth, texts = topics()
    gapped = [None if topic == 1 else text for topic, text in zip(truth, texts, strict=True)]
    write_parquet(X, text=gapped, codes=[f"a{row} b{row}" for row in range(len(X))])
    summary = cluster("in.parquet -k 3")
    assert first_terms(summary) == [set(WORDS[0]), set(), set(WORDS[2])]
    assert summary["profile"]["clusters"][1]["description"].startswith("like data rows ")
    assert first_terms(cluster("in.parquet -k 3 --describe-by CODES")) == [set()] * 3


def test_under_cosine_a_typical_row_is_one_of_typical_direction(cluster):
    X, truth, _ = topics()
    unit = X / np.linalg.norm(X, axis=1, keepdims=True)
    np.save("in.npy", X * np.random.default_rng(1).uniform(0.1, 10, (len(X), 1)))
    for each in cluster("in.npy -k 3 --metric cosine")["profile"]["clusters"]:
        assert each["typical_rows"] == nearest_to_mean(unit, np.flatnonzero(truth == each["label"]))


def test_a_streamed_file_is_described_alike(cluster, short_chunks):
    X, _, texts = topics((1200, 700, 20))
    write_parquet(X, text=texts)
    streamed = cluster("in.parquet -k 3 --memory-limit 400kB")
    assert streamed["streamed"]["sample_rows"] == 310
    assert streamed["profile"] == cluster("in.parquet -k 3")["profile"]
    assert first_terms(streamed) == [*map(set, WORDS)]
    for each in streamed["profile"]["clusters"]:
        assert each["typical_names"] == [texts[row] for row in each["typical_rows"]]


def test_describe_by_adds_terms_to_an_ordinary_table_and_has_no_part_in_it(run, cluster):
    X, truth, _ = topics()
    write_csv(X[:, :8], remark=[" ".join(WORDS[topic]) for topic in truth])
    summary = cluster("in.csv -k 3 --describe-by remark")
    assert summary["left_out"] == {"remark": "describes the clusters"}
    assert first_terms(summary) == [*map(set, WORDS)]
    assert "dim_" in summary["profile"]["clusters"][0]["description"]
    assert "invoice, refund" in run("cluster", "in.csv", "-k", 3, "--describe-by", "remark").stdout


def test_each_level_is_what_its_resolution_gives_and_predict_agrees(run, cluster):
    rng = np.random.default_rng(0)
    fine = np.repeat(range(12), 40)
    centres = 9 * rng.normal(size=(3, 32))[np.arange(12) // 4] + 0.8 * rng.normal(size=(12, 32))
    np.save("in.npy", X := centres[fine] + rng.normal(size=(len(fine), 32)))
    summary = cluster("in.npy --algorithm leiden -o one.npy --save-model m")
    model = gpuclust.Leiden(random_state=0, device="cpu").fit(X)
    assert (summary["resolution"], summary["has_structure"]) == (model.resolution_, True)
    assert summary["parameters"] == {"neighbors": 15, "resolution": "auto"}
    broad, *_, narrow = summary["levels"]
    assert (broad["n_clusters"], narrow["n_clusters"], narrow["chosen"]) == (3, 12, True)
    labels = np.load("one.npy")
    assert {frozenset(each["overlaps"]) for each in broad["clusters"]} == {
        frozenset(labels[fine // 4 == group][::40].tolist()) for group in range(3)
    }
    for level in summary["levels"]:
        again = cluster(f"in.npy --algorithm leiden --resolution {level['resolution']:g}")
        assert again["sizes"] == [each["size"] for each in level["clusters"]]
    cluster("m in.npy -o two.npy", "predict")
    assert np.load("two.npy").tolist() == labels.tolist()
    assert f"3 at {broad['resolution']:g}, " in run("cluster", "in.npy", "--algorithm", "leiden").stdout


def test_leiden_groups_documents_by_their_words_and_predicts_them(cluster):
    rng = np.random.default_rng(0)
    truth = np.repeat(range(3), (90, 70, 50))
    texts = [" ".join(f"{WORDS[topic][0]}{at}" for at in rng.choice(12, 6)) for topic in truth]
    pq.write_table(pa.table({"text": [*texts, None]}), "in.parquet")
    summary = cluster("in.parquet --text text --algorithm leiden --neighbors 20 -o one.npy --save-model m")
    assert np.load("one.npy").tolist() == [*truth, -1]
    (level,) = (level for level in summary["levels"] if level["chosen"])
    for described in (summary["profile"], level):
        assert [each["top_terms"][0].rstrip("0123456789") for each in described["clusters"]] == [
            words[0] for words in WORDS
        ]
    pq.write_table(
        pa.table({"text": ["parcel3 parcel7 today", "unheard of", "refund1 refund2"]}), "new.parquet"
    )
    cluster("m new.parquet -o two.npy", "predict")
    assert np.load("two.npy").tolist() == [2, -1, 0]


def test_rows_without_structure_are_reported_as_such(run, cluster):
    np.save("in.npy", np.random.default_rng(0).normal(size=(400, 32)))
    summary = cluster("in.npy --algorithm leiden")
    assert (summary["has_structure"], summary["sizes"]) == (False, [400])
    assert "stability" not in summary
    assert "structure" in [warning["kind"] for warning in summary["warnings"]]
    assert "no structure" in run("cluster", "in.npy", "--algorithm", "leiden").stdout
    assert cluster("in.npy --algorithm leiden --resolution 1 --neighbors 8")["n_clusters"] > 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--algorithm leiden --resolution -1", "--resolution must be auto or a number of at least 0"),
        ("--algorithm leiden --resolution nan", "--resolution must be auto or a number of at least 0"),
        ("--algorithm leiden --resolution 0,5", "such as 0.5, not '0,5'"),
        ("--algorithm leiden -k 3", "finds the number of clusters itself"),
        ("--resolution 1", "--resolution does not apply to --algorithm kmeans. It is for leiden."),
        ("--describe-by nope", "There is no column 'nope'"),
        ("--describe-by v", "--describe-by takes a column of text"),
        ("--describe-by stars", "--describe-by takes a column of text"),
    ],
)
def test_refusals_say_what_to_do(run, options, message):
    X, truth, _ = topics()
    write_parquet(X, stars=truth / 2)
    result = run("cluster", "in.parquet", *options.split(), "-o", "out.csv")
    assert (result.exit_code, Path("out.csv").exists()) == (2, False)
    assert message in result.stderr
