"""Kernels that parse status codes and timestamps. A negative result means invalid input.

A timestamp is ``21/Jan/2000:15:04:41 -0600``, ISO 8601, or Unix time in seconds, milliseconds,
microseconds or nanoseconds. Fractions are truncated, and the UTC offset is optional. `fields`
describes the arrays `data`, `words`, `spans` and `parse_statuses`.
"""

import numpy as np

from schemas.arrays import BoolArray, ByteArray, Int32Array, Int64Array, UInt64Array
from stream.jit.decorators import jit_inline, jit_no_alloc
from stream.parsing.tokenizer.fields import INVALID_STATUS, OK, START, STOP
from stream.parsing.tokenizer.log_field import LogField

INVALID = -(10**12)
FIRST_YEAR, LAST_YEAR = 1971, 2200
NO_RESPONSE = 0
"""The status code of a request that got no response."""
DEFAULT_STATUS = 200
"""The status code assumed for a format that has no status field."""
TIME, DATE, STATUS = map(int, (LogField.TIME, LogField.DATE, LogField.STATUS))

ZERO, NINE, PLUS, MINUS, SPACE, COLON, SLASH, DOT, COMMA, ZULU = b"09+- :/.,Z"
LOWER_CASE = 0x202020
MONTHS = np.array(
    [
        int.from_bytes(month, "little")
        for month in b"jan feb mar apr may jun jul aug sep oct nov dec".split()
    ]
)
MONTH_STARTS = np.arange(f"{FIRST_YEAR}-01", f"{LAST_YEAR + 1}-02", dtype="datetime64[M]")
MONTH_START_DAYS = MONTH_STARTS.astype("datetime64[D]").astype(np.int32)
"""The number of days from 1970-01-01 to the start of each month since `FIRST_YEAR`."""
CLF_DATE_BYTES = len("21/Jan/2000")
ISO_DATE_BYTES = len("2000-01-21")
TIME_OF_DAY_BYTES = len("15:04:41")
EPOCH_DIGITS = 10
MAX_EPOCH_S = (LAST_YEAR - 1970) * 365 * 86400


@jit_inline
def _parse_digits(data: ByteArray, start: int, count: int, limit: int) -> int:
    """Parse `count` digits at `start`. Return `INVALID` for a non-digit or a value >= `limit`."""
    value, stop = 0, start + count
    while start < stop:
        digit = data[np.uint64(start)] - np.int64(ZERO)
        if np.uint64(digit) > 9:
            return INVALID
        value, start = 10 * value + digit, start + 1
    return value if value < limit else INVALID


@jit_inline
def _skip_digits(data: ByteArray, start: int, stop: int) -> int:
    """Return the offset of the first non-digit in ``data[start:stop]``, or `stop`."""
    while start < stop and ZERO <= data[start] <= NINE:
        start += 1
    return start


@jit_inline
def _parse_date(data: ByteArray, words: UInt64Array, start: int) -> int:
    """Return the days since 1970 of the CLF or ISO 8601 date at `start`, or `INVALID`."""
    year_start, day_start, month = start, start + 8, 0
    if data[start + 2] == SLASH:
        month_name = np.int64(words[start + 3]) & 0xFFFFFF | LOWER_CASE
        while month < 12 and MONTHS[month] != month_name:
            month += 1
        year_start, day_start = start + 7, start
    else:
        month = _parse_digits(data, start + 5, 2, 13) - 1
    years = _parse_digits(data, year_start, 4, LAST_YEAR + 1) - FIRST_YEAR
    day = _parse_digits(data, day_start, 2, 32) - 1
    if (years | month | day) < 0 or month == 12:
        return INVALID
    month += 12 * years
    day += MONTH_START_DAYS[month]
    return day if day < MONTH_START_DAYS[month + 1] else INVALID


@jit_inline
def _parse_hours_minutes(data: ByteArray, hours_start: int, minutes_start: int) -> int:
    """Return two-digit hours and minutes as seconds, or a negative number if they are invalid."""
    hours = _parse_digits(data, hours_start, 2, 24)
    return 3600 * hours + 60 * _parse_digits(data, minutes_start, 2, 60)


@jit_inline
def _parse_time_of_day(data: ByteArray, start: int, stop: int) -> tuple[int, bool]:
    """Parse ``15:04:41.250 -06:00`` into seconds after midnight UTC, and whether it has a zone."""
    seconds = _parse_hours_minutes(data, start, start + 3) + _parse_digits(data, start + 6, 2, 61)
    position = start + TIME_OF_DAY_BYTES
    if seconds < 0:
        return INVALID, False
    if position < stop and (data[position] == DOT or data[position] == COMMA):
        position = _skip_digits(data, position + 1, stop)
    if position == stop or (position + 1 == stop and data[position] == ZULU):
        return seconds, position < stop
    position += data[position] == SPACE
    sign, size = data[position], stop - position
    if (sign != PLUS and sign != MINUS) or size != 5 + (data[position + 3] == COLON):
        return INVALID, False
    offset = _parse_hours_minutes(data, position + 1, stop - 2)
    if offset < 0:
        return INVALID, False
    return seconds - offset if sign == PLUS else seconds + offset, True


