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
        spread = self._gpu.grid_size(blocks(cells, 16 * THREADS), 16, sets)
        out = cupy.zeros((sets, 2), np.uint64)
        arguments = {"values": values, "cells": cells, "spread": spread, "out": out}
        self._gpu.module("statistics/statistics", REAL=c_type(values)).bind(
            "magnitudes", sets * spread, arguments
        )()
        bits = out.get()
        unsigned = f"u{values.dtype.itemsize}"
        bits[:, 1] = ~(bits[:, 1] - np.uint64(1)) - (bits[:, 1] == 0)  # negated; none becomes the largest
        infinity = np.array(np.inf, values.dtype).view(unsigned)
        return np.minimum(bits, infinity).astype(unsigned).view(values.dtype).astype(np.float64)

    def moments(self, rows: Rows, origin: Array) -> np.ndarray:
        sets, n, d = rows.values.shape
        block_rows = max(TILE_ROWS, blocks(n, 2048))
        spread = blocks(n, block_rows)
        out = cupy.empty((sets, spread, d + 2))
        arguments = row_arguments(rows, sets) | {
            "origin": origin,
            "block_rows": block_rows,
            "spread": spread,
            "out": out,
        }
        self._gpu.module("statistics/statistics", REAL=c_type(rows.values)).bind(
            "moments", sets * spread, arguments
        )()
        return out.sum(axis=1).get()
