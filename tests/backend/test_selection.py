import re
import sys
from functools import partial

import pytest

from gpuclust import DeviceError
from gpuclust.backend import cupy_import, devices, gpus
from gpuclust.host.notices import DeviceWarning

H100 = gpus.PhysicalGpu("H100", "0:1", (9, 0), 80 * 2**30)


@pytest.fixture
def machine(monkeypatch):
    """Sets the driver and the installed CuPy packages, on a machine where opening the GPU fails."""

    def set_up(driver, packages=()):
        monkeypatch.setattr(gpus, "driver", lambda: driver)
        monkeypatch.setattr(gpus, "_cuda_sees_a_gpu", lambda: False)
        monkeypatch.setattr(gpus, "cupy_versions", lambda: dict.fromkeys(packages, "14.2"))
        monkeypatch.setattr(devices, "_open", lambda index, strict: gpus.explain(RuntimeError("no headers")))

    monkeypatch.delenv("GPUCLUST_DEVICE")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return set_up


def test_auto_is_the_cpu_without_a_word_where_there_is_no_gpu(machine):
    machine(None)
    assert devices.select_backend().name == "cpu"


def test_an_unusable_gpu_warns_once_and_cuda_raises(machine):
    machine(gpus.Driver("580", 13, [H100]))
    with pytest.warns(DeviceWarning, match="CuPy is not installed"):
        assert devices.select_backend().name == "cpu"
    assert devices.select_backend().name == "cpu"
    with pytest.raises(DeviceError, match="CuPy is not installed"):
        devices.select_backend("cuda")


def test_a_hidden_gpu_gives_no_warning(machine, monkeypatch):
    machine(gpus.Driver("580", 13, [H100]))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert devices.select_backend().name == "cpu"


@pytest.mark.parametrize(
    ("major", "capability", "packages", "advice"),
    [
        (13, (9, 0), [], 'Run: pip install "cupy-cuda13x[ctk]>=14.0.1"'),
        (13, (7, 0), [], 'Run: pip install "cupy-cuda12x[ctk]>=14.0.1"'),
        (11, (7, 5), [], "Update the driver"),
        (12, (9, 0), ["cupy-cuda13x"], 'pip uninstall -y cupy-cuda13x && pip install "cupy-cuda12x[ctk]'),
        (13, (9, 0), ["cupy-cuda12x", "cupy-cuda13x"], "pip uninstall -y cupy-cuda12x cupy-cuda13x"),
        (13, (9, 0), ["cupy-cuda12x"], 'no headers. Run: pip install "cupy-cuda12x[ctk]'),
    ],
)
def test_the_reason_names_the_command_that_mends_it(machine, major, capability, packages, advice):
    machine(gpus.Driver("1", major, [H100._replace(capability=capability)]), packages)
    assert advice in devices.probe(None)


def test_the_environment_says_what_auto_means(device, monkeypatch):
    monkeypatch.setenv("GPUCLUST_DEVICE", device)
    assert devices.select_backend("auto").name == device
    assert devices.select_backend("cpu").name == "cpu"


@pytest.mark.emulator
def test_auto_takes_a_gpu_that_works_and_a_missing_number_raises(monkeypatch):
    monkeypatch.delenv("GPUCLUST_DEVICE")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(gpus, "driver", lambda: gpus.Driver("580", 13, [H100]))
    assert devices.select_backend().name == "cuda:0"
    with pytest.raises(DeviceError, match="there is no GPU 3"):
        devices.select_backend("cuda:3")


@pytest.fixture
def opening(monkeypatch):
    """The stand-in for CuPy, whose GPU `device="auto"` has yet to open."""
    monkeypatch.delenv("GPUCLUST_DEVICE")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(devices, "_open", devices._open.__wrapped__)
    monkeypatch.setattr(gpus, "driver", gpus.driver.__wrapped__)
    monkeypatch.setattr(gpus, "cupy_versions", lambda: {"cupy-cuda12x": "14.2"})
    return pytest.importorskip("tests.gates.fake_cupy").module


