"""Trim the unused query parameters and extra fields from the ends of their spans.

Tracking ids, cache busters, request ids and timings would otherwise make every line a cache miss.
Trimming is conservative, so it changes no result.
"""

from collections.abc import Iterable
from hashlib import shake_128

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from schemas.arrays import BoolArray, ByteArray, Int32Array, Int64Array
from stream.jit.decorators import jit_inline, jit_no_alloc
from stream.jit.simd import VECTOR_BYTES, match_byte
from stream.parsing.enrichment.exploit_queries import EXPLOIT_KEYS, may_have_exploit
from stream.parsing.enrichment.traffic_sources import CLICK_IDS
from stream.parsing.formats.address_syntax import PRIVATE_PREFIXES
from stream.parsing.formats.tokenized_block import TokenizedBlock
from stream.parsing.tokenizer.fields import EXTRA, START, STOP, find_byte
from stream.parsing.tokenizer.log_field import LogField

QUERY, REFERRER = int(LogField.QUERY), int(LogField.REFERRER)
URL_FIELDS = np.array([LogField.TARGET, LogField.REFERRER, LogField.QUERY])
KEY_ONLY, KEY_AND_VALUE = 1, 2
QUESTION_MARK, AMPERSAND, EQUALS, SPACE, DOT, COLON, COMMA = b"?&= .:,"
BACKSLASH, QUOTE, SEMICOLON, PARENTHESIS, HASH = b'\\";(#'
UPSTREAM_PREFIXES = np.array(
    [list(prefix.ljust(9, b"\0")) for prefix in PRIVATE_PREFIXES], np.uint8
)
IS_NAME_DELIMITER = np.array([byte <= SPACE or byte in b'";=,' for byte in range(256)])

# A name's signature is the case-insensitive sum of the weights of its letters and underscores.
SIGNATURE_COUNT = 1 << 16
WEIGHTS = np.zeros(256, np.int32)
WEIGHTS[0x40:0x80] = np.frombuffer(2 * shake_128().digest(2 * 0x20), "<u2")


class SpanTrimmer:
    """Shortens the URL and extra-field spans of a block to the parts that enrichment reads."""

    def __init__(self, query_keys: Iterable[str], extra_names: Iterable[str] | None) -> None:
        """Keep `query_keys` and `extra_names`. If `extra_names` is None, keep all extra fields.

        Of a click id, only the key is kept.
        """
        self._key_signatures = _build_signature_set(CLICK_IDS) * np.uint8(KEY_ONLY)
        self._key_signatures[_build_signature_set([*query_keys, *EXPLOIT_KEYS])] = KEY_AND_VALUE
        self._name_signatures = _build_signature_set(extra_names or ())
        self._trims_extras = extra_names is not None

    def trim_spans(self, block: TokenizedBlock, rows: Int64Array) -> None:
        """Shorten the spans of `rows` of `block` in place."""
        trims_extras = self._trims_extras and not block.spec.escapes
        _trim_spans(
            block.lines.data,
            block.spans,
            rows,
            self._key_signatures,
            self._name_signatures,
            trims_extras,
        )


def _build_signature_set(names: Iterable[str]) -> BoolArray:
    """Return a boolean array that is true at the signature of each of `names`."""
    signatures = np.zeros(SIGNATURE_COUNT, np.bool_)
    for name in names:
        signatures[WEIGHTS[list(name.encode())].sum() % SIGNATURE_COUNT] = True
    return signatures


@jit_inline
def _is_plain_url(data: ByteArray, start: int, stop: int) -> bool:
    """Return whether ``data[start:stop]`` has no escape, quote, path parameter or fragment."""
    while start < stop:
        mask = match_byte(data, start, BACKSLASH) | match_byte(data, start, QUOTE)
        mask |= match_byte(data, start, SEMICOLON) | match_byte(data, start, PARENTHESIS)
        mask |= match_byte(data, start, HASH)
        if mask:
            return bool(start + trailing_zeros(mask) >= stop)
        start += VECTOR_BYTES
    return True


