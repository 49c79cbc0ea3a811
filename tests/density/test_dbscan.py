import numpy as np
import pytest
import sklearn.cluster
from numpy.testing import assert_allclose, assert_array_equal

from gpuclust import DBSCAN, pairwise_distances, suggest_eps
from tests.density import plain
from tests.distance import brute

EMULATED = {"euclidean", "manhattan", "cosine", "geo", "hamming"}


def assert_definition(model, D, X, weights=None, rtol=0.0):
    labels, cores, gaps = plain.dbscan(D, model.eps, model.min_samples, X, weights)
    assert_array_equal(model.core_sample_indices_, cores)
    assert_array_equal(model.labels_, labels)
    assert_allclose(model.outlier_scores_, gaps / model.eps, rtol)


@pytest.mark.parametrize("seed", range(8))
def test_it_meets_the_definition(device, path, seed):
    n, d = [(1, 2), (33, 1), (64, 2), (1100, 2), (600, 3), (300, 8), (500, 2), (260, 30)][seed]
    X = plain.blobs(seed, n, d, "f4" if seed % 2 else "f8", whole=seed % 3 == 0)
    D, min_samples = plain.euclidean(X), min(n, 2 + seed)
    # Each eps is some pair's own distance.
    for eps in np.quantile(np.sort(D, axis=1)[:, min_samples - 1], [0.3, 0.9], method="lower"):
        model = DBSCAN(eps or 0.5, min_samples=min_samples, device=device).fit(X)
        assert model.device_ == device
        assert_definition(model, D, X)
    assert_array_equal(model.predict(X), model.labels_)


@pytest.mark.parametrize("metric", [name for name in brute.METRICS if name != "kl"])
def test_every_symmetric_metric(device, metric):
    if device != "cpu" and metric not in EMULATED:
        pytest.skip("each formula costs the emulator a build")
    X, parameters = brute.rows_for(metric, np.random.default_rng(0), 150, 9)
    D = brute.distances(X, X, metric, **parameters)
    eps = np.median(np.sort(D, axis=1)[:, 3]) * (1 + 1e-6)
    model = DBSCAN(eps, min_samples=4, metric=metric, metric_params=parameters, device=device).fit(X)
    assert_definition(model, D, X, rtol=1e-9)
    assert_array_equal(model.predict(X), model.labels_)
    assert_array_equal(model.predict(X[:3]), model.labels_[:3])


def test_a_precomputed_matrix_gives_ties_to_the_lowest_row(device):
    D = plain.euclidean(plain.blobs(0, 200, 2, whole=True))
    model = DBSCAN(1.5, min_samples=7, metric="precomputed", device=device).fit(D)
    assert_definition(model, D, None)
    assert_array_equal(model.predict(D[:50]), model.labels_[:50])


def test_gower_takes_a_mixed_table_with_gaps():
    pandas, random = pytest.importorskip("pandas"), np.random.default_rng(0)
    table = pandas.DataFrame({"age": random.normal(40, 9, 90), "plan": random.choice(list("abc"), 90)})
    table.loc[3, "age"] = None
    model = DBSCAN(0.02, metric="gower").fit(table)
    assert_array_equal(
        model.core_sample_indices_, plain.dbscan(pairwise_distances(table, metric="gower"), 0.02, 5)[1]
    )
    assert_array_equal(model.predict(table) >= 0, model.labels_ >= 0)


@pytest.mark.parametrize("eps", [0.6, 4.0])
def test_weights_equal_repeated_rows(device, path, eps):
    X, weights = plain.blobs(1, 400, 2), np.random.default_rng(0).integers(4, size=400)
    model = DBSCAN(eps, min_samples=int(eps * 30), device=device).fit(X, sample_weight=weights)
    assert_definition(model, plain.euclidean(X), X, weights)
    repeated = DBSCAN(eps, min_samples=int(eps * 30), device=device).fit(np.repeat(X, weights, axis=0))
    assert_array_equal(np.repeat(model.labels_, weights), repeated.labels_)


@pytest.mark.parametrize(
    ("weights", "label"), [([0.1] * 10, 0), ([0.3, 0.7], 0), ([1e30] * 99, 0), ([0.5, 0.4999999], -1)]
)
def test_fractional_and_huge_weights_add_up(device, path, weights, label):
    model = DBSCAN(min_samples=1, device=device).fit(np.zeros((len(weights), 1)), sample_weight=weights)
    assert set(model.labels_) == {label}


