"""What the NVIDIA driver reports, and what mends a CuPy that does not work with it."""

import os
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from importlib import metadata
from typing import Any, NamedTuple

from gpuclust.backend.cupy_import import OLDEST_CUPY, OldCupyError
from gpuclust.backend.errors import one_line

try:
    import pynvml
except ImportError:  # it only describes GPUs, so a bare checkout clusters without it
    pynvml = None

_CUPY_PACKAGES = ("cupy", "cupy-cuda11x", "cupy-cuda12x", "cupy-cuda13x")
_SECONDS_BETWEEN_SAMPLES = 0.02


class PhysicalGpu(NamedTuple):
    """One physical GPU, as NVML describes it."""

    name: str
    bus_id: str
    capability: tuple[int, int]
    memory_bytes: int | None  # integrated GPUs do not say


class Driver(NamedTuple):
    """The NVIDIA driver, as NVML describes it."""

    version: str = "unknown"
    cuda_major: int | None = None
    gpus: Sequence[PhysicalGpu] = ()  # those that answer
    faults: Sequence[str] = ()  # a sentence for each thing that is wrong with the driver or a GPU


@cache
def driver() -> Driver | None:
    """The NVIDIA driver and its physical GPUs, or None where NVML finds no driver."""
    if pynvml is None:
        return None
    try:
        pynvml.nvmlInit()
        try:
            return _query_driver()
        finally:
            with suppress(pynvml.NVMLError):
                pynvml.nvmlShutdown()
    except pynvml.NVMLError as error:
        if error.value in (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, pynvml.NVML_ERROR_DRIVER_NOT_LOADED):
            return None
        return Driver(faults=[_fault("the NVIDIA driver", error)])


def _query_driver() -> Driver:
    gpus = []
    faults = []
    for index in range(pynvml.nvmlDeviceGetCount()):
        try:
            gpus.append(_describe(pynvml.nvmlDeviceGetHandleByIndex(index)))
        except pynvml.NVMLError as error:
            if error.value != pynvml.NVML_ERROR_NO_PERMISSION:  # which a scheduler has given to another job
                faults.append(_fault(f"GPU {index} of nvidia-smi", error))
    return Driver(
        version=pynvml.nvmlSystemGetDriverVersion(),
        cuda_major=pynvml.nvmlSystemGetCudaDriverVersion() // 1000,
        gpus=gpus,
        faults=faults,
    )


def _fault(subject: str, error: Any) -> str:
    """A sentence on what an NVML error means for `subject`."""
    if error.value == pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH:
        return "the loaded NVIDIA driver and its libraries differ in version, as after an update. Reboot."
    if error.value == pynvml.NVML_ERROR_GPU_IS_LOST:
        return f"{subject} is lost. Reboot, or hide it with CUDA_VISIBLE_DEVICES."
    return f"{subject} does not answer ({one_line(error)})."


def _describe(handle: object) -> PhysicalGpu:
    try:
        memory = pynvml.nvmlDeviceGetMemoryInfo(handle).total
    except pynvml.NVMLError:
        memory = None
    try:
        name = pynvml.nvmlDeviceGetName(handle)
    except UnicodeDecodeError:  # driver 555 under WSL 2
        name = "NVIDIA GPU"
    return PhysicalGpu(
        name=name,
        bus_id=pynvml.nvmlDeviceGetPciInfo(handle).busId,
        capability=pynvml.nvmlDeviceGetCudaComputeCapability(handle),
        memory_bytes=memory,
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
    """NVML's handle of the GPU that CUDA numbers `index`."""
    import cupy

    listed = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")[index:]
    if listed and listed[0].strip().startswith("MIG-"):  # whose bus id is that of the whole card
        return pynvml.nvmlDeviceGetHandleByUUID(listed[0].strip())
    return pynvml.nvmlDeviceGetHandleByPciBusId(cupy.cuda.Device(index).pci_bus_id)


def visible() -> bool:
    """Whether a GPU is present, working or not, and is not hidden on purpose."""
    return not _all_hidden() and _present()


def _all_hidden() -> bool:
    return os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")


def _present() -> bool:
    found = driver()
    return bool(found and (found.gpus or found.faults)) or _cuda_sees_a_gpu()


def _cuda_sees_a_gpu() -> bool:
    """Some containers and boards have CUDA without NVML."""
    try:
        return bool(sys.modules["cupy"].cuda.runtime.getDeviceCount())
    except Exception:  # CuPy is absent or broken, or finds no driver
        return False


def cupy_versions() -> dict[str, str]:
    """The installed CuPy packages. More than one is a broken install."""
    found = {name: next(iter(metadata.distributions(name=name)), None) for name in _CUPY_PACKAGES}
    return {name: package.version for name, package in found.items() if package}


def explain(error: Exception) -> str:
    """Why CuPy failed with `error`, and the command that mends it."""
    cause = one_line(error, 400)
    if not _present():
        if pynvml is None:
            return f"{cause}. For advice, run: pip install nvidia-ml-py"
        return "no NVIDIA driver or GPU was found."
    if _all_hidden():
        return "CUDA_VISIBLE_DEVICES hides every GPU."
    found = driver() or Driver()
    if found.cuda_major and found.cuda_major < 12:
        return (
            f"driver {found.version} supports CUDA {found.cuda_major}, and 12 is needed. Update the driver."
        )
    advice = _advise_on_cupy(error, cause, found)
    return " Also, ".join([*found.faults, advice])


def _advise_on_cupy(error: Exception, cause: str, found: Driver) -> str:
    """What is wrong with the installed CuPy, and the command that mends it."""
    installed = cupy_versions()
    # CUDA 13 dropped the cards below compute capability 7.5.
    takes_13 = (found.cuda_major or 0) >= 13 and all(gpu.capability >= (7, 5) for gpu in found.gpus)
    fitting = "cupy-cuda13x" if takes_13 else "cupy-cuda12x"
    unfit = {"cupy-cuda11x", "cupy-cuda13x"} - {fitting} if found.cuda_major else {"cupy-cuda11x"}
    if len(installed) > 1 or unfit & set(installed):
        names = " ".join(installed)
        mend = f"pip uninstall -y {names} && {_install(fitting)}"
        return f"the wrong CuPy is installed ({names}; {cause}). Run: {mend}"
    mend = _install(next(iter(installed), fitting))
    if isinstance(error, OldCupyError):
        return f"{error}. Run: {mend}"
    if "cudaErrorInitializationError" in cause:
        return f"{cause}. CUDA does not survive a fork, so start GPU workers with spawn."
    if isinstance(error, LookupError | MemoryError) or "cudaError" in cause:
        return f"{cause}."
    return f"{cause}. Run: {mend}" if installed else f"CuPy is not installed. Run: {mend}"


def _install(package: str) -> str:
    """The command that installs a recent enough `package`."""
    if package == "cupy":
        return f'conda install -c conda-forge "cupy>={OLDEST_CUPY}"'
    return f'pip install "{package}[ctk]>={OLDEST_CUPY}"'
