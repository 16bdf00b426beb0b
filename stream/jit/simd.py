"""SIMD comparisons of `VECTOR_BYTES` bytes for numba kernels, lowered by LLVM for any CPU.

Each intrinsic returns a bitmask with one bit per byte, the first byte in the lowest bit. All
`VECTOR_BYTES` bytes must be within the array's bounds.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

VECTOR_BYTES = 32
_VECTOR_TYPE = ir.VectorType(ir.IntType(8), VECTOR_BYTES)


def _emit_vector_load(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    """Emit an unaligned vector load from `array[index]`, with bounds checks if they are enabled."""
    array = context.make_array(array_type)(context, builder, array)
    if context.enable_boundscheck:
        last_index = builder.add(
            index, index.type(8 * VECTOR_BYTES // array_type.dtype.bitwidth - 1)
        )
        for checked_index in (index, last_index):
            cgutils.do_boundscheck(context, builder, checked_index, array.nitems)
    address = builder.gep(array.data, [index])
    return builder.load(builder.bitcast(address, _VECTOR_TYPE.as_pointer()), align=1)


def _emit_comparison_mask(builder: Any, comparison: str, left: Any, right: Any) -> Any:
    """Emit a bytewise `comparison` of the vectors `left` and `right` as a 64-bit mask."""
    bits = builder.bitcast(builder.icmp_unsigned(comparison, left, right), ir.IntType(VECTOR_BYTES))
    return builder.zext(bits, ir.IntType(64))


@intrinsic  # type: ignore[untyped-decorator]
def match_byte(_: Any, data: Any, start: Any, byte: Any) -> Any:
    """Return a bitmask of the bytes from ``data[start]`` onwards that equal `byte`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first_lane = builder.insert_element(_VECTOR_TYPE(None), arguments[2], ir.IntType(32)(0))
        broadcast = builder.shuffle_vector(
            first_lane, first_lane, ir.VectorType(ir.IntType(32), VECTOR_BYTES)(None)
        )
        return _emit_comparison_mask(
            builder, "==", _emit_vector_load(context, builder, data, *arguments[:2]), broadcast
        )

    return types.int64(data, types.intp, types.uint8), generate_code


@intrinsic  # type: ignore[untyped-decorator]
def compare_bytes(_: Any, data: Any, start: Any, other: Any, other_start: Any) -> Any:
    """Return a bitmask of the bytes that differ in ``data[start:]`` and ``other[other_start:]``."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = _emit_vector_load(context, builder, data, *arguments[:2])
        return _emit_comparison_mask(
            builder, "!=", vector, _emit_vector_load(context, builder, other, *arguments[2:])
        )

    return types.int64(data, types.intp, other, types.intp), generate_code
