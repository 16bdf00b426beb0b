"""Counts of arrivals by series and quarter of an hour, and the seasonal rates that they predict.

A *series* is all visits (""), or those of one channel or source, such as ``source=google.com``.
"""

from collections.abc import Mapping
from heapq import nlargest
from typing import NamedTuple

import numpy as np

from schemas.times import DAY, MINUTE, WEEK
from stream.core.stage import Stage
from stream.core.state import Table

TOTAL = ""
BUCKET_S = 15 * MINUTE
BUCKETS_PER_DAY = DAY // BUCKET_S
RETENTION_BUCKETS = 2 * WEEK // BUCKET_S + 8
MAX_BUCKET_SERIES = 16
MIN_DAYS = 2
_DAYS = (1, 2, 3, 4, 5, 6, 7, 14)
_WINDOW_OFFSETS = (-2, -1, 1, 2)
"""A window before and after a time of day. The lower rate holds across a sudden daily change."""


class SeasonalRate(NamedTuple):
    """The usual arrivals per second at one time."""

    low: float
    high: float
    has_weekday: bool
    """Whether the history has this weekday."""


class TrafficHistory:
    """A bucket that the log does not cover is absent."""

    def __init__(self, stage: Stage) -> None:
        self._buckets: Table[int, dict[str, int]] = stage.declare_table("arrivals", dict[str, int])

    def add_arrivals(self, event_time: int, counts: Mapping[str, int]) -> None:
        """Add `counts` by series to the bucket of `event_time`, and create it if necessary."""
        buckets, key = self._buckets, event_time // BUCKET_S
        if key not in buckets:
            for expired in range(key - RETENTION_BUCKETS, min(buckets, default=key) - 1, -1):
                if expired in buckets:
                    buckets.remove(expired)
        totals = buckets.get(key, {})
        for series, count in counts.items():
            totals[series] = totals.get(series, 0) + count
        if len(totals) > MAX_BUCKET_SERIES:
            largest = nlargest(MAX_BUCKET_SERIES, sorted(totals), totals.__getitem__)
            totals = {series: totals[series] for series in largest}
        buckets.put(key, totals)

    def retract_arrival(self, event_time: int, series: str) -> None:
        if (totals := self._buckets.get(event_time // BUCKET_S)) and totals.get(series):
            totals[series] -= 1
            self._buckets.mark_dirty(event_time // BUCKET_S)

    def discard_bucket(self, event_time: int) -> None:
        """Remove the bucket of `event_time`, which a gap in the log has truncated."""
        if event_time // BUCKET_S in self._buckets:
            self._buckets.remove(event_time // BUCKET_S)

    def get_count(self, series: str, event_time: int) -> int | None:
        totals = self._buckets.get(event_time // BUCKET_S)
        return None if totals is None else totals.get(series, 0)

    def sum_last_day(self, event_time: int) -> dict[str, int]:
        """Return the arrivals of each series in the day before the bucket of `event_time`."""
        sums: dict[str, int] = {}
        for key in range(event_time // BUCKET_S - BUCKETS_PER_DAY, event_time // BUCKET_S):
            for series, count in self._buckets.get(key, {}).items():
                sums[series] = sums.get(series, 0) + count
        return sums

    def estimate_rates(self, names: list[str], event_time: int) -> dict[str, SeasonalRate]:
        """Return the rate of each series in `names`, or nothing without `MIN_DAYS` of history.

        It is the median over the last week, or that of the same weekday if more extreme.
        """
        key, get = event_time // BUCKET_S, self._buckets.get
        days, counts = [], []
        for day in _DAYS:
            center = key - day * BUCKETS_PER_DAY
            buckets = [get(center + offset) for offset in _WINDOW_OFFSETS]
            if None not in buckets:
                days.append(day)
                counts += [
                    bucket.get(name, 0)
                    for bucket in buckets
                    if bucket is not None
                    for name in names
                ]
        if len(days) < MIN_DAYS or not names:
            return {}
        rates = np.array(counts).reshape(len(days), 2, 2, -1).sum(2) / (2 * BUCKET_S)
        ordered = np.sort(rates, 0)
        estimates = (ordered[(len(days) - 1) // 2] + ordered[len(days) // 2]) / 2
        if weekly := [index for index, day in enumerate(days) if day % 7 == 0]:
            estimates = np.vstack([estimates, rates[weekly].mean((0, 1))])
        bounds = zip(names, estimates.min(0).tolist(), estimates.max(0).tolist(), strict=True)
        return {name: SeasonalRate(low, high, bool(weekly)) for name, low, high in bounds}
