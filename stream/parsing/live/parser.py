"""The parser stage with the state of live input, which `watch` and Kafka's parse tasks share."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from msgspec import structs

from schemas.hits import Hits, LineOutcome
from schemas.input_status import (
    InputStatus,
    NoticeKind,
    SourceStatus,
    TailStatus,
    merge_input_statuses,
)
from schemas.settings.pipeline import Settings
from schemas.times import MAX_WATERMARK
from stream.core.cipher import Cipher
from stream.core.state import Table
from stream.core.watermark import SourceProgress, compute_watermark, list_blocking_times
from stream.parsing import clock
from stream.parsing.duplicate_logs import ROBOT_SITE_KEY
from stream.parsing.live.duplicate_sources import SourceDeduplicator
from stream.parsing.live.notices import build_duplicate_notice, iter_source_notices
from stream.parsing.live.sources import (
    MAX_SOURCES,
    LogBlock,
    SourceState,
    SourceTracker,
    make_source_key,
)
from stream.parsing.parser import LogParser, WallClock
from stream.parsing.source import LogSource

_NO_TIMES = np.empty(0, np.int64)


class Backlog(NamedTuple):
    """A log with unread lines. `start_time` is their earliest event time if no block was read."""

    log_key: str
    start_time: int


class LiveParser(LogParser):
    """Parses blocks as they arrive, and reports how far the watermark may advance."""

    def __init__(self, settings: Settings, secret: bytes) -> None:
        super().__init__(settings, secret)
        self.tracker = SourceTracker(self, settings)
        self.deduplicator = SourceDeduplicator(self, Cipher(secret))
        self._tail_statuses: Table[str, TailStatus] = self.declare_table("tails", TailStatus)
        self._corrected_count = self.declare_value("corrected_line_count", 0)

    def process_block(
        self, block: LogBlock, now: int, wall_time: int
    ) -> tuple[dict[str, Hits], int]:
        """Parse `block`. Return by site the hits that need not wait for `release_hits`, and the
        number of lines that could be parsed.

        `now` is the current time on the clock of `block.arrival_time`.
        """
        state = self.register_source(block.producer_id, block.source)
        log = self.sources.get(block.log_key) or LogSource(clock=list(state.clock_state))
        self.sources.put(block.log_key, log)
        corrected_count, log.block_start_time = log.corrected_count, clock.NO_TIME
        previous_count = log.line_count - log.unparsed_count
        should_hold = self.deduplicator.may_duplicate(block.source_key, self.tracker.states)
        robot_hits: list[Hits] | None = [] if should_hold else None
        wall_clock = WallClock(wall_time, block.modified_time)
        hits = self.process(block.log_key, block.path, block.lines, robot_hits, wall_clock)
        state.error_message = log.error_message
        if log.block_start_time:
            pages = [
                part.rows[part.rows["kind"] == int(LineOutcome.PAGE)] for part in hits.values()
            ]
            page_times = np.concatenate([_NO_TIMES, *(rows["event_time"] for rows in pages)])
            self.tracker.record_block(block, log, page_times, now)
            self._record_clock_error(state, log.corrected_count - corrected_count, wall_time)
        if not (block.has_backlog and log.block_start_time):
            log.block_start_time = log.confirmed_time
        parsed_count = log.line_count - log.unparsed_count - previous_count
        if not should_hold:
            return hits, parsed_count
        if robot_hits:
            hits[ROBOT_SITE_KEY] = Hits.join(robot_hits)
        for site, part in hits.items():
            self.deduplicator.hold_hits(block.source_key, site, part)
        return {}, parsed_count

    def register_source(self, producer_id: str, name: str) -> SourceState:
        """Return the state of a source for mutation. Register each before any of them is read."""
        if make_source_key(producer_id, name) not in self.tracker.states:
            self.deduplicator.remove_sources(set(self.tracker.evict_sources()))
        return self.tracker.edit_source(producer_id, name)

    def list_progress(
        self,
        backlogs: Iterable[Backlog],
        now: int,
        is_producer_active: Callable[[str], bool] = lambda _: True,
    ) -> list[SourceProgress]:
        """Return the progress of every source, and of the logs with `backlogs`."""
        progress = list(self.tracker.iter_progress(now, is_producer_active)) or [
            SourceProgress(self.confirmed_event_time, False, False)
        ]
        for log_key, start_time in backlogs:
            # The rest of an unsorted log can be as early as its last block.
            if log := self.sources.get(log_key):
                start_time = min(log.block_start_time, log.confirmed_time)
            progress.append(SourceProgress(start_time, True, False))
        return progress

    def release_hits(self, progress: Sequence[SourceProgress], idle_s: float) -> dict[str, Hits]:
        """Return by site the held hits that a watermark over `progress` can pass.

        `idle_s` is as in `compute_watermark`. Without `progress`, all hits are returned.
        """
        if not (blocking_times := list_blocking_times(progress)):
            return self.deduplicator.release_hits(MAX_WATERMARK, MAX_WATERMARK)
        watermark = compute_watermark(progress, idle_s, self._settings)
        return self.deduplicator.release_hits(watermark, min(blocking_times))

    def set_tail_status(self, producer_id: str, status: TailStatus) -> bool:
        """Store the `status` of a tailer, and return whether it has changed."""
        if self._tail_statuses.get(producer_id, TailStatus()) == status:
            return False
        self._tail_statuses.put(producer_id, status)
        if len(self._tail_statuses) > MAX_SOURCES:
            known_ids = {state.producer_id for state in self.tracker.states.values()}
            for unused_id in sorted(self._tail_statuses.keys() - known_ids):
                self._tail_statuses.remove(unused_id)
        return True

    def get_input_status(
        self, is_producer_active: Callable[[str], bool] = lambda _: True
    ) -> InputStatus:
        """Return the status of the input. Of an inactive producer, only the gaps are included."""
        sources = {
            key: self._get_source_status(state)
            for key, state in self.tracker.states.items()
            if is_producer_active(state.producer_id)
        }
        notices = [
            notice
            for key, status in sources.items()
            for notice in iter_source_notices(self.tracker.states[key], status)
        ]
        notices += [
            build_duplicate_notice(sources[kept].name, sources[duplicate].name)
            for kept, duplicate in self.deduplicator.iter_duplicate_pairs()
            if kept in sources and duplicate in sources
        ]
        statuses = [
            InputStatus(
                [status for status in sources.values() if status.event_time],
                notices,
                corrected_line_count=self._corrected_count.value,
                duplicate_corrections=self.deduplicator.get_corrections(),
            )
        ]
        for producer_id, tail in self._tail_statuses.items():
            is_active, prefix = is_producer_active(producer_id), tail.host and f"{tail.host}: "
            tail_notices = [
                structs.replace(notice, subject=prefix + notice.subject, text=prefix + notice.text)
                for notice in tail.notices
                if is_active or notice.kind is NoticeKind.GAP
            ]
            backlog_bytes = tail.backlog_bytes if is_active else 0
            statuses.append(InputStatus([], tail_notices, backlog_bytes, tail.gap_count))
        return merge_input_statuses(statuses)

    def _get_source_status(self, state: SourceState) -> SourceStatus:
        host = self._tail_statuses.get(state.producer_id, TailStatus()).host
        interval_s = state.rhythm.estimate_interval_s(self._settings)
        is_measured = state.rhythm.pause_s and interval_s > self._settings.lateness_s
        return SourceStatus(
            f"{host}:{state.name}" if host else state.name,
            state.event_time,
            state.disorder.disorder_s,
            interval_s if is_measured else 0,
        )

    def _record_clock_error(self, state: SourceState, corrected_count: int, wall_time: int) -> None:
        state.lead_s = max(state.event_time, state.clock_state[clock.PENDING]) - wall_time
        if corrected_count:
            self._corrected_count.set(self._corrected_count.value + corrected_count)
            state.corrected_time = wall_time