@jit_inline
def _equals_previous_time(words: UInt64Array, spans: Int32Array, line: int) -> bool:
    """Return whether `line` has the same time field as the previous line, as in busy logs."""
    start, size = spans[TIME, line, START] + 0, spans[TIME, line, STOP] - spans[TIME, line, START]
    previous_start = spans[TIME, line - 1, START] + 0
    is_equal = size >= 8 and spans[TIME, line - 1, STOP] - previous_start == size
    while is_equal and size > 0:
        size = size - 8 if size > 8 else 0
        is_equal = words[np.uint64(start + size)] == words[np.uint64(previous_start + size)]
    return bool(is_equal)


@jit_inline
def _parse_timestamp(
    data: ByteArray, words: UInt64Array, spans: Int32Array, line: int
) -> tuple[int, bool]:
    """Return the Unix time of `line` (negative if invalid) and whether it has a zone.

    If the time field holds only a time of day, the date is read from the `DATE` field.
    """
    start, stop = spans[TIME, line, START] + 0, spans[TIME, line, STOP] + 0
    digits_stop = _skip_digits(data, start, stop)
    if digits_stop - start >= EPOCH_DIGITS:
        end = _skip_digits(data, digits_stop + 1, stop) if data[digits_stop] == DOT else digits_stop
        seconds = _parse_digits(data, start, EPOCH_DIGITS, MAX_EPOCH_S)
        if end >= stop and (digits_stop - start) % 3 == 1 and seconds >= 10**9:
            return seconds, True
    elif stop - start >= TIME_OF_DAY_BYTES:
        date_start = spans[DATE, line, START] + 0
        if data[start + 2] != COLON or spans[DATE, line, STOP] - date_start < ISO_DATE_BYTES:
            date_start = start
            start += 1 + (CLF_DATE_BYTES if data[start + 2] == SLASH else ISO_DATE_BYTES)
        if stop - start >= TIME_OF_DAY_BYTES:
            seconds, has_zone = _parse_time_of_day(data, start, stop)
            return _parse_date(data, words, date_start) * 86400 + seconds, has_zone
    return INVALID, True


@jit_inline
def _parse_status(data: ByteArray, start: int, stop: int) -> int:
    """Parse a three-digit status code. ``-``, ``-1`` and ``0`` give `NO_RESPONSE`.

    A shipper that converts numbers to floats writes ``200.0``.
    """
    if stop - start > 2 and data[stop - 2] == DOT and data[stop - 1] == ZERO:
        stop -= 2
    if 0 < stop - start < 3 and (data[start] == MINUS or data[start] == ZERO):
        return NO_RESPONSE
    return _parse_digits(data, start, 3, 1000) if stop - start == 3 else INVALID


@jit_no_alloc
def parse_statuses_and_times(
    data: ByteArray,
    words: UInt64Array,
    spans: Int32Array,
    has_status: bool,
    is_standard_time: bool,
    statuses: Int64Array,
    event_times: Int64Array,
    has_zone: BoolArray,
    parse_statuses: ByteArray,
) -> int:
    """Write each line's HTTP status to `statuses`, and its time to `event_times` and `has_zone`.

    Return the number of `OK` lines whose timestamp is unparsed or has no zone. Unless
    `is_standard_time`, no timestamp is parsed.
    """
    unresolved_count = 0
    for line in range(len(parse_statuses)):
        start, stop = spans[STATUS, line, START] + 0, spans[STATUS, line, STOP] + 0
        statuses[line] = _parse_status(data, start, stop) if has_status else DEFAULT_STATUS
        if parse_statuses[line] == OK and statuses[line] < 0:
            parse_statuses[line] = INVALID_STATUS
        if not is_standard_time:
            event_times[line], has_zone[line] = INVALID, True
        elif (
            line
            and _equals_previous_time(words, spans, line)
            and data[spans[TIME, line, START] + 2] != COLON
        ):
            event_times[line], has_zone[line] = event_times[line - 1], has_zone[line - 1]
        else:
            event_times[line], has_zone[line] = _parse_timestamp(data, words, spans, line)
        unresolved_count += parse_statuses[line] == OK and (
            event_times[line] < 0 or not has_zone[line]
        )
    return unresolved_count
