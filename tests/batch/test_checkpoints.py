import itertools
import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse

import gpuclust
from gpuclust import GaussianMixture, KMeans
from gpuclust.centroid.assignment import Assigner
from gpuclust.data.sources import checkpoint
from tests.batch.support import assert_same_centres, assert_same_mixture, rows

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
X = rows(9000, 3, 9)


@pytest.fixture
def stop_after(monkeypatch):
    """Makes fits save at every chance, and stop once they have written so many times."""
    write, left = checkpoint._Store.write, [np.inf]

    def interrupted(store):
        write(store)
        store.due, left[0] = 0, left[0] - 1
        if left[0] == 0:
            raise KeyboardInterrupt

    monkeypatch.setattr(checkpoint._Store, "write", interrupted)
    return lambda writes: left.__setitem__(0, writes)


def resumed(stop_after, make, given, writes):
    """The model that is left after being stopped again and again, and how often that was."""
    for stops in itertools.count():
        stop_after(writes)
        try:
            return make().fit(given), stops
        except KeyboardInterrupt:
            assert stops < 500


@pytest.mark.parametrize(
    "settings",
    [
        {"n_init": 2, "max_iter": 8},
        {"init": "random", "n_init": 2, "metric": "cosine", "max_iter": 5, "memory_limit": "400kB"},
        {"init": X[[0, 0, 0, 1, 2, 3, 4]], "refine": True, "max_iter": 5},
        {"metric": "manhattan", "max_iter": 3, "refine": False},
        {"init": lambda X, k, random_state: random_state.permutation(X)[:k], "n_init": 2, "max_iter": 3},
    ],
)
def test_k_means_stopped_after_every_step_ends_as_if_it_never_was(stop_after, tmp_path, settings):
    found, stops = resumed(
        stop_after, lambda: KMeans(7, random_state=0, checkpoint=tmp_path, **settings), X, 1
    )
    assert stops > 3
    assert_same_centres(found, KMeans(7, random_state=0, **settings).fit(X))


def test_a_run_that_an_outlier_made_hasty_resumes(stop_after, tmp_path, device):
    given, settings = np.vstack([X[:300], np.full((1, 3), 1e7, "f4")]), {"device": device, "max_iter": 12}
    settings["init"] = given[[0, 1, 2, 3, -1]]
    found, stops = resumed(stop_after, lambda: KMeans(5, checkpoint=tmp_path, **settings), given, 1)
    assert stops > 2
    assert_same_centres(found, KMeans(5, **settings).fit(given))


@pytest.mark.parametrize("settings", [{"n_init": 2}, {"reg_covar": 0, "init_params": "random_from_data"}])
def test_a_mixture_stopped_after_every_step_ends_as_if_it_never_was(stop_after, tmp_path, settings):
    given, settings = np.hstack([X, X[:, :1]]), settings | {"random_state": 0, "max_iter": 5, "tol": 1e-4}
    found, stops = resumed(stop_after, lambda: GaussianMixture(4, checkpoint=tmp_path, **settings), given, 1)
    assert stops > 3
    assert_same_mixture(found, GaussianMixture(4, **settings).fit(given), 0)


def test_a_resumed_run_repeats_no_iteration_and_keeps_a_seed_that_was_drawn(tmp_path, monkeypatch):
    first = KMeans(7, refine=False, checkpoint=tmp_path / "new" / "folder").fit(X)
    monkeypatch.delattr(Assigner, "sums")
    assert_same_centres(
        KMeans(7, refine=False, checkpoint=first.checkpoint, memory_limit="400kB").fit(X), first
    )


def changed(array, at, value):
    array = array.copy()
    array[at] = value
    return array


