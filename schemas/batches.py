"""Clicks and sessions in columnar batches, as stages pass, store and send them.

A string column holds a code, which is an index into the batch's `dictionary`. The dictionary's
strings are distinct, and code 0 is the empty string, which means "none". No result may depend on
their order. Iteration yields the records of `schemas.sessions`, and is meant for small batches.
"""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, pairwise
from typing import Any, Self

import numpy as np
from msgspec import Struct, field, structs
from numpy.typing import NDArray

from schemas.arrays import BoolArray, Int64Array, IntegerArray, RowArray
from schemas.requests import SESSION_REQUEST_DTYPE, Requests
from schemas.row_batch import SEGMENT_COLUMNS, RowBatch, create_empty_dictionary
from schemas.segments import Segment
from schemas.sessions import BrokenLink, Click, Session, SessionRequest, View
from schemas.string_columns import CODE_DTYPE, DictionaryMerger, compact_tables
from schemas.strings import StringTable
from schemas.visit_reports import VisitReports

LARGE_BATCH_BYTES = 512 << 10
NAVIGATION_TYPES = ("load", "back", "soft")
"""How a view came about: by a document request, from the browser's cache, or without either."""

CLICK_DTYPE = np.dtype(
    [
        ("event_time", "<i8"),
        ("retracted_at", "<i8"),
        ("page", CODE_DTYPE),
        ("linked_from", CODE_DTYPE),
        ("route", CODE_DTYPE),  # 0 in both route columns until `RouteAssigner` fills them
        ("linked_from_route", CODE_DTYPE),
        *SEGMENT_COLUMNS,
        ("is_first_view", "?"),
        ("visit_id", "<i8"),  # links it to the reports on its visit, or is 0
    ]
)
SESSION_DTYPE = np.dtype(
    [
        ("visitor", "<i8"),
        ("sequence_number", "<i8"),
        ("closed_at", "<i8"),
        ("mean_dwell_time_s", "<f8"),
        ("view_count", "<i4"),
        *SEGMENT_COLUMNS,
        ("broken_links", CODE_DTYPE),  # see `format_broken_links`
        ("visit_id", "<i8"),
        ("is_over_limit", "?"),  # beyond the share of its network: listed, but not analysed
    ]
)
VIEW_DTYPE = np.dtype(
    [
        ("event_time", "<i8"),
        ("page", CODE_DTYPE),
        ("linked_from", CODE_DTYPE),
        ("files", CODE_DTYPE),  # one line per file
        ("route", CODE_DTYPE),  # 0 until `RouteAssigner` fills it
        ("load_time_s", "<i4"),
        ("is_inferred", "?"),
        ("is_external_return", "?"),
        ("is_soft", "?"),
    ]
)


class Clicks(RowBatch):
    """A batch of clicks. `data` holds rows of `CLICK_DTYPE`."""

    DTYPE = CLICK_DTYPE

    def __iter__(self) -> Iterator[Click]:
        dictionary = self.dictionary
        for row in self.rows.tolist():
            event_time, retracted_at, page, link, route, link_route, *rest = row
            *segment, is_first_view, visit_id = rest
            visit_segment = Segment(*map(dictionary.__getitem__, segment))
            yield Click(
                event_time,
                dictionary[page],
                is_first_view,
                dictionary[link] or None,
                visit_segment,
                retracted_at,
                dictionary[route],
                dictionary[link_route] or None,
                visit_id,
            )

    @classmethod
    def from_records(cls, clicks: Iterable[Click]) -> Self:
        codes = StringTable([""])
        rows = [
            (
                click.event_time,
                click.retracted_at,
                codes[click.page],
                codes[click.linked_from or ""],
                codes[click.route],
                codes[click.linked_from_route or ""],
                *_encode_segment(click.segment, codes),
                click.is_first_view,
                click.visit_id,
            )
            for click in clicks
        ]
        return cls(np.array(rows, CLICK_DTYPE).tobytes(), codes.strings)


