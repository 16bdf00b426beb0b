"""Keeps timestamps that have no zone continuous across daylight saving changes.

A local time that occurs twice resolves to the occurrence that is nearer to the previous line. If
`timezone` is not set, a log that steps by an hour exactly when a common zone does is taken to be in
local time, and its later timestamps keep the UTC offset that it began with.
"""

from datetime import UTC, datetime, tzinfo
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from schemas.arrays import Int64Array
from schemas.times import DAY, HOUR, MINUTE, parse_zone, to_datetime
from stream.core.state import Table

COMMON_ZONES = (
    "Africa/Cairo",
    "America/New_York",
    "America/Santiago",
    "Asia/Jerusalem",
    "Australia/Sydney",
    "Europe/Berlin",
    "Europe/Helsinki",
    "Europe/London",
    "Pacific/Auckland",
)
"""One zone for each widely used rule of when, in local time, the clocks change."""
MAX_STEP_ERROR_S = 10 * MINUTE
"""The longest gap between two lines that can still show a change of an unknown zone."""


class ZoneTransition(NamedTuple):
    time: int
    """The parsed timestamp at which the clocks change."""
    step_s: int
    """Positive if local time skips ahead, and negative if it repeats."""


class DaylightSavingResolver:
    """`observed_steps` stores the `step_s` of each inferred transition, by its `time`."""

    def __init__(self, zone_name: str, observed_steps: Table[int, int]) -> None:
        self._zone, self._observed_steps = parse_zone(zone_name), observed_steps

    def resolve_times(self, times: Int64Array, previous_time: int) -> Int64Array:
        """Return the event times of consecutive lines whose parsed timestamps are `times`.

        `previous_time` is the event time of the line before them.
        """
        resolved = np.concatenate([[previous_time], times])
        for time, step_s in self._observed_steps.items():
            resolved[1:][times >= time] -= step_s
        start, end = int(times.min()) - 2 * HOUR, int(times.max()) + 2 * HOUR
        for year in range(to_datetime(start).year, to_datetime(end).year + 1):
            for transition in _list_parsed_transitions(self._zone, year):
                if not start <= transition.time <= end:
                    continue
                if self._zone is UTC and transition.time not in self._observed_steps:
                    if not self._shows_transition(resolved, transition):
                        continue
                    self._observed_steps.put(*transition)
                    resolved[1:][times >= transition.time] -= transition.step_s
                if transition.step_s < 0:
                    _resolve_repeated_times(times, resolved, transition)
        return resolved[1:]

    def _shows_transition(self, resolved: Int64Array, transition: ZoneTransition) -> bool:
        """Return whether two consecutive `resolved` times are on either side of `transition`."""
        earlier_steps = (s for time, s in self._observed_steps.items() if time < transition.time)
        time = transition.time - sum(earlier_steps)
        before_s, after_s = time - resolved[:-1], resolved[1:] - time - transition.step_s
        is_across = (before_s > 0) & (after_s >= 0) & (before_s + after_s <= MAX_STEP_ERROR_S)
        return bool(is_across.any())


def _resolve_repeated_times(
    times: Int64Array, resolved: Int64Array, transition: ZoneTransition
) -> None:
    """Move second occurrences forward in `resolved`, whose index 0 is the line before `times`."""
    length_s = -transition.step_s
    is_repeated = (times >= transition.time - length_s) & (times < transition.time)
    for index in np.flatnonzero(is_repeated).tolist():
        if abs(resolved[index + 1] + length_s - resolved[index]) < length_s // 2:
            resolved[index + 1] += length_s


@lru_cache(256)
def _list_parsed_transitions(zone: tzinfo, year: int) -> list[ZoneTransition]:
    """Return the transitions that can occur in `year` in timestamps that were parsed as `zone`."""
    if zone is not UTC:
        changes = _find_offset_changes(zone, year)
        return [ZoneTransition(time, new - old) for time, old, new in changes if new < old]
    return sorted({
        ZoneTransition(time + old, new - old)
        for name in COMMON_ZONES
        for time, old, new in _find_offset_changes(parse_zone(name), year)
    })  # fmt: skip


def _find_offset_changes(zone: tzinfo, year: int) -> list[tuple[int, int, int]]:
    """Return the Unix time, old UTC offset and new UTC offset of each change in `year`."""

    def get_offset_s(time: int) -> int:
        offset = datetime.fromtimestamp(time, zone).utcoffset()
        return int(offset.total_seconds()) if offset else 0

    start, end = (int(datetime(y, 1, 1, tzinfo=UTC).timestamp()) for y in (year, year + 1))
    changes = []
    for day, next_day in pairwise(range(start, end + 1, DAY)):
        if (old := get_offset_s(day)) != (new := get_offset_s(next_day)):
            times = range(day, next_day + 1, 15 * MINUTE)
            changes.append((next(time for time in times if get_offset_s(time) == new), old, new))
    return changes
