"""Vector instructions for sorted lists of keys, for links, and for the product of two rows of bytes."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types

from gpuclust.backend.cpu.lanes import Lanes, emit_address, emit_bits, emit_cast, emit_shuffle, intrinsic
from gpuclust.backend.families.approximate import LIST_STEP

WORDS_AT_ONCE = 8  # of `add_signed_products`

_I8 = ir.IntType(8)
_I32 = ir.IntType(32)


@intrinsic
def insert_in_block(typer: Any, keys: Any, offset: Any, key: Any, before: Any) -> Any:
    """Update LIST_STEP keys of a list into which `key` goes. `before` is the key ahead of them, or -1."""
    lanes = Lanes(types.int64, LIST_STEP)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = emit_address(context, builder, keys, args[0], args[1], context.get_value_type(lanes))
        held = builder.load(address, align=1)
        offered, ahead = (emit_cast(context, builder, value, types.int64, lanes) for value in args[2:])
        shifted = emit_shuffle(builder, held, ahead, [LIST_STEP, *range(LIST_STEP - 1)])
        least = builder.select(builder.icmp_signed("<", held, offered), held, offered)
        builder.store(
            builder.select(builder.icmp_signed(">", shifted, least), shifted, least), address, align=1
        )

    return types.none(keys, types.intp, types.int64, types.int64), emit


@intrinsic
def equal_bits(typer: Any, integers: Any, value: Any) -> Any:
    """An int64 whose bit i says whether lane i equals `value`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = emit_cast(context, builder, args[1], value, integers)
        return emit_bits(builder, builder.icmp_signed("==", args[0], values))

    return types.int64(integers, value), emit


@intrinsic
def odd_bits(typer: Any, integers: Any) -> Any:
    """An int64 whose bit i says whether lane i is odd."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit_bits(builder, builder.trunc(args[0], ir.VectorType(ir.IntType(1), integers.count)))

    return types.int64(integers), emit


@intrinsic
def no_products(typer: Any) -> Any:
    """Sums for `add_signed_products` to start from."""
    lanes = Lanes(types.int32, 2 * WORDS_AT_ONCE)
    return lanes(), lambda context, builder, _, args: ir.Constant(context.get_value_type(lanes), None)


@intrinsic
def add_signed_products(typer: Any, sums: Any, left: Any, left_at: Any, right: Any, right_at: Any) -> Any:
    """Add the products of the signed bytes in WORDS_AT_ONCE words of two arrays, from flat offsets."""
    count = 4 * WORDS_AT_ONCE

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def widened(kind: Any, array: Any, offset: Any) -> Any:
            address = emit_address(context, builder, kind, array, offset, ir.VectorType(_I8, count))
            return builder.sext(builder.load(address, align=1), ir.VectorType(_I32, count))

        products = builder.mul(widened(left, *args[1:3]), widened(right, *args[3:5]))
        # LLVM makes one instruction of adding neighbouring products.
        even, odd = (emit_shuffle(builder, products, products, list(range(at, count, 2))) for at in (0, 1))
        return builder.add(args[0], builder.add(even, odd))

    return sums(sums, left, types.intp, right, types.intp), emit


@intrinsic
def integer_sum(typer: Any, sums: Any) -> Any:
    """The sum of int32 lanes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        name = f"llvm.vector.reduce.add.v{sums.count}i32"
        function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(_I32, [args[0].type]), name)
        return builder.call(function, args)

    return types.int32(sums), emit
