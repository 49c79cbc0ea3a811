"""Our estimators as BERTopic's cluster model. BERTopic itself takes part where it is installed."""

import numpy as np
import pytest

import gpuclust

ROWS = np.random.default_rng(0).normal(size=(90, 5)).astype("f4") + np.repeat(
    20 * np.eye(5, dtype="f4")[:3], 30, axis=0
)
MODELS = [
    gpuclust.HDBSCAN(15),
    gpuclust.KMeans(3, random_state=0),
    gpuclust.AgglomerativeClustering(3),
    gpuclust.MiniBatchKMeans(3, random_state=0),
]


@pytest.mark.parametrize("model", MODELS, ids=str)
def test_an_estimator_has_what_bertopic_calls(model):
    """As of BERTopic 0.17: `fit` with `y`, `labels_`, any `probabilities_`, and `predict`."""
    model.fit(ROWS, y=None)
    assert np.bincount(model.labels_).tolist() == [30, 30, 30]
    assert model.predict(ROWS).tolist() == model.labels_.tolist()
    assert getattr(model, "probabilities_", model.labels_).shape == (90,)


def test_a_stream_gets_labels_for_each_batch():
    model = gpuclust.MiniBatchKMeans(3, random_state=0).partial_fit(ROWS)
    assert model.partial_fit(ROWS[::2]).labels_.tolist() == model.predict(ROWS[::2]).tolist()


@pytest.mark.parametrize("model", MODELS, ids=str)
def test_bertopic_finds_the_topics(model):
    bertopic = pytest.importorskip("bertopic")
    from sklearn.decomposition import PCA

    documents = np.repeat(["red apple", "fast train", "cold river"], 30).tolist()
    topics = bertopic.BERTopic(umap_model=PCA(3), hdbscan_model=model).fit(documents, ROWS)
    found, _ = topics.transform(documents[::30], ROWS[::30])
    assert [sorted(word for word, _ in topics.get_topic(topic)[:2]) for topic in found] == [
        sorted(document.split()) for document in documents[::30]
    ]
