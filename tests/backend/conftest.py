import pytest

from gpuclust.backend import devices


@pytest.fixture
def cupy():
    return pytest.importorskip("tests.gates.fake_cupy")


@pytest.fixture
def restart(monkeypatch):
    """Forgets what a new process would not know. `device="auto"` takes the GPU."""
    from gpuclust.backend.cuda.trust import examiner

    def forget():
        devices._open.cache_clear()
        examiner.cache_clear()

    monkeypatch.delenv("GPUCLUST_DEVICE")
    forget()
    yield forget
    forget()


@pytest.fixture
def new_card(restart, monkeypatch, tmp_path):
    """No verdict is on disk."""
    monkeypatch.setenv("GPUCLUST_CACHE_DIR", str(tmp_path))
