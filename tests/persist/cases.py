"""A model of each shape of state, on made-up rows, and what can be observed of it through the public API."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from scipy.spatial.distance import cdist

import gpuclust
from gpuclust import (
    DBSCAN,
    HDBSCAN,
    AgglomerativeClustering,
    DivisiveClustering,
    GaussianMixture,
    Gower,
    KMeans,
    KMedoids,
    MiniBatchKMeans,
    TableEncoder,
)


def rows(seed, n=24, spread=0.8):
    """Positive rows, of which row i lies near centre i % 3. RandomState's stream never changes."""
    centres = np.array([[10.0, 2.0], [2.0, 10.0], [20.0, 20.0]])
    return centres[np.arange(n) % 3] + np.random.RandomState(seed).uniform(-spread, spread, (n, 2))


def frame(seed, mixed=True):
    import pandas as pd

    numbers = pd.DataFrame(rows(seed), columns=["x", "y"])
    if not mixed:
        return numbers
    return numbers.assign(
        x=numbers.x.where(numbers.index != 4),
        shop=["a", "b", None] * 8,
        size=pd.Categorical(list("SML") * 8, list("SML"), ordered=True),
        day=pd.date_range("2020-01-01", periods=24),
        on=[True, False] * 12,
    )


INPUTS = {  # seed 0 is fitted, and seed 1 is new
    "rows": rows,
    "float32": lambda seed: rows(seed).astype(np.float32),
    "small": lambda seed: rows(seed) / 20,
    "whole": lambda seed: (rows(seed) / 10).round(),
    "sparse": lambda seed: scipy.sparse.csr_array(rows(seed)),
    "distances": lambda seed: cdist(rows(seed), rows(0)),
    "graph": lambda seed: scipy.sparse.csr_array(cdist(rows(seed), rows(0))),
    "named": lambda seed: frame(seed, mixed=False),
    "mixed": frame,
    "text": lambda seed: frame(seed)[["shop", "size", "on"]].fillna({"shop": "c"}),
}


class Case(NamedTuple):
    make: Callable[[], Any]
    input: str = "rows"
    fit: Callable[[Any, Any], Any] = lambda model, X: model.fit(X)

    def model(self):
        model = self.make()
        if "device" in model.get_params():
            model.set_params(device="cpu")
        return self.fit(model, INPUTS[self.input](0))


def _unfitted(model, X):
    return model


def _edited(**attributes):
    def fit(model, X):
        vars(model.fit(X)).update(attributes)
        return model

    return fit


def _by_hand(**attributes):
    def fit(model, X):
        vars(model).update(attributes)
        return model

    return fit


def _without_labels(model, X):
    del model.fit(X).labels_
    return model


def _kmeans(**given):
    return lambda: KMeans(3, random_state=0, **given)


def _minibatch(**given):
    return lambda: MiniBatchKMeans(3, batch_size=8, random_state=0, **given)


def _kmedoids(metric="euclidean", **given):
    return lambda: KMedoids(3, metric, random_state=0, **given)


def _gmm(**given):
    return lambda: GaussianMixture(3, random_state=0, **given)


def _bisecting():
    return DivisiveClustering(3, method="bisecting", random_state=0)


