"""Identify HAProxy's captured request headers by their values, since the log omits their names."""

import re

import numpy as np

from schemas.arrays import Int32Array
from stream.core.cache import MemoCache
from stream.parsing.formats.address_syntax import ADDRESS_LIST
from stream.parsing.tokenizer.block import LineBuffer, encode_spans
from stream.parsing.tokenizer.fields import split_captures
from stream.parsing.tokenizer.log_field import LogField

_VALUE_PATTERNS = {
    LogField.REFERRER: rb"https?://.*",
    LogField.AGENT: rb"[\w .-]++/v?\d.*",
    LogField.FORWARDED: ADDRESS_LIST,
    LogField.HOST: rb"(?:[a-z0-9-]++\.)++[a-z]{2,}+(?::\d+)?",
}
CAPTURED_FIELDS = frozenset(_VALUE_PATTERNS)
_HEADER = re.compile(b"|".join(b"(%s)" % pattern for pattern in _VALUE_PATTERNS.values()), re.S)
_FIELD_BY_GROUP = dict(enumerate(_VALUE_PATTERNS, 1))


def _classify_header(value: bytes) -> LogField:
    match = _HEADER.fullmatch(value)
    return _FIELD_BY_GROUP[match.lastindex or 1] if match else LogField.SKIP


_FIELD_BY_VALUE = MemoCache(_classify_header)


def assign_captured_headers(lines: LineBuffer, spans: Int32Array, seed: int) -> None:
    """Write to `spans` the headers in the first braces of ``{host|referrer|agent} {response}``.

    If several headers of a line match the same field, the first is used.
    """
    captures = spans[LogField.CAPTURED]
    count, capacity = len(_VALUE_PATTERNS) * len(captures), -1
    while count > capacity:
        capacity = count
        header_spans, header_lines = np.empty((capacity, 2), np.int32), np.empty(capacity, np.int64)
        count = split_captures(lines.data, captures, header_spans, header_lines)
    values = encode_spans(lines.buffer, header_spans, np.arange(count), seed)
    fields = values.map_values(_FIELD_BY_VALUE.__getitem__).to_array()
    for field in _VALUE_PATTERNS:
        matching = np.flatnonzero(fields == int(field))
        first_matches = matching[np.diff(header_lines[matching], prepend=-1) > 0]
        spans[field][header_lines[first_matches]] = header_spans.take(first_matches, axis=0)
