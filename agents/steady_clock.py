"""A wall clock that ignores a step of the system clock until it has lasted."""

import time
from collections.abc import Callable

from schemas.times import HOUR, MINUTE

MAX_STEP_S = 10 * MINUTE
STEP_CONFIRMATION_S = HOUR


class SteadyClock:
    """Follows `wall_clock`, or `monotonic_clock` for `STEP_CONFIRMATION_S` after a large step.

    A server on the same machine logs the wrong time too, and only this clock can show it.
    """

    def __init__(
        self,
        wall_clock: Callable[[], float] = time.time,
        monotonic_clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._wall_clock, self._monotonic_clock = wall_clock, monotonic_clock
        self._agreed_times = wall_clock(), monotonic_clock()

    def __call__(self) -> float:
        wall_time, monotonic_time = self._wall_clock(), self._monotonic_clock()
        elapsed_s = monotonic_time - self._agreed_times[1]
        steady_time = self._agreed_times[0] + elapsed_s
        if abs(wall_time - steady_time) > MAX_STEP_S and elapsed_s < STEP_CONFIRMATION_S:
            return steady_time
        self._agreed_times = wall_time, monotonic_time
        return wall_time
