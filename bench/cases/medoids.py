"""k-medoids beside the kmedoids package, and the sampled method beside swaps on all rows."""

from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import sklearn.metrics

import gpuclust
from bench import data
from bench.harness import OURS, Case, Contest


def _cost(X: Any, k: int, device: str = "cpu", **settings: Any) -> float:
    return gpuclust.KMedoids(k, random_state=0, device=device, **settings).fit(X).inertia_


def _peer_cost(X: np.ndarray, k: int, precomputed: bool) -> float:
    import kmedoids

    matrix = X if precomputed else sklearn.metrics.pairwise_distances(X)
    return float(kmedoids.fasterpam(matrix, k, random_state=0).loss)


def swaps(rows: Any, device: str, n: int, d: int, k: int, precomputed: bool, share: float) -> Contest:
    X = rows(np if device == "cpu" else __import__("cupy"), max(int(n * share), 2 * k), d, k)
    X = sklearn.metrics.pairwise_distances(X) if precomputed else X
    metric = "precomputed" if precomputed else "euclidean"
    peer = partial(_peer_cost, data.host(X), k, precomputed)
    contenders = {
        OURS: partial(_cost, X, k, device, method="fasterpam", metric=metric),
        "kmedoids": peer if find_spec("kmedoids") else "not installed",
    }
    return Contest(contenders, float)


def sampled(rows: Any, share: float) -> Contest:
    """The answer gap is the sampled method's excess cost."""
    cost = partial(_cost, rows(np, max(int(20_000 * share), 40), 16, 20), 20)
    return Contest(
        {OURS: partial(cost, method="clara"), "all rows": partial(cost, method="fasterpam")}, float
    )


def million_rows(device: str, share: float) -> Contest:
    X = data.blobs(np if device == "cpu" else __import__("cupy"), max(int(1_000_000 * share), 40), 16, 20)
    return Contest({OURS: partial(_cost, X, 20, device)}, float)


def gower_table(device: str, share: float) -> Contest:
    """Ten columns of numbers, one with gaps, and ten of text."""
    import pandas

    table = pandas.DataFrame(data.blobs(np, max(int(200_000 * share), 40), 20, 20)).rename(columns=str)
    for name in table.columns[10:]:
        table[name] = (table[name] // 3).astype(int).astype(str)
    table.loc[::17, "0"] = np.nan
    return Contest({OURS: partial(_cost, table, 20, device, metric="gower")}, float)


CASES = [
    case
    for name, rows in (("blobs", data.blobs), ("gaussian", data.gaussian))
    for case in (
        Case(f"kmedoids-{name}-10kx16-k20", "cpu", partial(swaps, rows, "cpu", 10_000, 16, 20, False), 3),
        Case(f"kmedoids-{name}-10k-matrix", "cpu", partial(swaps, rows, "cpu", 10_000, 16, 20, True), 1.5),
        Case(f"kmedoids-{name}-20kx16-sampled", "cpu", partial(sampled, rows)),
        Case(f"kmedoids-{name}-50kx32-k50", "cuda", partial(swaps, rows, "cuda", 50_000, 32, 50, False), 50),
    )
] + [
    Case(f"kmedoids-auto-{name}-{device}", device, partial(prepare, device))
    for name, prepare in (("1Mx16-k20", million_rows), ("gower-200k", gower_table))
    for device in ("cpu", "cuda")
]
