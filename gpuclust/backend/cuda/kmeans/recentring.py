"""`recentre` of `families.kmeans` on a GPU."""

import weakref
from collections.abc import Callable
from operator import is_
from typing import Any, NamedTuple

import cupy

from gpuclust.backend.cuda.gpu import Gpu
from gpuclust.backend.cuda.kmeans.tracker import sums_arguments
from gpuclust.backend.families.kmeans import FixedPointFormat, Progress
from gpuclust.backend.protocol import Array


class _Bound(NamedTuple):
    """The launches for one array of sums, and the other arguments that they were bound to."""

    arguments: tuple[Any, ...]
    launches: list[Callable[[], None]]


class Recentring:
    """`KMeansPrimitives.recentre`, as a callable.

    Binding costs more than a small iteration, so launches are kept for as long as their `sums` live.
    """

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._bound: dict[int, _Bound] = {}

    def __call__(self, sums: Array, *others: Any) -> None:
        known = self._bound.get(id(sums))
        if known is None:
            weakref.finalize(sums, self._bound.pop, id(sums), None)
        if known is None or not all(map(is_, known.arguments, others)):
            known = _Bound(arguments=others, launches=self._bind(weakref.proxy(sums), *others))
            self._bound[id(sums)] = known
        for launch in known.launches:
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