def answer_as_nvml(monkeypatch, fault):
    """The real pynvml, over a library of two GPUs that has `fault`."""
    nvml = gpus.pynvml

    def call(name, *arguments):
        if name.startswith("nvmlInit"):
            codes = {"mismatch": nvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH}
            return (codes | {"absent": nvml.NVML_ERROR_LIBRARY_NOT_FOUND}).get(fault, 0)
        if "HandleByIndex" in name and arguments[0].value:
            return {"lost": nvml.NVML_ERROR_GPU_IS_LOST, "another job's": nvml.NVML_ERROR_NO_PERMISSION}.get(
                fault, 0
            )
        if "GetCount" in name:
            arguments[0]._obj.value = 2
        elif "CudaDriverVersion" in name:
            arguments[0]._obj.value = 12050
        elif "GetName" in name:
            arguments[1].value = b"\xf8\x95\xa0" if fault == "name" else b"H100"
        return 0

    monkeypatch.setattr(nvml, "_LoadNvmlLibrary", lambda: None)
    monkeypatch.setattr(nvml, "_nvmlGetFunctionPointer", lambda name: partial(call, name))


def assert_one_warning_and_an_error(cause):
    with pytest.warns(DeviceWarning, match=cause) as heard:
        assert [devices.select_backend().name for _ in range(2)] == ["cpu", "cpu"]
    assert len(heard) == 1
    with pytest.raises(DeviceError, match=cause):
        devices.select_backend("cuda")


@pytest.mark.emulator
@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("mismatch", "driver and its libraries differ in version.*cudaErrorUnknown"),
        ("lost", "GPU 1 of nvidia-smi is lost.*cudaErrorUnknown"),
        ("name", "used: RuntimeError: cudaErrorUnknown"),
        ("another job's", "used: RuntimeError: cudaErrorUnknown"),
        ("absent", "used: RuntimeError: cudaErrorUnknown"),
    ],
)
def test_a_fault_of_nvml_never_stops_a_working_gpu_or_hides_a_cause(
    opening, monkeypatch, capsys, fault, cause
):
    def fail(*_):
        raise RuntimeError("cudaErrorUnknown: unknown error")

    answer_as_nvml(monkeypatch, fault)
    assert devices.select_backend().name == "cuda:0"
    monkeypatch.setattr(
        opening.cuda.runtime, "getDeviceProperties" if fault == "absent" else "getDeviceCount", fail
    )
    assert_one_warning_and_an_error(cause)
    doctor = pytest.importorskip("gpuclust.cli.doctor")
    assert not doctor.examine("cuda")
    assert re.search(cause.removeprefix("used: "), " ".join(capsys.readouterr().out.split()))


@pytest.mark.emulator
@pytest.mark.parametrize(
    ("package", "version", "advice"),
    [
        ("cupy-cuda12x", "13.6.0", 'pip install "cupy-cuda12x[ctk]>=14.0.1"'),
        ("cupy", "14.0.0", 'conda install -c conda-forge "cupy>=14.0.1"'),
        (
            "cupy-cuda11x",
            "13.6.0",
            'pip uninstall -y cupy-cuda11x && pip install "cupy-cuda12x[ctk]>=14.0.1"',
        ),
    ],
)
def test_an_old_cupy_is_refused_with_the_command_that_updates_it(
    opening, monkeypatch, package, version, advice
):
    answer_as_nvml(monkeypatch, None)
    monkeypatch.setattr(gpus, "cupy_versions", lambda: {package: version})
    monkeypatch.setattr(opening, "__version__", version)
    assert_one_warning_and_an_error(f"CuPy {version} is installed.*Run: {re.escape(advice)}")


@pytest.mark.emulator
@pytest.mark.parametrize(("version", "guarded"), [("14.0.1", True), ("14.1.0", True), ("14.1.1", False)])
def test_only_a_cupy_with_unsafe_sorts_has_them_guarded(opening, monkeypatch, version, guarded):
    calls = []
    monkeypatch.setattr(cupy_import, "guard_sorts", lambda *given: calls.append(given))
    monkeypatch.setattr(opening, "__version__", version)
    monkeypatch.setitem(sys.modules, "cupy.cuda.thrust", object())
    assert devices.select_backend().name == "cuda:0"
    assert bool(calls) == guarded