_GOWER = Gower({"x": 2.0}, ordinal={"size": list("SML")}, asymmetric=["on"], missing="farthest")
_CHAIN = scipy.sparse.eye_array(24, k=1, format="csr")
_PLACES = [[10.0, 2.0], [2.0, 10.0], [15.0, 15.0]]
ESTIMATORS = {
    "kmeans": Case(_kmeans()),
    "kmeans_cosine": Case(_kmeans(metric="cosine"), "float32"),
    "kmeans_manhattan": Case(_kmeans(metric="manhattan")),
    "kmeans_sparse": Case(_kmeans(), "sparse"),
    "kmeans_named": Case(lambda: _kmeans(init=rows(2, 3))().set_output(transform="pandas"), "named"),
    "kmeans_edited": Case(_kmeans(), fit=_edited(cluster_centers_=_PLACES, segments=["a", "b", "c"])),
    "kmeans_by_hand": Case(_kmeans(), fit=_by_hand(cluster_centers_=np.array(_PLACES))),
    "kmeans_without_labels": Case(_kmeans(), fit=_without_labels),
    "minibatch": Case(_minibatch()),
    "minibatch_partial": Case(_minibatch(metric="cosine"), fit=lambda model, X: model.partial_fit(X)),
    "minibatch_unlabelled": Case(_minibatch(compute_labels=False), fit=lambda model, X: model.partial_fit(X)),
    "kmedoids": Case(_kmedoids(), "named"),
    "kmedoids_clara": Case(_kmedoids(method="clara", sample_size=12)),
    "kmedoids_precomputed": Case(_kmedoids("precomputed"), "distances"),
    "kmedoids_gower": Case(_kmedoids(_GOWER), "mixed"),
    "kmedoids_hamming_text": Case(_kmedoids("hamming"), "text"),
    "kmedoids_jaccard": Case(lambda: KMedoids(2, "jaccard", random_state=0), "whole"),
    "kmedoids_power": Case(_kmedoids("minkowski", metric_params={"p": 3})),
    "kmedoids_weighted_power": Case(_kmedoids("minkowski", metric_params={"p": np.inf, "w": [1, 2]})),
    **{
        f"kmedoids_{metric}": Case(_kmedoids(metric), "small")
        for metric in ("seuclidean", "mahalanobis", "cosine", "kl", "haversine", "geo")
    },
    **{f"gmm_{kind}": Case(_gmm(covariance_type=kind)) for kind in ("full", "tied", "diag", "spherical")},
    "gmm_named": Case(_gmm(warm_start=True), "named"),
    "gmm_edited": Case(_gmm(), "float32", _edited(means_=np.array(_PLACES))),
    "gmm_by_hand": Case(
        _gmm(covariance_type="spherical"),
        fit=_by_hand(weights_=np.full(3, 1 / 3), means_=np.array(_PLACES), precisions_cholesky_=np.ones(3)),
    ),
    "dbscan": Case(lambda: DBSCAN(0.6, min_samples=3), "named"),
    "dbscan_all_noise": Case(lambda: DBSCAN(1e-6)),
    "dbscan_seuclidean": Case(lambda: DBSCAN(0.1, min_samples=3, metric="seuclidean")),
    "dbscan_gower": Case(lambda: DBSCAN(0.3, min_samples=3, metric="gower"), "mixed"),
    "dbscan_precomputed": Case(lambda: DBSCAN(0.6, min_samples=3, metric="precomputed"), "distances"),
    "dbscan_graph": Case(lambda: DBSCAN(0.6, min_samples=3, metric="precomputed"), "graph"),
    "hdbscan": Case(lambda: HDBSCAN(5, 3), "named"),
    "hdbscan_centres": Case(lambda: HDBSCAN(5, 3, metric="cosine", store_centers="both")),
    "hdbscan_recut": Case(lambda: HDBSCAN(5, 3), fit=lambda model, X: model.fit(X).recut(3)),
    "hdbscan_gower": Case(lambda: HDBSCAN(5, 3, metric=_GOWER, store_centers="medoid"), "mixed"),
    "hdbscan_precomputed": Case(lambda: HDBSCAN(5, 3, metric="precomputed"), "distances"),
    "hdbscan_graph": Case(lambda: HDBSCAN(5, 3, metric="precomputed"), "graph"),
    "ward": Case(lambda: AgglomerativeClustering(3), "named"),
    "ward_connectivity": Case(lambda: AgglomerativeClustering(3, connectivity=_CHAIN)),
    "ward_recut": Case(AgglomerativeClustering, fit=lambda model, X: model.fit(X).recut(None, 5.0)),
    "average_gower": Case(lambda: AgglomerativeClustering(3, linkage="average", metric="gower"), "mixed"),
    "single_precomputed": Case(
        lambda: AgglomerativeClustering(3, linkage="single", metric="precomputed"), "distances"
    ),
    "diana": Case(lambda: DivisiveClustering(3)),
    "bisecting": Case(_bisecting, "named"),
    "bisecting_recut": Case(_bisecting, fit=lambda model, X: model.fit(X).recut(1)),
    "encoder": Case(lambda: TableEncoder("robust", {"x": 2, 1: 3}), "mixed"),
    "encoder_array": Case(lambda: TableEncoder(None), "float32"),
    "unfitted_kmeans": Case(lambda: KMeans(3, random_state=np.random.RandomState(4)), fit=_unfitted),
    "unfitted_minibatch": Case(_minibatch(), fit=_unfitted),
    "unfitted_kmedoids": Case(_kmedoids(_GOWER), "mixed", _unfitted),
    "unfitted_gmm": Case(lambda: GaussianMixture(3, random_state=np.random.default_rng(4)), fit=_unfitted),
    "unfitted_dbscan": Case(lambda: DBSCAN(0.6, min_samples=3), fit=_unfitted),
    "unfitted_hdbscan": Case(lambda: HDBSCAN(5, 3), fit=_unfitted),
    "unfitted_ward": Case(lambda: AgglomerativeClustering(3), fit=_unfitted),
    "unfitted_bisecting": Case(_bisecting, fit=_unfitted),
    "unfitted_encoder": Case(TableEncoder, "mixed", _unfitted),
}


