"""Tracks the producers of one partition of `lines`, and how long each has been idle.

A producer is a shipper, or one file in an input topic. Idle time is the sum of the steps between
broker timestamps, each capped at `MAX_STEP_S`. A broker outage therefore does not count towards a
producer's timeout.
"""

from collections.abc import Iterator

from msgspec import Struct

from schemas.kafka.messages import TICK_INTERVAL_S, LogStatus
from stream.core.stage import Stage
from stream.core.state import Table

MAX_STEP_S = 2 * TICK_INTERVAL_S
MAX_PRODUCERS = 10_000


class ProducerState(Struct, array_like=True, forbid_unknown_fields=True):
    """What a producer last reported, and when, on the scale of `PartitionClock.elapsed_s`."""

    parser_key: str
    log_statuses: list[LogStatus]
    is_relayed: bool
    last_seen_s: int = 0


class PartitionClock(Struct, forbid_unknown_fields=True):
    """The processing time of one partition. Fields that end in `_time` are broker timestamps."""

    last_record_time: int = 0
    elapsed_s: int = 0
    """The sum of the capped steps: the scale of `ProducerState.last_seen_s` and `last_parsed_s`."""
    last_parsed_s: int | None = None
    last_tick_time: int = 0
    last_backfill_time: int = 0
    last_live_time: int = 0
    has_input_topic: bool = False
    """True once an input topic has been relayed to this partition. Such a topic never ends."""


class ProducerLiveness(Stage):
    """The active producers of one partition. A producer expires after an idle timeout."""

    def __init__(self, timeout_s: int) -> None:
        super().__init__()
        self._timeout_s = timeout_s
        self._producers: Table[str, ProducerState] = self.declare_table("producers", ProducerState)
        self._clock = self.declare_value("clock", PartitionClock())

    @property
    def clock(self) -> PartitionClock:
        return self._clock.value

    @property
    def active_count(self) -> int:
        return len(self._producers) + self.clock.has_input_topic

    @property
    def idle_s(self) -> int | None:
        """The seconds since the last parseable line, or None if there has been none."""
        clock = self.clock
        return None if clock.last_parsed_s is None else clock.elapsed_s - clock.last_parsed_s

    def advance_clock(self, timestamp: int) -> None:
        """Advance the clock to the broker `timestamp` of a record."""
        clock = self._clock.edit()
        clock.elapsed_s += min(max(timestamp - clock.last_record_time, 0), MAX_STEP_S)
        clock.last_record_time = timestamp

    def record_parsed_line(self) -> None:
        """Reset `idle_s` to 0."""
        self._clock.edit().last_parsed_s = self.clock.elapsed_s

    def process_tick(self) -> int:
        """Remove the producers that have timed out, and return how many of them were shippers."""
        clock = self._clock.edit()
        clock.last_tick_time = clock.last_record_time
        cutoff = clock.elapsed_s - self._timeout_s
        expired_ids = [
            producer_id
            for producer_id, producer in self._producers.items()
            if producer.last_seen_s < cutoff
        ]
        return sum(
            not self._producers.remove(producer_id).is_relayed for producer_id in expired_ids
        )

    def record_message(
        self,
        producer_id: str,
        producer: ProducerState,
        *,
        is_backfill: bool = False,
        is_final: bool = False,
    ) -> None:
        """Record a message from `producer_id`. If `is_final`, the producer is no longer active."""
        clock = self._clock.edit()
        producer.last_seen_s = clock.elapsed_s
        clock.has_input_topic |= producer.is_relayed
        if is_backfill:
            clock.last_backfill_time = clock.last_record_time
        else:
            clock.last_live_time = clock.last_record_time
        if producer_id in self._producers:
            self._producers.remove(producer_id)
        if not is_final and len(self._producers) < MAX_PRODUCERS:
            self._producers.put(producer_id, producer)

    def is_active(self, producer_id: str) -> bool:
        return producer_id in self._producers

    def iter_backlogs(self, parser_key: str) -> Iterator[tuple[str, LogStatus]]:
        """Yield the producer id and status of each log of `parser_key` that has a backlog."""
        for producer_id, producer in sorted(self._producers.items()):
            if producer.parser_key == parser_key:
                yield from ((producer_id, s) for s in producer.log_statuses if s.has_backlog)
