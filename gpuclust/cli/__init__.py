"""The command line: argument parsing and printing."""


def main() -> None:
    from gpuclust.cli.commands import app

    app(prog_name="gpuclust")
