"""The commands and their options. Each imports its work only when run, so that --help is quick."""

import csv
import json
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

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

Names = list[str] | None
File = Annotated[Path, Argument(metavar="FILE", help="A CSV, TSV, Parquet or .npy file.")]
Algorithm = Annotated[str, Option(metavar="A", help="kmeans.")]
Columns = Annotated[Names, Option(metavar="a,b", help="Use exactly these columns.")]
Ignore = Annotated[Names, Option(metavar="a,b", help="Leave these columns out.")]
Categorical = Annotated[Names, Option(metavar="a,b", help="Read these columns as categories.")]
Metric = Annotated[str, Option(metavar="M", help="euclidean, cosine or manhattan.")]
Scale = Annotated[
    str | None,
    Option(metavar="S", help="standard (the default), minmax, robust or none (the default for .npy)."),
]
Header = Annotated[
    bool | None, Option("--header/--no-header", help="Whether the first row holds column names.")
]
Decimal = Annotated[
    str | None, Option(metavar="MARK", help="The decimal mark, . or , where the file leaves it open.")
]
Seed = Annotated[int, Option(min=0, metavar="N", help="The same seed gives the same clusters.")]
Device = Annotated[str, Option(metavar="D", help="auto, cpu, cuda or cuda:N.")]
AsJson = Annotated[bool, Option("--json", help="Print the summary as one JSON object.")]

_SPAN = re.compile(r"\s*([0-9]{1,6})\s*(?:(?:-|\.\.)\s*([0-9]{1,6})\s*)?")


@app.command()
def cluster(
    file: File,
    k: Annotated[str, Option("-k", metavar="N|auto", help="The number of clusters.")] = "auto",
    algorithm: Algorithm = "kmeans",
    columns: Columns = None,
    ignore: Ignore = None,
    categorical: Categorical = None,
    metric: Metric = "euclidean",
    scale: Scale = None,
    header: Header = None,
    decimal: Decimal = None,
    seed: Seed = 0,
    device: Device = "auto",
    output: Annotated[
        Path | None,
        Option("-o", "--output", metavar="OUT", help="Write the rows and a cluster column (.npy: labels)."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Cluster the rows of a file."""
    from gpuclust.table import job

    with _plain_messages():
        options = job.ReadOptions(header, decimal, _split(categorical))
        selection = job.Selection(_split(columns), _split(ignore), scale)
        settings = job.Settings(_count(k), algorithm, metric, seed, device)
        summary = job.cluster_file(file, options, selection, settings, output, printing.note).summary
    _finish(summary, as_json, printing.show_summary, output)


@app.command("choose-k")
def choose_k(
    file: File,
    ks: Annotated[
        str, Option("-k", "--ks", metavar="2-10,15|auto", help="The numbers of clusters to try.")
    ] = "auto",
    algorithm: Algorithm = "kmeans",
    columns: Columns = None,
    ignore: Ignore = None,
    categorical: Categorical = None,
    metric: Metric = "euclidean",
    scale: Scale = None,
    header: Header = None,
    decimal: Decimal = None,
    seed: Seed = 0,
    device: Device = "auto",
    plot: Annotated[
        Path | None, Option(metavar="OUT", help="Draw the curves in a .png, .svg or .pdf.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Recommend a number of clusters, and say whether there are clear clusters at all."""
    from gpuclust.table import job

    with _plain_messages():
        options = job.ReadOptions(header, decimal, _split(categorical))
        selection = job.Selection(_split(columns), _split(ignore), scale)
        settings = job.Settings(None, algorithm, metric, seed, device)
        summary = job.choose_k_for_file(file, options, selection, settings, _counts(ks), plot, printing.note)
    _finish(summary, as_json, printing.show_choice, plot)


@app.command()
def demo(device: Device = "auto") -> None:
    """Cluster 178 wines by their chemistry."""
    from gpuclust.table import job

    with _plain_messages():
        summary = job.cluster_demo(device).summary
    printing.say("Wines from three Italian cultivars, as scikit-learn ships them.")
    printing.show_summary(summary)
    printing.say("Now try your own file: gpuclust cluster FILE -o labelled.csv")


@app.command()
def doctor(device: Device = "auto") -> None:
    """Show the GPUs, the versions and which backend will run, and check that it is right."""
    from gpuclust.cli.doctor import examine

    with _plain_messages():
        healthy = examine(device)
    raise typer.Exit(0 if healthy else 1)


def _finish(
    summary: dict[str, Any], as_json: bool, show: Callable[[dict[str, Any]], None], written: Path | None
) -> None:
    if as_json:
        print(json.dumps(summary))
    else:
        show(summary)
    # Whoever keeps only the file, or pipes the JSON on, must hear this too.
    if (as_json or written) and summary.get("clear") is False:
        printing.note(f"warning: {summary.get('choice', summary)['verdict']}")
    if written:
        printing.note(f"Wrote {written}.")


def _count(text: str) -> int | None:
    """One number of clusters; None for auto."""
    if text.lower() == "auto":
        return None
    if not (text.isdecimal() and int(text)):
        raise ValueError(f"-k must be auto or a whole number of at least 1, not {text!r}.")
    return int(text)


def _counts(text: str) -> list[int] | None:
    """Numbers and ranges of them between commas; None for auto."""
    if text.lower() == "auto":
        return None
    counts: list[int] = []
    for part in text.split(","):
        span = _SPAN.fullmatch(part)
        if not span or not 1 <= int(span[1]) <= int(span[2] or span[1]):
            raise ValueError(f"-k must be auto, or numbers and ranges such as 2-10,15,20, not {text!r}.")
        counts += range(int(span[1]), int(span[2] or span[1]) + 1)
    return counts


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
