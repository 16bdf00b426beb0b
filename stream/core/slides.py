"""Assigns the activity of a site to slides (tumbling panes of `slide_s` seconds).

A slide is emitted once the watermark has passed its end, with its sessions in an order that does
not depend on how they were partitioned. Slides are emitted in order and never overlap. Activity
that arrives behind the watermark is assigned to the oldest open slide.
"""

from bisect import bisect_left
from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from schemas.arrays import Int64Array
from schemas.batches import Activity, Clicks, Sessions, Slides
from schemas.settings.pipeline import Settings
from schemas.times import MAX_WATERMARK, MIN_WATERMARK
from stream.core.stage import Stage
from stream.core.state import Table


class _PendingActivity(Struct, array_like=True, forbid_unknown_fields=True):
    """Buffered activity. It is immutable, so it is checkpointed only once."""

    earliest_start: int
    """A lower bound on the start of the slides to which this activity belongs."""
    activity: Activity


class _SlideProgress(Struct, forbid_unknown_fields=True):
    open_from: int = MIN_WATERMARK
    """The start of the oldest slide that has not been emitted."""
    last_pending_key: int = 0


class SlideAssigner(Stage):
    """The stage that buffers sessions, clicks and requests, and emits them as complete slides."""

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self._slide_s = settings.slide_s
        self._pending: Table[int, _PendingActivity] = self.declare_table(
            "pending", _PendingActivity
        )
        self._progress = self.declare_value("progress", _SlideProgress())
        self._empty_slides = Slides(self._slide_s, [], Sessions(), [0], Clicks(), [0], 0)
        self._earliest_start = MAX_WATERMARK

    def after_restore(self) -> None:
        self._earliest_start = min(
            (part.earliest_start for part in self._pending.values()), default=MAX_WATERMARK
        )

    def process(self, activity: Activity, watermark: int) -> Slides:
        """Buffer `activity`, and return the slides that end at or before `watermark`."""
        open_from = self._progress.value.open_from
        if activity:
            self._buffer_activity(_PendingActivity(MIN_WATERMARK, activity))
        until = watermark if watermark == MAX_WATERMARK else watermark - watermark % self._slide_s
        if open_from < until < MAX_WATERMARK:
            self._progress.edit().open_from = until
        if max(self._earliest_start, open_from) >= until:
            return self._empty_slides
        ready_keys = [key for key, part in self._pending.items() if part.earliest_start < until]
        activity = Activity.join([self._pending.remove(key).activity for key in ready_keys])
        self.after_restore()
        return self._emit_slides(activity, open_from, until)

    def _buffer_activity(self, part: _PendingActivity) -> None:
        progress = self._progress.edit()
        progress.last_pending_key += 1
        self._pending.put(progress.last_pending_key, part)
        self._earliest_start = min(self._earliest_start, part.earliest_start)

    def _emit_slides(self, activity: Activity, open_from: int, until: int) -> Slides:
        """Return the slides that start before `until`, and buffer the remaining `activity`.

        Activity older than `open_from` is assigned to the slide that starts at `open_from`.
        """
        sessions, clicks, requests = activity.sessions, activity.clicks, activity.requests
        reports = activity.reports.rows
        times = sessions.rows["closed_at"], clicks.emission_times, requests.emission_times
        # Two logs that begin in the same second give their lines equal sequence numbers.
        tie_breakers = sessions.rows["visitor"], sessions.rows["sequence_number"]
        orders = [np.lexsort((*tie_breakers, sessions.start_times, times[0]))]
        orders += [column.argsort(kind="stable") for column in times[1:]]
        columns = "report_number", "visit_id", "sequence_number", "event_time"
        orders.append(np.lexsort([reports[name] for name in columns]))
        starts, earliest_start, bounds = _find_slide_bounds(
            list(map(np.take, (*times, reports["event_time"]), orders)),
            self._slide_s,
            open_from,
            until,
        )
        ready = [order[: offsets[-1]] for order, offsets in zip(orders, bounds, strict=True)]
        if earliest_start < MAX_WATERMARK:
            later = [order[offsets[-1] :] for order, offsets in zip(orders, bounds, strict=True)]
            remaining = Activity(
                sessions[later[0]].compact(),
                clicks[later[1]].compact(),
                requests[later[2]].compact(),
                activity.reports[later[3]],
            )
            self._buffer_activity(_PendingActivity(earliest_start, remaining))
        return Slides(
            self._slide_s,
            starts,
            sessions[ready[0]],
            bounds[0],
            clicks[ready[1]],
            bounds[1],
            bisect_left(starts, self._progress.value.open_from),
            requests[ready[2]],
            bounds[2],
            activity.reports[ready[3]],
            bounds[3],
        )


def _find_slide_bounds(
    time_columns: Sequence[Int64Array], slide_s: int, open_from: int, until: int
) -> tuple[list[int], int, list[list[int]]]:
    """Divide the sorted `time_columns` among the non-empty slides that start before `until`.

    Return the start times of those slides, the start of the next (or `MAX_WATERMARK`), and for each
    column the offset of each slide, followed by that of the remaining activity.
    """
    slide_columns = [np.maximum(times - times % slide_s, open_from) for times in time_columns]
    distinct = [starts[:-1][starts[1:] != starts[:-1]] for starts in slide_columns]
    starts = np.unique(
        np.concatenate([*distinct, *(starts[-1:] for starts in slide_columns), [MAX_WATERMARK]])
    )
    starts = starts[: starts.searchsorted(until) + 1]
    *ready_starts, next_start = starts.tolist()
    return (
        ready_starts,
        next_start,
        [slides.searchsorted(starts).tolist() for slides in slide_columns],
    )
