"""Check, test, sanitise and time the GPU code within a time limit. Results are saved as they come."""

import argparse
import json
import math
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import IO, NamedTuple

from bench.kernel_checks import ALL_PASSED
from bench.machine import REHEARSAL
from gpuclust.backend.cuda import source

_ROOT = Path(__file__).parents[1]
_NO_CARD = "none yet"
_SANITIZERS = {"memcheck": ["--padding", "512", "--report-api-errors", "no"], "racecheck": []}
# The cases that have targets come first.
_ORDER = ["restarts-*", "start-*", "pairs-*", "silhouette-*", "dbscan-*", "hdbscan-*", "em-*", "batch-*", "*"]


class Step(NamedTuple):
    name: str
    seconds: float  # the most that it may take from the steps after it
    command: list[str]
    lacking: str = ""  # what it needs and this machine does not have
    proof: str = ""  # what it must print, as a sanitizer may exit with 0 after its program has died


def steps(out: Path, rehearse: bool) -> list[Step]:
    """Most important first."""
    python = [sys.executable, "-u", "-m"]
    checks, bench = [*python, "bench.kernel_checks"], [*python, "bench", "--device", "cuda"]
    pytest = [*python, "pytest", "--device", "emulator" if rehearse else "cuda", "-v", "--tb=short"]
    pytest += ["--maxfail=20", "--continue-on-collection-errors", "-p", "no:cacheprovider"]
    others = ["--ignore=tests/backend"]
    if rehearse:
        bench += ["--share", "0.00001", "--repeats", "1"]
        others += ["-k", "published or primitives"]
    elif find_spec("xdist"):  # most of the time goes to compiling, on the host
        others += ["-p", "xdist.plugin", "-n", "auto", "--maxprocesses", "6"]
    no_pytest = "" if find_spec("pytest") else "pytest"
    toolkit = Path(os.environ.get("CUDA_PATH", "/usr/local/cuda"), "bin")
    sanitizer = shutil.which("compute-sanitizer") or shutil.which("compute-sanitizer", path=toolkit)

    def sanitised(tool: str, options: list[str]) -> Step:
        options = ["--tool", tool, "--error-exitcode", "1", "--print-limit", "20", *options]
        options += ["--require-cuda-init", "no"] if rehearse else []
        lacking = "" if sanitizer else "compute-sanitizer"
        return Step(tool, 70, [str(sanitizer), *options, *checks], lacking, ALL_PASSED)

    def timed(name: str, seconds: float, *arguments: str) -> Step:
        return Step(name, seconds, [*bench, *arguments, "--json", str(out / f"{name}.json")])

    return [
        Step("checks", 150, [*checks, "--json", str(out / "checks.json")]),
        Step("kernel-tests", 100, [*pytest, "tests/backend"], no_pytest),
        timed("lloyd", 100, "lloyd-*"),
        *(sanitised(tool, options) for tool, options in _SANITIZERS.items()),
        Step("other-tests", 130, [*pytest, *others], no_pytest),
        timed("other-timings", math.inf, *_ORDER, "--skip", "lloyd-*", "--repeats", "1"),
    ]


def _run(step: Step, seconds: float, log: IO[str], rehearse: bool) -> str:
    """The outcome."""
    if step.lacking:
        return f"left out, as there is no {step.lacking}"
    if seconds <= 0:
        return "not reached"
    paths = [_ROOT, *([_ROOT / "tests/gates/site"] if rehearse else []), os.environ.get("PYTHONPATH")]
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(str(path) for path in paths if path),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",  # a warning from any plugin would fail the run
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # a peer on JAX would keep most of the card
    }
    process = subprocess.Popen(
        step.command, cwd=_ROOT, env=environment, stdout=log, stderr=log, process_group=0
    )
    try:
        return "failed" if process.wait(None if seconds == math.inf else seconds) else "passed"
    except subprocess.TimeoutExpired:
        return "ran out of time"
    finally:
        with suppress(ProcessLookupError):  # its own children would keep the card busy
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def kernel_table(page: str, checks: dict | None = None, clean: tuple[str, ...] = ()) -> str:
    """The table in `page`, with the card of `checks` and the sanitizers that found it `clean`."""
    listed, card = (
        dict(re.findall(r"^\| `([\w/]+)\.cu` \| (.*) \|$", page, re.MULTILINE)),
        checks and checks["card"],
    )
    lines = ["| Kernel file | Has run on |", "|---|---|"]
    for name in source.names():
        cards = [entry for entry in listed.get(name, _NO_CARD).split("; ") if entry != _NO_CARD]
        if card and any(ran := list(checks["files"][name].values())):
            cards = [entry for entry in cards if not entry.startswith(f"{card} (")]
            cards.append(f"{card} ({', '.join([f'{sum(ran)} of {len(ran)} kernels', *clean])})")
        lines.append(f"| `{name}.cu` | {'; '.join(cards) or _NO_CARD} |")
    return "\n".join(lines)


def _report(out: Path, outcomes: dict[str, str], rehearse: bool) -> str:
    parts = [REHEARSAL] if rehearse else []
    parts.append("\n".join(f"- {name}: {outcome}" for name, outcome in outcomes.items()))
    if "checks" in outcomes and (out / "checks.json").exists():
        checks = json.loads((out / "checks.json").read_text())
        clean = tuple(tool for tool in _SANITIZERS if outcomes.get(tool) == "passed")
        page = (_ROOT / "docs/gpu.md").read_text(encoding="utf-8")
        parts += ["The table for docs/gpu.md:", kernel_table(page, None if rehearse else checks, clean)]
    return "\n\n".join(parts) + "\n"


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.gpu_check", description=__doc__)
    names = [step.name for step in steps(Path(), False)]
    parser.add_argument("steps", nargs="*", help=f"only these of {', '.join(names)}")
    parser.add_argument("--out", type=Path, help="default: bench-results, or its folder rehearsal")
    parser.add_argument("--seconds", type=float, help="stop after this long; default: 540, unless rehearsing")
    parser.add_argument("--rehearse", action="store_true", help="run on the emulator, and measure nothing")
    options = parser.parse_args(argv)
    if unknown := set(options.steps) - set(names):
        parser.error(f"unknown steps: {', '.join(unknown)}")
    rehearse, label, outcomes = options.rehearse, " (REHEARSAL)" * options.rehearse, {}
    out = (options.out or Path("bench-results", "rehearsal" if rehearse else "")).resolve()
    deadline = time.monotonic() + (options.seconds or (math.inf if rehearse else 540))
    chosen = [step for step in steps(out, rehearse) if step.name in (options.steps or names)]
    out.mkdir(parents=True, exist_ok=True)

    with (out / "log.txt").open("w") as log, (out / "log.txt").open(errors="replace") as written:
        for step in chosen:
            (out / f"{step.name}.json").unlink(missing_ok=True)
            print(f"== {step.name}{label}", file=log, flush=True)
            share = math.inf if rehearse or step is chosen[-1] else step.seconds
            outcome = _run(step, min(share, deadline - time.monotonic()), log, rehearse)
            printed = written.read()
            outcomes[step.name] = "failed" if outcome == "passed" and step.proof not in printed else outcome
            lines = printed.splitlines()[1:][-40:]
            print(f"== {step.name}{label}: {outcomes[step.name]}", *lines, sep="\n", flush=True)
            (out / "report.md").write_text(report := _report(out, outcomes, rehearse))
    print(f"\n{report}", end="")
    return int(any(outcomes[step.name] != "passed" for step in chosen if not step.lacking))


if __name__ == "__main__":
    sys.exit(main())
