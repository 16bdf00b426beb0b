"""Builds sessions from closed visits."""

import numpy as np

from schemas.arrays import BoolArray, Int32Array, Int64Array, RowArray
from schemas.batches import SESSION_DTYPE, VIEW_DTYPE, Sessions, format_broken_links
from schemas.segments import DIMENSIONS, view_segments
from schemas.sessions import BrokenLink
from schemas.settings.pipeline import Settings
from schemas.site_profile import SiteProfile
from schemas.strings import StringTable
from stream.sessions.dtypes import (
    BROKEN_LINK_EVENT,
    CACHED_VIEW_EVENT,
    EXTERNAL,
    NONE,
    REQUEST_EVENT,
    VISITOR_MASK,
    is_shared_address,
)
from stream.sessions.frames import FileRequest, FrameSet, find_framed_files, load_view
from stream.sessions.identification import identify_sessions
from stream.sessions.path_completion import (
    CURSOR_DTYPE,
    DISPLAY_DTYPE,
    NOT_FOUND,
    NavigationState,
    build_page_views,
)
from stream.sessions.segments import ENTRY
from stream.sessions.session_requests import collect_session_requests

_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_IS_CLIENT_DIMENSION = np.array([dimension.is_client for dimension in DIMENSIONS.values()])


class SessionBuilder:
    """Splits closed visits into sessions and completes their paths, under one site profile."""

    def __init__(
        self, settings: Settings, profile: SiteProfile, config: RowArray, strings: StringTable[str]
    ) -> None:
        self._settings, self._config, self._strings = settings, config, strings
        self._max_views_per_request = profile.navigation.max_backtrack_depth + 2
        """Also the most entries that one request can push onto the back stack."""
        links = [
            (strings[page], strings[target])
            for page, targets in profile.navigation.popular_links.items()
            for target in ("", *targets)
        ]
        self._popular_links = np.array(links, np.int64).reshape(-1, 2)
        self._framed_files = strings.encode_strings(find_framed_files(settings.site_map))

    def build_sessions(self, visits: RowArray, events: RowArray) -> Sessions:
        """Return the sessions of `visits`, which each have a page request.

        `events` holds their events, visit by visit and oldest first.
        """
        request_indices = (events["event_type"] == REQUEST_EVENT).nonzero()[0]
        settings = self._settings
        session_ids, session_counts = identify_sessions(
            visits, events.take(request_indices), settings.sessions, settings.timeout_s
        )
        requests = request_indices[session_ids.argsort(kind="stable")]
        sizes = np.bincount(session_ids)
        starts, owners = sizes.cumsum() - sizes, visits.repeat(session_counts)
        first, is_shared = events.take(requests[starts]), is_shared_address(owners)
        rows = np.zeros(len(sizes), SESSION_DTYPE)
        # Sessions from a shared address cannot be linked, so each gets its own visitor hash.
        salt = first["sequence_number"].astype(np.uint64) * _HASH_MULTIPLIER * is_shared
        rows["visitor"] = (owners["key"].astype(np.uint64) + salt) & np.uint64(VISITOR_MASK)
        rows["sequence_number"], rows["closed_at"] = first["sequence_number"], owners["deadline"]
        rows["visit_id"] = owners["visit_id"]
        view_segments(rows)[:] = _select_segments(owners, first, session_counts, is_shared)
        is_sole_session = (session_counts == 1).repeat(session_counts) & ~is_shared
        views, rows["view_count"] = self._build_views(
            events, requests, sizes, is_sole_session.astype(np.int64)
        )
        broken_links = self._assign_broken_links(visits, events, request_indices, session_ids)
        for session, links in broken_links.items():
            rows["broken_links"][session] = self._strings[format_broken_links(links)]
        session_requests = collect_session_requests(visits, events, request_indices, session_ids)
        return Sessions.from_tables(self._strings.strings, rows, views, session_requests)

    def _build_views(
        self, events: RowArray, requests: Int64Array, sizes: Int64Array, is_sole_session: Int64Array
    ) -> tuple[RowArray, Int64Array]:
        """Return the views of all sessions, and the number of views of each.

        `requests` holds indices into `events`, session by session, and `sizes` their number for
        each session.
        """
        displays = np.zeros(len(events), DISPLAY_DTYPE)
        capacity = self._max_views_per_request * len(events)
        displays["page"], displays["request_count"] = events["page"], 1
        if len(self._framed_files):
            is_unframed = ~np.isin(events["page"], self._framed_files)
            displays["request_count"] = is_unframed | (events["event_type"] == CACHED_VIEW_EVENT)
        stack, history = np.empty((2, capacity), np.int64)
        navigation = NavigationState(
            events, displays, np.empty(0, np.int64), stack, history, np.empty(capacity, VIEW_DTYPE)
        )
        cursor_array, view_counts = np.zeros(1, CURSOR_DTYPE), np.empty(len(sizes), np.int64)
        arguments = (
            requests,
            sizes,
            is_sole_session,
            self._config,
            self._popular_links,
            cursor_array,
            view_counts,
        )
        frames, cursor = _FrameResolver(self._settings, self._strings), cursor_array[0]
        while (pending_index := build_page_views(navigation, *arguments)) != NOT_FOUND:
            session_requests = requests[cursor["request"] :][: sizes[cursor["session"]]]
            navigation = frames.resolve_request(
                navigation, session_requests, pending_index, int(cursor["depth"])
            )
        return navigation.views[: cursor["view_count"]], view_counts

    def _assign_broken_links(
        self,
        visits: RowArray,
        events: RowArray,
        request_indices: Int64Array,
        session_ids: Int64Array,
    ) -> dict[int, list[BrokenLink]]:
        """Return broken links by session id.

        A link is assigned to each session of its visit that requested the page containing it.
        """
        links_by_session: dict[int, list[BrokenLink]] = {}
        if not len(broken := (events["event_type"] == BROKEN_LINK_EVENT).nonzero()[0]):
            return links_by_session
        owners = visits["event_count"].cumsum().searchsorted(broken, "right")
        ends, dictionary = visits["request_count"].cumsum()[owners], self._strings.strings
        spans = zip((ends - visits["request_count"][owners]).tolist(), ends.tolist(), strict=True)
        pages = events["page"][request_indices]
        links = events[["referrer", "page", "status"]][broken].tolist()
        for (start, end), (page, target, status) in zip(spans, links, strict=True):
            for session in set(session_ids[start:end][pages[start:end] == page].tolist()):
                links_by_session.setdefault(session, []).append(
                    BrokenLink(dictionary[page], dictionary[target], status)
                )
        return links_by_session


