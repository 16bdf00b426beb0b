"""Columnar clicks and sessions as `EventHistory` stores them, with persistent string codes."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from schemas.arrays import Int64Array, RowArray, UInt32Array
from schemas.batches import Clicks, Sessions, concatenate_ranges
from schemas.row_batch import SEGMENT_COLUMNS
from schemas.segments import DIMENSIONS
from schemas.string_columns import CODE_DTYPE, view_code_columns
from schemas.strings import compact_codes
from stream.alerting.string_table import PersistentStringTable
from stream.mining.records import RECORD_END, EncodedRecords
from stream.sessions.visit_pages import extract_visit_codes

type CodeMap = Callable[[UInt32Array], UInt32Array]
"""Maps page codes to the codes of other names, such as their routes. Code 0 maps to itself."""

CLICK_ROW_DTYPE = np.dtype(
    [
        ("event_time", "<i8"),
        ("visit_id", "<i8"),  # 0 if unknown
        ("page", CODE_DTYPE),
        ("linked_from", CODE_DTYPE),
        ("route", CODE_DTYPE),
        ("linked_from_route", CODE_DTYPE),
        *SEGMENT_COLUMNS,
        ("sign", "i1"),  # -1 for a retraction, otherwise 1
        ("is_first_view", "?"),
        # Whether the click is its visit's first:
        ("is_first_route_view", "?"),  # view of `route`
        ("is_first_route_link", "?"),  # link from `linked_from_route` to `route`
        ("is_first_page_link", "?"),  # link from `linked_from` to `route`
    ]
)
_COPIED_CLICK_COLUMNS = ("event_time", "visit_id", "page", "linked_from", "is_first_view")
SESSION_SUMMARY_DTYPE = np.dtype([("event_time", "<i8"), *SEGMENT_COLUMNS])
"""The event time is approximately that of the session's last view."""


class ClickRows(Struct, array_like=True, dict=True, forbid_unknown_fields=True):
    """Packed `CLICK_ROW_DTYPE` rows."""

    data: bytes = b""

    @classmethod
    def from_clicks(cls, clicks: Clicks, strings: PersistentStringTable) -> Self:
        """Convert `clicks`. Their routes are unset until `assign_routes`."""
        data = bytearray(len(clicks) * CLICK_ROW_DTYPE.itemsize)
        rows, columns = np.frombuffer(data, CLICK_ROW_DTYPE), [*_COPIED_CLICK_COLUMNS, *DIMENSIONS]
        rows[columns] = clicks.rows[columns]
        rows["sign"] = np.where(clicks.rows["retracted_at"], -1, 1)
        strings.recode_columns(clicks.dictionary, [view_code_columns(data, CLICK_ROW_DTYPE)])
        return cls(bytes(data))

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        return cls(b"".join([part.data for part in parts]))

    @property
    def rows(self) -> RowArray:
        return np.frombuffer(self.data, CLICK_ROW_DTYPE)

    @property
    def routes(self) -> UInt32Array:
        """The route of each click."""
        routes: UInt32Array = self.rows["route"]
        return routes

    def __len__(self) -> int:
        return len(self.data) // CLICK_ROW_DTYPE.itemsize

    def slice_rows(self, start: int, end: int) -> Self:
        row_size = CLICK_ROW_DTYPE.itemsize
        return type(self)(self.data[start * row_size : end * row_size])

    def take(self, indices: Int64Array) -> Self:
        return type(self)(self.rows.take(indices).tobytes())

    def get_code_columns(self) -> list[NDArray[Any]]:
        return [view_code_columns(self.data, CLICK_ROW_DTYPE)]

    def assign_routes(self, map_routes: CodeMap, map_pages: CodeMap | None = None) -> Self:
        """Return a copy with new routes, after renaming the pages by `map_pages` if it is given.

        A click whose page is renamed to code 0 is no longer counted.
        """
        data = bytearray(self.data)
        rows = np.frombuffer(data, CLICK_ROW_DTYPE)
        if map_pages:
            for column in ("page", "linked_from", "entry"):
                rows[column] = map_pages(rows[column])
            rows["is_first_view"] &= rows["page"] != 0
            rows["linked_from"] *= (rows["page"] != 0) & (rows["page"] != rows["linked_from"])
        routes = map_routes(np.stack([rows["page"], rows["linked_from"]]))
        rows["route"], rows["linked_from_route"] = routes
        return type(self)(bytes(data))


