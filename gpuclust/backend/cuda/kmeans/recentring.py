"""`recentre` of `families.kmeans` on a GPU."""

import weakref
from collections.abc import Callable
from operator import is_
from typing import Any

import cupy

from gpuclust.backend.cuda.gpu import Gpu
from gpuclust.backend.cuda.kmeans.tracker import sums_arguments
from gpuclust.backend.families.kmeans import FixedPointFormat, Progress
from gpuclust.backend.protocol import Array


class Recentring:
    """Binding costs more than a small iteration, so launches are kept for as long as their `sums` live."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._bound: dict[int, tuple[tuple[Any, ...], list[Callable[[], None]]]] = {}

    def __call__(self, sums: Array, *others: Any) -> None:
        if (known := self._bound.get(id(sums))) is None:
            weakref.finalize(sums, self._bound.pop, id(sums), None)
        if known is None or not all(map(is_, known[0], others)):
            known = self._bound[id(sums)] = others, self._bind(weakref.proxy(sums), *others)
        for launch in known[1]:
            launch()

    def _bind(
        self,
        sums: Array,
        fixed_point: FixedPointFormat,
        medians: Array | None,
        spherical: bool,
        max_iter: int,
        centres: Array,
        progress: Progress,
    ) -> list[Callable[[], None]]:
        b, k, d = centres.shape
        module = self._gpu.module("kmeans/recentre")
        arguments = {
            **sums_arguments(sums, fixed_point, k),
            **progress._asdict(),
            "medians": medians,
            "spherical": spherical,
            "max_iter": max_iter,
            "d": d,
            "restarts": b // len(fixed_point.scales),
            "centres": centres,
            "moved": cupy.empty((b, k)),
        }
        return [module.bind("recentre", b * k, arguments), module.bind("advance", b, arguments)]
