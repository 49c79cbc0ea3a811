"""Gaussian mixtures on the GPU: see `families.mixture`."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import cupy
import numpy as np

from gpuclust.backend.cuda.gpu import Gpu
from gpuclust.backend.cuda.launch import WARPS, Module, blocks, c_type, row_arguments
from gpuclust.backend.cuda.transfer import upload
from gpuclust.backend.families.mixture import LEAST_LOG, Components, Moments, Posterior, Request, mirrored
from gpuclust.backend.protocol import Array, Rows
from gpuclust.host.cholesky import factorise

# These mirror the kernels.
_SLAB = 16
_GROUP = 8
_SPAN = 128
_SCAN = 128
_TILE_BYTES = 512
# Chunks and segments fix the order of adding, so they depend on the shape and never on the card.
_MOST_LOGS = 2**25
_MOST_WORK = 2**36  # multiply-adds in a chunk
_WARPS_WANTED = 8192
_NEAR_THE_ORIGIN = 32  # in standard deviations; whitening rows as they are then loses under five bits


def _padded(array: np.ndarray, dtype: np.dtype, *multiples: int) -> np.ndarray:
    """A copy in `dtype`, with zeros added so that each axis is a multiple of its entry in `multiples`."""
    out = np.zeros([size + -size % each for size, each in zip(array.shape, multiples, strict=True)], dtype)
    out[tuple(map(slice, array.shape))] = array
    return out


def _table(components: Components, dtype: np.dtype, anchored: bool) -> np.ndarray:
    """Each group's `Step`s, in the order in which densities.cuh takes them."""
    k, d = components.means.shape
    means, roots, _ = components
    if anchored:
        anchors, biases = components.anchored(dtype)
    else:
        anchors = np.zeros((k, d))
        biases = -means * roots
    slabs = blocks(d, _SLAB)
    if roots.ndim == 2:
        parts = [_padded(part, dtype, _GROUP, _SLAB) for part in (anchors, roots, biases)]
        return np.stack(parts).reshape(3, -1, _GROUP, slabs, _SLAB).transpose(1, 3, 0, 4, 2)
    out, back = np.tril_indices(slabs)
    roots = _padded(roots, dtype, 1, _SLAB, _SLAB).reshape(k, slabs, _SLAB, slabs, _SLAB)
    anchors = _padded(anchors, dtype, 1, _SLAB).reshape(k, slabs, 1, _SLAB)
    biases = _padded(biases, dtype, 1, _SLAB).reshape(k, slabs, 1, _SLAB)
    source = out - back  # each whitened slab takes the slabs from its own back to the first
    return np.concatenate([roots.swapaxes(2, 3)[:, source, out], anchors[:, source], biases[:, out]], axis=2)


def _unpacked(patches: np.ndarray, d: int, full: bool, likelihood: float) -> Moments:
    """Moments from the (k, patches, PATCH) sums of moments.cuh."""
    k = len(patches)
    mass = patches[:, 0, -1]
    if not full:
        second = patches[:, :, :_SPAN].reshape(k, -1)[:, :d]
        first = patches[:, :, _SPAN : 2 * _SPAN].reshape(k, -1)[:, :d]
        return Moments(mass=mass, first=first, second=second, likelihood=likelihood)
    slabs = blocks(d, _SLAB)
    i, j = np.tril_indices(slabs)
    lower = np.zeros((k, slabs, _SLAB, slabs, _SLAB))
    lower.swapaxes(2, 3)[:, i, j] = patches[:, :, : _SLAB**2].reshape(k, -1, _SLAB, _SLAB)
    first = patches[:, i == j, _SLAB**2 : -1].reshape(k, -1)[:, :d]
    second = mirrored(lower.reshape(k, slabs * _SLAB, -1)[:, :d, :d])
    return Moments(mass=mass, first=first, second=second, likelihood=likelihood)