@jit_inline
def _find_query_stop(data: ByteArray, offset: int, stop: int, keys: ByteArray) -> int:
    """Return the end of the last part that `keys` keeps by signature, or the query's start."""
    query_stop = offset
    while offset < stop:
        signature, end = 0, find_byte(data, np.uint8(AMPERSAND), offset, stop)
        while offset < end and data[np.uint64(offset)] != EQUALS:
            signature += WEIGHTS[data[np.uint64(offset)]]
            offset += 1
        kept_part = keys[signature & (SIGNATURE_COUNT - 1)]
        if kept_part == KEY_AND_VALUE:
            query_stop = end
        elif kept_part == KEY_ONLY:
            query_stop = offset + (offset < end)
        offset = end + 1
    return query_stop


@jit_inline
def _is_upstream_address(data: ByteArray, start: int) -> bool:
    """Return whether the address with a port at `start` is private and continues no list."""
    if COMMA in (data[start - 1], data[start - 2]):
        return False
    for row in range(len(UPSTREAM_PREFIXES)):
        size = 0
        while UPSTREAM_PREFIXES[row, size] and UPSTREAM_PREFIXES[row, size] == data[start + size]:
            size += 1
        if not UPSTREAM_PREFIXES[row, size]:
            return True
    return False


@jit_inline
def _skip_unused_words(data: ByteArray, offset: int, end: int, step: int, names: BoolArray) -> int:
    """Scan from `offset` in the direction `step` for a word that may hold an address or a name.

    `names` is a signature set. Return the offset at which the scan enters that word, or `end`.
    """
    word_start, signature, dot_count, colon_count = offset, 0, 0, 0
    token_start = offset
    while True:
        byte = SPACE if offset == end else data[np.uint64(offset)] + 0
        if IS_NAME_DELIMITER[byte]:
            first = token_start if step > 0 else offset + 1
            if (
                names[signature & (SIGNATURE_COUNT - 1)]
                or colon_count > 1
                or (dot_count == 3 and not (colon_count and _is_upstream_address(data, first)))
            ):
                return word_start
            if offset == end:
                return end
            if byte == SPACE:
                word_start = offset + step
            signature = dot_count = colon_count = 0
            token_start = offset + step
        signature += WEIGHTS[byte]
        dot_count += byte == DOT
        colon_count += byte == COLON
        offset += step


@jit_no_alloc
def _trim_spans(
    data: ByteArray,
    spans: Int32Array,
    lines: Int64Array,
    keys: ByteArray,
    names: BoolArray,
    trims_extras: bool,
) -> None:
    """Trim the URL `spans` of `lines` by the signature set `keys`, and extra fields by `names`."""
    for row in range(len(lines)):
        line = np.uint64(lines[row])
        for url_index in range(len(URL_FIELDS) - (len(spans) <= QUERY)):
            field = np.uint64(URL_FIELDS[url_index])
            start, stop = spans[field, line, START] + 0, spans[field, line, STOP] + 0
            query_start = (
                start
                if field == QUERY
                else find_byte(data, np.uint8(QUESTION_MARK), start, stop) + 1
            )
            if (
                query_start < stop
                and find_byte(data, np.uint8(QUESTION_MARK), query_start + 1, stop) == stop
                and _is_plain_url(data, start, stop)
                and (field == REFERRER or not may_have_exploit(data, query_start, stop))
            ):
                spans[field, line, STOP] = _find_query_stop(data, query_start, stop, keys)
        start, stop = spans[EXTRA, line, START] + 0, spans[EXTRA, line, STOP] + 0
        if trims_extras and start < stop:
            stop = _skip_unused_words(data, stop - 1, start - 1, -1, names) + 1
            first = _skip_unused_words(data, start, stop, 1, names)
            # A space before the first word stays, because an unlabelled address is only matched
            # after it.
            spans[EXTRA, line, START] = first if first > start + 1 else start
            spans[EXTRA, line, STOP] = stop
