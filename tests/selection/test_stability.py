"""`stability`: real clusters come back and cuts through noise do not, for every kind of estimator."""

import numpy as np
import pytest
import scipy.sparse
import sklearn.cluster
import sklearn.mixture
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.datasets import make_moons
from sklearn.neighbors import kneighbors_graph, radius_neighbors_graph
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import gpuclust
from gpuclust import stability
from gpuclust.selection.resampling import best_overlaps
from gpuclust.selection.sampling import contracted
from tests.selection.test_choose_k import blobs, noise

WITH_K = [
    gpuclust.KMeans(3),
    gpuclust.MiniBatchKMeans(3),
    gpuclust.KMedoids(3, metric="manhattan", n_init=2),
    gpuclust.GaussianMixture(3),
    gpuclust.AgglomerativeClustering(3),
    gpuclust.DivisiveClustering(3),
    sklearn.cluster.KMeans(3),
    sklearn.cluster.AgglomerativeClustering(3),
    sklearn.mixture.GaussianMixture(3),
    make_pipeline(StandardScaler(), gpuclust.KMeans(3)),
]


@pytest.mark.parametrize("estimator", WITH_K, ids=lambda estimator: type(estimator).__name__)
def test_groups_come_back_and_cuts_through_noise_do_not(estimator):
    grouped = stability(estimator, blobs(3, 50), 6, random_state=0)
    assert grouped.clusters.tolist() == [1, 1, 1] and grouped.overall == 1 and grouped.stable
    plain = stability(estimator, noise(150, 6), 6, random_state=0)
    assert 0.2 < plain.overall < 0.75 and not plain.stable


@pytest.mark.parametrize(
    "estimator",
    [
        gpuclust.DBSCAN(0.1),
        gpuclust.HDBSCAN(30),
        sklearn.cluster.DBSCAN(0.1),
        sklearn.cluster.OPTICS(min_samples=10, eps=0.15, cluster_method="dbscan"),
    ],
)
def test_dense_shapes_come_back(estimator):
    X, _ = make_moons(700, noise=0.04, random_state=0)
    found = stability(estimator, np.vstack([X, 4 * noise(30)]), 2, random_state=0)
    assert found.labels.tolist() == [0, 1] and found.clusters.min() > 0.9


@pytest.mark.parametrize("estimator", [gpuclust.DBSCAN(0.03), gpuclust.HDBSCAN(8)])
def test_chance_clumps_do_not_come_back(estimator):
    found = stability(estimator, np.random.default_rng(0).random((1000, 2)), 6, random_state=0)
    assert len(found.clusters) > 1 and found.overall < 0.7


@pytest.mark.parametrize("estimator", [gpuclust.KMeans(2), gpuclust.DBSCAN(2.0)])
def test_each_device_gives_the_same_figures(backend, estimator):
    X = blobs(4, 15)
    on_cpu = stability(estimator, X, 2, random_state=0, device="cpu")
    found = stability(estimator, backend.to_device(X), 2, random_state=0, device=backend.name)
    assert found.clusters.tolist() == on_cpu.clusters.tolist() and found.overall > 0


def test_each_cluster_has_its_own_figure_in_the_order_of_its_label():
    X = np.vstack([noise(300, 8), noise(100, 8, seed=1) + 30])
    names = np.array(["c", "b", "a"])[np.r_[(X[:300, 0] > 0) * 1, [2] * 100]]
    found = stability(gpuclust.KMeans(3), X, labels=names, random_state=0)
    assert (
        found.labels.tolist() == ["a", "b", "c"] and found.clusters[0] == 1 > 0.7 > found.clusters[1:].max()
    )
    assert found.overall == pytest.approx(found.clusters[np.unique(names, return_inverse=True)[1]].mean())


def test_overlaps_are_those_of_sets():
    stream = np.random.default_rng(0)
    codes, found = stream.integers(-1, 4, (2, 200))
    expected = [
        max(
            ((codes == own) & (found == other)).sum() / ((codes == own) | (found == other)).sum()
            for other in range(4)
        )
        for own in range(4)
    ]
    assert best_overlaps(codes, found, np.ones(200), 4) == pytest.approx(expected)


