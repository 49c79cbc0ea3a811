import pytest


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs the command line in this process, in an empty folder."""
    from typer.testing import CliRunner

    from gpuclust.cli.commands import app

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GPUCLUST_DEVICE", "cpu")
    return lambda *arguments: CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def short_stretches(monkeypatch):
    """So that a few thousand rows make many stretches, and a sample is a tenth of them."""
    from gpuclust.io import chunks
    from gpuclust.workflow import learning

    monkeypatch.setattr(chunks, "MOST_STRETCH_ROWS", 310)
    monkeypatch.setattr(learning, "FEWEST_SAMPLED", 300)
