import json

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score, mutual_info_score

import gpuclust
from gpuclust.frames.columns import Column, Kind

pd = pytest.importorskip("pandas")
pytest.importorskip("pyarrow")

from gpuclust.describe.comparison import comparison, cross_table  # noqa: E402


@pytest.fixture
def shops():
    rng = np.random.default_rng(0)
    labels = np.repeat([7, 2, 4, -1], [100, 300, 200, 10])
    frame = pd.DataFrame(
        {
            "who": [f"u{i}" for i in range(610)],
            "noise": rng.normal(size=610),
            "spend": rng.normal(size=610) + np.select([labels == 7, labels == 2], [10, -10]),
            "plan": np.where((labels == 7) & (rng.random(610) < 0.9), "pro", "free"),
            "visits": rng.integers(0, 4, 610) + (labels == 4),
        }
    )
    frame.loc[::50, "spend"] = np.nan
    return frame, labels


def test_clusters_come_by_size_with_their_medians_and_descriptions(shops):
    frame, labels = shops
    found = gpuclust.profile(frame, labels)
    assert [(c.label, c.size) for c in found.clusters] == [(2, 300), (4, 200), (7, 100)]
    assert set(found.clusters[2].description.split(", ")) == {"plan = pro", "high spend"}
    for cluster in found.clusters:
        assert cluster.typical["spend"] == frame.spend[labels == cluster.label].median()
        assert (labels[cluster.typical_rows] == cluster.label).all()
    assert (found.overall["spend"], found.overall["plan"]) == (frame.spend.median(), "free")
    assert list(found.explained) == ["spend", "plan", "visits", "noise"]
    assert json.loads(json.dumps(found.to_dict(), allow_nan=False))["n_noise"] == 10
    assert str(found).startswith("2: 300 rows (49.2%), low spend\n")


def test_traits_are_ranked_by_mutual_information(shops):
    frame, labels = shops
    for cluster in gpuclust.profile(frame[["plan", "visits"]], labels).clusters:
        expected = {
            name: mutual_info_score(frame[name], labels == cluster.label) for name in ("plan", "visits")
        }
        assert {t.column: t.information for t in cluster.traits} == pytest.approx(expected)
        assert cluster.traits[0].column == max(expected, key=expected.get)


def test_the_middle_the_outlier_and_the_most_typical_row():
    x = np.r_[np.arange(303.0), 1e6]
    clusters = gpuclust.profile(x[:, None], (np.arange(304) // 101)).clusters
    assert [c.description for c in clusters] == [
        "low x0",
        "middling x0",
        "high x0; typically x0 = 252",
        "high x0; typically x0 = 1e+06",
    ]
    assert [c.typical_rows[0] for c in clusters] == [50, 151, 252, 303]


def test_a_slight_shift_has_a_direction():
    labels = np.arange(20_000) % 2
    x = np.random.default_rng(0).normal(size=20_000) + 0.25 * labels
    assert [c.description for c in gpuclust.profile(x[:, None], labels).clusters] == ["low x0", "high x0"]


def test_unrelated_labels_get_no_story():
    rng = np.random.default_rng(1)
    found = gpuclust.profile(rng.normal(size=(500, 3)), rng.integers(0, 2, 500))
    assert {c.description for c in found.clusters} == {"no single column sets it apart"}


def test_a_sample_keeps_small_clusters_whole_and_weighs_them_rightly(monkeypatch):
    monkeypatch.setattr("gpuclust.describe.profiles._MOST_CELLS", 1)
    labels = np.repeat([0, 1], [99_700, 300])
    x = np.arange(100_000.0)
    found = gpuclust.profile(np.c_[x, labels], labels)
    assert found.sampled and found.clusters[1].typical["x0"] == np.median(x[-300:])
    assert found.overall["x0"] == pytest.approx(50_000, rel=0.05)
    assert found.clusters[1].traits[0].information == pytest.approx(gpuclust.entropy(labels))


def test_degenerate_input():
    assert gpuclust.profile([[1.0], [2.0]], [-1, -1]).clusters == []
    assert gpuclust.profile([[1.0, np.nan], [1.0, np.nan]], [0, 0]).overall == {"x0": 1, "x1": None}
    with pytest.raises(ValueError, match="labels must be 2 integers"):
        gpuclust.profile([[1.0], [2.0]], [0])


@pytest.mark.parametrize("seed", range(3))
def test_comparison_leaves_out_gaps_and_keeps_noise(seed):
    rng = np.random.default_rng(seed)
    truth = rng.integers(0, 3, 200)
    labels, observed = np.where(rng.random(200) < 0.7, truth, -1), np.arange(200) > 0
    column = Column("t", Kind.NOMINAL, np.where(np.arange(200) == 1, np.nan, truth), tuple("abc"))
    found = comparison(column, cross_table(column, labels, observed, 3))
    assert found["adjusted_rand_index"] == pytest.approx(adjusted_rand_score(truth[2:], labels[2:]))
    assert (found["clusters"], found["n_rows"]) == ([0, 1, 2, -1], 198)
