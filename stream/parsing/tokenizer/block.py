"""Lines as spans of one buffer, and their fields as dictionary-encoded columns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from schemas.arrays import ByteArray, Int32Array, Int64Array, UInt64Array
from stream.parsing.tokenizer.fields import PADDING, START, STOP, find_lines, trim_lines
from stream.parsing.tokenizer.interning import FieldInterner

ESTIMATED_LINE_BYTES = 64


class EncodedColumn[V](NamedTuple):
    """A dictionary-encoded column: row `i` has the value ``values[codes[i]]``."""

    codes: Int64Array
    values: Sequence[V]

    def map_values[W](self, function: Callable[[V], W]) -> EncodedColumn[W]:
        """Return the column with `function` applied once to each distinct value."""
        return EncodedColumn(self.codes, list(map(function, self.values)))

    def to_array(self) -> Int64Array:
        """Return the value of each row as an integer array."""
        return np.array(self.values, np.int64).take(self.codes, axis=0)


@dataclass(slots=True)
class LineBuffer:
    """Lines stored as spans of one buffer, with the parse status of each.

    `data` and `words` are the views of `buffer` that the kernels in `fields` read.
    """

    buffer: bytes
    """The bytes of the lines, followed by `PADDING`."""
    data: ByteArray
    words: UInt64Array
    bounds: Int32Array
    parse_statuses: ByteArray

    @classmethod
    def from_block(cls, block: bytes) -> Self:
        """Split `block`, in which every line ends with a line feed, into trimmed lines."""
        buffer = block + PADDING
        data, words = _create_views(buffer)
        count, capacity = len(block) // ESTIMATED_LINE_BYTES, -1
        while count > capacity:
            capacity = count
            bounds, parse_statuses = np.empty((capacity, 2), np.int32), np.empty(capacity, np.uint8)
            count = find_lines(data, bounds, parse_statuses)
        return cls(buffer, data, words, bounds[:count], parse_statuses[:count])

    def with_data(self, data: ByteArray) -> Self:
        """Return the same spans of a copy of `data`, which ends with `PADDING`."""
        buffer = data.tobytes()
        return type(self)(buffer, *_create_views(buffer), self.bounds, self.parse_statuses)

    def compact(self) -> Self:
        """Return these lines in a buffer without the text around them, if that is much smaller."""
        start, stop = self.bounds[:, START].min(), self.bounds[:, STOP].max()
        if 2 * (stop - start) > len(self.buffer):
            return self
        buffer = self.buffer[start:stop] + PADDING
        return type(self)(buffer, *_create_views(buffer), self.bounds - start, self.parse_statuses)

    def with_bounds(self, bounds: Int32Array, parse_statuses: ByteArray) -> Self:
        """Return the lines at `bounds` in the same buffer."""
        return type(self)(self.buffer, self.data, self.words, bounds, parse_statuses)

    def trim_whitespace(self) -> Self:
        """Trim every line in place, update its parse status, and return `self`."""
        trim_lines(self.data, self.bounds, self.parse_statuses)
        return self

    def select_lines(self, indices: Int64Array) -> Self:
        """Return the lines at `indices`, sharing this buffer."""
        return self.with_bounds(self.bounds.take(indices, axis=0), self.parse_statuses[indices])

    def get_bytes(self, indices: Int64Array | slice = slice(None)) -> list[bytes]:
        """Return the bytes of each line at `indices`."""
        return slice_spans(self.buffer, self.bounds[indices])


def encode_spans(
    buffer: bytes, spans: Int32Array, rows: Int64Array, seed: int
) -> EncodedColumn[bytes]:
    """Dictionary-encode the bytes at ``spans[rows]`` of `buffer`, which ends with `PADDING`."""
    codes, first_indices = FieldInterner([0], seed).intern_keys(
        *_create_views(buffer), spans[np.newaxis], rows
    )
    return EncodedColumn(codes, slice_spans(buffer, spans.take(rows[first_indices], axis=0)))


def _create_views(buffer: bytes) -> tuple[ByteArray, UInt64Array]:
    """Return `buffer` viewed as bytes and as a 64-bit word at every byte offset."""
    words: UInt64Array = np.ndarray((len(buffer) - len(PADDING) + 1,), "<u8", buffer, strides=(1,))
    return np.frombuffer(buffer, np.uint8), words


def slice_spans(buffer: bytes, spans: Int32Array) -> list[bytes]:
    """Return ``buffer[start:stop]`` for each row of `spans`."""
    starts, stops = spans.T.tolist()
    return [buffer[start:stop] for start, stop in zip(starts, stops, strict=True)]
