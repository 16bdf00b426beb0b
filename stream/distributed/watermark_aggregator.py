"""Merges the reports of all parse tasks into one watermark.

The watermark is computed as in the embedded driver, over the logs of every shipper. Three rules are
added, because shippers start, stop and are read independently:

1. The watermark does not advance until every partition has reported.
2. While fewer than `MAX_PENDING_HITS` are buffered, it does not advance while a partition lags the
   others, or within the grace period after the first lines or the last record of a backfill.
3. The input has ended when no shipper is active and the most recent one was a backfill.
"""

from collections import Counter
from typing import NamedTuple

from msgspec import structs

from schemas.input_status import merge_input_statuses
from schemas.kafka.messages import TICK_INTERVAL_S, ParseReport, PipelineStatus
from schemas.settings.pipeline import Settings
from schemas.stats import sum_line_stats
from schemas.times import MIN_WATERMARK
from stream.core.stage import Stage
from stream.core.state import Table
from stream.core.watermark import SourceProgress, compute_watermark

MAX_PENDING_HITS = 2_000_000
MAX_SKEW_S = 5 * TICK_INTERVAL_S
"""A partition lags if its last tick is this much older than that of another."""


class WatermarkTarget(NamedTuple):
    """The watermark to advance to, or None to wait."""

    watermark: int | None
    has_backlog: bool = True
    has_input_ended: bool = False


class WatermarkAggregator(Stage):
    """Stores the latest report of each parse task."""

    def __init__(self, settings: Settings, partition_count: int) -> None:
        super().__init__()
        self._settings, self._partition_count = settings, partition_count
        self._reports: Table[int, ParseReport] = self.declare_table("reports", ParseReport)
        self._first_hit_time = self.declare_value("first_hit_time", 0)
        """The broker timestamp of the first hits since the input last ended, or 0."""

    def add_report(self, report: ParseReport) -> None:
        self._reports.put(report.partition, structs.replace(report, hit_counts={}))
        if report.hit_counts and not self._first_hit_time.value:
            self._first_hit_time.set(max(report.last_backfill_time, report.last_live_time))

    def reset_grace_period(self) -> None:
        """Make the next lines start a new grace period. Call this when the input has ended."""
        self._first_hit_time.set(0)

    @property
    def broker_time(self) -> int:
        """The broker timestamp up to which every partition is read, or 0 until all report."""
        if len(self._reports) < self._partition_count:
            return 0
        return min(report.last_tick_time for report in self._reports.values())

    def compute_target(self, pending_hit_count: int) -> WatermarkTarget:
        """Return the watermark that the reports allow, given `pending_hit_count` buffered hits."""
        reports = list(self._reports.values())
        if len(reports) < self._partition_count:
            return WatermarkTarget(None)
        last_backfill_time = max(report.last_backfill_time for report in reports)
        grace_start_time = max(self._first_hit_time.value, last_backfill_time)
        latest_tick_time = max(report.last_tick_time for report in reports)
        grace_end_time = grace_start_time + self._settings.kafka.grace_s
        should_wait = self.broker_time < max(grace_end_time, latest_tick_time - MAX_SKEW_S)
        if should_wait and pending_hit_count < MAX_PENDING_HITS:
            return WatermarkTarget(None)
        last_live_time = max(report.last_live_time for report in reports)
        backfill_was_last = last_backfill_time >= max(last_live_time, 1)
        has_producers = any(report.active_producer_count for report in reports)
        if backfill_was_last and not should_wait and not has_producers:
            return WatermarkTarget(
                self._get_max_event_time() + 1, has_backlog=False, has_input_ended=True
            )
        source_progress = [
            SourceProgress(*progress) for report in reports for progress in report.source_progress
        ]
        has_backlog = should_wait or any(progress.has_backlog for progress in source_progress)
        idle_s = min((report.idle_s for report in reports if report.idle_s is not None), default=0)
        watermark = compute_watermark(
            source_progress, 0 if should_wait else idle_s, self._settings, latest_tick_time
        )
        return WatermarkTarget(watermark, has_backlog)

    def build_status(
        self, epoch: int, is_caught_up: bool, other_error_counts: list[dict[str, int]]
    ) -> PipelineStatus:
        """Return the status for `epoch`: the totals of the reports, plus `other_error_counts`."""
        reports = [report for _, report in sorted(self._reports.items())]
        error_counts: Counter[str] = Counter()
        for counts in (*other_error_counts, *(report.error_counts for report in reports)):
            error_counts.update(counts)
        line_stats = sum_line_stats(report.line_stats for report in reports)
        line_offsets = [report.next_offset for report in reports]
        return PipelineStatus(
            epoch,
            self.broker_time,
            line_offsets,
            self._get_max_event_time(),
            is_caught_up,
            line_stats,
            dict(error_counts),
            merge_input_statuses([report.input_status for report in reports]),
        )

    def _get_max_event_time(self) -> int:
        reports = self._reports.values()
        return max(
            (progress[0] for report in reports for progress in report.source_progress),
            default=MIN_WATERMARK,
        )
