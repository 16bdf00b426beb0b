"""Estimates the interval at which a source delivers its lines.

A delivery is a sequence of arrivals that are less than `lateness` apart. A pause between two
deliveries counts as an interval only to the extent that the second holds lines from that pause. A
prompt log with little traffic therefore has none.
"""

from msgspec import Struct

from schemas.settings.pipeline import Settings
from schemas.times import DAY

SAMPLE_COUNT = 6
CONTINUOUS_FACTOR = 5
"""A source is continuous once a delivery has lasted for this multiple of `lateness`."""
SINGLE_SAMPLE_FACTOR = 2
"""One delivery may be a backlog, so alone it counts for at most this multiple of `timeout`."""
MAX_INTERVAL_S = DAY


class DeliveryRhythm(Struct, array_like=True, forbid_unknown_fields=True):
    last_arrival_time: int | None = None
    start_arrival_time: int = 0
    start_event_time: int = 0
    """With `start_arrival_time`, where the current delivery began."""
    pause_s: int = 0
    """The pause before the current delivery, or 0 during the first."""
    samples_s: list[int] = []
    """The interval that each recent delivery indicates. The last is that of the current one."""

    def add_arrival(self, arrival_time: int, start: int, end: int, lateness_s: int) -> None:
        """Record lines that took the source from the event time `start` to `end`."""
        previous_time = self.last_arrival_time
        if previous_time is None or arrival_time - previous_time >= lateness_s:
            self.samples_s = [*self.samples_s[1 - SAMPLE_COUNT :], 0] if self.pause_s else [0]
            self.pause_s = 0 if previous_time is None else arrival_time - previous_time
            self.start_arrival_time, self.start_event_time = arrival_time, start
        else:
            arrival_time = max(arrival_time, previous_time)
        self.last_arrival_time = arrival_time
        duration_s = arrival_time - self.start_arrival_time
        if duration_s > CONTINUOUS_FACTOR * lateness_s:
            self.samples_s = [0]
        else:
            # The lines of a quiet site span only a part of the interval, on average a half.
            span_s = max(end - self.start_event_time - duration_s, 0)
            sample_s = min(2 * span_s, self.pause_s) if self.pause_s else span_s
            self.samples_s[-1] = sample_s if sample_s >= lateness_s else 0

    def estimate_interval_s(self, settings: Settings) -> int:
        """Return the longest pause to expect. During the first delivery it is only a bound."""
        *_, second_longest_s, longest_s = sorted([0, 0, *self.samples_s])
        single_sample_s = min(longest_s, SINGLE_SAMPLE_FACTOR * settings.timeout_s)
        return min(max(second_longest_s, single_sample_s), MAX_INTERVAL_S)
