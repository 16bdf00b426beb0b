"""Computes the watermark from the progress of each followed source.

A source with unread lines always holds the watermark back. A source that is caught up holds it back
until its next delivery is overdue. When all sources are idle, their last lines leave the reorder
buffer after the lateness bound, but event time advances further only once none is awaited and they
have been idle for longer than the session timeout. Logs that are delivered in bursts therefore give
the same sessions as logs that are written continuously.
"""

from collections.abc import Sequence
from typing import NamedTuple

from schemas.settings.pipeline import Settings
from schemas.times import DAY, MAX_WATERMARK, MIN_WATERMARK


class SourceProgress(NamedTuple):
    """How far one source has been read."""

    confirmed_event_time: int
    """The latest event time that the source is confirmed to have reached."""
    has_backlog: bool
    is_active: bool
    """Whether more lines are expected, and the buffer has capacity to wait for them."""


def list_blocking_times(sources: Sequence[SourceProgress]) -> list[int]:
    """Return the event times of those `sources` that hold the watermark back."""
    return [
        source.confirmed_event_time
        for source in sources
        if source.has_backlog or (source.is_active and source.confirmed_event_time)
    ]


def compute_watermark(
    sources: Sequence[SourceProgress],
    idle_s: float,
    settings: Settings,
    wall_time: int = MAX_WATERMARK,
) -> int:
    """Return the watermark of `sources`.

    `idle_s` is the wall-clock time since any source produced a parseable line. While one source
    follows `wall_time`, another whose clock is ahead cannot take the watermark past it.
    """
    times = [source.confirmed_event_time for source in sources]
    if not (latest_time := max(times, default=MIN_WATERMARK)):
        return MIN_WATERMARK
    blocking_times = list_blocking_times(sources)
    reached_time = min(blocking_times, default=latest_time)
    if idle_s < settings.lateness_s or any(source.has_backlog for source in sources):
        watermark = max(reached_time - settings.lateness_s, MIN_WATERMARK)
    elif blocking_times or idle_s <= settings.timeout_s + settings.lateness_s:
        watermark = reached_time + 1
    else:
        watermark = reached_time + max(int(idle_s) - settings.lateness_s, 1)
    if any(wall_time - DAY < time <= wall_time + settings.lateness_s for time in times):
        return min(watermark, wall_time)
    return watermark
