"""The sessionizer stage: turns ordered hits into clicks and closed sessions.

A visit closes once the timeout has passed since its last page. Only then is it split
into sessions and completed, so the open state is little more than its page requests. A visit
depends only on hits with its own device and browser, so hits may be partitioned by those.
"""

from collections.abc import Callable, Sequence
from typing import cast

import numpy as np
from msgspec import Struct

from schemas.arrays import Int64Array, RowArray
from schemas.batches import CLICK_DTYPE, Activity, Clicks, Sessions
from schemas.hits import Hits
from schemas.requests import REQUEST_DTYPE, RequestKind, Requests
from schemas.segments import (
    DIMENSION_INDICES,
    ROUTING_DIMENSIONS,
    format_routing_key,
    group_segment_columns,
)
from schemas.settings.pipeline import Settings
from schemas.site_profile import SiteProfile
from schemas.stats import LineStats, SessionizerStats
from schemas.string_columns import compact_tables
from schemas.visit_reports import VISIT_REPORT_DTYPE, VisitReports
from stream.core.stage import Stage
from stream.core.state import Table
from stream.profiling.forwarding import accept_forwarded_clients
from stream.sessions.dtypes import API, NONE, PAGE, REQUEST_TYPE_COUNT
from stream.sessions.hit_classifier import HitClassifier
from stream.sessions.kernel_config import build_kernel_config
from stream.sessions.session_builder import SessionBuilder
from stream.sessions.visit_store import SerializedVisit, VisitStore
from stream.sessions.visit_updates import (
    EXTRA_EVENTS_PER_ACTION,
    EXTRA_EVENTS_PER_REFERRER,
    MAX_CLICKS_PER_HIT,
    MAX_EVENTS_PER_HIT,
    MAX_REPORTS_PER_HIT,
    MAX_VISITS_PER_HIT,
    report_closed_visits,
    update_visits,
)

CHUNK_HITS = 25_000
"""The number of hits for which capacity is reserved at a time."""
_CLICK_BUFFER_DTYPE = group_segment_columns(CLICK_DTYPE)
_REQUEST_BUFFER_DTYPE = group_segment_columns(REQUEST_DTYPE)


class SessionizerTotals(Struct, forbid_unknown_fields=True):
    """The scalar state of a `Sessionizer`. `SessionizerStats` describes the fields."""

    has_seen_ids: bool = False
    proxied_request_count: int = 0
    """As stored by format version 1. The audience filter counts the later ones."""


