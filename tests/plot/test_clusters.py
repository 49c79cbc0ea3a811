import io

import numpy as np
import pytest
from scipy.spatial.distance import pdist

import gpuclust
from gpuclust import plot
from gpuclust.plot.canvas import NOISE_COLOUR, colour
from gpuclust.plot.projection import as_rows, project, stratified

Figure = pytest.importorskip("matplotlib.figure").Figure
to_hex = pytest.importorskip("matplotlib.colors").to_hex
pd = pytest.importorskip("pandas")

LABELS = np.repeat([0, 1, 2, -1], [40, 30, 20, 10])
X = np.random.default_rng(0).normal(size=(100, 4)) + 9 * np.eye(4)[LABELS]


def blank():
    return Figure().add_subplot()


def test_a_cluster_has_one_colour_in_every_plot():
    expected = [colour(label).lower() for label in range(3)]
    points = plot.scatter(X, LABELS, ax=blank()).collections[0]
    drawn = [to_hex(rgba) for rgba in points.get_facecolors()]
    assert [drawn.count(each) for each in expected] == [40, 30, 20]
    assert drawn[:10] == [NOISE_COLOUR.lower()] * 10
    blades = plot.silhouette(gpuclust.silhouette_samples(X, LABELS), LABELS, ax=blank()).patches
    assert [to_hex(blade.get_facecolor()) for blade in blades] == expected
    heads = plot.profile(gpuclust.profile(X, LABELS), ax=blank()).get_xticklabels()
    assert [to_hex(head.get_color()) for head in heads[:3]] == expected


def test_wide_rows_show_their_principal_components():
    left, lengths, _ = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)
    view = project(X)
    np.testing.assert_allclose(abs(view.points), abs(left * lengths)[:, :2], atol=1e-8)
    assert f"{lengths[0] ** 2 / (lengths**2).sum():.0%}" in view.x_name


def test_cosine_ignores_the_lengths_of_rows():
    stretched = X * np.arange(1, 101)[:, None]
    np.testing.assert_allclose(project(stretched, "cosine").points, project(X, "cosine").points, atol=1e-9)


def test_three_kinds_of_row_keep_the_roots_of_their_gower_distances():
    frame = pd.DataFrame({"a": [0, 1, 4] * 200, "b": ["x", "x", "y"] * 200})
    points = project(as_rows(frame, "gower"), "gower").points
    np.testing.assert_allclose(pdist(points[:3]) ** 2, [0.125, 1, 0.875])


def test_a_map_keeps_a_region_across_the_date_line_together():
    view = project(np.array([[59.0, 179], [61, -179]]), "geo")
    assert view.points.tolist() == [[179, 59], [181, 61]] and view.aspect == pytest.approx(2)


def test_a_sample_keeps_the_smallest_clusters():
    labels = np.repeat([0, 1, 2], [100_000, 3, 1])
    counts = np.bincount(labels[stratified(labels, 1000)])
    assert 900 < counts[0] < 1100 and counts[1:].tolist() == [3, 1]


@pytest.mark.parametrize("rows", [np.ones((5, 3)), np.arange(5.0)[:, None], np.ones((1, 4))])
def test_flat_rows_are_drawn(rows):
    ax = plot.scatter(rows, np.arange(len(rows)) % 2, ax=blank())
    ax.figure.draw_without_rendering()
    assert np.isfinite(ax.collections[0].get_offsets()).sum() == 2 * len(rows)


def test_a_silhouette_plot_sorts_each_cluster_and_marks_the_mean():
    ax = plot.silhouette([0.1, 0.5, 0.9, np.nan, -0.3], [0, 0, 1, -1, 0], ax=blank())
    assert [blade.get_data().values.tolist() for blade in ax.patches] == [[0.5, 0.1, -0.3], [0.9]]
    assert ax.get_legend().get_texts()[0].get_text() == "Mean, 0.30"


def test_a_profile_is_orange_where_high_and_blue_where_low():
    frame = pd.DataFrame({"a": [1.0, 2, 3, 7, 8, 9]})
    ax = plot.profile(gpuclust.profile(frame, [0, 0, 0, 1, 1, 1]), ax=blank())
    ((low, high, overall),) = ax.images[0].get_array().tolist()
    assert low[2] > low[0] and high[0] > high[2] and overall == [255] * 3
    assert [text.get_text() for text in ax.texts] == ["2", "8", "5"]


def test_names_and_levels_are_not_mathtext():
    name, level = r"$\nosuch{$", r"$\frac$"
    frame = pd.DataFrame(X, columns=[name, "$_$", "$^$", "a\nb"])
    found = gpuclust.profile(frame.assign(kind=np.where(LABELS, level, "b")), LABELS)
    grid, wide = plot.profile(found, ax=blank()), plot.scatter(frame, LABELS, ax=blank())
    narrow = plot.scatter(frame.iloc[:, :2], LABELS, ax=blank())
    for ax in (grid, wide, narrow):
        ax.figure.savefig(io.BytesIO(), format="svg")
    assert narrow.get_xlabel() == name and level in [text.get_text() for text in grid.texts]


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: plot.scatter(X, LABELS[1:]), "100 integers"),
        (lambda: plot.scatter(X * np.nan), "missing or not finite"),
        (lambda: plot.scatter(X, metric="geo"), "two columns"),
        (lambda: plot.scatter(X, metric="precomputed"), "rows themselves"),
        (lambda: plot.silhouette(X, LABELS), "silhouette_samples"),
        (lambda: plot.silhouette([0.5], [-1]), "No row"),
        (lambda: plot.profile(X), "gpuclust.profile"),
    ],
)
def test_bad_input_is_refused(draw, message):
    with pytest.raises(ValueError, match=message):
        draw()
