"""Compile a `FormatSpec` into tokenizer steps, and tokenize lines with it."""

import re
from collections import defaultdict
from collections.abc import Callable
from string import Formatter
from urllib.parse import unquote_to_bytes

import numpy as np

from schemas.arrays import ByteArray, Int32Array, Int64Array
from stream.core.cache import MemoCache
from stream.parsing.formats.haproxy import CAPTURED_FIELDS, assign_captured_headers
from stream.parsing.formats.records import unescape_json
from stream.parsing.formats.spec import FormatSpec
from stream.parsing.formats.tokenized_block import TokenizedBlock
from stream.parsing.tokenizer import timestamp_kernels
from stream.parsing.tokenizer.block import LineBuffer
from stream.parsing.tokenizer.durations import MILLISECONDS_BY_UNIT, parse_response_times
from stream.parsing.tokenizer.fields import (
    ABSENT,
    ALTERNATIVE,
    COMMA_LIST,
    EMPTY,
    FIELD,
    FORMAT_MISMATCH,
    HAS_PORT,
    MAY_END,
    MAY_QUOTE,
    MAY_TRUNCATE,
    OK,
    QUOTED,
    START,
    STOP,
    ParseStatus,
    split_fields,
    split_requests,
)
from stream.parsing.tokenizer.keyed_fields import KeyTable, scan_json, scan_logfmt
from stream.parsing.tokenizer.log_field import LogField
from stream.parsing.tokenizer.timestamps import DefaultTimeZone, parse_timestamp
from stream.parsing.tokenizer.unescape import unescape_fields

_FLAG_BY_OPTION = {"?": MAY_END, "q": MAY_QUOTE, "p": HAS_PORT, ",": COMMA_LIST, "~": MAY_TRUNCATE}
_REQUIRED_FIELDS = (LogField.REQUEST, LogField.TARGET, LogField.MESSAGE)
_HEADER_FIELDS = (LogField.AGENT, LogField.COOKIE, LogField.FORWARDED)
_URL_FIELDS = (LogField.TARGET, LogField.QUERY, LogField.REFERRER)
_ESCAPES: dict[str, tuple[Callable[[bytes], bytes], tuple[LogField, ...]]] = {
    "json": (unescape_json, tuple(LogField)),
    "plus": (lambda raw: raw if b" " in raw else raw.replace(b"+", b" "), _HEADER_FIELDS),
    "twice": (lambda raw: raw.replace(b"%25", b"%"), _HEADER_FIELDS + _URL_FIELDS),
    "schemeless": (lambda raw: b"http://" + raw, (LogField.TARGET,)),
    "percent": (unquote_to_bytes, _HEADER_FIELDS),
}