def test_kinds_scores_and_new_rows(device):
    model = DBSCAN(1, min_samples=3, device=device).fit([[0], [1], [2], [5]])
    assert model.point_kinds_.tolist() == ["border", "core", "border", "noise"]
    assert model.outlier_scores_.tolist() == [1, 0, 1, 4]
    assert (model.components_.tolist(), model.n_clusters_) == ([[1]], 1)
    labels, scores = model.predict_with_scores([[1.5], [2.5]])
    assert (labels.tolist(), scores.tolist()) == ([0, -1], [0.5, 1.5])


def test_with_no_core_row_all_is_noise(device):
    model = DBSCAN(np.inf, min_samples=10**30, device=device).fit([[0], [1]])
    assert model.labels_.tolist() == model.predict([[0], [1]]).tolist() == [-1, -1]
    assert model.outlier_scores_.tolist() == [np.inf] * 2


def test_the_power_of_minkowski_comes_from_p():
    X = [[0, 0], [1, 1]]
    labels = [DBSCAN(1.5, min_samples=2, metric="minkowski", p=p).fit_predict(X)[0] for p in (1, None)]
    assert labels == [-1, 0]


def assert_like_scikit_learn(ours, theirs):
    cores = theirs.core_sample_indices_
    assert_array_equal(ours.core_sample_indices_, cores)
    assert_array_equal(ours.labels_[cores], theirs.labels_[cores])
    assert_array_equal(ours.labels_ < 0, theirs.labels_ < 0)


@pytest.mark.large
def test_it_agrees_with_scikit_learn_on_the_plane_benchmarks(device, data_folder):
    sets = [np.loadtxt(file) for file in sorted(data_folder.glob("benchmarks/*.data.gz"))]
    planes = [X for X in sets if X.shape[1] == 2]
    assert len(planes) > 15
    for X in planes:
        eps = suggest_eps(X, device=device).eps * 1.000001
        assert_like_scikit_learn(DBSCAN(eps, device=device).fit(X), sklearn.cluster.DBSCAN(eps).fit(X))


@pytest.mark.large
def test_it_agrees_with_scikit_learn_on_earthquakes(device, data_folder):
    table = pytest.importorskip("pandas").read_csv(data_folder / "tables/earthquakes-23k.csv")
    X = table[["Latitude", "Longitude"]].to_numpy()
    theirs = sklearn.cluster.DBSCAN(50_000 / 6_371_008.8, min_samples=10, metric="haversine").fit(
        np.radians(X)
    )
    assert_like_scikit_learn(DBSCAN(50_000, min_samples=10, metric="geo", device=device).fit(X), theirs)


def test_the_suggested_eps_parts_blobs_from_scatter(device):
    random = np.random.default_rng(0)
    X = np.vstack(
        [*(random.normal(at, 0.3, (150, 2)) for at in (0, 6, 12)), random.uniform(-10, 22, (40, 2))]
    )
    found = suggest_eps(X, 6, device=device)
    assert_array_equal(found.distances, np.sort(np.sort(plain.euclidean(X), axis=1)[:, 5]))
    model = DBSCAN(found.eps, min_samples=6, device=device).fit(X)
    assert model.n_clusters_ == 3 and np.mean(model.labels_[450:] < 0) > 0.9 > 0.05 > np.mean(
        model.labels_[:450] < 0
    )
    assert found.core_share == len(model.core_sample_indices_) / len(X)


def test_the_curve_is_drawn_with_its_eps():
    figure = pytest.importorskip("matplotlib.figure").Figure()
    found = suggest_eps(plain.blobs(0, 5000, 2))
    curve, line = found.plot(figure.add_subplot()).lines
    assert curve.get_ydata()[[0, -1]].tolist() == found.distances[[0, -1]].tolist()
    assert line.get_ydata()[0] == found.eps


@pytest.mark.parametrize("columns", [1, 21])
@pytest.mark.parametrize("min_samples", [*range(2, 16), 100, 1001])
def test_a_row_that_is_heavy_enough_is_core_alone(device, min_samples, columns):
    X, weights = np.arange(3.0 * columns).reshape(3, -1), [min_samples, min_samples - 1, 1e9]
    model = DBSCAN(min_samples=min_samples, device=device).fit(X, sample_weight=weights)
    assert model.labels_.tolist() == [0, -1, 1]
