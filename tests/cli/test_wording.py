"""The array code's errors reach the command line with the file's rows, column names and flags."""

from pathlib import Path

import numpy as np
import pytest

import gpuclust
from gpuclust.errors import CellError, ParameterError
from gpuclust.workflow.wording import for_command_line


def write(name, header, rows):
    Path(name).write_text("\n".join([header, *(",".join(map(str, row)) for row in rows), ""]))
    return name


def positive_rows():
    return np.random.default_rng(0).uniform(1, 9, (30, 2)).round(2)


@pytest.mark.parametrize("metric", ["kl", "jensenshannon"])
def test_a_refused_cell_has_its_row_in_the_file_and_its_name(run, metric):
    good = positive_rows()
    bad = good.copy()
    bad[9, 1] = -1
    options = ["-k", 2, "--algorithm", "kmedoids", "--metric", metric, "--skip-rows", "1,2,3"]
    assert "Data row 10, column 'y' holds -1." in run("cluster", write("b.csv", "x,y", bad), *options).stderr
    run("cluster", write("a.csv", "x,y", good), *options, "--save-model", "m")
    assert "Data row 10, column 'y' holds -1." in run("predict", "m", "b.csv", "-o", "o.csv").stderr
    with pytest.raises(CellError) as caught:
        gpuclust.load("m").predict("b.csv")
    assert (caught.value.row, caught.value.column) == (9, "y")


@pytest.mark.parametrize("name", ["row 50", "n_clusters", "{eps}"])
def test_a_column_name_is_never_reworded(run, name):
    run("cluster", write("a.csv", f"x,{name}", positive_rows()), "-k", 2, "--save-model", "m")
    text = write("b.csv", f"x,{name}", [(1.5, "low"), (2.5, "high"), (3.5, "low")])
    result = run("predict", "m", text, "-o", "o.csv")
    assert result.exit_code == 2
    assert f"Column '{name}' was numeric at fit" in result.stderr


@pytest.mark.parametrize(
    ("model", "name", "words"),
    [
        (gpuclust.KMeans(40), "n_clusters", "should be >= -k 40"),
        (gpuclust.KMeans(memory_limit="lots"), "memory_limit", "--memory-limit must be a size"),
        (gpuclust.HDBSCAN(40), "min_samples", "--min-samples, which follows --min-cluster-size, is 40"),
        (gpuclust.DBSCAN(metric="kl"), "metric", "Use --metric jensenshannon."),
        (gpuclust.DivisiveClustering(method="bisecting", metric="l1"), "metric", "Use --method diana."),
    ],
)
def test_each_parameter_that_an_error_mentions_becomes_its_flag(model, name, words):
    with pytest.raises(ParameterError) as caught:
        model.fit(positive_rows())
    assert caught.value.name == name
    assert "--" not in str(caught.value)
    assert words in for_command_line(caught.value)
