"""Encodes the lines of sessions.jsonl directly from the columns of a batch.

Each session has `site`, `id`, `visitor`, `start`, `end`, its segment, `actions`, `errors` and
`views`. Each view has `page`, `route`, `at`, `navigation`, `inferred` and, if it is framed,
`files`. Each action and error has `method`, `route`, `status` and `at`. The id is the visitor, the
start time and the low 16 bits of the sequence number, in hexadecimal:
``43f1a5f968ced58d-67c4f119-000a``.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from msgspec import json
from numpy.typing import NDArray

from clicksift.results.time_column import format_rfc3339_column
from schemas.arrays import Int64Array, IntegerArray
from schemas.batches import NAVIGATION_TYPES, Sessions, get_navigation_codes, split_lines
from schemas.hits import HttpMethod
from schemas.requests import MIN_ERROR_STATUS, RequestKind
from schemas.segments import DIMENSIONS
from schemas.strings import compact_codes
from stream.jit.arrays import gather_slices

type _BytesColumn = NDArray[np.bytes_]
type _Slices = tuple[Int64Array, Int64Array]
"""The start offsets and lengths of slices of a `_FragmentPool`."""

_NAVIGATION_FRAGMENTS = [
    b'","navigation":"%b","inferred":%b' % (name.encode(), json.encode(name == "back"))
    for name in NAVIGATION_TYPES
]
_VIEW_SEPARATOR, _SESSION_END = b"},", b"}]}\n"
_OVER_LIMIT_FRAGMENTS = [b"", b',"over_limit":true']
_HEX_DIGITS = 16
_METHOD_NAMES = {method: method.name.encode() for method in HttpMethod}


class _FragmentPool:
    """A byte buffer of JSON fragments, whose slices are concatenated to form the output."""

    def __init__(self) -> None:
        self.data = bytearray()

    def add_strings(self, strings: Sequence[bytes], codes: IntegerArray) -> _Slices:
        """Append `strings`, and return the slice of `strings[code]` for each of `codes`."""
        lengths = np.fromiter(map(len, strings), np.int64, len(strings))
        starts = len(self.data) + lengths.cumsum() - lengths
        self.data += b"".join(strings)
        return starts.take(codes), lengths.take(codes)

    def add_rows(self, first: _BytesColumn, *others: _BytesColumn | bytes) -> _Slices:
        """Append the columns row by row, and return each row's slice. A `bytes` is a constant."""
        columns = [first, *map(np.asarray, others)]
        rows = np.empty(len(first), [("", column.dtype) for column in columns])
        for name, column in zip(rows.dtype.names or (), columns, strict=True):
            rows[name] = column
        starts = np.arange(len(self.data), len(self.data) + rows.nbytes, rows.itemsize)
        self.data += rows.view(np.uint8).data
        return starts, np.full(len(rows), rows.itemsize)


def encode_session_lines(site: str, sessions: Sessions) -> memoryview:
    """Return one JSON line for each of `sessions`, which must not be empty."""
    pool, times = _FragmentPool(), format_rfc3339_column(sessions.views["event_time"])
    headers = _encode_headers(pool, site, sessions, times)
    views = _encode_views(pool, sessions, times)
    end = pool.add_strings([_SESSION_END], np.zeros(1, np.int64))
    header_indices = (sessions.view_offsets[:-1] * len(views)).repeat(len(headers))
    starts, lengths = (
        np.append(np.insert(view_values, header_indices, header_values), end_value)
        for view_values, header_values, end_value in zip(
            _interleave_slices(views), _interleave_slices(headers), end, strict=True
        )
    )
    return gather_slices(np.frombuffer(pool.data, np.uint8), starts, lengths).data


def _encode_headers(
    pool: _FragmentPool, site: str, sessions: Sessions, times: _BytesColumn
) -> list[_Slices]:
    """Return the slices that end the previous line and hold a session's fields before its views."""
    rows, bounds = sessions.rows, sessions.view_offsets
    opening = b'%b{"site":%b,"id":"' % (_SESSION_END, json.encode(site))
    openings = pool.add_strings([opening], np.zeros(len(rows), np.int64))
    _drop_prefix(openings, 0, len(_SESSION_END))
    visitor, start = _format_hex(rows["visitor"], ">u8"), _format_hex(sessions.start_times, ">u8")
    remainder = pool.add_rows(
        *(start, b"-", _format_hex(rows["sequence_number"], ">u2"), b'","visitor":"', visitor),
        *(b'","start":"', times[bounds[:-1]], b'","end":"', times[bounds[1:] - 1], b'"'),
    )
    digit_counts = np.strings.str_len(np.strings.lstrip(start, b"0")).clip(1)
    _drop_prefix(remainder, slice(None), _HEX_DIGITS - digit_counts)
    segments, requests = _encode_segments(pool, sessions), _encode_requests(pool, sessions)
    limits = pool.add_strings(_OVER_LIMIT_FRAGMENTS, rows["is_over_limit"].astype(np.int64))
    return [openings, pool.add_rows(visitor, b"-"), remainder, limits, *segments, requests]