@pytest.mark.parametrize(
    ("given", "weights"),
    [
        (changed(X, (8765, 1), np.nextafter(X[8765, 1], np.float32(0))), None),
        (changed(X, [10, 20], X[[20, 10]]), None),
        (changed(X, [10, 20], -X[[10, 20]]), None),
        (X[:, ::-1], None),
        (X[:-1], None),
        (X, np.arange(len(X))),
        (scipy.sparse.csr_array(X), None),
    ],
)
def test_other_data_is_refused(tmp_path, given, weights):
    model = KMeans(2, max_iter=1, random_state=0, checkpoint=tmp_path).fit(X)
    kept = (tmp_path / "checkpoint.npz").read_bytes()
    with pytest.raises(ValueError, match="from other data or weights"):
        model.fit(given, sample_weight=weights)
    assert (tmp_path / "checkpoint.npz").read_bytes() == kept


def test_the_device_and_the_tiles_are_no_other_data(tmp_path, device):
    given, weights = X[:900], np.arange(900)
    first = KMeans(2, init=X[:2], max_iter=1, checkpoint=tmp_path).fit(given, None, weights)
    second = KMeans(2, init=X[:2], max_iter=1, checkpoint=tmp_path, device=device, memory_limit="50kB")
    assert_same_centres(second.fit(given, None, weights), first)


def test_other_settings_and_damage_are_refused(tmp_path):
    KMeans(2, random_state=0, checkpoint=tmp_path).fit(X)
    for model, message in (
        (KMeans(3, random_state=0), r"other settings \(n_clusters=2\)"),
        (KMeans(2, random_state=1), r"other settings \(random_state=0\)"),
        (KMeans(2, random_state=0, tol=0, metric="cosine"), "metric='euclidean', tol=0.0001"),
        (KMeans(2, random_state=0, init=X[:2]), "init='k-means"),
        (GaussianMixture(2, random_state=0), "another algorithm"),
    ):
        with pytest.raises(ValueError, match=message):
            model.set_params(checkpoint=tmp_path).fit(X)
    file = tmp_path / "checkpoint.npz"
    file.write_bytes(file.read_bytes()[:-40])
    with pytest.raises(ValueError, match="damaged"):
        KMeans(2, random_state=0, checkpoint=tmp_path).fit(X)


def test_sigkill_at_any_moment_leaves_a_checkpoint_that_resumes(tmp_path):
    # Each child writes at every iteration, so most kills land in a write.
    program = """
import os, sys, time, numpy as np, gpuclust
from gpuclust.data.sources import checkpoint
X, checkpoint._WORK_PER_WRITE = np.random.default_rng(0).normal(size=(4000, 6)), 0
def fit(folder):
    return gpuclust.KMeans(40, n_init=3, tol=0, refine=False, random_state=0, checkpoint=folder).fit(X)
expected, kills = fit(None), 0
for delay in np.random.default_rng(1).uniform(0, 0.03, 25):
    if (child := os.fork()) == 0:
        fit(sys.argv[1])
        os._exit(0)
    time.sleep(delay)
    os.kill(child, 9)
    status = os.waitpid(child, 0)[1]
    assert status in (0, 9)
    kills += status == 9
assert kills and np.array_equal(fit(sys.argv[1])._centres, expected._centres)
"""
    subprocess.run([sys.executable, "-c", program, str(tmp_path)], check=True)
    assert [path.name for path in tmp_path.rglob("*") if path.is_file()] == ["checkpoint.npz"]


def test_a_file_is_no_folder_for_a_checkpoint(tmp_path):
    (tmp_path / "state").touch()
    with pytest.raises(ValueError, match="checkpoint must be a folder"):
        KMeans(2, checkpoint=tmp_path / "state").fit(np.eye(3))


def test_a_model_with_a_checkpoint_can_be_saved_and_swept(tmp_path):
    model = KMeans(3, random_state=0, checkpoint=tmp_path / "state").fit(X[:300])
    gpuclust.save(model, tmp_path / "model")
    assert gpuclust.load(tmp_path / "model").checkpoint == str(tmp_path / "state")
    assert len(gpuclust.choose_k(X[:300], [2, 3, 4], model).table) == 3
