"""Two GPUs for the real CuPy, on a machine with no driver. Call `install` before CuPy is imported.

CuPy reaches CUDA through two Cython modules, whose entry points are replaced here. Device memory is host
memory, and our kernels run on the emulator with the arguments that CuPy has packed. CuPy's own kernels are
generated but neither compiled nor run; `shadow.py` supplies their values.
"""

import ctypes
import importlib
import itertools
import re
import sys
import threading
from collections import Counter
from types import SimpleNamespace

from tests.gates import emulator

CARD_BYTES = 2**31
_ATTRIBUTES = {1: 1024, 10: 32, 75: 9, 76: 0, 88: 0, 100: 0}  # threads, warp, capability, unified memory
_C_TYPES = {
    "PyObject *": ctypes.py_object,
    "int": ctypes.c_int,
    "unsigned int": ctypes.c_uint,
    "intptr_t": ctypes.c_ssize_t,
    "size_t": ctypes.c_size_t,
}

seen = SimpleNamespace(
    contexts=set(),  # the GPUs that have been set, or used by a thread that had set none
    allocations={},  # address: (GPU, bytes)
    pinned={},  # address: bytes
    pinned_peak=0,
    launches=Counter(),
    faults=[],  # of kernels, as an exception cannot pass through CuPy's C calls
    initialized=False,
)
_thread = threading.local()
_handles = itertools.count(100)
_sources = {}  # handle: the code and options of one of our files
_kernels = {}  # handle: name and launch
_attributes = {}  # (kernel, attribute): value
_kept = []  # C holds these only by address
_libc = ctypes.CDLL(None)
_libc.calloc.restype = ctypes.c_void_p
_libc.calloc.argtypes = [ctypes.c_size_t, ctypes.c_size_t]
_libc.free.argtypes = [ctypes.c_void_p]


def _replace(module, name, function):
    """For Python's callers, and for the Cython modules that are imported from now on."""
    setattr(module, name, function)
    capsule = module.__pyx_capi__.get(name)
    if capsule is None:
        return
    name_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
    new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)(
        ("PyCapsule_New", ctypes.pythonapi)
    )
    result, parameters = ctypes.string_at(name_of(capsule)).decode().removesuffix(")").split("(", 1)
    declared = [] if parameters == "void" else parameters.split(", ")
    # Cython's own parameters follow the function's.
    count = next((i for i, each in enumerate(declared) if "skip_dispatch" in each), len(declared))
    kinds = [_C_TYPES.get(each, ctypes.c_void_p) for each in declared[:count]]
    callback = ctypes.PYFUNCTYPE(_C_TYPES.get(result.strip(), ctypes.py_object), *kinds)(function)
    _kept.extend([capsule, callback])
    module.__pyx_capi__[name] = new_capsule(ctypes.cast(callback, ctypes.c_void_p), name_of(capsule), None)


def _current():
    return getattr(_thread, "device", 0)


def _set_device(index):
    """Since CUDA 12 this opens a context."""
    seen.initialized = True
    _thread.device = index
    seen.contexts.add(index)


def _in_context(function=lambda *_: None):
    """A call of the runtime that opens the current GPU's context, if the thread has none."""

    def call(*arguments):
        _set_device(_current())
        return function(*arguments)

    return call


def _device_count():
    seen.initialized = True
    return 2


def _context():
    if not seen.initialized:
        seen.faults.append("cuCtxGetCurrent was called before CUDA was initialized")
    return _thread.device + 1 if hasattr(_thread, "device") else 0


def _memory_info():
    used = sum(size for index, size in list(seen.allocations.values()) if index == _current())
    return CARD_BYTES - used, CARD_BYTES


def _allocate(size):
    address = _libc.calloc(max(size, 1), 1)
    seen.allocations[address] = _current(), size
    return address


def _pin(size, flags):
    address = _libc.calloc(max(size, 1), 1)
    seen.pinned[address] = size
    seen.pinned_peak = max(seen.pinned_peak, sum(seen.pinned.values()))
    return address


def _free(address):
    (seen.pinned if address in seen.pinned else seen.allocations).pop(address)
    _libc.free(address)


def _copy(target, source, size, *kind_and_stream):
    ctypes.memmove(target, source, size)


def _fill(target, value, size, *stream):
    ctypes.memset(target, value, size)


def _properties(index):
    return {
        "name": b"driverless",
        "major": _ATTRIBUTES[75],
        "minor": _ATTRIBUTES[76],
        "multiProcessorCount": 1,
        "sharedMemPerBlockOptin": emulator.MOST_SHARED_BYTES,
        "warpSize": 32,
    }


