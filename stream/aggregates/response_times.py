"""The stage that keeps a histogram of response times for each day and route.

It counts people's successful page requests, actions and API calls. A day admits routes in order of
slide and name until it has `MAX_ROUTES_PER_DAY`, and counts the others under `OTHER_ROUTES`.
"""

from collections import Counter
from collections.abc import Callable, Iterator

import numpy as np
from msgspec import Struct, field

from schemas.arrays import Int64Array, RowArray
from schemas.batches import Slides
from schemas.hits import HttpMethod
from schemas.requests import MIN_ERROR_STATUS, RequestKind, format_action
from schemas.times import DAY
from stream.aggregates.usage import MIN_VISITORS
from stream.core.stage import Stage
from stream.core.state import Table

BUCKETS_PER_DOUBLING = 4
"""Bucket `i` holds the times that are nearest to `2 ** (i / BUCKETS_PER_DOUBLING)` ms."""
MAX_DAYS, MAX_ROUTES_PER_DAY = 62, 400
OTHER_ROUTES = ""


class ResponseTimeHistogram(Struct, array_like=True, forbid_unknown_fields=True):
    counts: dict[int, int] = field(default_factory=dict)
    """Request counts by bucket."""
    visitors: list[int] = field(default_factory=list)
    """The `MIN_VISITORS` smallest visitor hashes, which show whether the route may be named."""


class ResponseTimeAggregator(Stage):
    """Keeps the histograms of the latest `MAX_DAYS` days that have timed requests."""

    def __init__(self) -> None:
        super().__init__()
        self._histograms: Table[str, ResponseTimeHistogram] = self.declare_table(
            "histograms", ResponseTimeHistogram
        )
        """Keyed by the start of the day, a space and the route."""
        self.after_restore()

    def after_restore(self) -> None:
        self._route_counts = Counter(day for day, _, _ in self.iter_histograms())

    def iter_histograms(self) -> Iterator[tuple[int, str, ResponseTimeHistogram]]:
        """Yield the start of each day, a route with its method unless GET, and its histogram."""
        for key, histogram in self._histograms.items():
            day, _, route = key.partition(" ")
            yield int(day), route, histogram

    def remove_pages(self, is_excluded: Callable[[str], bool]) -> None:
        for key in [key for key in self._histograms if is_excluded(key.rpartition(" ")[2])]:
            self._histograms.remove(key)
        self.after_restore()

    def process(self, slides: Slides, watermark: int) -> None:
        rows = slides.requests.rows
        if not len(indices := np.flatnonzero(rows["response_time_ms"] >= 0)):
            return
        is_counted = (rows["status"] < MIN_ERROR_STATUS) & (rows["kind"] != RequestKind.SCRIPT)
        indices = indices[is_counted[indices]]
        rows = rows.take(indices)
        keys = (
            rows["event_time"] // DAY << 40 | rows["route"].astype(np.int64) << 8 | rows["method"]
        )
        keys, first_indices, groups = np.unique(keys, return_index=True, return_inverse=True)
        slide_indices = np.searchsorted(slides.request_offsets, indices[first_indices], "right")
        arrivals = []
        for group, (key, slide) in enumerate(
            zip(keys.tolist(), slide_indices.tolist(), strict=True)
        ):
            route, method = slides.requests.dictionary[key >> 8 & 0xFFFFFFFF], key & 0xFF
            name = format_action(HttpMethod(method).name, route) if method else route
            arrivals.append((slide, (key >> 40) * DAY, name, group))
        histograms = {group: self._admit(day, name) for _, day, name, group in sorted(arrivals)}
        _add_requests(histograms, groups, rows)
        self._evict_days()

    def _admit(self, day: int, route: str) -> ResponseTimeHistogram:
        """Return the histogram that counts `route` on `day`, and mark it dirty."""
        if (
            f"{day} {route}" not in self._histograms
            and self._route_counts[day] >= MAX_ROUTES_PER_DAY
        ):
            route = OTHER_ROUTES
        key = f"{day} {route}"
        self._route_counts[day] += key not in self._histograms
        return self._histograms.put(key, self._histograms.get(key) or ResponseTimeHistogram())

    def _evict_days(self) -> None:
        for day in sorted(self._route_counts)[:-MAX_DAYS]:
            del self._route_counts[day]
            for key in [key for key in self._histograms if key.startswith(f"{day} ")]:
                self._histograms.remove(key)


def _add_requests(
    histograms: dict[int, ResponseTimeHistogram], groups: Int64Array, rows: RowArray
) -> None:
    """Add each of `rows` to the histogram of its element of `groups`. A retraction subtracts."""
    times_ms = np.maximum(rows["response_time_ms"], 1)
    buckets = np.round(BUCKETS_PER_DOUBLING * np.log2(times_ms)).astype(np.int64)
    keys, inverse = np.unique(groups << 8 | buckets, return_inverse=True)
    sums = np.bincount(inverse, np.where(rows["retracted_at"], -1, 1)).astype(np.int64)
    for key, count in zip(keys.tolist(), sums.tolist(), strict=True):
        counts = histograms[key >> 8].counts
        counts[key & 0xFF] = counts.get(key & 0xFF, 0) + count
    visitors, ranks = np.unique(rows["visitor"], return_inverse=True)
    pairs = np.unique(groups << 32 | ranks)
    is_smallest = np.arange(len(pairs)) - pairs.searchsorted(pairs >> 32 << 32) < MIN_VISITORS
    for pair in pairs[is_smallest].tolist():
        histogram = histograms[pair >> 32]
        visitor = visitors.item(pair & 0xFFFFFFFF)
        histogram.visitors = sorted({*histogram.visitors, visitor})[:MIN_VISITORS]
