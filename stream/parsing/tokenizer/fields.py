"""Kernels that split a block of lines into fields, for any delimited format.

The kernels share these arrays:
- `data`: the block's bytes followed by `PADDING`, so that scans can load `VECTOR_BYTES` at a time.
- `words`: the same memory, viewed as a little-endian 64-bit word at every byte offset.
- `bounds[line]`: the start and stop offsets of a line in `data`.
- `spans[field, line]`: the start and stop offsets of a field of that line.
- `parse_statuses[line]`: the line's `ParseStatus`.

No input makes a kernel read outside `data`, and the running time is linear in its size.
"""

from codecs import BOM_UTF8
from enum import IntEnum

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from schemas.arrays import ByteArray, Int32Array, Int64Array, UInt64Array
from stream.jit.decorators import jit_inline, jit_no_alloc
from stream.jit.simd import VECTOR_BYTES, match_byte
from stream.parsing.tokenizer.lines import MAX_LINE_BYTES
from stream.parsing.tokenizer.log_field import LogField

PADDING = bytes(VECTOR_BYTES)


class ParseStatus(IntEnum):
    """The result of parsing a line. Of two errors, the higher was detected later in parsing."""

    OK = 0
    BLANK = 1
    COMMENT = 2
    NOT_HTTP = 3
    INTERNAL = 4
    FRAGMENT = 5
    REPEATED = 6
    TOO_LONG = 7
    """This and all higher statuses are errors."""
    FORMAT_MISMATCH = 8
    INVALID_STATUS = 9
    INVALID_TIME = 10


OK, BLANK, COMMENT, NOT_HTTP = map(int, list(ParseStatus)[: ParseStatus.INTERNAL])
TOO_LONG, FORMAT_MISMATCH, INVALID_STATUS, INVALID_TIME = map(
    int, list(ParseStatus)[ParseStatus.TOO_LONG :]
)

# `spans` is indexed by field, line and START or STOP. A missing field's STOP is ABSENT.
START, STOP = 0, 1
ABSENT = 0
SKIP, REQUEST, EXTRA = map(int, (LogField.SKIP, LogField.REQUEST, LogField.EXTRA))
METHOD, TARGET, PROTOCOL = map(int, (LogField.METHOD, LogField.TARGET, LogField.PROTOCOL))

# The columns of `steps`, a compiled format with one row per field. A field extends to its
# delimiter, `literals[DELIMITER_START:DELIMITER_STOP]`, or to the end of the line if that is empty.
# A positive SPACE_COUNT is the number of spaces inside the field; a negative one counts the spaces
# between its end and the end of the line.
FIELD, DELIMITER_START, DELIMITER_STOP, FLAGS, SPACE_COUNT = range(5)
QUOTED = 1  # a backslash escapes the delimiter
COMMA_LIST = 2  # a comma escapes the delimiter
MAY_END = 4  # the line may end here, or continue with extra fields
MAY_QUOTE = 8  # the field may be enclosed in double quotes
EMPTY = 16  # the delimiter must follow immediately
HAS_PORT = 32  # the field ends with a port, which is stripped
ALTERNATIVE = 64  # overwrites an earlier step's span for the same field only if it has a value
MAY_TRUNCATE = 128  # the delimiter may be missing from a line of MIN_TRUNCATED_BYTES or more
MIN_TRUNCATED_BYTES = 900  # HAProxy's 1,024 bytes, less a syslog header

LINE_FEED, SPACE, HASH, BACKSLASH, QUOTE, COMMA, COLON, DOT, EQUALS = b'\n #\\",:.='
ZERO, NINE, OPENING_BRACE, CLOSING_BRACE, BAR = b"09{}|"
BOM = tuple(BOM_UTF8)
NO_ESCAPE = -1
MAX_TIMING_BYTES = 8
SPACE_HTTP = int.from_bytes(b" HTTP/", "little")
NO_REQUEST = int.from_bytes(b"- - -", "little")


@jit_inline
def find_byte(data: ByteArray, byte: np.uint8, start: int, stop: int) -> int:
    """Return the first offset of `byte` in ``data[start:stop]``, or `stop` if it is absent."""
    while start < stop:
        mask = match_byte(data, start, byte)
        if mask:
            offset = start + int(trailing_zeros(mask))
            return offset if offset < stop else stop
        start += VECTOR_BYTES
    return stop


@jit_inline
def _trim_line(data: ByteArray, start: int, stop: int) -> tuple[int, int, int]:
    """Strip whitespace and a byte order mark from the line ``data[start:stop]``.

    Return the new start and stop, and a status: `TOO_LONG`, `BLANK`, `COMMENT` or `OK`.
    """
    if stop - start > MAX_LINE_BYTES:
        return start, stop, TOO_LONG
    if data[start] == BOM[0] and data[start + 1] == BOM[1] and data[start + 2] == BOM[2]:
        start += len(BOM)
    while start < stop and data[start] <= SPACE:
        start += 1
    while stop > start and data[stop - 1] <= SPACE:
        stop -= 1
    return start, stop, BLANK if start == stop else COMMENT if data[start] == HASH else OK


