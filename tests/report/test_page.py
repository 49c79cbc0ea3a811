import base64
import html
import os
import re
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest
from sklearn.metrics import silhouette_score

from gpuclust.distance.space import load
from gpuclust.plot.canvas import colour

pd = pytest.importorskip("pandas")
measures = pytest.importorskip("gpuclust.report.measures")

MARKUP = "<b id=x>$\\frac$&amp;"


def groups():
    """Three groups, smallest first. Data row 1 is empty, and data row 100 is far out in column c."""
    kind = np.repeat([0, 1, 2], [30, 50, 70])
    X = (
        np.random.default_rng(0).normal(size=(150, 3))
        + 14 * np.array([[0, 0, 1], [1, 0, 0], [0, 1, 0]])[kind]
    )
    X[0], X[99, 2] = np.nan, -9
    return pd.DataFrame(X, columns=list("abc")).assign(id=[f"{n:05}" for n in range(1, 151)])


def marked_up():
    frame = groups().rename(columns={"a": f"a{MARKUP}", "b": "高さ\x1b"})
    kind = np.where(np.arange(150) < 80, MARKUP, "</table>")
    return frame.assign(id=frame.id + MARKUP, kind=kind, **{f"known{MARKUP}": kind})


def headings(page):
    return re.findall("<h2>(.*?)</h2>", page)


def pictures(page):
    found = re.findall(r'<img src="data:image/svg\+xml;base64,([^"]*)" alt="([^"]*)"', page)
    return {title: base64.b64decode(data).decode() for data, title in found}


def table(page, name):
    body = re.search(f'<table id="{name}".*?</table>', page, re.DOTALL)[0]
    rows = [re.split("<td[^>]*>", row)[1:] for row in body.split("<tr>")[2:]]
    return [[html.unescape(re.sub("<[^>]*>", "", cell)).strip() for cell in row] for row in rows]


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ("--algorithm kmeans", "The choice of k"),
        ("--algorithm kmedoids -k 3 --metric minkowski --power 3", "Silhouettes"),
        ("--algorithm gmm -k 3", "Silhouettes"),
        ("--algorithm dbscan --eps 0.5", "The k-distance curve"),
        ("--algorithm hdbscan", "The k-distance curve"),
        ("--algorithm agglomerative -k 3", "Dendrogram"),
        ("--algorithm divisive -k 3", "Dendrogram"),
    ],
)
def test_every_algorithm_has_its_evidence_and_finds_the_far_row(report, options, reason):
    page, _ = report(groups(), *options.split())
    assert "<h1>3 clusters in 150 rows</h1>" in page and "Typical values" in headings(page)
    assert set(pictures(page)) == {"The rows in two dimensions", "Silhouettes", reason}
    row, name, _, _, unusual, *_ = table(page, "anomalies")[0]
    assert (row, name) == ("100", "00100") and unusual.startswith("c -9 ")
    assert re.search('id="command">gpuclust cluster rows.csv', page)


def test_the_figures_are_those_of_the_definitions(report, device):
    page, result = report(groups(), "-k", 3, "--device", device)
    X, labels = result.features.rows, result.labels
    assert f"The mean silhouette is {silhouette_score(X, labels):.2f}." in page and f"on {device}," in page
    gaps = np.linalg.norm(X - np.array([X[labels == k].mean(axis=0) for k in range(3)])[labels], axis=1)
    listed = table(page, "anomalies")
    assert [int(row[0]) for row in listed] == (np.argsort(-gaps)[:15] + 2).tolist()
    assert float(listed[0][3]) == pytest.approx(gaps.max(), rel=1e-3)


def test_the_same_run_gives_the_same_bytes(report):
    assert report(groups(), "-k", 3)[0] == report(groups(), "-k", 3)[0]


def test_a_dendrogram_has_the_colours_of_the_clusters(report):
    _, result = report(groups(), "--algorithm", "agglomerative", "-k", 3)
    from matplotlib.figure import Figure

    from gpuclust.report.pictures import draw_tree

    draw_tree(result, ax := Figure().add_subplot())
    rows = dict.fromkeys(map(colour, range(3)), 0)
    for leaf in ax.get_xticklabels():
        rows[leaf.get_color()] += int(leaf.get_text().strip("()")) if "(" in leaf.get_text() else 1
    assert list(rows.values()) == [70, 50, 29]


