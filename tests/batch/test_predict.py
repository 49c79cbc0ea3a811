"""Every estimator labels rows that are streamed or lazy as it labels them in memory."""

import pytest
from numpy.testing import assert_array_equal

import gpuclust
from tests.batch.support import Counted, rows

X = rows(900, 3, 3).astype(float) * [1, 1, 2]
MODELS = {
    "KMeans": {"n_clusters": 3, "metric": "manhattan", "random_state": 0},
    "MiniBatchKMeans": {"n_clusters": 3, "random_state": 0},
    "KMedoids": {"n_clusters": 3, "metric": "mahalanobis", "random_state": 0, "n_init": 1},
    "GaussianMixture": {"n_components": 2, "random_state": 0},
    "DBSCAN": {"eps": 6},
    "HDBSCAN": {},
    "AgglomerativeClustering": {"n_clusters": 3},
    "DivisiveClustering": {"n_clusters": 3},
}
every_model = pytest.mark.parametrize("name", MODELS)


def fitted(name, given=X[:100]):
    model = getattr(gpuclust, name)(**MODELS[name]).fit(given)
    assert len(set(model.labels_)) > 1
    return model


@every_model
def test_tiles_get_the_labels_of_the_whole(device, name):
    model, scan = fitted(name), Counted(X)
    expected = model.predict(X)
    found = model.set_params(memory_limit="300kB", device=device).predict(scan)
    assert max(scan.reads) < len(X) and found.dtype == expected.dtype
    assert_array_equal(found, expected)


@every_model
def test_chunks_get_the_labels_of_the_whole(dask_client, name):
    model = fitted(name)
    assert_array_equal(
        model.predict(pytest.importorskip("dask.array").from_array(X, 400)).compute(), model.predict(X)
    )


@every_model
def test_frames_and_parquet_files_are_matched_by_name(name, tmp_path):
    frame = pytest.importorskip("pandas").DataFrame(X, columns=list("abc"))
    pytest.importorskip("pyarrow")
    model = fitted(name, frame[:100])
    expected = model.predict(frame)
    model.set_params(memory_limit="30kB")
    frame.to_parquet(tmp_path / "rows.parquet", row_group_size=250)
    frame[list("cba")].to_parquet(tmp_path / "other.parquet")
    for given in (frame, tmp_path / "rows.parquet"):
        assert_array_equal(model.predict(given), expected)
    for given in (frame[list("cba")], tmp_path / "other.parquet"):
        with pytest.raises(ValueError, match=r"expecting|feature names"):
            model.predict(given)