def _compile(source, options=(), *_, **__):
    """In place of NVRTC: the binary is the source's handle. The compile gate runs the real one."""
    handle = next(_handles)
    if re.search(r"^KERNEL\(", source, re.MULTILINE):
        macros = tuple(option for option in options if re.match(r"-D(?!CUPY|_)\w+=", option))
        _sources[handle] = source, macros
    return str(handle).encode(), None


def _function(module, name):
    handle = next(_handles)
    if module in _sources:
        if isinstance(_sources[module], tuple):
            _sources[module] = emulator.Library(*_sources[module])
        _kernels[handle] = name, _sources[module].kernel(name)
    return handle


def _launch(function, blocks, grid_y, grid_z, threads, block_y, block_z, shared, stream, parameters, extra):
    """Reads from CuPy's table of arguments as many bytes as the kernel declares, as the driver does."""
    if function not in _kernels:
        return
    name, launch = _kernels[function]
    seen.launches[name] += 1
    addresses = (ctypes.c_void_p * len(launch.declared)).from_address(parameters)
    arguments = [
        (kind, ctypes.string_at(address, int(kind[1:])))
        for kind, address in zip(launch.declared, addresses, strict=True)
    ]
    if shared > _shared_limit(8, function):
        seen.faults.append(f"{name} asks for more shared memory than it was granted")
    try:
        launch(blocks, threads, shared, arguments)
    except emulator.KernelFault as fault:
        seen.faults.append(str(fault))


def _shared_limit(attribute, function):
    return _attributes.get((function, attribute), 48 * 1024)


def _replace_driver():
    driver = importlib.import_module("cupy_backends.cuda.api.driver")
    entries = {
        "ctxGetCurrent": _context,
        "ctxGetDevice": _current,
        "moduleLoadData": _in_context(int),
        "moduleUnload": lambda module: None,
        "moduleGetFunction": _function,
        "funcGetAttribute": _shared_limit,
        "funcSetAttribute": lambda function, name, value: _attributes.update({(function, name): value}),
        "launchKernel": _in_context(_launch),
    }
    for name, function in entries.items():
        _replace(driver, name, function)


def _replace_runtime():
    runtime = importlib.import_module("cupy_backends.cuda.api.runtime")
    waits = "deviceSynchronize streamSynchronize eventSynchronize eventRecord streamWaitEvent _ensure_context"
    makers = "eventCreate eventCreateWithFlags streamCreate streamCreateWithFlags streamCreateWithPriority"
    entries = {
        **dict.fromkeys(waits.split(), _in_context()),
        **dict.fromkeys(makers.split(), _in_context(lambda *_: next(_handles))),
        **dict.fromkeys(
            ["eventQuery", "streamQuery", "streamIsCapturing", "pointerGetMemoryType"], lambda _: 0
        ),
        **dict.fromkeys(["eventDestroy", "streamDestroy"], lambda _: None),
        **dict.fromkeys(["driverGetVersion", "runtimeGetVersion"], lambda: 13000),
        **dict.fromkeys(["memcpy", "memcpyAsync"], _in_context(_copy)),
        **dict.fromkeys(["memset", "memsetAsync"], _in_context(_fill)),
        **dict.fromkeys(["free", "freeHost"], _in_context(_free)),
        "_getCUDAMajorVersion": lambda: 13,
        "getDevice": _current,
        "setDevice": _set_device,
        "getDeviceCount": _device_count,
        "getDeviceProperties": _properties,
        "deviceGetAttribute": lambda attribute, index: _ATTRIBUTES.get(attribute, 1),
        "streamGetFlags": lambda stream: 1,
        "pointerGetAttributes": lambda address: runtime.PointerAttributes(_current(), address, 0, 0),
        "memGetInfo": _in_context(_memory_info),
        "malloc": _in_context(_allocate),
        "hostAlloc": _in_context(_pin),
    }
    for name, function in entries.items():
        _replace(runtime, name, function)


def install():
    """Returns CuPy, imported the way gpuclust does."""
    assert "cupy" not in sys.modules, "CuPy has already bound the driver's entry points"
    _replace_driver()
    _replace_runtime()
    from gpuclust.backend.cupy_import import import_cupy

    cupy = import_cupy()
    cupy.cuda.compiler._compile_using_nvrtc_no_warning = _compile
    # These are built into CuPy with a runtime of their own.
    cupy._core.set_routine_accelerators([])
    cupy._core.set_reduction_accelerators([])
    thrust = importlib.import_module("cupy.cuda.thrust")
    thrust.sort = thrust.argsort = thrust.lexsort = lambda *_: None
    return cupy
