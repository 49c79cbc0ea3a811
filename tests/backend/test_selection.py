import pytest

from gpuclust import DeviceError
from gpuclust.backend import devices, gpus
from gpuclust.host.notices import DeviceWarning

H100 = gpus.Gpu("H100", "0:1", (9, 0), 80 * 2**30)


@pytest.fixture
def machine(monkeypatch):
    """Sets the driver and the installed CuPy packages, on a machine where opening the GPU fails."""

    def set_up(driver, packages=()):
        monkeypatch.setattr(gpus, "driver", lambda: driver)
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
        (13, (9, 0), [], 'Run: pip install "cupy-cuda13x[ctk]>=14.2"'),
        (13, (7, 0), [], 'Run: pip install "cupy-cuda12x[ctk]>=14.2"'),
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
