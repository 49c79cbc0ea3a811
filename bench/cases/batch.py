"""Streaming beside the same fit in memory, and two Dask workers beside one."""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import gpuclust
from bench import data
from bench.cases.judging import short
from bench.harness import OURS, Case, Contest

_LIMIT, _ITERATIONS, _ROWS_MADE_AT_ONCE = 512_000_000, 20, 2**19
_PEAK = """
import re, sys, threading, time, gpuclust
peak = 0
def watch():
    global peak
    while True:
        peak = max(peak, int(re.search(r"RssAnon:\\s*(\\d+)", open("/proc/self/status").read())[1]))
        time.sleep(0.002)
threading.Thread(target=watch, daemon=True).start()
getattr(gpuclust, sys.argv[1])(int(sys.argv[2]), max_iter=20, random_state=0, device="cpu",
                               memory_limit=int(sys.argv[3])).fit(sys.argv[4])
print(peak * 1024)
"""


def _write(path: Path, make: Callable[..., np.ndarray], n: int, d: int, k: int) -> np.ndarray:
    """Each stretch is one set of rows with noise of its own."""
    out = np.lib.format.open_memmap(path, "w+", np.float32, (n, d))
    first = make(np, min(n, _ROWS_MADE_AT_ONCE), d, k)
    for start in range(0, n, len(first)):
        count = min(len(first), n - start)
        out[start : start + count] = first[:count] + 0.1 * data.gaussian(np, count, d, k, start)
    out.flush()
    return np.load(path, mmap_mode="r")


def _score(model: Any) -> float:
    return model.inertia_ if hasattr(model, "inertia_") else model.lower_bound_


def streamed(job: str, make: Callable[..., np.ndarray], n: int, d: int, k: int, share: float) -> Contest:
    """A cached file under a limit of an eighth of its size, beside its rows in memory without one."""
    cleanup, limit = ExitStack(), int(_LIMIT * share)
    path = Path(cleanup.enter_context(tempfile.TemporaryDirectory()), "rows.npy")
    mapped = _write(path, make, int(n * share), d, k)
    kind, X = "GaussianMixture" if job == "em" else "KMeans", np.array(mapped)
    settings: dict[str, Any] = {"random_state": 0, "device": "cpu"}
    settings |= {"init": X[:k].copy(), "max_iter": _ITERATIONS, "tol": 0} if job == "lloyd" else {}
    estimator = partial(getattr(gpuclust, kind), k, **settings)

    def peak() -> str:
        command = [sys.executable, "-c", _PEAK, kind, str(k), str(limit), str(path)]
        return f"{int(subprocess.check_output(command)) / 1e6:.0f} MB anonymous"

    contenders = {
        OURS: lambda: _score(estimator(memory_limit=limit).fit(mapped)),
        "in memory": lambda: _score(estimator().fit(X)),
    }
    return Contest(contenders, float, note=peak if sys.platform == "linux" else None, cleanup=cleanup)


def workers(job: str, n: int, d: int, k: int, share: float) -> Contest:
    """Each cluster holds the same rows. The peer is one worker."""
    import dask.array
    from distributed import Client

    cleanup, n = ExitStack(), max(int(n * share), 16 * k)
    rows = dask.array.random.default_rng(0).standard_normal((n, d), chunks=(-(-n // 8), d)).astype("f4")
    start = rows[:k].compute()
    estimator = (
        gpuclust.KMeans(k, init=start, max_iter=_ITERATIONS, tol=0, device="cpu")
        if job == "lloyd"
        else gpuclust.GaussianMixture(k, means_init=start, max_iter=_ITERATIONS, tol=0, device="cpu")
    )

    def fit_on(count: int) -> Callable[[], float]:
        local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "set_as_default": False}
        client = cleanup.enter_context(Client(n_workers=count, threads_per_worker=1, **local))
        held = client.persist(rows)

        def fit() -> float:
            with client.as_current():
                return _score(estimator.fit(held))

        return fit

    return Contest({OURS: fit_on(2), "one worker": fit_on(1)}, float, cleanup=cleanup)


def through_the_bus(n: int, d: int, k: int, share: float) -> Contest:
    """A fit of host rows of which few can stay on the GPU, beside pinned copies of the bytes it moves."""
    import cupy

    X, moved = data.blobs(np, max(int(n * share), 64 * k), d, k), []

    class Counted(gpuclust.Scan):
        shape, dtype, lends = X.shape, X.dtype, True

        def read(self, start: int, stop: int) -> np.ndarray:
            moved.append(stop - start)
            return X[start:stop]

    def fit() -> float:
        moved.clear()
        limit = max(X.nbytes // 8, 100_000)
        gpuclust.KMeans(k, init=X[:k], max_iter=10, tol=0, device="cuda", memory_limit=limit).fit(Counted())
        return sum(moved)

    pinned = np.frombuffer(cupy.cuda.alloc_pinned_memory(X.nbytes // 8), X.dtype, X.size // 8)
    target, stream = cupy.empty(pinned.shape, X.dtype), cupy.cuda.Stream(non_blocking=True)

    def copy() -> float:
        for _ in range(round(8 * sum(moved) / len(X))):
            target.set(pinned, stream=stream)
        stream.synchronize()
        return sum(moved)

    return Contest({OURS: fit, "pinned copies": copy}, float)


def _named(job: str, n: int, d: int, k: int) -> str:
    return f"{job}-{short(n)}x{d}-k{k}"


_FILES = [
    ("fit", data.blobs, 8_000_000, 128, 64),
    ("fit", data.blobs, 32_000_000, 32, 32),
    ("fit", data.blobs, 128_000_000, 8, 16),
    ("lloyd", data.gaussian, 16_000_000, 64, 64),
    ("em", data.blobs, 32_000_000, 32, 8),
]
CASES = [
    *(
        Case(f"stream-{_named(job, *shape)}", "cpu", partial(streamed, job, make, *shape), 0.7)
        for job, make, *shape in _FILES
    ),
    *(
        Case(f"dask-{_named(*job)}", "cpu", partial(workers, *job), 1.6)
        for job in [("lloyd", 2_000_000, 64, 256), ("em", 2_000_000, 16, 16)]
    ),
    Case("stream-lloyd-64Mx64-k64", "cuda", partial(through_the_bus, 64_000_000, 64, 64), 0.7),
]