def observed(name, model):
    """Arrays of numbers by name: public attributes, what each method gives, and how the model goes on."""
    new = INPUTS[ESTIMATORS[name].input](1)
    if name.startswith("unfitted"):
        return {"parameters": np.frombuffer(repr(sorted(_plain_parameters(model))).encode(), np.uint8)}
    found = {key: value for key, value in vars(model).items() if key.endswith("_")}
    for method in ("predict", "transform", "predict_proba", "score_samples", "score", "predict_with_scores"):
        if hasattr(model, method):
            found[method] = getattr(model, method)(new)
    if isinstance(model, MiniBatchKMeans):
        found["partial_fit"] = model.partial_fit(new).cluster_centers_
    elif isinstance(model, HDBSCAN):
        found["recut"] = model.recut(9).labels_
    elif hasattr(model, "recut"):
        found["recut"] = model.recut(5).predict(new)
    elif getattr(model, "warm_start", False):
        found["warm_start"] = model.fit(new).means_
    found = {key: value.toarray() if scipy.sparse.issparse(value) else value for key, value in found.items()}
    arrays = {key: np.asarray(value) for key, value in found.items() if key != "schema_"}
    return {key: array for key, array in arrays.items() if array.dtype.kind in "biuf"}


def _plain_parameters(model):
    """Those that were not left at their defaults, and that print alike everywhere."""
    defaults = type(model)().get_params(deep=False)
    plain = {key: value for key, value in model.get_params().items() if isinstance(value, int | float | str)}
    return [(key, value) for key, value in plain.items() if value != defaults.get(key)]


