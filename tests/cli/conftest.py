import pytest


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs the command line in this process, in an empty folder."""
    from typer.testing import CliRunner

    from gpuclust.cli.commands import app

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GPUCLUST_DEVICE", "cpu")
    return lambda *arguments: CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
