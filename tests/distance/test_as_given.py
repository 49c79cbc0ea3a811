"""Frames and matrices as users really make them."""

import warnings

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster.hierarchy import ClusterWarning
from scipy.spatial.distance import squareform
from sklearn.base import clone
from sklearn.metrics.pairwise import cosine_similarity

import gpuclust
from gpuclust import DBSCAN, HDBSCAN, AgglomerativeClustering, KMedoids, linkage, pairwise_distances

pd = pytest.importorskip("pandas")
ROWS = np.random.default_rng(0).normal(size=(60, 2)) + np.repeat([[9, 0], [0, 9], [-9, -9]], 20, axis=0)


@pytest.mark.parametrize(
    "names", [("longitude", "latitude"), ("Lon", "Lat"), ("pickup_lng", "pickup_lat"), ("startLong", "y")]
)
def test_longitude_is_known_by_its_name(device, names):
    frame = pd.DataFrame([[10, 60], [11, 60], [170, 60], [170 + 1e-9, 60]], columns=names)
    found = pairwise_distances(frame, metric="geo", device=device)
    assert round(found[0, 1]) == 55_597
    assert_array_equal(found, pairwise_distances(frame.to_numpy()[:, ::-1], metric="geo", device=device))


@pytest.mark.parametrize(
    "names", [("a", "b"), ("lat", "lon"), ("along", "plateau"), ("lat_long_1", "lat_long_2")]
)
def test_other_names_leave_latitude_first(names):
    frame = pd.DataFrame([[10, 60], [11, 60]], columns=names)
    assert round(pairwise_distances(frame, metric="geo")[0, 1]) == 111_195


def test_a_model_keeps_the_order_of_its_places(tmp_path):
    frame = pd.DataFrame(ROWS + np.array([120, 40]), columns=["lon", "lat"])
    model = KMedoids(3, metric="geo", random_state=0).fit(frame)
    gpuclust.save(model, tmp_path / "model")
    assert_array_equal(gpuclust.load(tmp_path / "model").predict(frame), np.repeat([0, 1, 2], 20))
    assert_array_equal(model.cluster_centers_, frame.to_numpy()[model.medoid_indices_])
    unnamed = KMedoids(3, metric="geo").fit(ROWS)
    with (
        pytest.raises(ValueError, match="expecting latitude first"),
        warnings.catch_warnings(action="ignore"),
    ):
        unnamed.predict(pd.DataFrame(ROWS, columns=["lon", "lat"]))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_negatives_of_the_size_of_rounding_count_as_zero(device, dtype):
    D = 1 - cosine_similarity(np.tile(ROWS, (2, 1)).astype(dtype))
    clipped = np.maximum(D, 0)
    for model in (
        HDBSCAN(),
        DBSCAN(0.01),
        KMedoids(3, random_state=0),
        AgglomerativeClustering(3, linkage="average"),
    ):
        model.set_params(metric="precomputed", device=device)
        assert_array_equal(clone(model).fit(D).predict(D), model.fit(clipped).predict(clipped))
    assert_array_equal(linkage(squareform(D, checks=False)), linkage(squareform(clipped, checks=False)))
    assert DBSCAN(0.05, metric="precomputed").fit(scipy.sparse.csr_array(D)).n_clusters_ == 3
    assert D.min() < 0
    D[3, 4] = D[4, 3] = -0.01
    with pytest.raises(ValueError, match="row 3, column 4"):
        HDBSCAN(metric="precomputed", device=device).fit(D)


@pytest.mark.parametrize("method", ["single", "ward"])
def test_a_matrix_of_distances_given_as_rows_is_warned_of(device, method):
    D = pairwise_distances(ROWS[:12])
    with pytest.warns(ClusterWarning, match="metric='precomputed'"):
        linkage(D, method, device=device)
    with pytest.warns(ClusterWarning):
        AgglomerativeClustering(linkage=method, device=device).fit(pd.DataFrame(D))
    with warnings.catch_warnings(action="error"):
        linkage(D, method, "precomputed")
        linkage(D + np.eye(12), method)
        linkage(np.triu(D), method)


@pytest.mark.parametrize(
    "name",
    [
        *("KMeans", "MiniBatchKMeans", "KMedoids", "GaussianMixture"),
        *("DBSCAN", "HDBSCAN", "AgglomerativeClustering", "DivisiveClustering"),
    ],
)
def test_column_names_may_mix_numbers_and_text(name):
    model = getattr(gpuclust, name)()
    if "random_state" in model.get_params():
        model.set_params(random_state=0)
    frame = pd.DataFrame(ROWS, columns=[0, "b"])
    assert_array_equal(clone(model).fit(frame).predict(frame), model.fit(ROWS).predict(ROWS))
    with pytest.raises(ValueError, match="columns"):
        model.fit(frame).predict(frame[["b", 0]])


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "mahalanobis", "gower"])
def test_medoids_follow_their_edited_centres(metric, tmp_path):
    X = pd.DataFrame(ROWS, columns=["a", "b"])
    if metric == "gower":
        X["kind"] = np.repeat(["x", "y", None], 20)
    model = KMedoids(3, metric=metric, random_state=0).fit(X)
    distances = model.transform(X)
    model.cluster_centers_[:] = model.cluster_centers_[::-1].copy()
    assert_array_equal(model.predict(X), 2 - model.labels_)
    model.cluster_centers_ = model.cluster_centers_[:2]
    gpuclust.save(model, tmp_path / "model")
    assert_allclose(gpuclust.load(tmp_path / "model").transform(X), distances[:, :0:-1])


@pytest.mark.parametrize("metric", ["cosine", "correlation"])
@pytest.mark.parametrize(
    "model",
    [KMedoids(4, random_state=0), HDBSCAN(), DBSCAN(0.01), AgglomerativeClustering(4, linkage="average")],
    ids=str,
)
def test_with_a_zero_row_predict_gives_the_fitted_labels(device, model, metric):
    X = np.random.default_rng(0).normal(0, 0.02, (40, 3)) + np.eye(3)[np.arange(40) % 3]
    X[17] = 0
    model = clone(model).set_params(metric=metric, device=device).fit(X)
    assert_array_equal(model.predict(X), model.labels_)