@pytest.mark.parametrize(
    "estimator",
    [
        gpuclust.KMeans(4),
        gpuclust.DBSCAN(0.7),
        gpuclust.HDBSCAN(25),
        gpuclust.AgglomerativeClustering(None, distance_threshold=500),
    ],
)
def test_of_many_rows_only_a_sample_is_fitted_and_it_holds_the_small_cluster(estimator, monkeypatch):
    X = np.vstack([blobs(3, 40_000), noise(30) / 3 + 200])
    labels = np.arange(len(X)) // 40_000
    sizes = []
    fit = type(estimator).fit
    monkeypatch.setattr(
        type(estimator), "fit", lambda self, X, **more: sizes.append(len(X)) or fit(self, X, **more)
    )
    found = stability(estimator, X, 2, labels=labels, random_state=0)
    assert len(sizes) == 2 and max(sizes) < 5100 and len(found.clusters) == 4 and found.clusters.min() > 0.95


def test_a_fitted_estimator_is_judged_as_it_is_and_left_alone():
    X = noise(200, 3)
    model = gpuclust.KMeans(4, init=X[:4], random_state=0).fit(X)
    before = dict(vars(model))
    by_labels = stability(clone(model), X, 4, labels=model.labels_)
    assert stability(model, X, 4).clusters.tolist() == by_labels.clusters.tolist()
    assert all(value is before[name] for name, value in vars(model).items())


def test_a_scan_gives_what_its_array_gives(tmp_path):
    X = noise(6000, 3)
    np.save(tmp_path / "rows.npy", X)
    whole, streamed = (
        stability(gpuclust.KMeans(3, random_state=0), rows, 2) for rows in (X, tmp_path / "rows.npy")
    )
    assert whole.clusters.tolist() == streamed.clusters.tolist()


def test_rows_of_no_weight_take_no_cluster():
    X = np.vstack([blobs(3), [[1e4, 1e4]]])
    assert stability(gpuclust.KMeans(3), X, 4, sample_weight=X[:, 0] < 1e4, random_state=0).overall == 1


def test_a_cluster_of_one_row_does_not_unsettle_the_others():
    found = stability(
        gpuclust.AgglomerativeClustering(4), np.vstack([blobs(3), [[1e4, 1e4]]]), 4, random_state=0
    )
    assert found.clusters.tolist() == [1, 1, 1, 1]


def chain(X):
    return scipy.sparse.eye_array(len(X), k=1)


def connected_neighbours(X):
    graph = kneighbors_graph(X, 45, mode="distance")
    return graph.maximum(graph.T)


@pytest.mark.parametrize(
    ("estimator", "form"),
    [
        (gpuclust.KMeans(3), scipy.sparse.csr_array),
        (gpuclust.KMedoids(3, metric="precomputed"), lambda X: cdist(X, X)),
        (gpuclust.DBSCAN(2.5, metric="precomputed"), lambda X: cdist(X, X)),
        (
            gpuclust.DBSCAN(2.5, metric="precomputed"),
            lambda X: radius_neighbors_graph(X, 2.5, mode="distance"),
        ),
        (gpuclust.HDBSCAN(15, metric="precomputed"), connected_neighbours),
        (gpuclust.AgglomerativeClustering(3, connectivity=chain(range(120))), np.asarray),
        (sklearn.cluster.SpectralClustering(3, affinity="precomputed"), lambda X: np.exp(-cdist(X, X) / 3)),
    ],
)
def test_other_forms_of_rows(estimator, form):
    found = stability(estimator, form(blobs(3, 40)), 4, random_state=0)
    assert len(found.clusters) == 3 and found.overall > 0.95


@pytest.mark.parametrize("metric", ["gower", "hamming"])
def test_frames_with_text(metric):
    groups = np.arange(90) % 3
    frame = pytest.importorskip("pandas").DataFrame({"plan": np.array(list("abc"))[groups], "zone": groups})
    assert stability(gpuclust.KMedoids(3, metric=metric), frame, 4, random_state=0).overall == 1


def test_a_path_through_rows_that_are_left_out_becomes_an_edge():
    graph = contracted(chain(range(6)), np.array([0, 2, 5]))
    assert graph.toarray().tolist() == [[0, 2, 0], [2, 0, 3], [0, 3, 0]]


def test_without_clusters_nothing_is_stable():
    found = stability(gpuclust.DBSCAN(1e-6), noise(50))
    assert found.to_dict() == {"overall": 0, "clusters": [], "stable": False}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"estimator": gpuclust.KMeans}, r"such as KMeans\(\)"),
        ({"estimator": StandardScaler()}, "finds no clusters"),
        ({"estimator": sklearn.cluster.DBSCAN().fit(noise(9))}, "other rows"),
        ({"estimator": gpuclust.KMedoids(metric="precomputed")}, "must be square"),
        ({"n_resamples": 1}, "at least 2"),
        ({"labels": [0, 1]}, "each of 120 rows"),
        ({"X": noise(3)}, "at least 4 rows"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        stability(**{"estimator": gpuclust.KMeans(3), "X": blobs(), **arguments})