@jit_no_alloc
def find_lines(data: ByteArray, bounds: Int32Array, parse_statuses: ByteArray) -> int:
    """Return the number of lines in `data`.

    Write the trimmed `bounds` and the `parse_statuses` of as many lines as those arrays can hold.
    """
    size, start, count = len(data) - VECTOR_BYTES, int(np.int64(0)), 0
    while start < size:
        stop = find_byte(data, np.uint8(LINE_FEED), start, size)
        if count < len(bounds):
            bounds[count, START], bounds[count, STOP], parse_statuses[count] = _trim_line(
                data, start, stop
            )
        start, count = stop + 1, count + 1
    return count


@jit_no_alloc
def trim_lines(data: ByteArray, bounds: Int32Array, parse_statuses: ByteArray) -> None:
    """Trim the `bounds` of unwrapped lines in place, and update their `parse_statuses`."""
    for line in range(len(bounds)):
        start, stop, parse_status = _trim_line(
            data, bounds[line, START] + 0, bounds[line, STOP] + 0
        )
        bounds[line, START], bounds[line, STOP] = start, stop
        if parse_statuses[line] == OK or parse_status == TOO_LONG:
            parse_statuses[line] = parse_status


@jit_inline
def _find_delimiter(
    data: ByteArray,
    literals: ByteArray,
    literal_start: int,
    literal_stop: int,
    escape: int,
    start: int,
    stop: int,
) -> int:
    """Return the first offset of a delimiter in ``data[start:stop]``, or `stop` if it is absent.

    The delimiter is ``literals[literal_start:literal_stop]``. An occurrence that follows an odd
    number of `escape` bytes is skipped.
    """
    first_byte = literals[np.uint64(literal_start)]
    last_byte = literals[np.uint64(literal_stop - 1)]
    size = literal_stop - literal_start
    offset = start
    while offset + size <= stop:
        mask = match_byte(data, offset, first_byte) & match_byte(data, offset + size - 1, last_byte)
        if not mask:
            offset += VECTOR_BYTES
            continue
        offset += trailing_zeros(mask)
        if offset + size > stop:
            break
        matched, escape_count = 1, 0
        while (
            matched < size - 1
            and data[np.uint64(offset + matched)] == literals[np.uint64(literal_start + matched)]
        ):
            matched += 1
        while (
            offset - escape_count > start and data[np.uint64(offset - escape_count - 1)] == escape
        ):
            escape_count += 1
        if matched >= size - 1 and escape_count & 1 == 0:
            return int(offset)
        offset += 1
    return stop


@jit_inline
def _skip_field_content(
    data: ByteArray, flags: int, space_count: int, start: int, stop: int
) -> int:
    """Return the offset at which to start searching for the delimiter of the field at `start`.

    That is its closing quote if `flags` allow quoting, or else past its `space_count` inner spaces.
    """
    if flags & MAY_QUOTE and data[start] == QUOTE:
        offset = start + 1
        while offset < stop:
            mask = match_byte(data, offset, QUOTE) | match_byte(data, offset, BACKSLASH)
            offset += trailing_zeros(mask) if mask else VECTOR_BYTES
            if mask and offset < stop and data[offset] == QUOTE:
                return int(offset)
            offset += 2 if mask else 0
        return start
    if space_count < 0:
        while space_count < 0 and stop > start:
            stop -= 1
            space_count += data[stop] == SPACE
        return stop
    while space_count and start < stop:
        space_count -= data[start] == SPACE
        start += 1
    return start


@jit_inline
def _strip_quotes_or_port(data: ByteArray, flags: int, start: int, stop: int) -> tuple[int, int]:
    """Return the span of a field without the quotes or the port that `flags` allow it to have."""
    if flags & MAY_QUOTE and stop - start > 1 and data[start] == data[stop - 1] == QUOTE:
        return start + 1, stop - 1
    offset = stop - 1
    while flags & HAS_PORT and offset > start and ZERO <= data[offset] <= NINE:
        offset -= 1
    return start, offset if flags & HAS_PORT and offset > start and data[offset] == COLON else stop


@jit_inline
def _split_request(
    data: ByteArray, words: UInt64Array, spans: Int32Array, line: int, start: int, stop: int
) -> int:
    """Split the request line ``data[start:stop]`` into the method, target and protocol `spans`.

    The target may contain spaces. Return `NOT_HTTP` for ``- - -``, and `OK` otherwise.
    """
    if stop - start >= 5 and np.int64(words[np.uint64(start)]) & 0xFFFFFFFFFF == NO_REQUEST:
        return NOT_HTTP
    space = find_byte(data, np.uint8(SPACE), start, stop)
    protocol = stop - 1
    while protocol > space and data[np.uint64(protocol)] != SPACE:
        protocol -= 1
    if space < protocol and np.int64(words[np.uint64(protocol)]) & 0xFFFFFFFFFFFF == SPACE_HTTP:
        spans[PROTOCOL, line, START], spans[PROTOCOL, line, STOP] = protocol + 1, stop
        stop = protocol
    spans[METHOD, line, START], spans[METHOD, line, STOP] = start, space
    spans[TARGET, line, START], spans[TARGET, line, STOP] = space + (space < stop), stop
    return OK


