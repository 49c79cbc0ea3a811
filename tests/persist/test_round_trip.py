"""What is loaded is what was saved."""

import json
from pathlib import Path

import numpy as np
import pytest

import gpuclust
from gpuclust.backend.protocol import on_host
from gpuclust.distance.metrics import RECIPES
from tests.persist.models import CENTRES, CLUSTERERS, groups

FORMAT_1 = Path(__file__).parent / "format_1"


@pytest.fixture
def again(tmp_path):
    def again(model):
        gpuclust.save(model, tmp_path / "m")
        return gpuclust.load(tmp_path / "m")

    return again


def assert_same_attributes(loaded, model):
    assert type(loaded) is type(model) and vars(loaded).keys() == vars(model).keys()
    for name, value in vars(model).items():
        if hasattr(value, "dtype") and np.ndim(value):
            assert type(vars(loaded)[name]) is np.ndarray
            np.testing.assert_array_equal(vars(loaded)[name], on_host(value), strict=True)


@pytest.mark.parametrize("name", CLUSTERERS)
def test_every_estimator_comes_back_on_the_host_and_predicts_the_same(name, backend, again):
    model = CLUSTERERS[name](device=backend.name).fit(backend.to_device(groups()))
    loaded = again(model)
    assert_same_attributes(loaded, model)
    assert loaded.device_ == backend.name and not loaded.device.startswith("cuda")
    labels = loaded.set_params(device="cpu").predict(groups(1))
    assert labels.tolist() == on_host(model.predict(groups(1))).tolist()


@pytest.mark.parametrize("metric", RECIPES)
def test_every_metric_keeps_what_it_learnt(metric, again):
    X, new = groups() / 20, groups(1) / 20
    if metric == "precomputed":
        X, new = gpuclust.pairwise_distances(X), gpuclust.pairwise_distances(new, X)
    if metric in ("hamming", "jaccard"):
        X, new = X.round(), new.round()
    given = {"p": 3} if metric == "minkowski" else None
    model = gpuclust.KMedoids(2, metric, metric_params=given, random_state=0, device="cpu").fit(X)
    np.testing.assert_array_equal(again(model).transform(new), model.transform(new))


def test_a_mixed_frame_keeps_its_levels_dates_and_weights(again):
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame(groups(), columns=["x", "y"]).assign(
        shop=["a", "b", None] * 12,
        size=list("SML") * 12,
        day=pd.date_range("2020-01-01", periods=36),
        on=True,
    )
    metric = gpuclust.Gower(pd.Series({"x": 2.0}), ordinal={"size": list("SML")}, asymmetric=["on"])
    model = gpuclust.KMedoids(3, metric, random_state=0, device="cpu").fit(frame)
    loaded, encoder = again(model), gpuclust.TableEncoder().fit(frame)
    assert loaded.cluster_centers_.tolist() == model.cluster_centers_.tolist()
    np.testing.assert_array_equal(loaded.transform(frame.iloc[:, ::-1]), model.transform(frame))
    np.testing.assert_array_equal(again(encoder).transform(frame), encoder.transform(frame))


@pytest.mark.parametrize("metric", ["cosine", "manhattan"])
def test_kmeans_keeps_its_metric_and_float32(metric, again):
    X = groups().astype(np.float32)
    model = CLUSTERERS["kmeans"](metric=metric, device="cpu").fit(X)
    np.testing.assert_array_equal(again(model).transform(X), model.transform(X), strict=True)


@pytest.mark.parametrize("stream", [np.random.RandomState, np.random.default_rng])
def test_an_unfitted_estimator_keeps_its_random_stream(stream, again):
    assert again(gpuclust.KMeans(random_state=stream(4))).random_state.random() == stream(4).random()


def test_loaded_trees_can_be_cut_again(again):
    tree, dense = (again(CLUSTERERS[name](device="cpu").fit(groups())) for name in ("diana", "hdbscan"))
    assert (tree.recut(5).n_clusters_, dense.recut(13).n_clusters_) == (5, 0)


@pytest.mark.parametrize("name", [name for name in CLUSTERERS if name != "leiden"])
def test_estimators_of_format_1_still_give_their_labels(name):
    known = json.loads((FORMAT_1 / "labels.json").read_text())[name]
    assert sorted(known) == [0, 1, 2]
    assert gpuclust.load(FORMAT_1 / f"{name}.model").predict(CENTRES).tolist() == known


def test_an_encoder_of_format_1_still_scales():
    assert gpuclust.load(FORMAT_1 / "encoder.model").transform([[1.0, 20.0]]).tolist() == [[0, 1]]


@pytest.mark.parametrize("name", ["encoded_pipeline", "gower_pipeline"])
def test_pipelines_of_format_1_still_label_a_file(name):
    pytest.importorskip("pyarrow")
    assert gpuclust.load(FORMAT_1 / f"{name}.model").predict(FORMAT_1 / "rows.csv").tolist() == [0, 1, 2] * 12
