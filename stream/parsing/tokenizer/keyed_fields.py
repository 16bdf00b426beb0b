"""Kernels that find the values of known keys in JSON and logfmt text, without copying it.

They write the same `spans` as the kernels in `fields`, which describes the shared arrays. A scan
checks only the structure that it needs: that strings and brackets are closed. A value with an
escape gets its field's bit in `escaped_fields[line]`, for `unescape` to rewrite.
"""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from schemas.arrays import ByteArray, Int32Array, Int64Array
from stream.jit.decorators import jit_inline, jit_no_alloc, jitable
from stream.jit.simd import VECTOR_BYTES, compare_bytes, match_byte
from stream.parsing.tokenizer.fields import (
    FORMAT_MISMATCH,
    OK,
    PADDING,
    SKIP,
    START,
    STOP,
    find_byte,
)
from stream.parsing.tokenizer.log_field import LogField

JSON, LOGFMT, CLIENT = map(int, (LogField.JSON, LogField.LOGFMT, LogField.CLIENT))
# The columns of `nodes`, a trie of key paths. A node whose FIELD is SKIP is a nested object.
PARENT, NAME_START, NAME_SIZE, FIELD = range(4)
ROOT = NO_NODE = 0
SLOTS_PER_NODE = 16

QUOTE, BACKSLASH, COLON, COMMA, SPACE, EQUALS, LETTER_N = b'"\\:, =n'
OPENING_BRACE, CLOSING_BRACE, OPENING_BRACKET, CLOSING_BRACKET = b"{}[]"
ZERO, NINE, DOT = b"09."


class KeyTable(NamedTuple):
    """The keys to find, as a trie whose edges are in an open-addressing hash table."""

    nodes: Int64Array
    slots: Int64Array
    names: ByteArray

    @classmethod
    def from_paths(cls, keys: Iterable[tuple[tuple[str, ...], LogField]]) -> Self:
        """Build the table of `keys`, each a path of non-empty names and the field at its end."""
        index_by_path: dict[tuple[str, ...], int] = {(): ROOT}
        nodes, names = [(ROOT, 0, 0, SKIP)], b""
        for path, field in keys:
            for depth in range(1, len(path) + 1):
                if index_by_path.setdefault(path[:depth], len(nodes)) == len(nodes):
                    name, parent = path[depth - 1].encode(), index_by_path[path[: depth - 1]]
                    nodes.append((parent, len(names), len(name), field * (depth == len(path))))
                    names += name
        slots = np.zeros(1 << (SLOTS_PER_NODE * len(nodes)).bit_length(), np.int64)
        for index, (parent, start, size, _) in enumerate(nodes[1:], 1):
            slot = _hash_key(names, start, start + size, parent)
            while slots[slot % len(slots)]:
                slot += 1
            slots[slot % len(slots)] = index
        return cls(np.array(nodes, np.int64), slots, np.frombuffer(names + PADDING, np.uint8))


@jitable
def _hash_key(data: bytes | ByteArray, start: int, stop: int, parent: int) -> int:
    """Hash ``data[start:stop]`` by its size and three bytes. Only known keys are ever inserted."""
    sample = data[start] + 7 * data[(start + stop) >> 1] + 29 * data[stop - 1]
    return int(sample + 61 * (stop - start) + 101 * parent)


@jit_inline
def _find_node(data: ByteArray, start: int, stop: int, parent: int, table: KeyTable) -> int:
    """Return the child of `parent` that is named ``data[start:stop]``, or `NO_NODE`."""
    slot, size = _hash_key(data, start, stop, parent), stop - start
    while True:
        node = table.slots[np.uint64(slot & (len(table.slots) - 1))]
        if node == NO_NODE:
            return NO_NODE
        if table.nodes[node, NAME_SIZE] == size and table.nodes[node, PARENT] == parent:
            name_start, equal_count = table.nodes[node, NAME_START], 0
            while equal_count < size:
                mask = compare_bytes(
                    data, start + equal_count, table.names, name_start + equal_count
                )
                equal_count += trailing_zeros(mask) if mask else VECTOR_BYTES
                if mask:
                    break
            if equal_count >= size:
                return int(node)
        slot += 1


@jit_inline
def _find_string_end(data: ByteArray, offset: int, stop: int) -> tuple[int, bool]:
    """Return the offset of the next unescaped quote, or `stop`, and whether it passed an escape."""
    has_escape = False
    while offset < stop:
        mask = match_byte(data, offset, QUOTE) | match_byte(data, offset, BACKSLASH)
        if not mask:
            offset += VECTOR_BYTES
            continue
        offset += trailing_zeros(mask)
        if offset < stop and data[np.uint64(offset)] == QUOTE:
            return offset, has_escape
        offset, has_escape = offset + 2, True
    return stop, has_escape


@jit_inline
def _skip_whitespace(data: ByteArray, offset: int, stop: int) -> int:
    while offset < stop and data[np.uint64(offset)] <= SPACE:
        offset += 1
    return offset


@jit_inline
def _read_container(data: ByteArray, offset: int, stop: int) -> tuple[int, int, bool, int]:
    """Act as `_read_value` for an array or object. The span covers all of an array's strings."""
    is_array, depth = data[offset] == OPENING_BRACKET, 0
    value_start, value_stop, needs_decoding = offset, offset, False
    while offset < stop:
        byte = data[np.uint64(offset)]
        if byte == QUOTE:
            end, has_escape = _find_string_end(data, offset + 1, stop)
            if is_array and depth == 1:
                is_first = value_start == value_stop
                value_start, value_stop = offset + 1 if is_first else value_start, end
                needs_decoding |= has_escape or not is_first
            offset = end
        depth += byte in (OPENING_BRACE, OPENING_BRACKET)
        depth -= byte in (CLOSING_BRACE, CLOSING_BRACKET)
        offset += 1
        if depth == 0:
            break
    return value_start, value_stop, needs_decoding, offset


