"""Decides when to scan for files and which log to read next, for both `watch` and `ship`.

A poll reads each log that has unread lines to its end, always the one that is furthest behind in
event time. Lines appended to a drained log wait for the next poll, because large blocks cost far
less per line.
"""

import time
from collections.abc import Callable
from heapq import heappop, heappush
from typing import NamedTuple

from agents.pacing import MAINTENANCE_DUTY_CYCLE, DutyCycleTimer
from agents.tail.tailer import Tailer
from schemas.settings.pipeline import Settings
from schemas.times import MIN_WATERMARK
lazy from agents.tail.event_time_probe import EventTimeProbe

SCAN_INTERVAL_S = 0.5
HEAD_SAMPLE_BYTES = 32 << 10
TAIL_SAMPLE_BYTES = 4 << 10


class UnreadLog(NamedTuple):
    """A log in the queue of the current poll."""

    start_time: int
    """An estimate of the event time of its first unread line, or `MIN_WATERMARK`."""
    key: int
    source: str
    arrival_time: float
    """When its unread lines were found or, for those that preceded this run, written."""


class TailBlock(NamedTuple):
    """Consecutive complete lines of one log."""

    log: UnreadLog
    path: str
    lines: bytes
    modified_time: float


class TailScheduler:
    """Merges the logs of `tailer` by event time, and paces its scans."""

    def __init__(
        self, tailer: Tailer, settings: Settings, clock: Callable[[], float] = time.time
    ) -> None:
        self._tailer, self._settings, self._clock = tailer, settings, clock
        self._scan_timer = DutyCycleTimer(clock, MAINTENANCE_DUTY_CYCLE, SCAN_INTERVAL_S)
        self._probe: EventTimeProbe | None = None
        self._heaps: dict[str, list[UnreadLog]] = {}
        """The queue, as one heap for each source."""
        self._queued_keys: set[int] = set()
        self._event_times: dict[int, int] = {}
        """The last estimate for each open log."""
        self._drained_times: dict[int, float] = {}
        """When the current poll read each log to its end."""
        self.has_queued = False

    def is_scan_due(self) -> bool:
        return self._tailer.needs_scan or self._scan_timer.is_due()

    def scan_files(self) -> list[int]:
        """Detect new, moved and rotated files. Return the keys of the logs that were evicted."""
        with self._scan_timer.measure_run():
            evicted_keys = self._tailer.scan_files(self._clock())
        self._drained_times.clear()
        self._event_times = {
            key: time for key, time in self._event_times.items() if key in self._tailer.followers
        }
        return evicted_keys

    def list_backlogs(self) -> list[UnreadLog]:
        """Queue the logs that have unread lines, and return the first of each source."""
        now, tailer = self._clock(), self._tailer
        unread = {
            key: (follower.source, follower.modified_time)
            for key, follower in tailer.followers.items()
            # A long backlog in one log must not starve the others.
            if not 0 <= now - self._drained_times.get(key, -1) < SCAN_INTERVAL_S
            and key not in self._queued_keys
            and follower.has_unread_data()
        }
        for key in tailer.newly_waiting_keys:
            if (file := tailer.waiting_files.get(key)) and key not in self._queued_keys:
                unread[key] = file.role.source, file.signature.modified_time
        tailer.newly_waiting_keys.clear()
        is_ordered = len(unread) + len(self._queued_keys) > 1
        for key, (source, modified_time) in unread.items():
            start_time = self._event_times.get(key, MIN_WATERMARK)
            if is_ordered and key not in self._event_times:
                head = tailer.read_head(key, HEAD_SAMPLE_BYTES)
                start_time = self._find_start_time(source, head[: head.rfind(b"\n") + 1])
            arrival_time = now if self.has_queued else min(modified_time, now)
            self._push_log(UnreadLog(start_time, key, source, arrival_time))
        self.has_queued = True
        return self.get_backlogs()

    def get_backlogs(self) -> list[UnreadLog]:
        """Return the first queued log of each source."""
        return [heap[0] for heap in self._heaps.values()]

    def read_block(self, size: int) -> TailBlock | None:
        """Read up to `size` bytes of the first queued log. Return `None` if the poll has ended."""
        if not self._heaps:
            self._drained_times.clear()
            return None
        log = heappop(self._heaps[min(self.get_backlogs()).source])
        if not self._heaps[log.source]:
            del self._heaps[log.source]
        self._queued_keys.remove(log.key)
        if not (follower := self._tailer.open_log(log.key)):
            return TailBlock(log, "", b"", 0)
        lines = self._tailer.read(log.key, size)
        if log.key in self._tailer.followers:
            self._event_times[log.key] = log.start_time
            if follower.is_caught_up:
                self._drained_times[log.key] = self._clock()
            else:
                self._push_log(log._replace(start_time=self._estimate_position(log, lines)))
        path = follower.path.encode(errors="replace").decode()
        return TailBlock(log, path, lines, follower.modified_time)

    def _push_log(self, log: UnreadLog) -> None:
        heappush(self._heaps.setdefault(log.source, []), log)
        self._queued_keys.add(log.key)

    def _estimate_position(self, log: UnreadLog, lines: bytes) -> int:
        """Return the event time at the end of `lines`, if any other log competes with `log`."""
        sample = lines[lines.rfind(b"\n", 0, -TAIL_SAMPLE_BYTES) + 1 :] if self._heaps else b""
        return (sample and self._find_start_time(log.source, sample)) or log.start_time

    def _find_start_time(self, source: str, lines: bytes) -> int:
        self._probe = self._probe or EventTimeProbe(self._settings)
        return self._probe.find_start_time(source, lines)