class CompiledFormat:
    """The tokenizer for one format or wrapper."""

    def __init__(self, spec: FormatSpec, zone: DefaultTimeZone, seed: int) -> None:
        self._spec, self._zone, self._seed = spec, zone, seed
        self._steps, self._literals = _compile_template(spec.template)
        self._fields = frozenset(map(LogField, self._steps[:, FIELD].tolist()))
        keys = [(path, LogField[name.upper()]) for path, name in spec.keys]
        self._key_table, self._keyed_fields = (
            KeyTable.from_paths(keys),
            {field for _, field in keys},
        )
        self._fields |= self._keyed_fields
        if LogField.REQUEST in self._fields:
            self._fields |= {LogField.METHOD, LogField.TARGET, LogField.PROTOCOL}
        if LogField.CAPTURED in self._fields:
            self._fields |= CAPTURED_FIELDS
        self._field_count = max(*self._fields, LogField.AGENT) + 1
        self._timestamp_cache = MemoCache(lambda raw: parse_timestamp(raw, spec.time_format))
        self._decoders = defaultdict(list)
        for decode, fields in map(_ESCAPES.__getitem__, spec.escapes):
            for field in fields:
                self._decoders[field].append(decode)

    def unwrap_lines(self, lines: LineBuffer) -> LineBuffer:
        """Return the messages inside `lines`, for a spec that describes a wrapper."""
        lines, spans = self._split_fields(lines)
        return lines.with_bounds(spans[LogField.MESSAGE], lines.parse_statuses).trim_whitespace()

    def tokenize_lines(self, lines: LineBuffer) -> TokenizedBlock:
        """Split `lines` into fields, and parse their status codes and timestamps."""
        lines, spans = self._split_fields(lines)
        parse_statuses = lines.parse_statuses
        count = len(parse_statuses)
        data, words = lines.data, lines.words
        if LogField.CAPTURED in self._fields:
            assign_captured_headers(lines, spans, self._seed)
        if self._spec.requires_absolute_url:
            is_plain_path = data[spans[LogField.TARGET, :, START]] == timestamp_kernels.SLASH
            parse_statuses[(parse_statuses == OK) & is_plain_path] = ParseStatus.FORMAT_MISMATCH
        statuses, event_times = np.empty(count, np.int64), np.empty(count, np.int64)
        has_zone, response_times_ms = np.empty(count, np.bool_), np.empty(count, np.int32)
        unit_ms = MILLISECONDS_BY_UNIT[self._spec.duration_unit]
        parse_response_times(data, lines.bounds, spans, unit_ms, response_times_ms)
        has_status, is_standard_time = LogField.STATUS in self._fields, not self._spec.time_format
        block = TokenizedBlock(
            self._spec,
            lines,
            self._fields,
            spans,
            event_times,
            has_zone,
            statuses,
            response_times_ms,
            self._decoders,
            self._seed,
        )
        if timestamp_kernels.parse_statuses_and_times(
            data,
            words,
            spans,
            has_status,
            is_standard_time,
            statuses,
            event_times,
            has_zone,
            parse_statuses,
        ):
            self._resolve_times(block)
        if self._spec.omits_zero_status:
            is_absent = (spans[LogField.STATUS, :, STOP] == ABSENT) & (event_times > 0)
            is_absent &= parse_statuses == ParseStatus.INVALID_STATUS
            statuses[is_absent], parse_statuses[is_absent] = timestamp_kernels.NO_RESPONSE, OK
        if self._spec.internal_requests:
            self._mark_internal_requests(block, *self._spec.internal_requests)
        if self._spec.is_utc:
            has_zone[:] = True
        return block

    def _split_fields(self, lines: LineBuffer) -> tuple[LineBuffer, Int32Array]:
        """Return the spans of the fields, with the lines that they refer to."""
        if self._keyed_fields:
            lines = lines.compact()
        spans = np.zeros((self._field_count, len(lines.bounds), 2), np.int32)
        split_fields(
            lines.data, lines.words, self._steps, self._literals, lines.bounds, spans,
            lines.parse_statuses,
        )  # fmt: skip
        return self._find_keys(lines, spans) if self._keyed_fields else lines, spans

    def _find_keys(self, lines: LineBuffer, spans: Int32Array) -> LineBuffer:
        """Write the `spans` of the keyed fields. Return `lines` with those values unescaped."""
        parse_statuses, escaped_fields = lines.parse_statuses, np.zeros(len(lines.bounds), np.int64)
        scan_keys = scan_json if LogField.JSON in self._fields else scan_logfmt
        scan_keys(lines.data, self._key_table, spans, escaped_fields, parse_statuses)
        for field in self._keyed_fields.intersection(_REQUIRED_FIELDS):
            # A request may have an empty target, but a wrapper must hold some text.
            limits = spans[field, :, START] if field == LogField.MESSAGE else ABSENT
            is_absent = spans[field, :, STOP] == limits
            parse_statuses[is_absent & (parse_statuses == OK)] = FORMAT_MISMATCH
        if LogField.AGENT in self._keyed_fields:
            # An omitted key is an empty user agent, not a format without user agents.
            spans[LogField.AGENT][spans[LogField.AGENT, :, STOP] == ABSENT] = ABSENT + 1
        if np.count_nonzero(escaped_fields):
            unescape_fields(data := lines.data.copy(), spans, escaped_fields)
            lines = lines.with_data(data)
        if LogField.REQUEST in self._keyed_fields:
            split_requests(lines.data, lines.words, spans, parse_statuses)
        return lines

    def _mark_internal_requests(self, block: TokenizedBlock, field_name: str, pattern: str) -> None:
        """Give the status `INTERNAL` to the lines in which `field_name` matches `pattern`."""
        parse_statuses, regex = block.lines.parse_statuses, re.compile(pattern.encode())
        field, is_candidate = LogField[field_name.upper()], parse_statuses == OK
        if field == LogField.STATUS:
            is_candidate |= parse_statuses == ParseStatus.INVALID_STATUS
        if len(rows := np.flatnonzero(is_candidate)):
            column = block.get_column(field, rows)
            is_internal = column.map_values(lambda value: bool(regex.fullmatch(value))).to_array()
            parse_statuses[rows[is_internal != 0]] = ParseStatus.INTERNAL

    def _resolve_times(self, block: TokenizedBlock) -> None:
        """Parse the timestamps that the kernel could not, and convert local times to UTC."""
        parse_statuses = block.lines.parse_statuses
        if len(rows := np.flatnonzero((block.event_times < 0) & (parse_statuses == OK))):
            raw_times = block.get_column(LogField.TIME, rows)
            times = raw_times.map_values(self._timestamp_cache.__getitem__)
            block.event_times[rows], block.has_zone[rows] = times.to_array().T
            parse_statuses[rows[block.event_times[rows] < 0]] = ParseStatus.INVALID_TIME
        if self._spec.is_utc:
            return
        if len(rows := np.flatnonzero(~block.has_zone & (parse_statuses == OK))):
            block.event_times[rows] = self._zone.convert_to_utc(block.event_times[rows])


def _compile_template(template: str) -> tuple[Int64Array, ByteArray]:
    """Return the `steps` and `literals` arrays with which `split_fields` parses `template`."""
    fields = [[LogField.SKIP.name, "", ""]]
    for literal, name, options, _ in Formatter().parse(template):
        fields[-1][2] += literal
        if name:
            fields.append([name.upper(), options or "", ""])
    steps: list[tuple[int, ...]] = []
    literals, is_quoted = b"", False
    for index, (name, options, delimiter) in enumerate(fields):
        flags = sum(flag for option, flag in _FLAG_BY_OPTION.items() if option in options)
        flags |= QUOTED * (is_quoted and delimiter.startswith('"')) | EMPTY * (index == 0)
        flags |= ALTERNATIVE * any(step[FIELD] == LogField[name] for step in steps)
        literal_start, literals = len(literals), literals + delimiter.encode()
        if index or delimiter:
            space_count = int(options) if options[-1:].isdigit() else 0
            steps.append((LogField[name], literal_start, len(literals), flags, space_count))
        is_quoted = delimiter.endswith('"')
    return np.array(steps, np.int64), np.frombuffer(literals, np.uint8)