_MIXED = "--columns x,y,shop,size,day,on"
COMMANDS = {  # the arguments of `gpuclust cluster`; the model then labels the file's namesake, new_FILE
    "kmeans": "table.csv -k 3 --columns x,y",
    "kmeans_cosine": "table.csv -k 3 --columns x,y --metric cosine --scale none",
    "kmeans_prepared": f"table.csv -k 3 {_MIXED} --log x --scale robust --ordinal size=S,M,L --weight y=2",
    "kmeans_read_options": (
        "table.csv -k 3 --columns x,y,code --categorical code --na y=-1 --skip-rows 1,last"
    ),
    "kmeans_text": "table.csv -k 3 --text note",
    "kmeans_npy": "array.npy -k 3",
    "kmeans_embedding": "vectors.parquet -k 3 --columns vector",
    "kmeans_streamed": "long.npy -k 3 --scale standard --memory-limit 100kB",
    "gmm": f"table.csv -k 3 --algorithm gmm --covariance diag {_MIXED} --scale minmax",
    "gmm_streamed": "long.parquet -k 3 --algorithm gmm --memory-limit 100kB",
    "kmedoids": "table.csv -k 3 --algorithm kmedoids --columns x,y --metric minkowski --power 3",
    "kmedoids_gower": f"table.csv -k 3 --algorithm kmedoids {_MIXED} --ordinal size=S,M,L --weight x=2",
    "kmedoids_hamming": "table.csv -k 3 --algorithm kmedoids --columns shop,size --metric hamming",
    "kmedoids_streamed": "long.parquet -k 3 --algorithm kmedoids --memory-limit 100kB",
    "dbscan": "table.csv --algorithm dbscan --columns x,y --eps 0.1 --min-samples 3",
    "dbscan_places": "table.csv --algorithm dbscan --lat x --lon y --eps 70km --min-samples 3",
    "dbscan_precomputed": "square.npy --algorithm dbscan --metric precomputed --eps 0.6 --min-samples 3",
    "hdbscan": "table.csv --algorithm hdbscan --columns x,y --min-samples 3",
    "hdbscan_gower": f"table.csv --algorithm hdbscan {_MIXED} --min-samples 3",
    "agglomerative": "table.csv --algorithm agglomerative --columns x,y --height 2",
    "diana": "table.csv -k 3 --algorithm divisive --columns x,y",
    "bisecting": "table.csv -k 3 --algorithm divisive --method bisecting --columns x,y",
}


def added_columns(name, pipeline, folder):
    file = COMMANDS[name].split()[0].replace("long", "short")
    return pipeline.predict_columns(folder / f"new_{file}")


def _overlapping():
    return rows(0, 3000, 9.0)


CHECKPOINTS = {  # each takes the folder, and gives the centres
    "kmeans": lambda folder: _fitted(KMeans(6, n_init=2, refine=True), folder).cluster_centers_,
    "kmeans_streamed": lambda folder: (
        _fitted(KMeans(6, n_init=1, metric="cosine", memory_limit="100kB"), folder).cluster_centers_
    ),
    "kmedians": lambda folder: _fitted(KMeans(6, n_init=1, metric="manhattan"), folder).cluster_centers_,
    "kmeans_sparse": lambda folder: (
        _fitted(KMeans(6, n_init=1), folder, scipy.sparse.csr_array).cluster_centers_
    ),
    "gmm": lambda folder: _fitted(GaussianMixture(3, n_init=2, tol=1e-4, max_iter=12), folder).means_,
    "command_kmeans": lambda folder: _commanded(folder, "-k", "6").cluster_centers_,
    "command_gmm": lambda folder: _commanded(folder, "-k", "3", "--algorithm", "gmm").means_,
}


def _fitted(model, folder, convert=np.asarray):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "EM did not converge")
        return model.set_params(random_state=0, device="cpu", checkpoint=folder).fit(convert(_overlapping()))


def _commanded(folder, *options):
    table = folder.with_suffix(".csv")
    model = folder.with_suffix(".model")
    np.savetxt(table, _overlapping(), "%.3f", ",", header="x,y", comments="")
    cluster(table, *options, "--checkpoint", folder, "--save-model", model)
    return gpuclust.load(model).model


def cluster(*arguments):
    from gpuclust.cli.commands import app

    status = app(["cluster", *map(str, arguments), "--device", "cpu"], standalone_mode=False)
    if status == 130:  # as Typer reports an interrupt
        raise KeyboardInterrupt
    assert not status, arguments
