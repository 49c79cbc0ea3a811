import subprocess
import sys

import numpy as np
import pytest

import gpuclust
from tests.selection.test_choose_k import blobs, noise

Figure = pytest.importorskip("matplotlib.figure").Figure


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_a_choice_draws_its_curves_on_the_given_axes():
    found, ax = (
        gpuclust.choose_k(blobs(), range(2, 9), random_state=0, sample_size=60),
        Figure().add_subplot(),
    )
    assert found.plot(ax) is ax and ax.get_title("left") == "Clear clusters at k = 4"
    ax.figure.draw_without_rendering()
    for panel, name in zip(ax.figure.axes, ["silhouette", "inertia"], strict=True):
        assert panel.lines[0].get_xydata().tolist() == [[row["k"], row[name]] for row in found.table]
    assert legend(ax) == [
        "Noise",
        "95% interval, 60 sampled rows",
        "Best, k = 4",
        "Uniform noise",
        "Gaussian noise",
        "Matched noise",
    ]
    assert legend(ax.figure.axes[1]) == ["Elbow, k = 4", "√(n/2), k = 8"]


@pytest.mark.parametrize("X", [noise(200), np.ones((9, 1))])
def test_the_title_says_when_nothing_is_clear(X):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    pyplot.switch_backend("agg")
    ax = gpuclust.choose_k(X, [2, 3, 4], random_state=0).plot()
    ax.figure.draw_without_rendering()
    pyplot.close(ax.figure)
    assert ax.get_title("left").startswith("No clear clusters")


def test_a_ladder_gets_a_log_axis_and_no_costs_get_no_panel():
    ax = gpuclust.plot.k_curves([2, 20, 200], [0.3, 0.5, 0.4], [np.nan] * 3, ax=Figure().add_subplot())
    assert (ax.get_xscale(), ax.figure.axes) == ("log", [ax])


@pytest.mark.parametrize("in_grid", [True, False])
def test_both_panels_and_their_labels_are_inside_the_figure(in_grid):
    figure = Figure(layout="constrained" if in_grid else None)
    ax = figure.add_subplot() if in_grid else figure.add_axes((0.2, 0.2, 0.7, 0.7))
    gpuclust.plot.k_curves([2, 3, 4], [0.3, 0.5, 0.4], [9, 4, 3], title="Title", ax=ax)
    figure.draw_without_rendering()
    upper, lower = (panel.get_tightbbox() for panel in figure.axes)
    assert 0 <= lower.y0 < figure.axes[1].bbox.y1 < ax.bbox.y0 < upper.y1 <= figure.bbox.y1


def test_matplotlib_waits_for_a_drawing():
    program = (
        "import gpuclust, sys; gpuclust.plot.k_curves, gpuclust.choose_k; print('matplotlib' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"
