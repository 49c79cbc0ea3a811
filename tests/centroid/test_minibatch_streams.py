"""MiniBatchKMeans.partial_fit."""

import pickle

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import gpuclust
from gpuclust import MiniBatchKMeans
from tests import reference
from tests.batch.support import Counted, assert_same_centres
from tests.centroid.support import assert_exact, assert_same_bits, assert_same_groups, blobs, column

X = blobs(1200, 6, 6, spread=0.4)
GROUPS = np.arange(1200) % 6


def fed(device, batches, k, **parameters):
    model = MiniBatchKMeans(k, device=device, random_state=0, **parameters)
    for batch in batches:
        assert model.partial_fit(batch).device_ == device
    return model


def test_steps_follow_the_definition(device):
    weights, centres, seen = np.random.default_rng(0).uniform(0, 2, 1200), X[:4].copy(), np.zeros(4)
    model = MiniBatchKMeans(4, init=X[:4], reassignment_ratio=0, device=device)
    for at in np.split(np.arange(1200), [300, 302, 700]):
        labels = reference.nearest(X[at], centres, "euclidean")[0]
        for c in np.unique(labels):
            own = at[labels == c]
            kept = (seen[c] / (seen[c] + weights[own].sum())) ** 2
            centres[c] = kept * centres[c] + (1 - kept) * np.average(X[own], 0, weights[own])
            seen[c] += weights[own].sum()
        assert_allclose(model.partial_fit(X[at], sample_weight=weights[at]).cluster_centers_, centres)
        assert_exact(model, X[at], weights[at])
    assert model.n_steps_ == 4


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_groups_that_come_one_after_another_all_get_a_centre(device, metric):
    model = fed(device, np.split(X[np.argsort(GROUPS)], 12), 6, metric=metric)
    assert_same_groups(model.predict(X), GROUPS)


def test_centres_follow_a_drift(device):
    batches = [column(-100, -101, 100, 101) + step for step in range(30)]
    means = np.sort(fed(device, batches, 2).cluster_centers_[:, 0])
    assert_allclose(means, np.array([-100.5, 100.5]) + 19.5, atol=0.2)  # a plain mean would be at 14.5


def test_a_batch_far_beyond_the_earlier_ones_is_summed_exactly(device):
    model = fed(device, [column(1, 2, 3, 4) * 1e-9, column(*[1e30, 1.001e30] * 5)], 2)
    assert_allclose(np.sort(model.cluster_centers_[:, 0]), [2.5e-9, 1.0005e30])


def test_batches_may_differ_in_dtype_kind_and_size(device):
    rows = np.rint(X * 4)
    plain = rows[:100], rows[100:200], rows[200:201], rows[201:300]
    kinds = np.float32, np.int16, np.float32, scipy.sparse.csr_array
    model = fed(device, [kind(batch) for kind, batch in zip(kinds, plain, strict=True)], 6)
    assert_array_equal(model.cluster_centers_, fed(device, plain, 6).cluster_centers_)
    assert model.partial_fit(rows[:5].astype(np.float32)).cluster_centers_.dtype == np.float32


def test_a_streamed_batch_gives_the_same_bits(device):
    streamed = fed(device, [Counted(X[:600]), Counted(X[600:])], 8, memory_limit="50kB")
    assert_same_centres(streamed, fed(device, [X[:600], X[600:]], 8))


def test_a_batch_of_more_rows_than_a_round_gives_the_same_bits_when_streamed():
    rows = blobs(9000, 500, 5, dtype=np.float32)
    streamed = fed("cpu", [Counted(rows)] * 2, 5, memory_limit="8MB", init=rows[[0, 5, 1, 2, 3]])
    assert_same_centres(streamed, fed("cpu", [rows] * 2, 5, init=rows[[0, 5, 1, 2, 3]]))
    assert_same_groups(streamed.labels_, np.arange(9000) % 5)


def test_a_small_first_batch_needs_given_centres():
    model = MiniBatchKMeans(6)
    with pytest.raises(ValueError, match=r"n_samples=4 should be >= n_clusters=6 in the first batch"):
        model.partial_fit(X[:4])
    assert model.partial_fit(X).n_steps_ == 1
    assert_array_equal(fed("cpu", [X[6:10]], 6, init=X[:6]).cluster_centers_[4:], X[4:6])


def test_a_refused_batch_leaves_the_model_as_it_was():
    model = fed("cpu", [X[:100]], 6)
    for batch, message in [(X[:, :3], "3 features"), (X * np.nan, "NaN")]:
        with pytest.raises(ValueError, match=message):
            model.partial_fit(batch)
    for change in ({"n_clusters": 5}, {"n_clusters": 6, "metric": "cosine"}):
        with pytest.raises(ValueError, match="cannot change"):
            model.set_params(**change).partial_fit(X)
    assert_same_bits(model.set_params(metric="euclidean").partial_fit(X), fed("cpu", [X[:100], X], 6))


def test_rows_without_a_direction_move_nothing(device):
    model = fed(device, [X[:100]], 6, metric="cosine")
    before = model.cluster_centers_
    assert_allclose(model.partial_fit(np.zeros((3, 6))).cluster_centers_, before, rtol=1e-14)
    assert model.inertia_ == 3


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_a_saved_model_goes_on_as_if_it_had_not_been(tmp_path, metric):
    model = fed("cpu", [X[:100], X[100:200]], 8, metric=metric)
    gpuclust.save(model, tmp_path / "model")
    copies = gpuclust.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))
    model.partial_fit(X[200:])
    for copy in copies:
        assert_same_bits(copy.partial_fit(X[200:]), model)
        assert copy.n_steps_ == 3


def test_it_goes_on_from_a_fit_in_the_weights_units_and_a_fit_starts_afresh():
    models = [MiniBatchKMeans(6, random_state=0).fit(X, sample_weight=unit) for unit in (1, 2**20)]
    steps, centres = models[0].n_steps_, models[0].cluster_centers_
    for model, unit in zip(models, (1, 2**20), strict=True):
        assert model.partial_fit(X[:60] + 1, sample_weight=unit).n_steps_ == steps + 1
        assert 0 < abs(model.cluster_centers_ - centres).max() < 0.1
    assert_allclose(models[0].cluster_centers_, models[1].cluster_centers_)
    assert_array_equal(models[0].fit(X).cluster_centers_, centres)


def test_without_labels_nothing_describes_the_batch():
    model = fed("cpu", [X], 6).set_params(compute_labels=False).partial_fit(X)
    assert not hasattr(model, "labels_") and not hasattr(model, "inertia_")