class Sessionizer(Stage):
    """Tracks one site's open visits, and emits their clicks and, on closing, their sessions."""

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self._settings = settings
        self._profiles: Table[int, SiteProfile] = self.declare_table("profiles", SiteProfile)
        self._visits = cast(VisitStore, self.declare_table("visits", SerializedVisit, VisitStore))
        self._outcome_corrections: Table[int, int] = self.declare_table("outcome_corrections", int)
        self._robot_line_counts: Table[str, int] = self.declare_table("robot_line_counts", int)
        """As stored by format version 1. The audience filter counts the later ones."""
        self._totals = self.declare_value("totals", SessionizerTotals())
        self._pending_clicks: list[bytes] = []
        self._pending_requests: list[bytes] = []
        self._pending_reports: list[bytes] = []
        self._pending_sessions: list[Sessions] = []
        self._apply_profile(SiteProfile())

    def get_stats(self) -> SessionizerStats:
        robots = {
            f"posing as a browser: {reason}": lines
            for reason, lines in self._robot_line_counts.items()
        }
        lines = LineStats(dict(self._outcome_corrections), robots)
        return SessionizerStats(
            self.profile,
            lines,
            self.has_seen_ids,
            len(self._visits),
            self._totals.value.proxied_request_count,
        )

    @property
    def has_seen_ids(self) -> bool:
        return self._totals.value.has_seen_ids

    def after_restore(self) -> None:
        if self._profiles:
            self._apply_profile(self._profiles[min(self._profiles)])

    def process(self, hits: Hits, profiles: Sequence[SiteProfile], watermark: int) -> Activity:
        """Apply the ordered `hits` and the `profiles` before `watermark`; close expired visits."""
        for profile in profiles:
            self._profiles.put(profile.effective_time, profile)
        for effective_time in sorted(self._profiles):
            if effective_time <= watermark and self._profiles[effective_time] is not self.profile:
                count = hits.count_before(effective_time)
                self._process_hits(hits[:count])
                self._close_expired_visits(effective_time - 1)
                self._apply_profile(self._profiles[effective_time])
                hits = hits[count:]
        self._process_hits(hits)
        self._close_expired_visits(watermark)
        return self._take_output()

    def export_visits(
        self, get_partition: Callable[[str], int], local_partition: int
    ) -> dict[int, list[SerializedVisit]]:
        """Remove the open visits that belong to other partitions, and return them by partition.

        `get_partition` is called with each visit's `format_routing_key`.
        """
        store = self._visits
        slots = store.find_slots()
        slots = slots[store.state.visits["key"][slots].argsort()]
        segments = store.state.visits["segment"][slots]
        columns = [
            store.strings.decode_strings(segments[:, DIMENSION_INDICES[name]])
            for name in ROUTING_DIMENSIONS
        ]
        keys = map(format_routing_key, zip(*columns, strict=True))
        partitions = np.fromiter(map(get_partition, keys), np.int64, len(slots))
        return {
            partition: store.serialize_visits(*store.remove_visits(slots[partitions == partition]))
            for partition in set(partitions.tolist()) - {local_partition}
        }

    def import_visits(self, visits: Sequence[SerializedVisit]) -> None:
        """Open `visits`, which another sessionizer's `export_visits` returned."""
        self._visits.add_visits(visits)

    def _apply_profile(self, profile: SiteProfile) -> None:
        """Make `profile` the current one, and drop those that it supersedes."""
        for effective_time in list(self._profiles):
            if effective_time < profile.effective_time:
                self._profiles.remove(effective_time)
        self.profile, self._config = profile, build_kernel_config(self._settings, profile)
        self._classifier = HitClassifier(profile, self._visits.strings)
        self._builder = SessionBuilder(self._settings, profile, self._config, self._visits.strings)

    def _process_hits(self, hits: Hits) -> None:
        if not len(hits):
            return
        hits = accept_forwarded_clients(hits, self.profile.forwarding_proxies)
        if not self.has_seen_ids and hits.rows["identity_hash"].any():
            self._totals.edit().has_seen_ids = True
        type_corrections = np.zeros(REQUEST_TYPE_COUNT, np.int64)
        hit_infos, events = self._classifier.classify_hits(hits, type_corrections)
        self._add_outcome_corrections(type_corrections)
        for start in range(0, len(hits), CHUNK_HITS):
            chunk, size = slice(start, start + CHUNK_HITS), min(CHUNK_HITS, len(hits) - start)
            action_count = int(
                np.count_nonzero(events["request_kind"][chunk] == RequestKind.ACTION)
            )
            event_count = MAX_EVENTS_PER_HIT * size + EXTRA_EVENTS_PER_ACTION * action_count
            named_count = int(np.count_nonzero(events["referrer"][chunk] > NONE))
            event_count += EXTRA_EVENTS_PER_REFERRER * named_count
            state = self._visits.reserve(MAX_VISITS_PER_HIT * size, event_count)
            buffers = _allocate_buffers(
                MAX_CLICKS_PER_HIT * size + action_count, MAX_REPORTS_PER_HIT * size
            )
            update_visits(state, hit_infos[chunk], events[chunk], self._config, *buffers)
            self._collect_output(*buffers)

    def _add_outcome_corrections(self, line_counts: Int64Array) -> None:
        for outcome, lines in enumerate(line_counts.tolist()):
            if lines:
                self._outcome_corrections.increment(outcome, lines)

    def _collect_output(self, clicks: RowArray, requests: RowArray, reports: RowArray) -> None:
        """Move the rows that a kernel wrote to its three buffers to the pending output."""
        if count := self._visits.counters["click_count"]:
            self._pending_clicks.append(clicks[:count].tobytes())
            self._visits.counters["click_count"] = 0
        if count := self._visits.counters["request_count"]:
            self._pending_requests.append(requests[:count].tobytes())
            self._visits.counters["request_count"] = 0
        if count := self._visits.counters["report_count"]:
            self._pending_reports.append(reports[:count].tobytes())
            self._visits.counters["report_count"] = 0
        if count := int(self._visits.counters["unseen_page_count"]):
            self._outcome_corrections.increment(PAGE, -count)
            self._outcome_corrections.increment(API, count)
            self._visits.counters["unseen_page_count"] = 0

    def _close_expired_visits(self, watermark: int) -> None:
        for slots in self._visits.iter_expired_slots(watermark):
            state = self._visits.state
            buffers = _allocate_buffers(state.visits["event_count"][slots].sum(), len(slots))
            report_closed_visits(state, slots, *buffers)
            self._collect_output(*buffers)
            visits, events = self._visits.remove_visits(slots)
            if not (has_pages := visits["request_count"] > 0).all():
                events = events.compress(has_pages.repeat(visits["event_count"]))
                visits = visits.compress(has_pages)
            if len(visits):
                self._pending_sessions.append(self._builder.build_sessions(visits, events))

    def _take_output(self) -> Activity:
        """Return and clear the pending output, then release unused memory."""
        activity = Activity(Sessions.join(self._pending_sessions))
        if self._pending_clicks:
            rows = np.frombuffer(b"".join(self._pending_clicks), CLICK_DTYPE)
            activity.clicks = Clicks(*compact_tables(self._visits.strings.strings, rows))
        if self._pending_requests:
            rows = np.frombuffer(b"".join(self._pending_requests), REQUEST_DTYPE)
            activity.requests = Requests(*compact_tables(self._visits.strings.strings, rows))
        activity.reports, self._pending_reports = VisitReports(b"".join(self._pending_reports)), []
        self._pending_sessions, self._pending_clicks, self._pending_requests = [], [], []
        self._visits.shrink_arrays()
        if self._visits.compact_strings():
            self._apply_profile(self.profile)
        return activity


def _allocate_buffers(row_count: int, report_count: int) -> tuple[RowArray, RowArray, RowArray]:
    """Return buffers for `row_count` clicks, as many requests, and `report_count` reports."""
    return (
        np.empty(row_count, _CLICK_BUFFER_DTYPE),
        np.empty(row_count, _REQUEST_BUFFER_DTYPE),
        np.empty(report_count, VISIT_REPORT_DTYPE),
    )
