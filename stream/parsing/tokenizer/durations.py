"""Kernels that parse response times. They read the lines directly, so no cache key includes one.

A duration is a decimal number, with an optional exponent and unit: ``0.004``, ``4e-3``, ``4ms``.
Several of them, such as a load balancer's three phases or nginx's upstream attempts, are added.
`fields` describes the arrays `data`, `bounds` and `spans`.
"""

import numpy as np

from schemas.arrays import ByteArray, Int32Array
from schemas.hits import UNKNOWN_RESPONSE_TIME
from stream.jit.decorators import jit_inline, jit_no_alloc
from stream.parsing.tokenizer.fields import ABSENT, EXTRA, START, STOP, find_byte
from stream.parsing.tokenizer.log_field import LogField

SECOND_MS, MILLISECOND_MS, MICROSECOND_MS, NANOSECOND_MS = 1e3, 1.0, 1e-3, 1e-6
UNKNOWN_UNIT = 0.0
MILLISECONDS_BY_UNIT = {
    "s": SECOND_MS,
    "ms": MILLISECOND_MS,
    "us": MICROSECOND_MS,
    "ns": NANOSECOND_MS,
    "": UNKNOWN_UNIT,
}
MAX_DURATION_MS = 2**31 - 1
DURATION = int(LogField.DURATION)

ZERO, NINE, DOT, PLUS, MINUS, SPACE, COMMA, COLON, QUOTE, EQUALS, BACKSLASH = b'09.+- ,:"=\\'
LETTER_E, LETTER_M, LETTER_N, LETTER_S, LETTER_U = b"emnsu"
MICRO_SIGN = tuple("\N{MICRO SIGN}".encode())
SHORT_LABEL, LONG_LABEL = (np.frombuffer(label, np.uint8) for label in (b" rt", b" request_time"))


@jit_inline
def _parse_integer(data: ByteArray, offset: int, stop: int) -> tuple[float, int]:
    """Return the value of the digits at `offset`, and the offset after them."""
    value = 0.0
    while offset < stop and ZERO <= data[offset] <= NINE:
        value, offset = 10 * value + (data[offset] - ZERO), offset + 1
    return value, offset


@jit_inline
def _parse_number(data: ByteArray, start: int, stop: int) -> tuple[float, int]:
    """Return the unsigned number at `start`, and the offset after it; `start` if there is none."""
    value, offset = _parse_integer(data, start, stop)
    if start < offset < stop and data[offset] == DOT:
        fraction, end = _parse_integer(data, offset + 1, stop)
        value, offset = value + fraction / 10.0 ** (end - offset - 1), end
    if start < offset < stop - 2 and data[offset] == LETTER_E and data[offset + 1] == MINUS:
        exponent, offset = _parse_integer(data, offset + 2, stop)
        value *= 0.1**exponent
    return value, offset


@jit_inline
def _parse_unit(data: ByteArray, offset: int, stop: int, default_ms: float) -> tuple[float, int]:
    """Return the unit at `offset` in milliseconds, or `default_ms`, and the offset after it."""
    if offset < stop and data[offset] == LETTER_S:
        return SECOND_MS, offset + 1
    if offset + 1 < stop and data[offset + 1] == LETTER_S:
        if data[offset] == LETTER_M:
            return MILLISECOND_MS, offset + 2
        if data[offset] == LETTER_U:
            return MICROSECOND_MS, offset + 2
        if data[offset] == LETTER_N:
            return NANOSECOND_MS, offset + 2
    if offset + 2 < stop and data[offset] == MICRO_SIGN[0] and data[offset + 1] == MICRO_SIGN[1]:
        return MICROSECOND_MS, offset + 3
    return default_ms, offset


@jit_inline
def _parse_duration(data: ByteArray, offset: int, stop: int, default_unit_ms: float) -> int:
    """Return ``data[offset:stop]`` in whole milliseconds, or `UNKNOWN_RESPONSE_TIME`."""
    total_ms, has_number = 0.0, False
    while offset < stop:
        byte = data[offset]
        if byte in (SPACE, COMMA, COLON, PLUS, QUOTE):
            offset += 1
            continue
        value, end = _parse_number(data, offset, stop)
        unit_ms, unit_end = _parse_unit(data, end, stop, default_unit_ms)
        if end == offset or unit_ms == UNKNOWN_UNIT:
            return UNKNOWN_RESPONSE_TIME
        total_ms, has_number, offset = total_ms + value * unit_ms, True, unit_end
    is_valid = has_number and total_ms < MAX_DURATION_MS
    return int(total_ms + 0.5) if is_valid else UNKNOWN_RESPONSE_TIME


@jit_inline
def _ends_with(data: ByteArray, start: int, stop: int, suffix: ByteArray) -> bool:
    size = len(suffix)
    if stop - start < size:
        return False
    while size and data[stop - 1] == suffix[size - 1]:
        stop, size = stop - 1, size - 1
    return size == 0


@jit_inline
def _find_labelled_duration(data: ByteArray, start: int, stop: int) -> tuple[int, int]:
    """Return the span of the value of ``rt=`` or ``request_time=`` in ``data[start:stop]``.

    Quoted text is skipped, because it may come from a request header.
    """
    is_quoted = False
    offset = start if find_byte(data, np.uint8(EQUALS), start, stop) < stop else stop
    while offset < stop:
        byte = data[np.uint64(offset)]
        if byte == EQUALS and not is_quoted and (
            _ends_with(data, start, offset, SHORT_LABEL)
            or _ends_with(data, start, offset, LONG_LABEL)
        ):  # fmt: skip
            return offset + 1, find_byte(data, np.uint8(SPACE), offset, stop)
        is_quoted ^= byte == QUOTE
        offset += 1 + (byte == BACKSLASH)
    return stop, stop


@jit_no_alloc
def parse_response_times(
    data: ByteArray,
    bounds: Int32Array,
    spans: Int32Array,
    default_unit_ms: float,
    response_times_ms: Int32Array,
) -> None:
    """Write each line's `DURATION` field, or else a labelled extra field, to `response_times_ms`.

    `default_unit_ms` is the unit of a `DURATION` field that states none.
    """
    for line in range(len(bounds)):
        start, stop = spans[DURATION, line, START] + 0, spans[DURATION, line, STOP] + 0
        unit_ms = default_unit_ms
        if stop == ABSENT and spans[EXTRA, line, STOP] != ABSENT:
            extra_start, line_stop = spans[EXTRA, line, START] + 0, bounds[line, STOP] + 0
            start, stop = _find_labelled_duration(data, extra_start, line_stop)
            unit_ms = SECOND_MS
        response_times_ms[line] = _parse_duration(data, start, stop, unit_ms)
