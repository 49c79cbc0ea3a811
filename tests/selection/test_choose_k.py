import json
import pickle

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.metrics import silhouette_samples

from gpuclust import KMeans, choose_k
from gpuclust.selection import search


def blobs(k=4, each=30, seed=0):
    """Unit Gaussians on a wide circle."""
    angles = np.repeat(np.arange(k), each) * 2 * np.pi / k
    return 4 * k * np.stack([np.cos(angles), np.sin(angles)], axis=1) + noise(k * each, seed=seed)


def noise(n, d=2, seed=0):
    return np.random.default_rng(seed).normal(size=(n, d))


def benchmark(folder, name):
    return np.loadtxt(folder / "benchmarks" / f"{name}.data.gz")


def test_the_table_holds_what_separate_fits_give(device, monkeypatch):
    monkeypatch.setattr("gpuclust.selection.sweep._MOST_DRAWS", 1)
    monkeypatch.setattr("gpuclust.selection.choosing._N_RESAMPLES", 2)
    X = blobs()
    found = choose_k(X, [6, 1, 3, 4], random_state=5, device=device)
    assert (found.best_k, found.silhouette_k, found.elbow_k, found.rule_of_thumb_k) == (4, 4, 4, 8)
    assert found.clear and not found.sampled and found.device == found.best_estimator.device_ == device
    assert [row["k"] for row in found.table] == [1, 3, 4, 6] and found.table[0]["silhouette"] is None
    for row in found.table[1:]:
        model = KMeans(row["k"], random_state=5, device=device).fit(X)
        assert (row["inertia"], row["sizes"][::-1]) == (model.inertia_, sorted(np.bincount(model.labels_)))
        assert row["explained_variance"] == pytest.approx(1 - model.inertia_ / (X.var(axis=0).sum() * len(X)))
        exact = silhouette_samples(cdist(X, X), model.labels_, metric="precomputed").mean()
        assert row["silhouette_low"] == row["silhouette"] == row["silhouette_high"] == pytest.approx(exact)
    assert found.best_estimator.inertia_ == found.table[2]["inertia"]


def test_device_rows_far_from_the_origin(backend, monkeypatch):
    monkeypatch.setattr("gpuclust.selection.sweep._MOST_DRAWS", 1)
    monkeypatch.setattr("gpuclust.selection.choosing._N_RESAMPLES", 2)
    X = backend.to_device((blobs(3) + np.array([612_000, 5_270_000])).astype(np.float32))
    found = choose_k(X, [2, 3, 4], random_state=0, sample_size=40, device=backend.name)
    assert (found.best_k, found.clear, type(found.best_estimator.labels_)) == (3, True, type(X))
    assert pickle.loads(pickle.dumps(found)).table == found.table


@pytest.mark.large
@pytest.mark.parametrize(
    ("name", "k"), [("s1", 15), ("s3", 15), ("r15", 15), ("a1", 20), ("a3", 50), ("hepta", 7)]
)
def test_published_numbers_of_clusters_are_found(device, data_folder, name, k):
    found = choose_k(benchmark(data_folder, name), random_state=0, device=device)
    assert (found.best_k, found.clear) == (k, True)


@pytest.mark.large
def test_a_hundred_clusters_are_found_from_a_sample(device, data_folder):
    found = choose_k(benchmark(data_folder, "birch1"), random_state=0, device=device)
    assert (found.best_k, found.clear, found.sampled, found.rule_of_thumb_k) == (100, True, True, 224)
    assert len(found.table) < 60


def test_unbalance_has_eight(data_folder):
    found = choose_k(benchmark(data_folder, "unbalance"), random_state=0)
    assert (found.best_k, found.clear) == (8, True)


@pytest.mark.parametrize(("n", "d"), [(40, 2), (500, 1), (1000, 2), (1000, 3), (600, 20)])
@pytest.mark.parametrize("kind", ["random", "standard_normal"])
@pytest.mark.parametrize("stretched", [False, True])
def test_noise_is_not_clear_and_every_output_says_so(n, d, kind, stretched):
    X = getattr(np.random.default_rng(0), kind)((n, d))
    if stretched:
        X = X * np.geomspace(30, 1, d) @ np.linalg.qr(noise(d, d))[0] + 1e6
    found = choose_k(X, [2, 3, 4, 6, 9, 20], random_state=0)
    assert found.clear is False and "clear=False" in repr(found) and "No clear clusters" in str(found)
    assert json.loads(json.dumps(found.to_dict(), allow_nan=False))["clear"] is False


