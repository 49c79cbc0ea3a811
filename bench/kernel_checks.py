"""Check every instance of every kernel against float64, and note which kernels ran. It needs no pytest."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

from bench import machine
from gpuclust.backend.cuda import source
from gpuclust.backend.devices import select_backend
from gpuclust.backend.examination import examine

ALL_PASSED = "Every check passed."


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.kernel_checks", description=__doc__)
    parser.add_argument("--json", type=Path, help="write the results here")
    options = parser.parse_args(argv)
    backend: Any = select_backend("cuda")
    from gpuclust.backend.cuda.trust import examiner

    backend.xp.cuda.set_allocator(None)  # CuPy's pool would hide the ends of arrays from a sanitizer
    judge = examiner(backend.gpu.index)
    proven = set()
    faults = {}
    for instance, fault, _ in examine(backend, every_instance=True):
        print(f"{instance}: {fault or 'ok'}")
        if fault:
            faults[instance] = fault
    for instance in source.every_instance():
        if verdict := judge.verdict(instance):
            proven |= {(instance.name, kernel) for kernel in verdict.launched}
    files = {
        name: {
            kernel: (name, kernel) in proven
            for kernel in source.signatures(source.text(name), source.instances(name)[0])
        }
        for name in source.names()
    }
    missed = [kernel for kernels in files.values() for kernel, ran in kernels.items() if not ran]
    print("Not launched by a check that passed:", ", ".join(missed) or "none")
    if options.json:
        options.json.write_text(
            json.dumps({"card": machine.card(), "faults": faults, "files": files}, indent=1)
        )
    print(f"Failed: {', '.join(faults)}" if faults else ALL_PASSED)
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main())
