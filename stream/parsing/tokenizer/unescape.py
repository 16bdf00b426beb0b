"""A kernel that decodes JSON strings in place. No decoded value is longer than its source."""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from schemas.arrays import ByteArray, Int32Array, Int64Array
from stream.jit.decorators import jit_inline, jit_no_alloc
from stream.parsing.tokenizer.fields import START, STOP

BACKSLASH, QUOTE, COMMA, SPACE, LETTER_U = b'\\", u'
DECODED_BYTES = np.zeros(256, np.uint8)
"""The byte for each one-letter escape, or 0."""
DECODED_BYTES[list(b'"\\/bfnrt')] = list(b'"\\/\b\f\n\r\t')
INVALID_DIGIT = -(1 << 20)
HEX_VALUES = np.full(256, INVALID_DIGIT, np.int32)
HEX_VALUES[list(b"0123456789abcdefABCDEF")] = [*range(16), *range(10, 16)]
UNICODE_ESCAPE_BYTES = len(r"\u0026")
HIGH_SURROGATE, LOW_SURROGATE, SURROGATE_STOP = 0xD800, 0xDC00, 0xE000
REPLACEMENT_CHARACTER = 0xFFFD
UTF8_LEAD_BITS = np.array([0, 0xC0, 0xE0, 0xF0])


@jit_inline
def _parse_code_unit(data: ByteArray, offset: int, stop: int) -> int:
    r"""Return the value of the ``\uXXXX`` at `offset`, or a negative number if there is none."""
    if stop - offset < UNICODE_ESCAPE_BYTES or data[offset] != BACKSLASH:
        return INVALID_DIGIT
    value = 0 if data[offset + 1] == LETTER_U else INVALID_DIGIT
    for index in range(offset + 2, offset + UNICODE_ESCAPE_BYTES):
        value = 16 * value + HEX_VALUES[data[index]]
    return value


@jit_inline
def _parse_code_point(data: ByteArray, offset: int, stop: int) -> tuple[int, int]:
    """Return the code point of the valid escape or surrogate pair at `offset`, and its end."""
    first = _parse_code_unit(data, offset, stop)
    offset += UNICODE_ESCAPE_BYTES
    if first < HIGH_SURROGATE or first >= SURROGATE_STOP:
        return first, offset
    second = _parse_code_unit(data, offset, stop)
    if first < LOW_SURROGATE <= second < SURROGATE_STOP:
        code_point = 0x10000 + ((first - HIGH_SURROGATE) << 10) + second - LOW_SURROGATE
        return code_point, offset + UNICODE_ESCAPE_BYTES
    return REPLACEMENT_CHARACTER, offset


@jit_inline
def _write_utf8(data: ByteArray, offset: int, code_point: int) -> int:
    """Encode `code_point` at `offset`, and return the offset after it."""
    tail_count = int(code_point >= 0x80) + int(code_point >= 0x800) + int(code_point >= 0x10000)
    data[offset] = UTF8_LEAD_BITS[tail_count] | code_point >> (6 * tail_count)
    for index in range(tail_count):
        data[offset + tail_count - index] = 0x80 | (code_point >> (6 * index)) & 0x3F
    return offset + tail_count + 1


@jit_inline
def _unescape_span(data: ByteArray, offset: int, stop: int) -> int:
    r"""Decode ``data[offset:stop]`` in place, and return its new stop.

    The strings of an array are joined with commas. An escape that JSON lacks is kept, such as the
    ``\x22`` that nginx and Apache write by default.
    """
    end = offset
    while offset < stop:
        byte = data[np.uint64(offset)]
        if byte == QUOTE:
            offset += 1
            while offset < stop and data[offset] != QUOTE:
                offset += 1
            data[end] = COMMA
            data[end + 1] = SPACE
            offset, end = offset + 1, end + 2
        elif byte == BACKSLASH and DECODED_BYTES[data[offset + 1]]:
            data[end] = DECODED_BYTES[data[offset + 1]]
            offset, end = offset + 2, end + 1
        elif byte == BACKSLASH and _parse_code_unit(data, offset, stop) >= 0:
            code_point, offset = _parse_code_point(data, offset, stop)
            end = _write_utf8(data, end, code_point)
        else:
            data[np.uint64(end)] = byte
            offset, end = offset + 1, end + 1
    return end


@jit_no_alloc
def unescape_fields(data: ByteArray, spans: Int32Array, escaped_fields: Int64Array) -> None:
    """Decode in `data` the fields whose bits are in `escaped_fields`, and shorten their `spans`."""
    for line in range(len(escaped_fields)):
        mask = escaped_fields[line]
        while mask:
            field = trailing_zeros(mask)
            start, stop = spans[field, line, START] + 0, spans[field, line, STOP] + 0
            spans[field, line, STOP] = _unescape_span(data, start, stop)
            mask &= mask - 1
