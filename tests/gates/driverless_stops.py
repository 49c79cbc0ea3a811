"""The fourth gate. `python -m tests.gates.driverless_stops FOLDER` writes each outcome in FOLDER."""

import json
import os
import sys
import traceback
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

import numpy as np
from numpy.testing import assert_array_equal, assert_raises

import gpuclust
from gpuclust.backend.cupy_import import guard_sorts
from gpuclust.backend.devices import select_backend
from gpuclust.backend.protocol import on_host
from gpuclust.data.sources.scans import ArrayScan
from tests.gates import driverless, shadow, tour
from tests.gates.driverless import seen

MIB = 2**20
DEVICE = "cuda:1"


def in_new_thread(job):
    """Such a thread reports GPU 0 as its current one."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(job).result()


def estimator(name):
    device, answers = tour.fit(name, DEVICE)
    assert device == DEVICE
    tour.assert_same(answers, tour.fit(name, "cpu")[1])


def function(name):
    tour.assert_same(tour.FUNCTIONS[name](device=DEVICE), tour.FUNCTIONS[name](device="cpu"))


def command_line():
    from typer.testing import CliRunner

    from gpuclust.cli.commands import app

    file = tour.write_customers("customers.csv")
    for device, output in ((DEVICE, "gpu.csv"), ("cpu", "cpu.csv")):
        arguments = ["cluster", file, "-k", "4", "-o", output, "--device", device]
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert result.exit_code == 0, result.output
    assert Path("gpu.csv").read_text() == Path("cpu.csv").read_text()


def device_input():
    """The rows choose the GPU, and the results are used from threads that have chosen none."""
    rows = in_new_thread(lambda: select_backend(DEVICE).to_device(tour.X))
    model = gpuclust.KMeans(3, random_state=0)
    labels = in_new_thread(lambda: model.fit_predict(rows))
    assert (model.device_, labels.device.id) == (DEVICE, 1)
    expected = gpuclust.KMeans(3, random_state=0, device="cpu").fit_predict(tour.X)
    assert_array_equal(in_new_thread(lambda: on_host(labels)), expected)
    assert_array_equal(in_new_thread(lambda: on_host(model.predict(rows))), expected)


def pinned_memory():
    backend = select_backend(DEVICE)
    rows = np.zeros((537 * MIB // 1024, 256), np.float32)
    marks = np.arange(len(rows[::999]))
    rows[::999, 5] = marks
    assert_array_equal(on_host(backend.to_device(rows))[::999, 5], marks)
    with backend.active():
        tiles = ArrayScan(rows).tiles(backend, 0, 999 * 200)  # 195 MiB each
        assert_array_equal(np.concatenate([on_host(tile[::999, 5]) for _, tile in tiles]), marks)
    assert 0 < seen.pinned_peak <= 128 * MIB


def split_block():
    backend = select_backend(DEVICE)
    cupy = backend.xp
    pool = cupy.cuda.MemoryPool()
    with backend.active(), cupy.cuda.using_allocator(pool.malloc):
        before = backend.free_bytes()
        cupy.empty(600 * MIB, np.uint8)
        small = cupy.empty(MIB, np.uint8)
        assert pool.free_bytes() == 599 * MIB
        assert abs(before - backend.free_bytes() - 0.95 * 600 * MIB) < MIB
        del small
        assert backend.free_bytes() == before
        pool.set_limit(100 * MIB)
        assert backend.free_bytes() == 95 * MIB


def full_pool():
    """The real pool's error sends the work to the CPU."""
    backend = select_backend(DEVICE)
    pool = backend.xp.cuda.MemoryPool()
    with backend.active(), backend.xp.cuda.using_allocator(pool.malloc):
        pool.set_limit(1)
        with warnings.catch_warnings(record=True, action="always") as heard:
            assert gpuclust.DBSCAN().fit(tour.X).device_ == "cpu"
    assert len(heard) == 1 and "OutOfMemoryError" in str(heard[0].message)


def no_cache_folder():
    assert seen.launches and os.environ["CUPY_CACHE_IN_MEMORY"] == "1"


def the_gate_sees_cupys_own_habits():
    """It follows `pinned_memory`, whose peak it spoils."""
    backend = select_backend(DEVICE)
    with backend.active():
        backend.xp.asarray(np.zeros(129 * MIB, np.uint8))
    assert seen.pinned_peak > 128 * MIB

    def switch():
        with backend.xp.cuda.Device(1):
            pass

    in_new_thread(switch)
    seen.contexts.remove(0)


def sort_without_workspace():
    """Each kind of sort reaches the functions that `guard_sorts` replaces."""
    backend = select_backend(DEVICE)
    cupy = backend.xp
    thrust = import_module("cupy.cuda.thrust")

    def old_sort(*arguments):
        with suppress(MemoryError):
            cupy.cuda.alloc(2 * MIB)

    pool = cupy.cuda.MemoryPool()
    with (
        patch.multiple(thrust, sort=old_sort, argsort=old_sort, lexsort=old_sort),
        backend.active(),
        cupy.cuda.using_allocator(pool.malloc),
    ):
        guard_sorts(cupy, thrust)
        keys = cupy.zeros((2, 5))
        keys.sort()
        pool.free_all_blocks()
        pool.set_limit(MIB)
        for sort in (cupy.sort, cupy.argsort, cupy.lexsort, cupy.ndarray.sort):
            assert_raises(MemoryError, sort, keys)


def thread_on_another_gpu():
    runtime = select_backend(DEVICE).xp.cuda.runtime
    runtime.setDevice(0)
    estimator("KMeans")
    assert runtime.getDevice() == 0
    assert {index for index, _ in seen.allocations.values()} == {1}
    seen.contexts.remove(0)


STOPS = {
    **{name: partial(estimator, name) for name in tour.ESTIMATORS},
    **{name: partial(function, name) for name in tour.FUNCTIONS},
    **{
        stop.__name__: stop
        for stop in (
            command_line,
            device_input,
            pinned_memory,
            split_block,
            full_pool,
            no_cache_folder,
            the_gate_sees_cupys_own_habits,
            sort_without_workspace,
            thread_on_another_gpu,
        )
    },
}


def outcome(stop):
    """None, or what went wrong. No stop may touch GPU 0."""
    try:
        in_new_thread(stop)
        assert not seen.faults, seen.faults
        assert 0 not in seen.contexts, "a context was opened on GPU 0"
    except Exception:
        return traceback.format_exc()
    finally:
        seen.faults.clear()
        seen.contexts.clear()
    return None


def main(folder):
    os.chdir(folder)
    Path("file").touch()
    for name in ("CUPY_CACHE_DIR", "GPUCLUST_CACHE_DIR"):
        os.environ[name] = os.path.abspath("file/folder")  # which not even root can make
    os.environ.pop("GPUCLUST_DEVICE", None)
    shadow.install(driverless.install())
    warnings.simplefilter("error", gpuclust.DeviceWarning)
    Path("outcomes.json").write_text(json.dumps({name: outcome(stop) for name, stop in STOPS.items()}))


if __name__ == "__main__":
    main(sys.argv[1])
    os._exit(0)  # CuPy would free its pools after Python has dropped the functions that stand for the driver
