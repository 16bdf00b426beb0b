"""Kernel operations on the rows of structured arrays."""

from typing import Any

from numba.core import cgutils, types
from numba.extending import intrinsic

type KernelRow = Any
"""One row of a structured array. Kernels access its columns as attributes."""


@intrinsic  # type: ignore[untyped-decorator]
def copy_common_columns(_typing_context: Any, target: Any, source: Any) -> Any:
    """In a kernel, copy each column of the row `source` to the column of that name in `target`.

    Sub-arrays, and columns that only one of the rows has, are skipped. The columns are matched at
    compile time, so a column is carried from one dtype to the next by adding it to both.
    """
    names = [
        name
        for name in target.fields
        if name in source.fields and not isinstance(target.typeof(name), types.NestedArray)
    ]

    def generate_code(context: Any, builder: Any, _signature: Any, rows: Any) -> Any:
        for name in names:
            value = context.get_getattr(source, name)(context, builder, source, rows[1], name)
            value = context.cast(builder, value, source.typeof(name), target.typeof(name))
            data_type = context.get_data_type(target.typeof(name))
            pointer = cgutils.get_record_member(builder, rows[0], target.offset(name), data_type)
            context.pack_value(builder, target.typeof(name), value, pointer, align=1)
        return context.get_dummy_value()

    return types.none(target, source), generate_code


@intrinsic  # type: ignore[untyped-decorator]
def clear_row(_typing_context: Any, row: Any) -> Any:
    """In a kernel, set every column of `row` to zero."""

    def generate_code(context: Any, builder: Any, _signature: Any, rows: Any) -> Any:
        cgutils.memset(builder, rows[0], context.get_constant(types.intp, row.size), 0)
        return context.get_dummy_value()

    return types.none(row), generate_code
