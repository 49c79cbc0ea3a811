"""Single passes over the data: magnitudes and moments."""

import numpy as np

from gpuclust.backend.cpu.jit import kernel
from gpuclust.backend.cpu.pool import spread
from gpuclust.backend.cpu.tiles import read_only, unpacked
from gpuclust.backend.protocol import Array, Rows

_BLOCK_CELLS = 1 << 17


@kernel
def _magnitudes(first: int, last: int, bits: Array, unsigned: Array, out: Array) -> None:
    """Without its sign, a float sorts as its bits do, with NaN last. `unsigned` is (mask, one)."""
    blocks, mask, one = out.shape[1], unsigned[0], unsigned[1]
    cast = bits.dtype.type
    for item in range(first, last):
        s, block = item // blocks, item % blocks
        cells = bits[s, block * _BLOCK_CELLS : (block + 1) * _BLOCK_CELLS]
        largest, smallest = cast(0), mask
        for i in range(len(cells)):
            magnitude = cast(cells[i] & mask)
            largest = max(largest, magnitude)
            smallest = min(smallest, cast(magnitude - one))  # zero wraps around, out of the way
        out[s, block, 0], out[s, block, 1] = largest, min(smallest, mask - one) + one


def magnitudes(threads: int, values: Array) -> np.ndarray:
    bits = read_only(values).reshape(len(values), -1).view(f"u{values.itemsize}")
    out = np.empty((len(bits), -(-bits.shape[1] // _BLOCK_CELLS), 2), bits.dtype)
    unsigned = np.array([2 ** (8 * values.itemsize - 1) - 1, 1], bits.dtype)
    spread(threads, out.size // 2, values.nbytes / 8, _magnitudes, bits, unsigned, out)
    out[:, 0, 0], out[:, 0, 1] = out[:, :, 0].max(axis=1), out[:, :, 1].min(axis=1)
    return (
        np.minimum(out[:, 0], np.array(np.inf, values.dtype).view(bits.dtype))
        .view(values.dtype)
        .astype(float)
    )


@kernel
def _moments(
    first: int,
    last: int,
    block_rows: int,
    values: Array,
    weights: Array,
    factors: Array,
    origin: Array,
    out: Array,
) -> None:
    _, n, d = values.shape
    blocks, squares = out.shape[1], np.empty(d, np.float64)
    for item in range(first, last):
        s, block = item // blocks, item % blocks
        x, at, sums, mass = values[s], origin[s], out[s, block], 0.0
        for j in range(d):
            squares[j] = 0.0
        for row in range(np.uint64(block * block_rows), np.uint64(min(n, (block + 1) * block_rows))):
            weight = weights[s, row] if weights.size else 1.0
            factor = factors[s, row] if factors.size else 1.0
            mass += weight
            for j in range(d):
                gap = x[row, j] * factor - at[j]
                sums[j] += weight * gap
                squares[j] += weight * gap * gap
        for j in range(d):
            sums[d] += squares[j]
        sums[d + 1] = mass


def moments(threads: int, rows: Rows, origin: Array) -> np.ndarray:
    sets, n, d = rows.values.shape
    block_rows = max(256, _BLOCK_CELLS // d)
    out = np.zeros((sets, -(-n // block_rows), d + 2))
    spread(threads, sets * out.shape[1], rows.values.size, _moments, block_rows, *unpacked(rows), origin, out)
    return out.sum(axis=1)
