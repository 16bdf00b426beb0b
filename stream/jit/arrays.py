"""Concatenation of array slices without an index array for their elements."""

import numpy as np
from numpy.typing import NDArray

from schemas.arrays import ByteArray, Int64Array
from stream.jit.decorators import jit_no_alloc


def gather_slices[T: np.generic](
    source: NDArray[T], starts: Int64Array, lengths: Int64Array
) -> NDArray[T]:
    """Return the concatenation of `source[starts[i] : starts[i] + lengths[i]]` for every `i`.

    `source` must be writable and contiguous, and every slice must lie within it.
    """
    output = np.empty(lengths.sum(), source.dtype)
    _copy_slices(source.view(np.uint8), source.itemsize, starts, lengths, output.view(np.uint8))
    return output


@jit_no_alloc
def _copy_slices(
    source: ByteArray,
    item_size: int,
    starts: Int64Array,
    lengths: Int64Array,
    output: ByteArray,
) -> None:
    """Copy slices of `source` to `output`. `starts` and `lengths` are in units of `item_size`."""
    output_offset = np.uint64(0)
    for index in range(len(starts)):
        start, size = np.uint64(starts[index] * item_size), np.uint64(lengths[index] * item_size)
        for offset in range(size):
            output[output_offset + offset] = source[start + offset]
        output_offset += size