@jit_inline
def _strip_timings(data: ByteArray, start: int, stop: int) -> int:
    """Return `stop` moved back past trailing timings such as ``0.004`` and ``rt=0.004``.

    They would make the extra fields of every line distinct, which defeats caching.
    """
    offset = stop - 1
    while offset > start:
        last, dot_count = offset, 0
        while offset > start and (ZERO <= data[offset] <= NINE or data[offset] == DOT):
            dot_count += data[offset] == DOT
            offset -= 1
        has_separator = data[offset] == SPACE or data[offset] == EQUALS
        if dot_count != 1 or last - offset > MAX_TIMING_BYTES or not has_separator:
            break
        while offset > start and data[offset] != SPACE and data[offset] != QUOTE:
            offset -= 1
        stop = offset + (data[offset] == QUOTE)
        offset -= 1
    return stop


@jit_no_alloc
def split_fields(
    data: ByteArray,
    words: UInt64Array,
    steps: Int64Array,
    literals: ByteArray,
    bounds: Int32Array,
    spans: Int32Array,
    parse_statuses: ByteArray,
) -> None:
    """Write the `spans` of each `OK` line, or its parse status if it does not match `steps`.

    `steps` has one row per field of the format, and `literals` holds the delimiters' bytes.
    """
    for line in range(len(bounds)):
        start, stop = int(bounds[line, START]) + 0, int(bounds[line, STOP]) + 0
        for step in range(len(steps) if parse_statuses[line] == OK else 0):
            field, flags = steps[step, FIELD], steps[step, FLAGS]
            literal_start, literal_stop = steps[step, DELIMITER_START], steps[step, DELIMITER_STOP]
            space_count, search_start, end = steps[step, SPACE_COUNT], start, stop
            if flags & MAY_QUOTE or space_count:
                search_start = _skip_field_content(data, flags, space_count, start, stop)
            if literal_start < literal_stop:
                escape = BACKSLASH if flags & QUOTED else COMMA if flags & COMMA_LIST else NO_ESCAPE
                end = _find_delimiter(
                    data, literals, literal_start, literal_stop, escape, search_start, stop
                )
            if flags & MAY_END:
                word_end = find_byte(data, np.uint8(SPACE), start, stop)
                if end != word_end or end == stop:
                    spans[EXTRA, line, START] = word_end
                    spans[EXTRA, line, STOP] = _strip_timings(data, word_end, stop)
                    break
            is_truncated = (
                flags & MAY_TRUNCATE and stop - bounds[line, START] >= MIN_TRUNCATED_BYTES
            )
            lacks_delimiter = literal_start < literal_stop and end == stop and not is_truncated
            if lacks_delimiter or (flags & EMPTY and end != start):
                parse_statuses[line] = FORMAT_MISMATCH
                break
            value_start, value_stop = _strip_quotes_or_port(data, flags, start, end)
            if field == REQUEST:
                parse_statuses[line] = _split_request(
                    data, words, spans, line, value_start, value_stop
                )
            elif field != SKIP and (not flags & ALTERNATIVE or value_stop - value_start > 1):
                if field == EXTRA:
                    value_stop = _strip_timings(data, value_start, value_stop)
                spans[np.uint64(field), line, START] = value_start
                spans[np.uint64(field), line, STOP] = value_stop
            start = end + literal_stop - literal_start


@jit_no_alloc
def split_requests(
    data: ByteArray, words: UInt64Array, spans: Int32Array, parse_statuses: ByteArray
) -> None:
    """Split the `REQUEST` span of each `OK` line, for formats in which it is a key's value."""
    for line in range(len(parse_statuses)):
        start, stop = spans[REQUEST, line, START] + 0, spans[REQUEST, line, STOP] + 0
        if parse_statuses[line] == OK:
            parse_statuses[line] = _split_request(data, words, spans, line, start, stop)


@jit_no_alloc
def split_captures(
    data: ByteArray, captures: Int32Array, header_spans: Int32Array, header_lines: Int64Array
) -> int:
    """Split the first braces of HAProxy's ``{a|b} {c}`` at each bar, and return the header count.

    `captures[line]` is the span to split. Write the span and the line index of each header to
    `header_spans` and `header_lines`, as far as they have capacity.
    """
    count = 0
    for line in range(len(captures)):
        start, stop = captures[line, START] + 0, captures[line, STOP] + 0
        stop = find_byte(data, np.uint8(CLOSING_BRACE), start, stop)
        start += data[start] == OPENING_BRACE
        while start < stop:
            end = find_byte(data, np.uint8(BAR), start, stop)
            if count < len(header_spans):
                header_spans[count, START], header_spans[count, STOP] = start, end
                header_lines[count] = line
            start, count = end + 1, count + 1
    return count