class _Sweep:
    """One pass over the rows, in chunks whose logs fit a buffer of bounded size."""

    def __init__(self, gpu: Gpu, rows: Rows, k: int, full: bool) -> None:
        _, self.n, d = rows.values.shape
        self.rows = rows
        self.k = k
        self.dtype = rows.values.dtype
        self.module: Module = gpu.module("mixture/mixture", REAL=c_type(rows.values), FULL=int(full))
        self.tile = _TILE_BYTES // self.dtype.itemsize
        work = k * d * (d // 2 + 1 if full else 1)
        most = max(1, min(_MOST_LOGS // k, _MOST_WORK // work) // self.tile) * self.tile
        self._pace = gpu.pace
        # A full covariance takes one instruction for each multiply-add, which is a third of a term.
        self._row_seconds = (work / (3 if full else 1) + 16 * k) * gpu.pace.term(c_type(rows.values))
        chunk_rows = blocks(self.n, blocks(self.n, most))  # chunks of even size
        self.stride = blocks(chunk_rows, self.tile) * self.tile

    def chunks(self, **per_row: Array | None) -> Iterator[tuple[slice, dict[str, Any]]]:
        """Each chunk's rows, and the kernels' arguments for them."""
        for number in self._pace.turns(blocks(self.n, self.stride), self.stride * self._row_seconds):
            part = slice(number * self.stride, (number + 1) * self.stride)
            rows = Rows(*(None if array is None else array[0, part][None] for array in self.rows))
            own = {name: None if array is None else array[part] for name, array in per_row.items()}
            yield part, row_arguments(rows, 1) | own | {"k": self.k, "stride": self.stride}

    def weighed(
        self, components: Components, keep_logs: bool, labels: Array | None
    ) -> Iterator[tuple[slice, dict[str, Any]]]:
        """What `chunks` gives, each after its E-step. Fills `top`, `total` and `likelihoods`."""
        self.top = cupy.empty(self.n, self.dtype)
        self.total = cupy.empty(self.n, self.dtype)
        self.likelihoods = cupy.empty(blocks(self.n, self.tile))
        means, roots, _ = components
        anchored = bool(roots.ndim == 3 or abs(means * roots).max() > _NEAR_THE_ORIGIN)
        fixed = {
            "table": upload(_table(components, self.dtype, anchored)),
            "anchored": anchored,
            "offsets": upload(components.offsets.astype(self.dtype)),
            "least": LEAST_LOG[self.dtype.itemsize],
            "logs": cupy.empty((self.k, self.stride), self.dtype) if keep_logs else None,
        }
        for part, arguments in self.chunks(top=self.top, total=self.total, labels=labels):
            arguments |= fixed | {"likelihoods": self.likelihoods[part.start // self.tile :]}
            most_blocks = self._pace.per_launch(self.tile * self._row_seconds)
            self.module.bind("weigh", blocks(arguments["n"], self.tile), arguments, most_blocks=most_blocks)()
            yield part, arguments


class Primitives:
    """See `MixturePrimitives`."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self.factorise = partial(factorise, 1)

    def moments(self, rows: Rows, owners: Components | Array, request: Request) -> Moments:
        k, d = request.about.shape
        full = request.full
        sweep = _Sweep(self._gpu, rows, k, full)
        slabs = blocks(d, _SLAB)
        soft = isinstance(owners, Components)
        if full:
            patches = slabs * (slabs + 1) // 2
            size = _SLAB**2 + _SLAB + 1
        else:
            patches = blocks(d, _SPAN)
            size = 2 * _SPAN + 1
        segment_rows = _SCAN * max(2, blocks(sweep.stride, _SCAN * blocks(_WARPS_WANTED, k * patches)))
        segments = blocks(sweep.stride, segment_rows)
        sums = cupy.zeros((segments, k, patches, size))
        fixed = {
            "about": upload(request.about),
            "floors": upload(request.floors.astype(sweep.dtype)),
            "patches": patches,
            "segment_rows": segment_rows,
            "sums": sums,
        }
        pace = self._gpu.pace
        patch_seconds = size / 2 * pace.term(c_type(rows.values))  # for one row
        most_blocks = pace.per_launch(WARPS * segment_rows * patch_seconds)
        if soft:
            chunks = sweep.weighed(owners, keep_logs=True, labels=None)
        else:
            chunks = sweep.chunks(labels=owners, logs=None, top=None, total=None)
        for _, arguments in chunks:
            sweep.module.bind(
                "add_moments",
                blocks(segments * k * patches, WARPS),
                arguments | fixed,
                most_blocks=most_blocks,
            )()
        likelihood = sweep.likelihoods.sum(keepdims=True) if soft else cupy.zeros(1)
        found = cupy.concatenate([sums.sum(axis=0).ravel(), likelihood]).get()
        return _unpacked(found[:-1].reshape(k, patches, size), d, full, float(found[-1]))

    def posterior(self, rows: Rows, components: Components, shares: Array | None) -> Posterior:
        sweep = _Sweep(self._gpu, rows, len(components.means), full=components.roots.ndim == 3)
        labels = cupy.empty(sweep.n, np.int32)
        for part, chunk in sweep.weighed(components, keep_logs=shares is not None, labels=labels):
            if shares is not None:
                shares[part] = (cupy.exp(chunk["logs"][:, : chunk["n"]] - chunk["top"]) / chunk["total"]).T
        return Posterior(top=sweep.top, total=sweep.total, labels=labels)
