"""The commands and their options. Each imports its work only when run, so that --help is quick."""

import csv
import json
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from gpuclust.cli import printing

app = typer.Typer(
    help="Exact, fast clustering on the GPU or the CPU.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Device = Annotated[str, Option(metavar="D", help="auto, cpu, cuda or cuda:N.")]
Names = list[str] | None


@app.command()
def cluster(
    file: Annotated[Path, Argument(metavar="FILE", help="A CSV, TSV, Parquet or .npy file.")],
    k: Annotated[int, Option("-k", min=1, metavar="N", help="The number of clusters.")],
    algorithm: Annotated[str, Option(metavar="A", help="kmeans.")] = "kmeans",
    columns: Annotated[Names, Option(metavar="a,b", help="Use exactly these columns.")] = None,
    ignore: Annotated[Names, Option(metavar="a,b", help="Leave these columns out.")] = None,
    categorical: Annotated[Names, Option(metavar="a,b", help="Read these columns as categories.")] = None,
    metric: Annotated[str, Option(metavar="M", help="euclidean, cosine or manhattan.")] = "euclidean",
    scale: Annotated[
        str | None,
        Option(metavar="S", help="standard (the default), minmax, robust or none (the default for .npy)."),
    ] = None,
    header: Annotated[
        bool | None, Option("--header/--no-header", help="Whether the first row holds column names.")
    ] = None,
    decimal: Annotated[
        str | None, Option(metavar="MARK", help="The decimal mark, . or , where the file leaves it open.")
    ] = None,
    seed: Annotated[int, Option(min=0, metavar="N", help="The same seed gives the same clusters.")] = 0,
    device: Device = "auto",
    output: Annotated[
        Path | None,
        Option("-o", "--output", metavar="OUT", help="Write the rows and a cluster column (.npy: labels)."),
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print the summary as one JSON object.")] = False,
) -> None:
    """Cluster the rows of a file."""
    from gpuclust.table import job

    with _plain_messages():
        options = job.ReadOptions(header, decimal, _split(categorical))
        selection = job.Selection(_split(columns), _split(ignore), scale)
        settings = job.Settings(k, algorithm, metric, seed, device)
        summary = job.cluster_file(file, options, selection, settings, output, printing.note).summary
    if as_json:
        print(json.dumps(summary))
    else:
        printing.show_summary(summary)
    if output:
        printing.note(f"Wrote {output}.")


@app.command()
def demo(device: Device = "auto") -> None:
    """Cluster 178 wines by their chemistry."""
    from gpuclust.table import job

    with _plain_messages():
        summary = job.cluster_demo(device).summary
    printing.say("Wines from three Italian cultivars, as scikit-learn ships them.")
    printing.show_summary(summary)
    printing.say("Now try your own file: gpuclust cluster FILE -k 3 -o labelled.csv")


@app.command()
def doctor(device: Device = "auto") -> None:
    """Show the GPUs, the versions and which backend will run, and check that it is right."""
    from gpuclust.cli.doctor import examine

    with _plain_messages():
        healthy = examine(device)
    raise typer.Exit(0 if healthy else 1)


def _split(given: Names) -> list[str]:
    """Names between commas. One that holds a comma goes in double quotes, as in CSV."""
    rows = csv.reader(given or (), skipinitialspace=True)
    return [name for row in rows for name in row if name.strip()]


@contextmanager
def _plain_messages() -> Iterator[None]:
    """Turn warnings into notes, and a user's mistake into a message and exit status 2."""
    from gpuclust.backend.selection import DeviceError

    with warnings.catch_warnings():
        warnings.simplefilter("default", UserWarning)
        warnings.showwarning = lambda message, *_, **__: printing.note(f"warning: {message}")
        try:
            yield
        except (ValueError, OSError, MemoryError, DeviceError) as error:
            printing.note(f"error: {error}")
            raise typer.Exit(2) from None