@jit_inline
def _read_value(data: ByteArray, start: int, stop: int) -> tuple[int, int, bool, int]:
    """Return the span of the JSON value at `start`, whether it needs decoding, and its end.

    The span excludes a string's quotes, and is empty for ``null``.
    """
    byte = data[np.uint64(start)]
    if byte == QUOTE:
        end, has_escape = _find_string_end(data, start + 1, stop)
        return start + 1, end, has_escape, end + 1
    if byte in (OPENING_BRACE, OPENING_BRACKET):
        return _read_container(data, start, stop)
    end = start
    while end < stop and data[np.uint64(end)] > SPACE:
        if data[np.uint64(end)] == COMMA or data[np.uint64(end)] == CLOSING_BRACE:
            break
        end += 1
    return start, start if byte == LETTER_N else end, False, end


@jit_inline
def _strip_port(data: ByteArray, start: int, stop: int) -> int:
    """Return the stop of an address without its port, which would defeat caching."""
    colon = stop - 1
    while colon > start and ZERO <= data[colon] <= NINE:
        colon -= 1
    before = colon - 1
    while before > start and ZERO <= data[before] <= NINE:
        before -= 1
    has_port = before > start and data[colon] == COLON and data[before] in (DOT, CLOSING_BRACKET)
    return colon if has_port else stop


@jit_inline
def _store_value(
    data: ByteArray, spans: Int32Array, escaped_fields: Int64Array, line: int, field: int,
    start: int, stop: int, has_escape: bool,
) -> None:  # fmt: skip
    """Store a span. Of several keys for one field, an empty or ``-`` value replaces none."""
    if field == CLIENT and not has_escape:
        stop = _strip_port(data, start, stop)
    if field != SKIP and (stop - start > 1 or not spans[field, line, STOP]):
        spans[field, line, START], spans[field, line, STOP] = start, stop
        escaped_fields[line] = escaped_fields[line] & ~(1 << field) | has_escape << field


@jit_inline
def _scan_object(
    data: ByteArray, table: KeyTable, spans: Int32Array, escaped_fields: Int64Array, line: int
) -> bool:
    """Store the values in the `JSON` field of `line`. Return whether it is one whole object."""
    offset, stop, node = spans[JSON, line, START] + 1, spans[JSON, line, STOP] + 0, ROOT
    if data[offset - 1] != OPENING_BRACE:
        return False
    while offset < stop:
        byte = data[np.uint64(offset)]
        offset += 1
        if byte == QUOTE:
            key_stop, _ = _find_string_end(data, offset, stop)
            colon = _skip_whitespace(data, key_stop + 1, stop)
            if colon >= stop or data[np.uint64(colon)] != COLON:
                return False
            child = _find_node(data, offset, key_stop, node, table)
            field, offset = table.nodes[child, FIELD], _skip_whitespace(data, colon + 1, stop)
            if child != NO_NODE and field == SKIP and data[offset] == OPENING_BRACE:
                node, offset = child, offset + 1
            elif offset < stop:
                start, end, has_escape, offset = _read_value(data, offset, stop)
                _store_value(data, spans, escaped_fields, line, field, start, end, has_escape)
        elif byte == CLOSING_BRACE:
            if node == ROOT:
                return bool(offset == stop)
            node = table.nodes[node, PARENT]
        elif byte != COMMA and byte > SPACE:
            return False
    return False


@jit_no_alloc
def scan_json(
    data: ByteArray,
    table: KeyTable,
    spans: Int32Array,
    escaped_fields: Int64Array,
    parse_statuses: ByteArray,
) -> None:
    """Write the `spans` of the keys of `table` in the `JSON` field of each `OK` line."""
    for line in range(len(parse_statuses)):
        if parse_statuses[line] == OK and not _scan_object(
            data, table, spans, escaped_fields, line
        ):
            parse_statuses[line] = FORMAT_MISMATCH


@jit_no_alloc
def scan_logfmt(
    data: ByteArray,
    table: KeyTable,
    spans: Int32Array,
    escaped_fields: Int64Array,
    parse_statuses: ByteArray,
) -> None:
    """Act as `scan_json` for the `LOGFMT` field: ``key=value key="a value" flag``."""
    for line in range(len(parse_statuses)):
        offset, stop = spans[LOGFMT, line, START] + 0, spans[LOGFMT, line, STOP] + 0
        while offset < stop and parse_statuses[line] == OK:
            end = find_byte(data, np.uint8(SPACE), offset, stop)
            equals = find_byte(data, np.uint8(EQUALS), offset, end)
            if offset < equals < end:
                start, has_escape = equals + 1, False
                if start < stop and data[start] == QUOTE:
                    start += 1
                    end, has_escape = _find_string_end(data, start, stop)
                    if end == stop:
                        parse_statuses[line] = FORMAT_MISMATCH
                field = table.nodes[_find_node(data, offset, equals, ROOT, table), FIELD]
                _store_value(data, spans, escaped_fields, line, field, start, end, has_escape)
            offset = end + 1
