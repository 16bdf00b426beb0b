"""Tracks how far each source has delivered, and how long the watermark must wait for it."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from msgspec import Struct, field

from schemas.arrays import Int64Array
from schemas.settings.pipeline import Settings
from schemas.times import HOUR, WEEK
from stream.core.stage import Stage
from stream.core.state import Table
from stream.core.watermark import SourceProgress
from stream.parsing import clock
from stream.parsing.live.disorder import DisorderHistogram
from stream.parsing.live.rhythm import DeliveryRhythm
from stream.parsing.source import LogSource

MAX_SOURCES = 2000
MAX_IDLE_S = WEEK
TIMEOUT_FACTOR = 1.25
"""A delivery is overdue after this multiple of its source's interval."""
MAX_DELIVERY_DELAY_S = HOUR


class LogBlock(NamedTuple):
    """Consecutive complete lines of one log, and when they arrived."""

    log_key: str
    path: str
    source: str
    lines: bytes
    has_backlog: bool
    """Whether the source has more unread lines."""
    arrival_time: int
    """When the lines were found, on any clock that the driver also measures idle time with."""
    modified_time: int
    producer_id: str = ""
    """The shipper that sent the block, if any."""

    @property
    def source_key(self) -> str:
        return make_source_key(self.producer_id, self.source)


def make_source_key(producer_id: str, source: str) -> str:
    return f"{producer_id} {source}"


class SourceState(Struct, array_like=True, forbid_unknown_fields=True):
    name: str
    producer_id: str
    clock_state: list[int] = field(default_factory=lambda: [0] * clock.STATE_SIZE)
    """The clock of the log that is furthest ahead. Each new log starts with a copy."""
    leading_log_key: str = ""
    settled_time: int = 0
    """The source's event time when it last had no backlog, from which delays are measured."""
    rhythm: DeliveryRhythm = field(default_factory=DeliveryRhythm)
    disorder: DisorderHistogram = field(default_factory=DisorderHistogram)
    error_message: str = ""
    """Why the log that was read last cannot be parsed."""
    corrected_time: int = 0
    """The wall-clock time at which a future timestamp was last corrected."""
    lead_s: int = 0
    """How far the source's event time was ahead of the wall clock at its last block."""

    @property
    def event_time(self) -> int:
        """The clock's time, unless that has little support and the last line contradicts it."""
        state = self.clock_state
        is_doubtful = state[clock.BEHIND_RUN] and state[clock.SUPPORT] < clock.HIGH_SUPPORT
        return state[clock.LAST if is_doubtful else clock.NOW]


class SourceTracker:
    """The state of every live source, in a table of `stage`."""

    def __init__(self, stage: Stage, settings: Settings) -> None:
        self._settings = settings
        self.states: Table[str, SourceState] = stage.declare_table("live_sources", SourceState)

    def edit_source(self, producer_id: str, name: str) -> SourceState:
        """Return the state of a source for mutation, creating it if necessary."""
        key = make_source_key(producer_id, name)
        return self.states.put(key, self.states.get(key) or SourceState(name, producer_id))

    def record_block(
        self, block: LogBlock, log: LogSource, page_times: Int64Array, now: int
    ) -> None:
        """Learn from `block`, which `log` has parsed. `now` is on the clock of arrival times."""
        state, lateness_s = (
            self.edit_source(block.producer_id, block.source),
            self._settings.lateness_s,
        )
        rhythm, previous_time = state.rhythm, state.clock_state[clock.NOW]
        if rhythm.last_arrival_time is not None:
            rhythm.last_arrival_time = min(rhythm.last_arrival_time, now)
        if log.confirmed_time > previous_time:
            state.leading_log_key = block.log_key
        if log.confirmed_time >= previous_time or block.log_key == state.leading_log_key:
            state.clock_state = list(log.clock)
        # A slow download is logged long after its timestamp, even in a prompt log.
        start = int(page_times.min()) if len(page_times) else log.block_start_time
        start = max(start, previous_time)
        rhythm.add_arrival(block.arrival_time, start, state.event_time, lateness_s)
        state.disorder.add_delays(state.settled_time - page_times, state.event_time, lateness_s)
        if not block.has_backlog:
            state.settled_time = state.event_time

    def iter_progress(
        self, now: int, is_producer_active: Callable[[str], bool]
    ) -> Iterator[SourceProgress]:
        """Yield the progress of each source. One is active until its next delivery is overdue."""
        lateness_s = self._settings.lateness_s
        latest_time = max((state.event_time for state in self.states.values()), default=0)
        for _, state in sorted(self.states.items()):
            if state.rhythm.last_arrival_time is None:
                continue
            disorder_s = state.disorder.disorder_s
            interval_s = state.rhythm.estimate_interval_s(self._settings)
            wait_s = max(int(TIMEOUT_FACTOR * interval_s), disorder_s)
            if latest_time - state.event_time > 2 * wait_s + MAX_DELIVERY_DELAY_S:
                wait_s = 0  # The source ended long before the others, and was only copied lately.
            idle_s = abs(now - state.rhythm.last_arrival_time)
            if idle_s < lateness_s + wait_s and is_producer_active(state.producer_id):
                yield SourceProgress(max(state.event_time - disorder_s, 0), False, True)
                yield SourceProgress(state.event_time, False, False)
            else:
                end_time = max(state.event_time, state.clock_state[clock.PENDING])
                yield SourceProgress(end_time, False, False)

    def evict_sources(self) -> list[str]:
        """Remove the sources that are `MAX_IDLE_S` behind the latest arrival, or beyond
        `MAX_SOURCES`, and return their keys.
        """
        by_arrival = sorted(
            (state.rhythm.last_arrival_time or 0, key) for key, state in self.states.items()
        )
        excess_count = len(by_arrival) - MAX_SOURCES
        evicted_keys = [
            key
            for index, (arrival_time, key) in enumerate(by_arrival)
            if index < excess_count or 0 < arrival_time < by_arrival[-1][0] - MAX_IDLE_S
        ]
        for key in evicted_keys:
            self.states.remove(key)
        return evicted_keys