class SessionPageSequences(Struct, array_like=True, dict=True, forbid_unknown_fields=True):
    """Sessions, each with its segment, and its logged pages and their routes in order."""

    data: bytes = b""
    page_data: bytes = b""
    route_data: bytes = b""

    @classmethod
    def from_sessions(cls, sessions: Sessions, lag_s: int, strings: PersistentStringTable) -> Self:
        """Convert `sessions`, dating each `lag_s` seconds before it closed.

        Each page is its own route until `assign_routes`.
        """
        data = bytearray(len(sessions) * SESSION_SUMMARY_DTYPE.itemsize)
        rows = np.frombuffer(data, SESSION_SUMMARY_DTYPE)
        rows["event_time"] = sessions.rows["closed_at"] - lag_s
        for dimension in DIMENSIONS:
            rows[dimension] = sessions.rows[dimension]
        tokens, bounds = extract_visit_codes(sessions)
        pages = np.insert(tokens, bounds[1:], 0).astype(CODE_DTYPE)
        strings.recode_columns(
            sessions.dictionary, [pages, view_code_columns(data, SESSION_SUMMARY_DTYPE)]
        )
        return cls(bytes(data), pages.tobytes(), pages.tobytes())

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        return cls(
            b"".join([part.data for part in parts]),
            b"".join([part.page_data for part in parts]),
            b"".join([part.route_data for part in parts]),
        )

    @property
    def rows(self) -> RowArray:
        return np.frombuffer(self.data, SESSION_SUMMARY_DTYPE)

    @property
    def pages(self) -> UInt32Array:
        """The page codes of all sessions, with a 0 after each session."""
        return np.frombuffer(self.page_data, CODE_DTYPE)

    @property
    def routes(self) -> UInt32Array:
        """The route of each element of `pages`."""
        return np.frombuffer(self.route_data, CODE_DTYPE)

    @cached_property
    def bounds(self) -> Int64Array:
        """The start index of each session in `pages`, followed by the end of the last."""
        return np.flatnonzero(np.concatenate([[True], self.pages == 0]))

    def __len__(self) -> int:
        return len(self.data) // SESSION_SUMMARY_DTYPE.itemsize

    def slice_rows(self, start: int, end: int) -> Self:
        row_size, code_size = SESSION_SUMMARY_DTYPE.itemsize, CODE_DTYPE.itemsize
        views = slice(self.bounds.item(start) * code_size, self.bounds.item(end) * code_size)
        rows = self.data[start * row_size : end * row_size]
        return type(self)(rows, self.page_data[views], self.route_data[views])

    def take(self, indices: Int64Array) -> Self:
        starts = self.bounds[indices]
        views = concatenate_ranges(starts, self.bounds[indices + 1] - starts)
        columns = self.rows.take(indices), self.pages.take(views), self.routes.take(views)
        return type(self)(*(column.tobytes() for column in columns))

    def get_code_columns(self) -> list[NDArray[Any]]:
        return [self.pages, self.routes, view_code_columns(self.data, SESSION_SUMMARY_DTYPE)]

    def assign_routes(self, map_routes: CodeMap, map_pages: CodeMap | None = None) -> Self:
        """Return a copy with new routes, after renaming the pages by `map_pages` if it is given.

        A view whose page is renamed to code 0 is removed.
        """
        data, pages = bytearray(self.data), self.pages
        if map_pages:
            rows = np.frombuffer(data, SESSION_SUMMARY_DTYPE)
            rows["entry"], renamed = map_pages(rows["entry"]), map_pages(pages)
            pages = renamed[(renamed != 0) | (pages == 0)]
        return type(self)(bytes(data), pages.tobytes(), map_routes(pages).tobytes())

    def to_records(self, strings: PersistentStringTable) -> EncodedRecords:
        """Return one mining record per session, with its routes in order."""
        routes = self.routes.astype(np.intp)
        used_codes, new_codes = compact_codes(len(strings.dictionary), 0, routes)
        new_codes -= 1  # Code 0, the empty string, terminates a session and is not a route.
        new_codes[0] = RECORD_END
        return EncodedRecords(
            "itemset",
            [strings.dictionary[code] for code in used_codes[1:].tolist()],
            new_codes[routes],
        )
