"""What the timings ran on, and the GPU's measured ceilings."""

import os
import platform
import statistics
import time
from collections.abc import Callable
from importlib import metadata
from typing import Any

import threadpoolctl

from gpuclust.backend import gpus

_PACKAGES = ("numpy", "numba", "scikit-learn", "faiss-cpu", "torch", "flashlib")


def describe() -> dict[str, Any]:
    versions = {p.name: p.version for name in _PACKAGES for p in metadata.distributions(name=name)}
    driver = gpus.driver()
    return {
        "platform": platform.platform(),
        "python": platform.python_version(),
        "cores": os.cpu_count(),
        "blas": [
            pool.get("architecture") for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"
        ],
        "versions": versions | gpus.cupy_versions(),
        "gpus": [gpu.name for gpu in driver.gpus] if driver else [],
    }


def waiter(device: str) -> Callable[[], None]:
    """A call that returns when the device is idle."""
    if device == "cpu":
        return lambda: None
    import cupy

    return cupy.cuda.Device().synchronize


def ceilings(device: str, share: float) -> dict[str, float]:
    """Copy bandwidth, counting reads and writes, and the float16 matrix rate."""
    if device == "cpu":
        return {}
    import cupy

    wait = waiter(device)

    def median_seconds(call: Callable[[], Any]) -> float:
        spans = []
        for _ in range(7):
            wait()
            started = time.perf_counter()
            call()
            wait()
            spans.append(time.perf_counter() - started)
        return statistics.median(spans)

    side = max(64, int(8192 * share**0.5) // 64 * 64)
    source = cupy.random.default_rng(0).standard_normal((4 * side, side), dtype=cupy.float32)
    target, half = cupy.empty_like(source), source[:side].astype(cupy.float16)
    return {
        "copy_bytes_per_second": 2 * source.nbytes / median_seconds(lambda: cupy.copyto(target, source)),
        "matrix_flops_per_second": 2 * side**3 / median_seconds(lambda: half @ half),
    }