def test_places_are_on_a_map(report, device):
    points = np.random.default_rng(0).normal(0, 0.001, (61, 2)) + np.repeat(
        [[10, 20], [11, 21], [0, 0]], [30, 30, 1], 0
    )
    points[60] = -5, 7
    frame = pd.DataFrame({"x": points[:, 1], "y": points[:, 0]})
    page, _ = report(
        frame, "--algorithm", "dbscan", "--lat", "y", "--lon", "x", "--eps", "1km", "--device", device
    )
    assert "Longitude" in pictures(page)["Map"] and f"on {device}," in page
    assert table(page, "anomalies")[0][::3] == ["61", "-5, 7"]


@pytest.mark.parametrize(
    ("options", "headline"),
    [
        ("-k 1", "1 cluster"),
        ("-k 149 --algorithm agglomerative", "149 clusters"),
        ("--algorithm dbscan --eps 1e-9", "No clusters"),
    ],
)
def test_a_result_without_silhouettes_has_a_report(report, options, headline):
    page, _ = report(groups(), "--columns", "a", *options.split())
    assert f"<h1>{headline} in 150 rows" in page and "Silhouettes" not in headings(page)


@pytest.mark.parametrize("algorithm", ["kmeans", "kmedoids"])
def test_users_text_stays_text(report, algorithm):
    options = "--algorithm", algorithm, "-k", 3, "--compare", f"known{MARKUP}"
    page, _ = report(marked_up(), *options, name="<b id=x>.csv")
    assert "<b id" not in page and "\x1b" not in page and page.count("<table") == page.count("</table>")
    assert f"a{MARKUP}" in [row[0] for row in table(page, "typical")]
    assert "&lt;b id=x&gt;.csv" in page
    for svg in pictures(page).values():
        assert not [node for node in ElementTree.fromstring(svg).iter() if node.get("id") == "x"]


def test_hundreds_of_clusters_and_columns_make_a_small_page(report):
    np.save("wide.npy", np.random.default_rng(0).normal(size=(900, 250)).astype(np.float32))
    page, _ = report("wide.npy", "-k", 200, "--algorithm", "agglomerative")
    assert len(page.encode()) < 1e6 and "100 of 200 clusters" in page and "200 of 250 columns" in page


def test_a_million_rows_make_a_small_page(report):
    rng = np.random.default_rng(0)
    X = (
        rng.standard_normal((1_000_000, 3), np.float32)
        + 9 * np.eye(3, dtype=np.float32)[np.arange(10**6) % 3]
    )
    np.save("long.npy", X)
    page, result = report("long.npy", "-k", 3)
    expected = silhouette_score(X[result.features.places[:3000]], result.labels[:3000])
    assert float(re.search(r"silhouette is about (0\.\d+)", page)[1]) == pytest.approx(expected, abs=0.015)
    assert len(page.encode()) < 5e6


def test_sampled_k_distances_are_to_all_rows():
    assert np.median(measures.k_distances(load(np.arange(8000.0)[:, None]), 5)) == 2


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")
def test_a_browser_shows_every_picture_and_fetches_nothing(report, tmp_path):
    page, _ = report(marked_up(), "--algorithm", "agglomerative", "--compare", f"known{MARKUP}")
    # The page forbids scripts, so the script that looks at it sits outside, and the page in a frame.
    probe = """onload = () => {
        const page = frames[0].document, root = page.documentElement;
        document.body.textContent = ["drawn", [...page.images].filter(image => image.naturalWidth).length,
            "fetched", frames[0].performance.getEntriesByType("resource").length,
            "injected", page.querySelectorAll("#x, script").length,
            "overflows", root.scrollWidth > root.clientWidth].join(" ") }"""
    frame = f'<iframe width=700 srcdoc="{html.escape(page)}"></iframe>'
    (outer := tmp_path / "outer.html").write_text(
        f"<meta charset=utf-8><script>{probe}</script>{frame}", "utf-8"
    )
    flags = (
        "headless disable-gpu disable-quic no-first-run disable-background-networking disable-sync dump-dom"
    )
    flags += " disable-component-update" + " no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [
        "chromium",
        *(f"--{flag}" for flag in flags.split()),
        f"--user-data-dir={tmp_path / 'browser'}",
    ]
    shown = subprocess.run(
        [*command, outer.as_uri()], capture_output=True, text=True, timeout=120, check=True
    )
    assert "drawn 4 fetched 0 injected 0 overflows false" in shown.stdout
