"""The vector operations that mixtures add to `lanes`: the exponential, and strips of one row's columns."""

import math
from typing import Any

from llvmlite import ir
from numba.core import types

from gpuclust.backend.cpu.lanes import (
    TILE_BYTES,
    Lanes,
    emit_address,
    emit_call,
    emit_cast,
    intrinsic,
    loader,
)

STRIP_BYTES = 64 if TILE_BYTES == 256 else 32  # so that eight strips of sums stay in registers
# By width in bits: the fraction's bits, the exponent's bias, the series' degree, and the least argument.
_FORMATS = {32: (23, 127, 7, -80.0), 64: (52, 1023, 13, -700.0)}
# Whole multiples of the head are exact.
_LN2_HEAD = 0.693359375
_LN2_TAIL = -2.1219444005469058277e-4


@intrinsic
def load_strip(typer: Any, array: Any, offset: Any) -> Any:
    """STRIP_BYTES of neighbouring values, from a flat offset."""
    lanes = Lanes(array.dtype, STRIP_BYTES * 8 // array.dtype.bitwidth)
    return lanes(array, types.intp), loader(array, lanes)


@intrinsic
def add_into(typer: Any, array: Any, offset: Any, lanes: Any) -> Any:
    """Add lanes to the values at a flat offset, in the array's precision."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        value = emit_cast(context, builder, args[2], lanes, Lanes(array.dtype, lanes.count))
        address = emit_address(context, builder, array, args[0], args[1], value.type)
        builder.store(builder.fadd(builder.load(address, align=1), value), address, align=1)

    return types.none(array, types.intp, lanes), emit


@intrinsic
def exp(typer: Any, lanes: Any) -> Any:
    """The exponential of lanes that are at most 0. It is 0 where it would be nearly subnormal."""
    fraction_bits, bias, degree, least = _FORMATS[lanes.dtype.bitwidth]

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        floats = args[0].type
        integers = ir.VectorType(ir.IntType(lanes.dtype.bitwidth), lanes.count)

        def constant(value: float, kind: Any = floats) -> Any:
            return ir.Constant(kind, [value] * lanes.count)

        kept = builder.fcmp_ordered(">", args[0], constant(least))
        x = builder.select(kept, args[0], constant(least))
        # Adding this rounds x / ln 2 to a whole number, and leaves its biased value in the lowest bits.
        rounder = constant(1.5 * 2**fraction_bits + bias)
        rounded = emit_call(builder, "fmuladd", x, constant(1 / math.log(2)), rounder)
        whole = builder.fsub(rounded, rounder)
        for part in (_LN2_HEAD, _LN2_TAIL):
            x = emit_call(builder, "fmuladd", whole, constant(-part), x)
        series = constant(1 / math.factorial(degree))
        for term in range(degree - 1, -1, -1):
            series = emit_call(builder, "fmuladd", series, x, constant(1 / math.factorial(term)))
        power = builder.shl(builder.bitcast(rounded, integers), constant(fraction_bits, integers))
        return builder.select(kept, builder.fmul(series, builder.bitcast(power, floats)), constant(0.0))

    return lanes(lanes), emit
