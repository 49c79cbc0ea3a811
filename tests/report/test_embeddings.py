"""The report on embeddings, and Leiden's levels."""

import html
import re

import numpy as np
import pytest

from tests.report.test_page import MARKUP, groups, headings, pictures, table

pd = pytest.importorskip("pandas")


def nested_topics():
    """Writes three themes of four topics each, in 32 numbered columns. Data row 8 strays from its topic."""
    rng = np.random.default_rng(0)
    topic = np.repeat(range(12), 40)
    centres = 9 * rng.normal(size=(3, 32))[np.arange(12) // 4] + 0.8 * rng.normal(size=(12, 32))
    X = centres[topic] + rng.normal(size=(len(topic), 32))
    X[7] += 5 * rng.normal(size=32)
    texts = [f"on theme{each // 4} topic{each} {MARKUP} n{row}" for row, each in enumerate(topic)]
    pd.DataFrame(X).add_prefix("dim_").assign(**{f"text{MARKUP}": texts}).to_parquet("rows.parquet")
    return "rows.parquet"


def test_the_levels_are_drawn_and_described_and_texts_stay_text(report):
    page, result = report(nested_topics(), "--algorithm", "leiden", "--scale", "none")
    assert "Levels" in headings(page) and "Typical values" not in headings(page)
    levels = result.summary["levels"]
    assert {f"The rows in {level['n_clusters']} clusters" for level in levels} <= set(pictures(page))
    assert {3, 12} <= {level["n_clusters"] for level in levels}
    assert {each["top_terms"][0] for each in levels[0]["clusters"]} == {"theme0", "theme1", "theme2"}
    assert f"<td>{', '.join(levels[0]['clusters'][0]['top_terms'][:5])}<td>" in page
    assert "<b id=x>" not in page and MARKUP in html.unescape(page)
    assert not re.search(r'<script|src="(?!data:)', page)


@pytest.mark.parametrize("algorithm", ["kmeans -k 3", "hdbscan"])
def test_anomalies_are_texts_and_no_coordinate_is_named(report, algorithm):
    page, _ = report(nested_topics(), "--algorithm", *algorithm.split())
    row, text, *_ = table(page, "anomalies")[0]
    assert row == "8" and text.endswith(" n7")
    assert "dim_" not in page.partition("<h2>Columns")[0] + "".join(pictures(page).values())
    assert "near its nearest neighbours" in page and "Levels" not in headings(page)


def test_documents_under_leiden_are_laid_out_by_their_neighbours(report):
    rng = np.random.default_rng(0)
    texts = [" ".join(f"topic{row % 3}word{at}" for at in rng.choice(12, 6)) for row in range(150)]
    page, result = report(pd.DataFrame({"body": texts}), "--text", "body", "--algorithm", "leiden")
    assert result.summary["sizes"] == [50, 50, 50]
    assert "near its nearest neighbours" in page and table(page, "anomalies")[0][1] in texts


def test_an_ordinary_table_keeps_its_typical_values(report):
    page, result = report(groups(), "--algorithm", "leiden", "--resolution", 0.1)
    assert result.summary["sizes"] == [70, 50, 29]
    assert "Typical values" in headings(page) and "Levels" not in headings(page)
    assert "--neighbors 15 --resolution 0.1" in page
