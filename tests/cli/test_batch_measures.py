"""What --json says of the run itself."""

import sys
import threading
from types import SimpleNamespace

import numpy as np
import pytest

pytest.importorskip("typer")
pytest.importorskip("pyarrow")

import gpuclust
from gpuclust import timing
from gpuclust.backend import gpus
from tests.cli.batches import blobs, summary


class Nvml:
    """A stand-in for pynvml, whose GPUs are known by bus id or UUID."""

    class NVMLError(Exception):
        pass

    def __init__(self, used):
        self.used, self.open, self.sampled = used, 0, threading.Semaphore(0)

    def nvmlInit(self):
        self.open += 1

    def nvmlShutdown(self):
        self.open -= 1

    def nvmlDeviceGetHandleByPciBusId(self, name):
        return name

    nvmlDeviceGetHandleByUUID = nvmlDeviceGetHandleByPciBusId

    def nvmlDeviceGetMemoryInfo(self, handle):
        if handle not in self.used:
            raise self.NVMLError
        used = self.used[handle]
        self.sampled.release()
        return SimpleNamespace(used=used)

    def hold(self, handle, size):
        """Use that much until it has been seen."""
        before, self.used[handle], self.sampled = self.used[handle], size, threading.Semaphore(0)
        assert self.sampled.acquire(timeout=30) and self.sampled.acquire(timeout=30)
        self.used[handle] = before


@pytest.fixture
def nvml(monkeypatch):
    monkeypatch.setattr(gpus, "pynvml", stand_in := Nvml({"bus-a": 10, "bus-b": 20, "MIG-1": 30}))
    monkeypatch.setattr(gpus, "driver", lambda: gpus.Driver("580.1", 13, []))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return stand_in


def cuda_sees(monkeypatch, *buses):
    cuda = SimpleNamespace(Device=lambda index: SimpleNamespace(pci_bus_id=buses[index]))
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(cuda=cuda))


def test_the_peak_is_that_of_the_gpu_that_cuda_numbers_so(nvml, monkeypatch):
    cuda_sees(monkeypatch, "bus-b", "bus-a")
    watch = gpus.MemoryWatch(1)
    nvml.hold("bus-a", 15)
    assert (watch.stop(), gpus.MemoryWatch(0).stop(), nvml.open) == (15, 20, 0)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "MIG-1")
    assert gpus.MemoryWatch(0).stop() == 30


def test_a_driver_that_does_not_tell_gives_none(nvml, monkeypatch):
    cuda_sees(monkeypatch, "integrated")
    assert gpus.MemoryWatch(0).stop() is None and nvml.open == 0
    monkeypatch.setattr(gpus, "pynvml", None)
    assert gpus.MemoryWatch(0).stop() is None


def test_each_command_gives_timings_versions_and_the_peak(run, device, nvml, monkeypatch):
    np.save("x.npy", blobs()[0][:200])
    monkeypatch.setattr(gpus, "_handle", lambda index: ["bus-b"][index])
    for command, phases in {
        "cluster x.npy -k 3 --save-model m": {"read", "prepare", "fit", "describe", "write"},
        "predict m x.npy -o l.npy": {"read", "prepare", "label", "write"},
        "choose-k x.npy -k 2-3": {"read", "prepare", "choose_k"},
    }.items():
        found = summary(run, *command.split(), "--device", device)
        assert found["device"] == device and found["peak_gpu_memory"] == (None if device == "cpu" else 20)
        total = found["timings"].pop("total")
        assert phases <= found["timings"].keys()
        assert sum(found["timings"].values()) == pytest.approx(total, abs=1e-3)
        versions = {"gpuclust": gpuclust.__version__, "numpy": np.__version__, "nvidia-driver": "580.1"}
        assert versions.items() <= found["versions"].items()


def test_a_phase_within_another_counts_once(monkeypatch):
    monkeypatch.setattr(timing, "time", SimpleNamespace(perf_counter=iter([0, 1, 3, 7, 15, 31]).__next__))
    with timing.timed() as seconds, timing.phase("write"), timing.phase("read"):
        pass
    assert seconds == {"write": 10, "read": 4, "other": 17, "total": 31}
