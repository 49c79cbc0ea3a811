"""What the NVIDIA driver reports, and what mends a CuPy that does not work with it."""

import os
import threading
from contextlib import suppress
from functools import cache
from importlib import metadata
from typing import NamedTuple

try:
    import pynvml
except ImportError:  # it only describes GPUs, so a bare checkout clusters without it
    pynvml = None

_CUPY_PACKAGES = ("cupy", "cupy-cuda11x", "cupy-cuda12x", "cupy-cuda13x")
_SECONDS_BETWEEN_SAMPLES = 0.02


class Gpu(NamedTuple):
    name: str
    bus_id: str
    capability: tuple[int, int]
    memory_bytes: int | None  # integrated GPUs do not say


class Driver(NamedTuple):
    version: str
    cuda_major: int
    gpus: list[Gpu]


@cache
def driver() -> Driver | None:
    """The NVIDIA driver and its physical GPUs, or None where there is no driver."""
    if pynvml is None:
        return None
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return None
    try:
        handles = [pynvml.nvmlDeviceGetHandleByIndex(i) for i in range(pynvml.nvmlDeviceGetCount())]
        major = pynvml.nvmlSystemGetCudaDriverVersion() // 1000
        return Driver(pynvml.nvmlSystemGetDriverVersion(), major, [_describe(handle) for handle in handles])
    except pynvml.NVMLError:
        return None
    finally:
        pynvml.nvmlShutdown()


def _describe(handle: object) -> Gpu:
    try:
        memory = pynvml.nvmlDeviceGetMemoryInfo(handle).total
    except pynvml.NVMLError:
        memory = None
    capability = pynvml.nvmlDeviceGetCudaComputeCapability(handle)
    return Gpu(
        pynvml.nvmlDeviceGetName(handle), pynvml.nvmlDeviceGetPciInfo(handle).busId, capability, memory
    )


class MemoryWatch:
    """The most memory in use on a GPU, by any process, from now until `stop`."""

    def __init__(self, index: int) -> None:
        """`index` is CUDA's number for the GPU, which need not be NVML's."""
        self._peak: int | None = None
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._sample, args=(index,), daemon=True)
        self._thread.start()

    def stop(self) -> int | None:
        """The peak in bytes, or None if the driver does not tell."""
        self._stopped.set()
        self._thread.join()
        return self._peak

    def _sample(self, index: int) -> None:
        if pynvml is None:
            return
        with suppress(pynvml.NVMLError):
            pynvml.nvmlInit()
            try:
                handle = _handle(index)
                last = False
                while True:
                    self._peak = max(self._peak or 0, pynvml.nvmlDeviceGetMemoryInfo(handle).used)
                    if last:
                        return
                    last = self._stopped.wait(_SECONDS_BETWEEN_SAMPLES)
            finally:
                pynvml.nvmlShutdown()


def _handle(index: int) -> object:
    import cupy

    listed = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")[index:]
    if listed and listed[0].strip().startswith("MIG-"):  # whose bus id is that of the whole card
        return pynvml.nvmlDeviceGetHandleByUUID(listed[0].strip())
    return pynvml.nvmlDeviceGetHandleByPciBusId(cupy.cuda.Device(index).pci_bus_id)


def visible() -> bool:
    """Whether a GPU is present and not hidden on purpose."""
    found = driver()
    return bool(found and found.gpus) and os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1")


def cupy_versions() -> dict[str, str]:
    """The installed CuPy packages. More than one is a broken install."""
    found = {name: next(iter(metadata.distributions(name=name)), None) for name in _CUPY_PACKAGES}
    return {name: package.version for name, package in found.items() if package}


def explain(error: Exception) -> str:
    """Why CuPy failed with `error`, and the command that mends it."""
    found = driver()
    installed = cupy_versions()
    cause = f"{type(error).__name__}: {' '.join(str(error).split())[:400]}"
    if found is None and pynvml is None:
        return f"{cause}. For advice, run: pip install nvidia-ml-py"
    if found is None or not found.gpus:
        return "no NVIDIA driver or GPU was found."
    if not visible():
        return "CUDA_VISIBLE_DEVICES hides every GPU."
    if found.cuda_major < 12:
        return (
            f"driver {found.version} supports CUDA {found.cuda_major}, and 12 is needed. Update the driver."
        )
    # CUDA 13 dropped the cards below compute capability 7.5.
    major = 13 if found.cuda_major >= 13 and min(gpu.capability for gpu in found.gpus) >= (7, 5) else 12
    install = f'pip install "cupy-cuda{major}x[ctk]>=14.2"'
    if not installed:
        return f"CuPy is not installed. Run: {install}"
    if len(installed) > 1 or {"cupy-cuda11x", "cupy-cuda13x"} & (set(installed) - {f"cupy-cuda{major}x"}):
        names = " ".join(installed)
        return f"the wrong CuPy is installed ({names}; {cause}). Run: pip uninstall -y {names} && {install}"
    if isinstance(error, PermissionError):
        return f"{cause}. Set CUPY_CACHE_DIR to a folder that can be written."
    if isinstance(error, LookupError) or "cudaError" in cause:
        return f"{cause}."
    (name,) = installed
    mend = (
        "conda install -c conda-forge 'cupy>=14.2'" if name == "cupy" else f'pip install "{name}[ctk]>=14.2"'
    )
    return f"{cause}. Run: {mend}"
