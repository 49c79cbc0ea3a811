"""What the timings ran on, and the GPU's measured ceilings."""

import os
import platform
import statistics
import sys
from collections.abc import Callable
from importlib import metadata
from typing import Any

import threadpoolctl

from bench.harness import time_once
from gpuclust.backend import gpus

REHEARSAL = "REHEARSAL on the emulator: no GPU ran, and nothing was measured."
_PACKAGES = ("numpy", "numba", "scikit-learn", "faiss-cpu", "torch", "flashlib")


def describe(device: str) -> dict[str, Any]:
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
        "gpu": None if device == "cpu" else card(),
        "driver": driver and driver.version,
    }


def emulated() -> bool:
    """Whether the tests' emulator stands in for the GPU, so that times mean nothing."""
    stand_in = sys.modules.get("tests.gates.fake_cupy")
    return stand_in is not None and stand_in.module is sys.modules["cupy"]


def card() -> str | None:
    """The name of the GPU in use. The emulator has none."""
    import cupy

    return (
        None if emulated() else cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)["name"].decode()
    )


def waiter(device: str) -> Callable[[], None]:
    """A call that returns when the device is idle."""
    if device == "cpu":
        return lambda: None
    import cupy

    return cupy.cuda.Device().synchronize


def release(device: str) -> None:
    """Empty CuPy's and PyTorch's pools, which cannot use each other's memory."""
    if device != "cpu":
        sys.modules["cupy"].get_default_memory_pool().free_all_blocks()
        if torch := sys.modules.get("torch"):
            torch.cuda.empty_cache()


def ceilings(device: str, share: float) -> dict[str, float]:
    """Copy bandwidth, counting reads and writes, and the float16 matrix rate."""
    if device == "cpu":
        return {}
    import cupy

    wait = waiter(device)

    def median_seconds(call: Callable[[], Any]) -> float:
        return statistics.median(time_once(call, wait) for _ in range(7))

    side = max(64, int(8192 * share**0.5) // 64 * 64)
    source = cupy.random.default_rng(0).standard_normal((4 * side, side), dtype=cupy.float32)
    target, half = cupy.empty_like(source), source[:side].astype(cupy.float16)
    return {
        "copy_bytes_per_second": 2 * source.nbytes / median_seconds(lambda: cupy.copyto(target, source)),
        "matrix_flops_per_second": 2 * side**3 / median_seconds(lambda: half @ half),
    }
