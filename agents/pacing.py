"""The polling intervals of the long-running commands, and a timer for their periodic work."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

POLL_INTERVAL_S = 0.2
"""How long to sleep when no log has unread data."""
DELIVERY_INTERVAL_S = 0.5
"""How long to sleep between attempts to deliver the pending alerts."""
MAINTENANCE_DUTY_CYCLE = 0.1
"""The maximum fraction of the time that one periodic task, such as a file scan, may take."""


class DutyCycleTimer:
    """Schedules a periodic task so that it takes at most the fraction `duty_cycle` of the time.

    The pause after each run is clamped to between `min_pause_s` and `max_pause_s`.
    """

    def __init__(
        self,
        clock: Callable[[], float],
        duty_cycle: float,
        min_pause_s: float = 0,
        max_pause_s: float = math.inf,
    ) -> None:
        self._clock, self._duty_cycle = clock, duty_cycle
        self._min_pause_s, self._max_pause_s = min_pause_s, max_pause_s
        self.last_run_time = clock()
        """When the last run ended, or when the timer was created."""
        self._next_run_time = -math.inf

    def is_due(self) -> bool:
        """Return whether the pause has passed, or the clock was set back to before the last run."""
        return not self.last_run_time <= self._clock() < self._next_run_time

    def make_due(self) -> None:
        self._next_run_time = -math.inf

    @contextmanager
    def measure_run(self) -> Iterator[None]:
        """Time one run of the task, and schedule the next, even if this one raises."""
        start_time = self._clock()
        try:
            yield
        finally:
            self.last_run_time = self._clock()
            pause_s = (self.last_run_time - start_time) * (1 / self._duty_cycle - 1)
            pause_s = min(max(pause_s, self._min_pause_s), self._max_pause_s)
            self._next_run_time = self.last_run_time + pause_s