class Sessions(Struct, array_like=True, dict=True, forbid_unknown_fields=True):
    """A batch of sessions. `data` holds rows of `SESSION_DTYPE`, `view_data` of `VIEW_DTYPE`."""

    data: bytes = b""
    view_data: bytes = b""
    dictionary: list[str] = field(default_factory=create_empty_dictionary)
    request_data: bytes = b""
    """Rows of `SESSION_REQUEST_DTYPE`."""

    @cached_property
    def rows(self) -> RowArray:
        return np.frombuffer(self.data, SESSION_DTYPE)

    @cached_property
    def views(self) -> RowArray:
        """The views of all sessions, concatenated in session order."""
        return np.frombuffer(self.view_data, VIEW_DTYPE)

    @cached_property
    def view_offsets(self) -> Int64Array:
        """Session `i` has the views from `view_offsets[i]` up to `view_offsets[i + 1]`."""
        offsets = np.zeros(len(self) + 1, np.int64)
        np.add.accumulate(self.rows["view_count"], out=offsets[1:], dtype=np.int64)
        return offsets

    @cached_property
    def requests(self) -> RowArray:
        """The actions and failed requests of all sessions, in session order and then by time."""
        return np.frombuffer(self.request_data, SESSION_REQUEST_DTYPE)

    @cached_property
    def request_offsets(self) -> Int64Array:
        """Like `view_offsets`, for `requests`."""
        return self.requests["session_index"].searchsorted(np.arange(len(self) + 1))

    @property
    def start_times(self) -> Int64Array:
        starts: Int64Array = self.views["event_time"][self.view_offsets[:-1]]
        return starts

    @property
    def end_times(self) -> Int64Array:
        ends: Int64Array = self.views["event_time"][self.view_offsets[1:] - 1]
        return ends

    def __len__(self) -> int:
        return len(self.data) // SESSION_DTYPE.itemsize

    def __getitem__(self, selection: slice | NDArray[Any]) -> Self:
        """Return the sessions at `selection`, a slice without a step or an array of row indices."""
        if isinstance(selection, slice):
            start, end, _ = selection.indices(len(self))
            rows = self.rows[selection]
            views = self.views[self.view_offsets[start] : self.view_offsets[end]]
        elif not len(selection):
            return type(self)()
        else:
            rows = self.rows.take(selection)
            views = self.views.take(
                concatenate_ranges(self.view_offsets[selection], rows["view_count"])
            )
        request_data = self._select_requests(selection) if self.request_data else b""
        return type(self)(rows.tobytes(), views.tobytes(), self.dictionary, request_data)

    def drop_over_limit(self) -> Self:
        """Return the sessions that may be analysed."""
        is_over_limit = self.rows["is_over_limit"]
        return self[np.flatnonzero(~is_over_limit)] if is_over_limit.any() else self

    def _select_requests(self, selection: slice | NDArray[Any]) -> bytes:
        """Return the `request_data` of the sessions at `selection`."""
        starts = self.request_offsets[:-1][selection]
        counts = self.request_offsets[1:][selection] - starts
        requests = self.requests.take(concatenate_ranges(starts, counts))
        requests["session_index"] = np.arange(len(counts)).repeat(counts)
        return requests.tobytes()

    def __iter__(self) -> Iterator[Session]:
        dictionary, view_rows = self.dictionary, self.views.tolist()
        views = (
            View(
                dictionary[page],
                event_time,
                inferred,
                dictionary[link] or None,
                split_lines(dictionary[files]),
                is_return,
                load_s,
                dictionary[route],
                soft,
            )
            for event_time, page, link, files, route, load_s, inferred, is_return, soft in view_rows
        )
        requests: dict[int, list[SessionRequest]] = {}
        for event_time, index, path, route, link, *response in self.requests.tolist():
            paths = dictionary[path], dictionary[route], dictionary[link] or None
            requests.setdefault(index, []).append(SessionRequest(event_time, *paths, *response))
        for index, row in enumerate(self.rows.tolist()):
            visitor, sequence_number, close_time, dwell_s, view_count, *codes = row
            *segment, broken, _, _ = codes
            visit_segment = Segment(*map(dictionary.__getitem__, segment))
            session_views = list(islice(views, view_count))
            links = tuple(map(_parse_broken_link, split_lines(dictionary[broken])))
            yield Session(
                visitor,
                sequence_number,
                close_time,
                visit_segment,
                session_views,
                links,
                dwell_s,
                requests=tuple(requests.get(index, ())),
            )

    @classmethod
    def from_records(cls, sessions: Iterable[Session]) -> Self:
        codes, rows, views = StringTable([""]), [], []
        requests = []
        for index, session in enumerate(sessions):
            requests += [_encode_request(request, index, codes) for request in session.requests]
            rows.append(
                (
                    session.visitor,
                    session.sequence_number,
                    session.close_time,
                    session.mean_dwell_time_s,
                    len(session.views),
                    *_encode_segment(session.segment, codes),
                    codes[format_broken_links(session.broken_links)],
                    0,
                    False,
                )
            )
            views += [_encode_view(view, codes) for view in session.views]
        return cls(
            np.array(rows, SESSION_DTYPE).tobytes(),
            np.array(views, VIEW_DTYPE).tobytes(),
            codes.strings,
            np.array(requests, SESSION_REQUEST_DTYPE).tobytes(),
        )

    @classmethod
    def join(cls, batches: Sequence[Self]) -> Self:
        """Concatenate `batches` and merge their dictionaries."""
        if len(batches := [batch for batch in batches if batch.data]) <= 1:
            return batches[0] if batches else cls()
        merger = DictionaryMerger([batch.dictionary for batch in batches])
        rows = merger.concatenate_rows([batch.data for batch in batches], SESSION_DTYPE)
        return cls(
            rows,
            merger.concatenate_rows([batch.view_data for batch in batches], VIEW_DTYPE),
            merger.dictionary,
            _join_session_requests(batches, merger),
        )

    def compact(self) -> Self:
        """Return a copy whose dictionary holds only the strings that its rows use."""
        if not self.data:
            return type(self)()
        return self.from_tables(self.dictionary, self.rows, self.views, self.requests)

    @classmethod
    def from_tables(
        cls, dictionary: Sequence[str], rows: RowArray, views: RowArray, requests: RowArray
    ) -> Self:
        """Return a batch of the three tables, with only those strings that they use."""
        data, view_data, request_data, strings = compact_tables(dictionary, rows, views, requests)
        return cls(data, view_data, strings, request_data)

    def decode_strings(self, codes: IntegerArray, offsets: Int64Array) -> list[tuple[str, ...]]:
        """Return the strings for `codes`, split into tuples at `offsets`."""
        return split_at_offsets(
            tuple(np.array(self.dictionary, object).take(codes).tolist()), offsets
        )


