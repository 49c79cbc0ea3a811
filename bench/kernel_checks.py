"""Check every primitive on the GPU against float64, and note which kernels that ran. It needs no pytest."""

import argparse
import json
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.testing import assert_array_equal
from scipy.sparse.csgraph import connected_components

from bench import machine
from gpuclust.backend.cuda import source
from gpuclust.backend.families.neighbours import LEAF, NEIGHBOURS, Screen
from gpuclust.backend.families.pairs import PAIRS, Measure, PairFormula
from gpuclust.backend.selection import select_backend
from gpuclust.backend.selfcheck import all_checks

ALL_PASSED = "Every check passed."


def _squared_distances(X: np.ndarray) -> np.ndarray:
    return np.cumsum(np.square(X[:, None] - X), axis=2)[:, :, -1]


def _check_large_cells(backend: Any) -> None:
    X = np.random.default_rng(0).permutation(2 * 1024 + LEAF).astype(float)[:, None]
    order = backend.primitives(NEIGHBOURS).kd_order(backend.to_device(X)).get()
    assert_array_equal(X[order, 0] // LEAF, np.arange(len(X)) // LEAF)


def _check_shared_lists(backend: Any) -> None:
    X, rows = np.random.default_rng(0).normal(size=(600, 3)), backend.xp.arange(600, dtype=np.int32)
    walker = backend.primitives(PAIRS).walker(Measure(PairFormula.SQUARES), backend.to_device(X), None)
    ids, _ = backend.primitives(NEIGHBOURS).walk_nearest(
        Screen(walker, walker, 0.0, 0.0), rows[:9], rows, 2, None
    )
    assert_array_equal(ids.get(), _squared_distances(X)[:9].argsort(axis=1)[:, :2])


def _check_neighbour_screen(backend: Any) -> None:
    from gpuclust.backend.cuda.neighbours_screen import ProductWalk, suits_card

    for d in (37, 133) if suits_card(backend._gpu) else ():
        X, rows = np.random.default_rng(d).normal(size=(261, d)), backend.xp.arange(261, dtype=np.int32)
        levels, parents = _squared_distances(X), rows.copy()
        walker = backend.primitives(PAIRS).walker(Measure(PairFormula.SQUARES), backend.to_device(X), None)
        walk, eps = ProductWalk(walker), float(np.quantile(levels, 0.01))
        assert_array_equal(walk.count(rows, rows, eps, None, 1000).get(), (levels <= eps).sum(axis=1))
        assert_array_equal(walk.nearest(rows, rows, 3, None)[0].get(), levels.argsort(axis=1)[:, :3])
        walk.unite(rows, eps, parents)
        backend.primitives(NEIGHBOURS).flatten(parents)
        groups = connected_components(levels <= eps)[1]
        assert_array_equal(parents.get(), (groups[:, None] == groups).argmax(axis=1))


def _check_tensor_cores(backend: Any) -> None:
    """The other checks would pass on the direct path, were the screen dropped."""
    assert backend.screen_works or backend._gpu.capability < (8, 0), "the screen is not used"


# Beyond `gpuclust doctor`'s: paths that only a GPU takes, and only on larger inputs.
_GPU_CHECKS = {
    "tensor_cores": _check_tensor_cores,
    "large_cells": _check_large_cells,
    "shared_lists": _check_shared_lists,
    "neighbour_screen": _check_neighbour_screen,
}


def _note_launches(gpu: Any) -> set[tuple[str, str]]:
    """A set to which each launch from now on adds its file and kernel."""
    launched, load = set[tuple[str, str]](), gpu.module

    def module(name: str, **options: object) -> SimpleNamespace:
        def bind(kernel: str, *arguments: Any, **named: Any) -> Callable[[], None]:
            launch = load(name, **options).bind(kernel, *arguments, **named)
            return lambda: launch() or launched.add((name, kernel))

        return SimpleNamespace(bind=bind)

    gpu.module = module
    return launched


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.kernel_checks", description=__doc__)
    parser.add_argument("--json", type=Path, help="write the results here")
    options = parser.parse_args(argv)
    backend: Any = select_backend("cuda")
    backend.xp.cuda.set_allocator(None)  # CuPy's pool would hide the ends of arrays from a sanitizer
    launched, proven, faults = _note_launches(backend._gpu), set(), {}
    with backend.active():
        for name, check in (all_checks() | _GPU_CHECKS).items():
            launched.clear()
            try:
                check(backend)
            except Exception:
                faults[name] = traceback.format_exc(-3)
            else:
                proven |= launched
            print(f"{name}: {faults.get(name, 'ok')}")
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
