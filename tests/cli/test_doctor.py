from types import SimpleNamespace

import pytest

from gpuclust.backend import devices, examination, gpus
from gpuclust.backend.examination import Finding

pytest.importorskip("typer")
pytest.importorskip("rich")

NVML = {
    "nvmlInit": None,
    "nvmlShutdown": None,
    "nvmlDeviceGetCount": 1,
    "nvmlDeviceGetHandleByIndex": "handle",
    "nvmlSystemGetCudaDriverVersion": 12040,
    "nvmlSystemGetDriverVersion": "550.54",
    "nvmlDeviceGetMemoryInfo": SimpleNamespace(total=80 * 2**30),
    "nvmlDeviceGetCudaComputeCapability": (9, 0),
    "nvmlDeviceGetName": "NVIDIA H100",
    "nvmlDeviceGetPciInfo": SimpleNamespace(busId="0000:17:00.0"),
}


@pytest.fixture(autouse=True)
def gpu_without_cupy(monkeypatch):
    for name, answer in NVML.items():
        monkeypatch.setattr(gpus.pynvml, name, lambda *_, answer=answer: answer)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(gpus, "driver", gpus.driver.__wrapped__)
    monkeypatch.setattr(gpus, "cupy_versions", dict)
    monkeypatch.setattr(gpus, "_cuda_sees_a_gpu", lambda: False)
    monkeypatch.setattr(devices, "probe", lambda _: gpus.explain(ImportError("cupy")))
    monkeypatch.setattr(examination, "examine", lambda backend: [Finding(f"sums on {backend.name}", None)])


def test_names_the_gpu_and_the_command_that_mends_the_install(run, monkeypatch):
    monkeypatch.delenv("GPUCLUST_DEVICE")
    result = run("doctor")
    assert result.exit_code == 0
    assert "NVIDIA H100: compute capability 9.0, 80.0 GiB" in result.stdout
    assert 'Backend: cpu, as CuPy is not installed. Run: pip install "cupy-cuda12x' in result.stdout
    assert "sums on cpu: ok" in result.stdout


def test_a_gpu_that_is_asked_for_and_unusable_fails(run, monkeypatch):
    def no_driver():
        raise gpus.pynvml.NVMLError(gpus.pynvml.NVML_ERROR_LIBRARY_NOT_FOUND)

    monkeypatch.setattr(gpus.pynvml, "nvmlInit", no_driver)
    result = run("doctor", "--device", "cuda")
    assert result.exit_code == 1
    assert "NVIDIA driver: none" in result.stdout and "no NVIDIA driver or GPU was found" in result.stdout


def test_a_failed_check_on_a_working_gpu_exits_1(run, monkeypatch):
    monkeypatch.setattr(devices, "probe", lambda index: SimpleNamespace(name=f"cuda:{index}"))
    monkeypatch.setattr(
        examination, "examine", lambda _: [Finding("nearest", "3 rows differ"), Finding("sums", None)]
    )
    result = run("doctor", "--device", "cuda:1")
    assert result.exit_code == 1
    assert "Backend: cuda:1" in result.stdout and "nearest: FAILED, 3 rows differ" in result.stdout