class Activity(Struct, array_like=True, forbid_unknown_fields=True):
    """The sessionizer's output for one batch: closed sessions, and new clicks and requests."""

    sessions: Sessions = field(default_factory=Sessions)
    clicks: Clicks = field(default_factory=Clicks)
    requests: Requests = field(default_factory=Requests)
    reports: VisitReports = field(default_factory=VisitReports)

    def __bool__(self) -> bool:
        return bool(
            self.sessions.data or self.clicks.data or self.requests.data or self.reports.data
        )

    @classmethod
    def from_records(cls, sessions: Iterable[Session] = (), clicks: Iterable[Click] = ()) -> Self:
        return cls(Sessions.from_records(sessions), Clicks.from_records(clicks))

    @classmethod
    def join(cls, batches: Sequence[Self]) -> Self:
        sessions = Sessions.join([batch.sessions for batch in batches])
        clicks = Clicks.join([batch.clicks for batch in batches])
        requests = Requests.join([batch.requests for batch in batches])
        return cls(
            sessions, clicks, requests, VisitReports.join([batch.reports for batch in batches])
        )


type ClickCounts = tuple[int, int, int]
"""The start time of a slide, its number of clicks, and how many of them are arrivals."""


@dataclass(frozen=True, slots=True)
class Slides:
    """Activity grouped into time intervals. An interval without activity has no slide."""

    slide_s: int
    start_times: list[int]
    sessions: Sessions
    """The closed sessions, sorted by close time, start time, sequence number and visitor."""
    session_offsets: list[int]
    """Slide `i` has the sessions from `session_offsets[i]` up to `session_offsets[i + 1]`."""
    clicks: Clicks
    """Each slide's clicks in unspecified order, with the retractions that were made during it."""
    click_offsets: list[int]
    complete_count: int
    """How many slides ended before the input did. Sessions in the others may be truncated."""
    requests: Requests = dataclasses.field(default_factory=Requests)
    """Like `clicks`."""
    request_offsets: Sequence[int] = ()
    """Like `click_offsets`. It may be empty if there are no requests."""
    reports: VisitReports = dataclasses.field(default_factory=VisitReports)
    """Sorted by time and sequence number. `AudienceFilter` consumes them."""
    report_offsets: Sequence[int] = ()
    unfiltered_counts: Sequence[ClickCounts] = ()
    """Of the complete slides before robots were removed, including those that are now empty."""

    def __len__(self) -> int:
        return len(self.start_times)

    def drop_over_limit(self) -> Self:
        """Return the same slides with only the sessions that may be analysed."""
        if (sessions := self.sessions.drop_over_limit()) is self.sessions:
            return self
        offsets = np.flatnonzero(~self.sessions.rows["is_over_limit"]).searchsorted(
            self.session_offsets
        )
        return dataclasses.replace(self, sessions=sessions, session_offsets=offsets.tolist())

    def count_clicks(self) -> list[ClickCounts]:
        """Return the counts of each complete slide, without retractions."""
        rows, offsets = self.clicks.rows, self.click_offsets[: self.complete_count + 1]
        is_click = rows["retracted_at"] == 0
        counts = (
            np.diff(np.flatnonzero(mask).searchsorted(offsets)).tolist()
            for mask in (is_click, is_click & find_arrivals(rows))
        )
        return list(zip(self.start_times, *counts, strict=False))

    def iter_session_ranges(self) -> Iterator[tuple[int, int, int]]:
        """Yield each slide's start time, and the start and end index of its sessions."""
        return zip(self.start_times, self.session_offsets, self.session_offsets[1:], strict=False)


