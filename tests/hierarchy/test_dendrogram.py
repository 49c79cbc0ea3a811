import io
import re

import numpy as np
import pytest
from scipy.cluster import hierarchy

from gpuclust import AgglomerativeClustering, linkage, plot
from gpuclust.plot.canvas import colour
from tests.hierarchy.definitions import blobs


@pytest.fixture
def ax():
    return pytest.importorskip("matplotlib.figure").Figure().add_subplot()


def leaf_texts(ax):
    return [text.get_text() for text in ax.get_xticklabels()]


def test_leaves_are_named_in_scipys_order_and_coloured_by_cluster(ax):
    model = AgglomerativeClustering(4).fit(blobs(0, 30, 2))
    assert plot.dendrogram(model, names=[f"${i}$_" for i in range(30)], ax=ax) is ax
    order = hierarchy.leaves_list(model.linkage_matrix_)
    assert leaf_texts(ax) == [f"${i}$_" for i in order]
    colours = [text.get_color() for text in ax.get_xticklabels()]
    assert len(set(zip(colours, model.labels_[order], strict=True))) == len(set(colours)) == 4
    assert colours == [colour(label) for label in model.labels_[order]]
    (line,) = ax.lines
    assert model.distances_[-4] < line.get_ydata()[0] < model.distances_[-3]
    heights = {y for segment in ax.collections[0].get_segments() for y in segment[:, 1]}
    assert heights == {0, *model.distances_}


def test_a_large_tree_is_truncated_with_counts(ax):
    plot.dendrogram(linkage(blobs(1, 3000, 2), "ward"), height=50, max_leaves=20, ax=ax)
    assert len(leaf_texts(ax)) == 20
    assert sum(int(re.sub(r"\D", "", text)) if "(" in text else 1 for text in leaf_texts(ax)) == 3000
    assert ax.lines[0].get_ydata()[0] == 50


@pytest.mark.parametrize("max_leaves", [None, 60])
def test_a_deep_tree_draws(ax, max_leaves):
    plot.dendrogram(linkage(np.arange(1500)[:, None] ** 2), max_leaves=max_leaves, ax=ax)
    ax.figure.savefig(io.BytesIO())
    assert len(ax.collections[0].get_segments()) == 3 * ((max_leaves or 1500) - 1)
    assert not ax.lines


def test_an_estimators_threshold_is_the_cut(ax):
    plot.dendrogram(
        AgglomerativeClustering(None, linkage="single", distance_threshold=2).fit([[0], [1], [3]]), ax=ax
    )
    assert ax.lines[0].get_label() == "Cut at 2: 2 clusters"


def test_a_tree_of_one_row_or_of_copies(ax):
    assert leaf_texts(plot.dendrogram(np.empty((0, 4)), 1, ax=ax)) == ["0"]
    assert plot.dendrogram(linkage(np.ones((3, 1))), 2, ax=ax).get_ylim() == (0, 1)


@pytest.mark.parametrize(
    ("Z", "arguments", "message"),
    [
        ([[0, 1, 1, 2]], {"names": "abc"}, "names has 3 entries"),
        ([[0, 1, 1, 2]], {"max_leaves": 1}, "max_leaves must be"),
        (AgglomerativeClustering(), {}, "fitted hierarchy"),
    ],
)
def test_bad_arguments_are_named(ax, Z, arguments, message):
    with pytest.raises(ValueError, match=message):
        plot.dendrogram(Z, **arguments, ax=ax)