def _select_segments(
    owners: RowArray, first_requests: RowArray, session_counts: Int64Array, is_shared: BoolArray
) -> Int32Array:
    """Return the segment of each session, given its visit in `owners` and its first request.

    A visit's first session has the segment that the visit's clicks were counted under. Other
    sessions, and all at a shared address, take the arrival dimensions of their first request.
    """
    is_first_session = np.zeros(len(owners), np.bool_)
    is_first_session[session_counts.cumsum() - session_counts] = True
    visit_segments = owners["segment"]
    uses_visit_segment = is_first_session & ~is_shared & (visit_segments[:, ENTRY] != NONE)
    segments: Int32Array = first_requests["segment"].copy()
    segments[:, ENTRY] = first_requests["page"]
    np.copyto(segments, visit_segments, where=uses_visit_segment[:, None] | _IS_CLIENT_DIMENSION)
    return segments


class _FrameResolver:
    """Resolves requests for framed files in Python, on behalf of the path completion kernel."""

    def __init__(self, settings: Settings, strings: StringTable[str]) -> None:
        self._site_map, self._strings = settings.site_map, strings
        self._first_event_index, self._referrer_count = NOT_FOUND, 0
        self._requests: list[FileRequest] = []
        self._frame_sets: dict[int, FrameSet] = {}

    def resolve_request(
        self, navigation: NavigationState, requests: Int64Array, index: int, depth: int
    ) -> NavigationState:
        """Fill in the display row of `requests[index]`, and return the updated `navigation`.

        `requests` holds the event indices of one session, and `depth` is the size of its back
        stack.
        """
        strings, dictionary = self._strings, self._strings.strings
        if requests[0] != self._first_event_index:
            self._first_event_index, self._referrer_count, self._frame_sets = requests[0], 0, {}
            columns = navigation.events[["event_time", "page", "referrer"]]
            self._requests = [
                FileRequest(
                    event_time,
                    dictionary[page],
                    None if referrer == EXTERNAL else dictionary[referrer],
                )
                for event_time, page, referrer in columns[requests].tolist()
            ]
        current = self._frame_sets.get(navigation.stack[depth - 1]) if depth else None
        frame_set, request_count = load_view(self._site_map, current, self._requests, index)
        self._frame_sets[requests[index]] = frame_set
        start = self._referrer_count
        end = self._referrer_count = start + len(frame_set.referrers)
        if end > len(navigation.referrers):
            navigation = navigation._replace(referrers=np.resize(navigation.referrers, 2 * end))
        navigation.referrers[start:end] = strings.encode_strings(frame_set.referrers)
        codes = strings[frame_set.page], strings["\n".join(frame_set.files)]
        navigation.displays[requests[index]] = *codes, start, end, max(request_count, 1)
        return navigation