def test_a_split_of_outliers_from_the_rest_is_passed_over():
    found = choose_k(np.vstack([blobs(3, 60), noise(3) + 900]), range(2, 8), random_state=0)
    assert (found.silhouette_k, found.best_k, found.clear) == (2, 4, True) and 2 not in found.alternatives
    assert "Look for outliers" in str(found)


@pytest.mark.parametrize("X", [np.ones((50, 2)), np.vstack([np.zeros((99, 2)), [[1, 1]]])])
def test_without_an_acceptable_split_there_is_one_cluster(X):
    found = choose_k(X, random_state=0)
    assert (found.best_k, found.clear, found.alternatives, len(found.table)) == (1, False, [], 1)
    assert not found.best_estimator.labels_.any() and "No clear clusters" in str(found)


def test_the_sweep_ends_with_the_distinct_rows():
    X = np.repeat(noise(3, 6), 20, axis=0)
    assert [row["k"] for row in choose_k(X, random_state=0).table] == [2, 3]
    found = choose_k(X, range(2, 7), random_state=0)
    assert (found.best_k, found.elbow_k, found.alternatives) == (3, 3, [])


def test_a_sampled_silhouette_has_an_honest_interval():
    X = blobs(3, 100) + 3 * noise(300, seed=1)
    exact = choose_k(X, [3], random_state=0).table[0]["silhouette"]
    found = [choose_k(X, [3], KMeans(random_state=0), seed, sample_size=100) for seed in range(20)]
    rows = [each.table[0] for each in found]
    assert sum(row["silhouette_low"] < exact < row["silhouette_high"] for row in rows) >= 17
    reach = np.mean([row["silhouette_high"] - row["silhouette"] for row in rows])
    assert reach == pytest.approx(1.96 * np.std([row["silhouette"] for row in rows]), 0.4)
    assert "sample of 100 of 300 rows" in str(found[0])


def test_one_seed_gives_one_answer_and_the_estimator_is_untouched():
    X, estimator = noise(500), KMeans(random_state=3)
    first, second = (choose_k(X, [2, 5], estimator, sample_size=50, n_jobs=n_jobs) for n_jobs in (1, 2))
    assert first.to_dict() == second.to_dict() and vars(estimator) == vars(KMeans(random_state=3))


def test_progress_is_shown(capsys):
    assert len(choose_k(blobs(), random_state=0, verbose=True).table) == 19
    assert "value of k 1 of at most 19" in capsys.readouterr().err


@pytest.mark.parametrize("metric", ["manhattan", "cosine"])
def test_the_estimators_metric_is_used(metric):
    X = blobs()
    found = choose_k(X, [3, 4], KMeans(metric=metric), 0)
    expected = silhouette_samples(X, found.best_estimator.labels_, metric=metric).mean()
    assert found.table[1]["silhouette"] == pytest.approx(expected) and "a larger one may be better" in str(
        found
    )


@pytest.mark.parametrize("n", [900, 7500, 10**5, 10**7])
def test_the_search_climbs_to_any_peak_past_a_decoy(n):
    ks = search.ladder(n)
    assert ks[:19] == list(range(2, 21)) and ks[-1] == round((n / 2) ** 0.5) and ks == sorted(set(ks))
    for summit in range(8, ks[-1] + 1, 1 + ks[-1] // 200):
        merits = {}

        def attempt(k, merits=merits, summit=summit):
            merits[k] = 0.999 if k == 4 else 1 - abs(np.log(k / summit))

        for k in ks:
            attempt(k)
        search.look_closer(merits, attempt)
        assert search.peaks(merits) == [summit, 4] and len(merits) <= len(ks) + search.most_closer_looks(ks)


def test_a_power_law_has_no_elbow():
    assert search.elbow({k: k**-0.7 for k in range(1, 30)}) is None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"ks": 5}, r"such as range\(2, 11\)"),
        ({"ks": []}, "at least 2"),
        ({"ks": [2, 2.5]}, "integer"),
        ({"ks": [2, 120]}, "the most is 119"),
        ({"sample_size": 1}, "sample_size"),
        ({"estimator": KMeans(2, init=np.eye(2))}, "suits only one k"),
        ({"estimator": KMeans}, r"such as KMeans\(\)"),
        ({"X": [[0], [1]]}, "at least 3 rows"),
        ({"X": [[0], [np.nan], [2]]}, "NaN at row 1, column 0"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        choose_k(**{"X": blobs(), **arguments})


def test_ripples_far_below_the_best_get_no_closer_look():
    merits, tried = {2: 0.3, 3: 0.8, 4: 0.5, 20: 0.1, 40: 0.12, 60: 0.1, 80: 0.4, 100: 0.1}, []
    search.look_closer(merits, lambda k: tried.append(k) or merits.update({k: 0.1}))
    assert tried and min(tried) > 60