def format_session_ids(sessions: Sessions) -> list[str]:
    """Return the `id` that `encode_session_lines` gives each of `sessions`."""
    rows = sessions.rows[["visitor", "sequence_number"]].tolist()
    return [
        f"{visitor:016x}-{start_time:x}-{sequence_number & 0xFFFF:04x}"
        for (visitor, sequence_number), start_time in zip(
            rows, sessions.start_times.tolist(), strict=True
        )
    ]


def _encode_segments(pool: _FragmentPool, sessions: Sessions) -> Iterator[_Slices]:
    """Yield the slices of each dimension's field, apart from `entry`, which is the first view."""
    for dimension in DIMENSIONS:
        if dimension != "entry":
            used_codes, new_codes = compact_codes(
                len(sessions.dictionary), sessions.rows[dimension]
            )
            values = (
                json.encode(sessions.dictionary[code] or None) for code in used_codes.tolist()
            )
            fields = [b',"%b":%b' % (dimension.encode(), value) for value in values]
            yield pool.add_strings(fields, new_codes[sessions.rows[dimension]])


def _encode_requests(pool: _FragmentPool, sessions: Sessions) -> _Slices:
    """Return the slices that hold a session's actions and errors, and open its views."""
    requests = sessions.requests
    items_by_session: dict[int, tuple[list[bytes], list[bytes]]] = defaultdict(lambda: ([], []))
    if len(requests):
        rows = requests[["session_index", "method", "route", "status", "kind"]].tolist()
        times = format_rfc3339_column(requests["event_time"]).tolist()
        for (index, method, route, status, kind), time in zip(rows, times, strict=True):
            fields = _METHOD_NAMES[method], json.encode(sessions.dictionary[route]), status, time
            item = b'{"method":"%b","route":%b,"status":%d,"at":"%b"}' % fields
            actions, errors = items_by_session[index]
            if kind == RequestKind.ACTION:
                actions.append(item)
            if status >= MIN_ERROR_STATUS:
                errors.append(item)
    fragments = [
        b',"actions":[%b],"errors":[%b],"views":[' % (b",".join(actions), b",".join(errors))
        for actions, errors in (([], []), *items_by_session.values())
    ]
    codes = np.zeros(len(sessions), np.int64)
    codes[list(items_by_session)] = np.arange(1, len(fragments))
    return pool.add_strings(fragments, codes)


def _encode_views(pool: _FragmentPool, sessions: Sessions, times: _BytesColumn) -> list[_Slices]:
    """Return the slices that end the previous view and hold a view's fields."""
    views, dictionary = sessions.views, sessions.dictionary
    page, strings = _VIEW_SEPARATOR + b'{"page":%b', list(map(json.encode, dictionary))
    pages = pool.add_strings([page % text for text in strings], views["page"])
    route_codes, indices = compact_codes(len(dictionary), views["route"])
    route_fields = [b',"route":%b,"at":"' % strings[code] for code in route_codes.tolist()]
    routes = pool.add_strings(route_fields, indices[views["route"]])
    _drop_prefix(pages, sessions.view_offsets[:-1], len(_VIEW_SEPARATOR))
    navigations = pool.add_strings(_NAVIGATION_FRAGMENTS, get_navigation_codes(views))
    slices = [pages, routes, pool.add_rows(times), navigations]
    if views["files"].any():
        distinct_codes, codes = np.unique(views["files"], return_inverse=True)
        files = [split_lines(dictionary[code]) for code in distinct_codes.tolist()]
        lists = [b',"files":' + json.encode(names) if names else b"" for names in files]
        slices.append(pool.add_strings(lists, codes))
    return slices


def _format_hex(values: Int64Array, dtype: str) -> _BytesColumn:
    narrowed = values.astype(dtype)
    return np.frombuffer(narrowed.tobytes().hex().encode(), f"S{2 * narrowed.itemsize}")


def _drop_prefix(slices: _Slices, selection: Any, size: int | Int64Array) -> None:
    """Remove the first `size` bytes from `slices[selection]`, in place."""
    starts, lengths = slices
    starts[selection] += size
    lengths[selection] -= size


def _interleave_slices(columns: list[_Slices]) -> _Slices:
    """Return the first slice of each of `columns`, then the second of each, and so on."""
    starts, lengths = zip(*columns, strict=True)
    return np.stack(starts, axis=1).ravel(), np.stack(lengths, axis=1).ravel()
