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
def short_chunks(monkeypatch):
    """So that a few thousand rows make many chunks, and a sample is a tenth of them."""
    from gpuclust.io import formats, text_file
    from gpuclust.preprocess import sampling

    monkeypatch.setattr(formats, "MOST_CHUNK_ROWS", 310)
    monkeypatch.setattr(text_file, "BLOCK_SIZE", 20_000)
    monkeypatch.setattr(sampling, "MOST_ROWS", 310)
