"""Run the hardware tests, then the GPU timings, within a time limit. Results are saved as they come."""

import argparse
import subprocess
import sys
import time
from pathlib import Path

_ROOT = Path(__file__).parents[1]
_PYTEST = ["-m", "pytest", "--device", "cuda", "-v", "--maxfail=20", "-p", "no:cacheprovider", "--tb=short"]
_BENCH = ["-m", "bench", "--device", "cuda"]
_TARGETS = [
    "restarts-*",
    "start-*",
    "pairs-*",
    "silhouette-*",
    "dbscan-*",
    "hdbscan-*",
    "em-*",
    "batch-*",
    "linkage-*",
]

# Name, the most seconds that it may take, and its arguments; most important first.
STEPS = [
    ("kernel-tests", 130, [*_PYTEST, "tests/backend"]),
    ("lloyd", 110, [*_BENCH, "lloyd-*"]),
    ("other-tests", 130, [*_PYTEST, "--ignore=tests/backend"]),
    ("other-timings", 480, [*_BENCH, *_TARGETS, "*", "--skip", "lloyd-*", "--repeats", "1"]),
]


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.gpu_check", description=__doc__)
    parser.add_argument("steps", nargs="*", help=f"only these of {', '.join(name for name, _, _ in STEPS)}")
    parser.add_argument("--out", type=Path, default=Path("bench-results"))
    parser.add_argument("--seconds", type=float, default=470, help="stop after this long")
    options = parser.parse_args(argv)
    if unknown := set(options.steps) - {name for name, _, _ in STEPS}:
        parser.error(f"unknown steps: {', '.join(unknown)}")
    out, deadline, outcomes = options.out.resolve(), time.monotonic() + options.seconds, {}
    out.mkdir(parents=True, exist_ok=True)

    for name, seconds, arguments in STEPS:
        if options.steps and name not in options.steps:
            continue
        results = ["--json", str(out / f"{name}.json")] if "bench" in arguments else []
        log, limit = out / f"{name}.log", max(0, min(seconds, deadline - time.monotonic()))
        with log.open("w") as file:
            try:
                command = [sys.executable, "-u", *arguments, *results]
                done = subprocess.run(
                    command, cwd=_ROOT, stdout=file, stderr=subprocess.STDOUT, timeout=limit
                )
                outcomes[name] = "failed" if done.returncode else "passed"
            except subprocess.TimeoutExpired:
                outcomes[name] = "ran out of time"
        print(f"== {name}: {outcomes[name]}", *log.read_text().splitlines()[-40:], sep="\n", flush=True)
        (out / "summary.txt").write_text(
            "".join(f"{step}: {outcome}\n" for step, outcome in outcomes.items())
        )
    return int(any(outcome != "passed" for outcome in outcomes.values()))


if __name__ == "__main__":
    sys.exit(main())
