import pytest


@pytest.fixture
def report(tmp_path, monkeypatch):
    """Runs `cluster --report` on a file or a data frame. Gives the page, and the result that it shows."""
    pytest.importorskip("jinja2")
    pytest.importorskip("matplotlib")
    runner = pytest.importorskip("typer.testing").CliRunner()
    from gpuclust.cli.commands import app
    from gpuclust.report import page

    results, write = [], page.write_report

    def remembering(path, result, command):
        results.append(result)
        write(path, result, command)

    monkeypatch.setattr(page, "write_report", remembering)
    monkeypatch.chdir(tmp_path)

    def run(table, *options, name="rows.csv"):
        if hasattr(table, "to_csv"):
            table.to_csv(name, index=False)
            table = name
        arguments = ["cluster", str(table), "--report", "report.html", *map(str, options)]
        outcome = runner.invoke(app, arguments, catch_exceptions=False)
        assert outcome.exit_code == 0, outcome.output
        return (tmp_path / "report.html").read_text(encoding="utf-8"), results[-1]

    return run
