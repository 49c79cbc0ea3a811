"""Supplies the values of CuPy's own kernels, which do nothing without a driver.

Each array operation is made twice on the same memory. The real CuPy makes it first, and so decides the
result's dtype, layout, allocation and GPU. NumPy's values are then written there.
"""

import ctypes
import threading
from types import SimpleNamespace

import numpy as np

_ARITHMETIC = "add sub mul truediv floordiv mod pow and or xor lshift rshift matmul"
_OPERATORS = [
    *"lt le gt ge eq ne neg abs invert getitem setitem".split(),  # noqa: SIM905
    *(side + name for name in _ARITHMETIC.split() for side in ("", "r", "i")),
]
_METHODS = (
    "all any argmax argmin argsort astype clip copy cumsum dot fill flatten max mean min nonzero prod ravel "
    "repeat reshape round searchsorted sort std sum take var"
)
# CuPy sizes these results by values that its kernels compute, or needs cuBLAS for them.
_NUMPY_ALONE = {"bincount", "flatnonzero", "nonzero", "unique", "isin", "dot", "matmul", "einsum"}
_NUMPY_ALONE |= {"__matmul__", "__rmatmul__"}
_NO_KERNEL = {"empty", "empty_like", "result_type", "can_cast", "from_dlpack", "shares_memory"}
_thread = threading.local()


def _on_host(cupy, value):
    """The same memory, as NumPy sees it."""
    if type(value) in (list, tuple):
        return type(value)(_on_host(cupy, each) for each in value)
    if isinstance(value, slice):
        return slice(*_on_host(cupy, (value.start, value.stop, value.step)))
    if not isinstance(value, cupy.ndarray):
        return value
    if not value.size:
        return np.empty(value.shape, value.dtype)
    interface = {
        "version": 3,
        "data": (value.data.ptr, False),
        "shape": value.shape,
        "strides": value.strides,
        "typestr": value.dtype.str,
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=value))


def _uploaded(cupy, value):
    if isinstance(value, tuple):
        return tuple(_uploaded(cupy, each) for each in value)
    value = np.asarray(value, order="C")
    result = cupy.empty(value.shape, value.dtype)
    ctypes.memmove(result.data.ptr, value.ctypes.data, value.nbytes)
    return result


def _write(cupy, name, result, values):
    if isinstance(result, tuple | list):
        for each, its_values in zip(result, values, strict=True):
            _write(cupy, name, each, its_values)
    elif isinstance(result, cupy.ndarray):
        assert result.shape == np.shape(values), f"{name} has another shape in CuPy"
        target = _on_host(cupy, result)
        if target.__array_interface__ != np.asarray(values).__array_interface__:
            target[...] = values


def _has_mask(cupy, index):
    parts = index if isinstance(index, tuple) else (index,)
    return any(isinstance(part, cupy.ndarray) and part.dtype == bool for part in parts)


def _shadowed(cupy, name, real, twin):
    def call(*args, **kwargs):
        if getattr(_thread, "inside", False):  # CuPy calls itself
            return real(*args, **kwargs)
        _thread.inside = True
        try:
            masked = name in ("__getitem__", "__setitem__") and _has_mask(cupy, args[1])
            alone = masked or name in _NUMPY_ALONE
            result = None if alone else real(*args, **kwargs)
            if result is NotImplemented:
                return result
            named = {key: _on_host(cupy, value) for key, value in kwargs.items()}
            with np.errstate(all="ignore"):
                values = twin(*_on_host(cupy, args), **named)
                if alone:
                    return None if values is None else _uploaded(cupy, values)
                _write(cupy, name, result, values)
            return result
        finally:
            _thread.inside = False

    return call


class _Ufunc:
    def __init__(self, cupy, name, real, twin):
        self._real = real
        self._call = _shadowed(cupy, name, real, twin)
        self.at = _shadowed(cupy, f"{name}.at", real.at, twin.at)

    def __call__(self, *args, **kwargs):
        return self._call(*args, **kwargs)

    def __getattr__(self, name):
        return getattr(self._real, name)


def install(cupy):
    get = cupy.ndarray.get  # which would gather a strided array with a kernel
    cupy.ndarray.get = lambda self, *args, **kwargs: get(
        self if self.flags.c_contiguous else self.copy(order="C"), *args, **kwargs
    )
    for name in [*(f"__{each}__" for each in _OPERATORS), *_METHODS.split()]:
        if hasattr(cupy.ndarray, name):
            shadowed = _shadowed(cupy, name, getattr(cupy.ndarray, name), getattr(np.ndarray, name))
            setattr(cupy.ndarray, name, shadowed)
    for name in (vars(cupy).keys() & set(np.__all__)) - _NO_KERNEL:
        real = getattr(cupy, name)
        twin = getattr(np, name)
        if isinstance(real, cupy.ufunc) and isinstance(twin, np.ufunc):
            setattr(cupy, name, _Ufunc(cupy, name, real, twin))
        elif callable(real) and not isinstance(real, type) and real is not twin:
            setattr(cupy, name, _shadowed(cupy, name, real, twin))
