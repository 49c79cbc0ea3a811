"""What `gpuclust doctor` prints."""

import platform

from gpuclust import __version__
from gpuclust.backend import devices, examination, gpus
from gpuclust.backend.protocol import Backend
from gpuclust.cli.measuring import package_versions
from gpuclust.cli.printing import say


def examine(device: str) -> bool:
    """Print the report, and return whether `device` can be used and passes its checks."""
    kind, index = devices.parse_device(device)
    say(f"gpuclust {__version__} on Python {platform.python_version()}, {platform.platform()}")
    say("Packages: " + ", ".join(f"{name} {version}" for name, version in package_versions().items()))
    _show_gpus()
    found = "the CPU was asked for." if kind == "cpu" else devices.probe(index)
    if not isinstance(found, str):
        say(f"Backend: {found.name}, as that GPU opens.")
        return _passes_checks(found)
    if kind == "cuda":
        say(f"Backend: none, as a GPU was asked for and {found}")
        return False
    say(f"Backend: cpu, as {found}")
    return _passes_checks(devices.select_backend("cpu"))


def _show_gpus() -> None:
    driver = gpus.driver()
    if driver is None:
        say("NVIDIA driver: none that NVML finds")
        return
    say(f"NVIDIA driver: {driver.version}" + (f", for CUDA {driver.cuda_major}" if driver.cuda_major else ""))
    for fault in driver.faults:
        say(f"  Fault: {fault}")
    for gpu in driver.gpus:
        memory = f"{gpu.memory_bytes / 2**30:.1f} GiB" if gpu.memory_bytes else "shared memory"
        say(f"  {gpu.name}: compute capability {'.'.join(map(str, gpu.capability))}, {memory}, {gpu.bus_id}")


def _passes_checks(backend: Backend) -> bool:
    say("Checks against float64:")
    healthy = True
    for name, fault, earlier_fault in examination.examine(backend):
        outcome = f"FAILED, {fault}" if fault else "ok"
        if earlier_fault and not fault:
            outcome += f", though it earlier {earlier_fault}"
        say(f"  {name}: {outcome}")
        healthy = healthy and fault is None
    return healthy