def find_arrivals(clicks: RowArray) -> BoolArray:
    """Return whether each of `clicks` is the first of its visit, or retracts that."""
    is_arrival: BoolArray = clicks["is_first_view"] & (clicks["page"] == clicks["entry"])
    return is_arrival


def coalesce_batches(batches: Iterable[Sessions]) -> Iterator[Sessions]:
    """Yield the sessions of `batches` in nonempty batches of about `LARGE_BATCH_BYTES` or more."""
    pending, byte_count = [], 0
    for batch in filter(None, batches):
        pending.append(batch)
        if (byte_count := byte_count + len(batch.view_data)) >= LARGE_BATCH_BYTES:
            yield Sessions.join(pending)
            pending, byte_count = [], 0
    if pending:
        yield Sessions.join(pending)


def split_at_offsets[Sliced: (tuple[Any, ...], bytes)](
    items: Sliced, offsets: Int64Array
) -> list[Sliced]:
    """Return the slices of `items` between consecutive `offsets`."""
    return [items[start:end] for start, end in pairwise(offsets.tolist())]


def concatenate_ranges(starts: Int64Array, lengths: IntegerArray) -> Int64Array:
    """Return the concatenation of `range(starts[i], starts[i] + lengths[i])` for every `i`."""
    sizes = lengths.astype(np.int64)
    indices: Int64Array = (starts + sizes - np.add.accumulate(sizes)).repeat(sizes)
    indices += np.arange(len(indices))
    return indices


def format_broken_links(links: Iterable[BrokenLink]) -> str:
    """Encode `links` as the string that a session's `broken_links` column refers to."""
    return "\n".join(f"{link.page} {link.target} {link.status}" for link in links)


def _parse_broken_link(line: str) -> BrokenLink:
    page, target, status = line.split(" ")
    return BrokenLink(page, target, int(status))


def get_navigation_codes(views: RowArray) -> Int64Array:
    """Return the index in `NAVIGATION_TYPES` of each of `views`."""
    return np.where(views["is_soft"], NAVIGATION_TYPES.index("soft"), views["is_inferred"])


def split_lines(text: str) -> tuple[str, ...]:
    """Split `text` at newlines. The empty string has no lines."""
    return tuple(text.split("\n")) if text else ()


def _join_session_requests(batches: Sequence[Sessions], merger: DictionaryMerger) -> bytes:
    """Return the `request_data` of the concatenation of `batches`."""
    tables = [batch.request_data for batch in batches]
    if not any(tables):
        return b""
    data = bytearray(merger.concatenate_rows(tables, SESSION_REQUEST_DTYPE))
    first_indices = np.cumsum([0, *map(len, batches[:-1])], dtype=np.int32)
    requests = np.frombuffer(data, SESSION_REQUEST_DTYPE)
    requests["session_index"] += first_indices.repeat([len(batch.requests) for batch in batches])
    return bytes(data)


def _encode_request(
    request: SessionRequest, session_index: int, codes: StringTable[str]
) -> tuple[int, ...]:
    """Return `request` as a row of `SESSION_REQUEST_DTYPE`."""
    paths = codes[request.path], codes[request.route], codes[request.linked_from or ""]
    return request.event_time, session_index, *paths, request.status, request.method, request.kind


def _encode_segment(segment: Segment, codes: StringTable[str]) -> Iterable[int]:
    return map(codes.__getitem__, structs.astuple(segment))


def _encode_view(view: View, codes: StringTable[str]) -> tuple[int, ...]:
    """Return `view` as a row of `VIEW_DTYPE`."""
    return (
        view.event_time,
        codes[view.page],
        codes[view.linked_from or ""],
        codes["\n".join(view.files)],
        codes[view.route],
        view.load_time_s,
        view.is_inferred,
        view.is_external_return,
        view.is_soft,
    )
