"""Builds unchanged kernel source with g++, and runs it on the fiber scheduler in host/."""

import ctypes
import hashlib
import itertools
import mmap
import os
import platform
import re
import subprocess
import tempfile
import weakref
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np

from gpuclust.backend.cuda import source

HOST = Path(__file__).parent / "host"
BUILT = Path(__file__).parents[2] / "build" / "emulator"
MOST_SHARED_BYTES = 227 * 1024
_FLAGS = ["-std=c++17", "-fPIC", "-U_FORTIFY_SOURCE", "-fcf-protection=none", f"-I{HOST}"]
_FLAGS += ["-mavx2", "-mfma", "-mf16c"] if platform.machine() == "x86_64" else []
_KERNEL_FLAGS = [
    "-O2",
    "-fno-strict-aliasing",
    "-fvisibility=hidden",
    "-fno-extern-tls-init",
    "-fno-math-errno",
]
_KERNEL_FLAGS += ["-fsanitize=bounds,alignment,signed-integer-overflow"]
# Source that holds this line is built so that a thread gives way before each store and atomic.
PREEMPTED = "// Emulator: preempted\n"
_PREEMPTION_FLAGS = [
    "-fsanitize=kernel-address",
    "--param=asan-instrumentation-with-call-threshold=0",
    "--param=asan-instrument-reads=0",
    "--param=asan-stack=0",
    "--param=asan-globals=0",
]
_MAP_NORESERVE = 0x4000
_LEAST_LAZY_BYTES = 2**26
_launches = itertools.count()
_last_blocks = None


class KernelFault(AssertionError):
    """A kernel, or its launch, did something that a GPU would not forgive."""


def _build(code, flags, libraries=()):
    """A shared library from `code`, kept between runs."""
    headers = "".join(path.read_text() for path in sorted(HOST.glob("*.h")))
    target = BUILT / f"{hashlib.sha256(repr((code, flags, libraries, headers)).encode()).hexdigest()[:20]}.so"
    if not target.exists():
        BUILT.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=BUILT) as folder:
            Path(folder, "code.cpp").write_text(code)
            # Linking is a step of its own so that the scheduler's handlers, not libubsan's, get the reports.
            link = ["-shared", "code.o", *libraries, "-pthread", "-o", "code.so"]
            for command in ([*_FLAGS, *flags, "-c", "code.cpp"], link):
                done = subprocess.run(["g++", *command], cwd=folder, capture_output=True, text=True)
                assert done.returncode == 0, done.stderr[:4000]
            os.replace(Path(folder, "code.so"), target)
    return str(target)


@cache
def _scheduler():
    library = ctypes.CDLL(_build((HOST / "scheduler.cpp").read_text(), ["-O2"]))
    library.allocate.restype, library.allocate.argtypes = ctypes.c_void_p, [ctypes.c_size_t]
    library.release.argtypes = [ctypes.c_void_p]
    library.launch.restype = ctypes.c_char_p
    return library


@contextmanager
def flushing():
    """Subnormal values count as zero. Unlike a GPU, the processor does so in float64 too."""
    _scheduler().flush_subnormals(1)
    try:
        yield
    finally:
        _scheduler().flush_subnormals(0)


@contextmanager
def last_blocks_only(count):
    """Launches run only their last blocks, and large arrays are zeros that take memory only where touched.

    So a test reaches offsets past 2^31 without the work before them.
    """
    global _last_blocks
    _last_blocks = count
    try:
        yield
    finally:
        _last_blocks = None


def guarded(shape, dtype):
    """A poisoned array between guard zones, which are checked after every launch."""
    size = int(np.prod(shape, dtype=np.int64)) * np.dtype(dtype).itemsize
    if _last_blocks and size >= _LEAST_LAZY_BYTES:
        pages = mmap.mmap(-1, size, mmap.MAP_PRIVATE | _MAP_NORESERVE)
        return np.ndarray(shape, dtype, (ctypes.c_char * size).from_buffer(pages))
    address = _scheduler().allocate(size)
    memory = (ctypes.c_char * size).from_address(address)
    weakref.finalize(memory, _scheduler().release, address).atexit = False
    return np.ndarray(shape, dtype, memory)


class Library:
    """The kernels of one source text."""

    def __init__(self, code, options):
        device_ptx = source.read("include/ptx.cuh")
        assert code.count(device_ptx) == 1 and "asm" not in code.replace(device_ptx, "").split()
        exports = "".join(
            f"EXPORT_KERNEL({name})\n" for name in re.findall(r"^KERNEL\(.*?\)\s+(\w+)\(", code, re.M)
        )
        # The twin takes up the header's lines, so that faults name lines of `source.text`.
        code = code.replace(device_ptx, '#include "ptx.h"' + "\n" * device_ptx.count("\n"))
        self.dynamic_bytes = MOST_SHARED_BYTES if "extern __shared__" in code else 0
        exports = f"DEFINE_DYNAMIC_SHARED({self.dynamic_bytes})\n{exports}"
        code = f'#include "cuda.h"\n#line 1\n{code}\n{exports}'
        flags = [*_KERNEL_FLAGS, *options, *(_PREEMPTION_FLAGS if PREEMPTED in code else [])]
        self._library = ctypes.CDLL(_build(code, flags, (_scheduler()._name,)))

    def kernel(self, name):
        """A call of (blocks, threads, shared bytes, [(type, bytes)]), with types as in `emu::describe`."""
        entry, text = getattr(self._library, f"kernel_{name}"), ctypes.c_char_p()
        entry.restype = ctypes.c_void_p
        handle = ctypes.c_void_p(entry(ctypes.byref(text)))
        declared = text.value.decode().split()

        def launch(blocks, threads, shared_bytes, arguments):
            if (given := [kind for kind, _ in arguments]) != declared:
                raise KernelFault(f"{name} takes {declared}, and was given {given}")
            if threads % 32 or not 0 < threads <= 1024 or shared_bytes > self.dynamic_bytes:
                raise KernelFault(
                    f"{name} was launched with {threads} threads and {shared_bytes} shared bytes"
                )
            held = [ctypes.create_string_buffer(value, 32 + len(value)) for _, value in arguments]
            addresses = (ctypes.c_void_p * len(held))(*map(ctypes.addressof, held))
            skipped = max(blocks - _last_blocks, 0) if _last_blocks else 0
            if fault := _scheduler().launch(
                handle, blocks, skipped, threads, shared_bytes, addresses, next(_launches)
            ):
                raise KernelFault(f"{name}: {fault.decode()}")

        launch.declared = declared
        return launch
