"""The primitives of `families.statistics` on a GPU."""

import cupy
import numpy as np

from gpuclust.backend.cuda.gpu import Gpu
from gpuclust.backend.cuda.launch import THREADS, TILE_ROWS, blocks, c_type, row_arguments
from gpuclust.backend.protocol import Array, Rows


class Primitives:
    """See `StatisticsPrimitives`."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu

    def magnitudes(self, values: Array) -> np.ndarray:
        sets = len(values)
        cells = values[0].size
        set_blocks = self._gpu.grid_size(blocks(cells, 16 * THREADS), per_processor=16, b=sets)
        out = cupy.zeros((sets, 2), np.uint64)
        arguments = {"values": values, "cells": cells, "set_blocks": set_blocks, "out": out}
        module = self._gpu.module("statistics/statistics", REAL=c_type(values))
        module.bind("magnitudes", sets * set_blocks, arguments)()
        bits = out.get()
        unsigned = f"u{values.dtype.itemsize}"
        # The kernel gives the smallest bits negated, and 0 for a set of zeros, which becomes the largest.
        negated = bits[:, 1]
        bits[:, 1] = np.where(negated == 0, ~negated, ~(negated - np.uint64(1)))
        infinity = np.array(np.inf, values.dtype).view(unsigned)
        return np.minimum(bits, infinity).astype(unsigned).view(values.dtype).astype(np.float64)

    def moments(self, rows: Rows, origin: Array) -> np.ndarray:
        sets, n, d = rows.values.shape
        block_rows = max(TILE_ROWS, blocks(n, 2048))
        set_blocks = blocks(n, block_rows)
        out = cupy.empty((sets, set_blocks, d + 2))
        arguments = row_arguments(rows, sets) | {
            "origin": origin,
            "block_rows": block_rows,
            "set_blocks": set_blocks,
            "out": out,
        }
        module = self._gpu.module("statistics/statistics", REAL=c_type(rows.values))
        module.bind("moments", sets * set_blocks, arguments)()
        return out.sum(axis=1).get()
