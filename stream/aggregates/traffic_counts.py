"""The stage that keeps the cumulative counts of requests and sessions that metrics export.

The counts never decrease, so a request stays counted if its visit later proves to be a robot's.
Routes are admitted in order of slide and name. A full table keeps its busier half at midnight UTC.
"""

from collections.abc import Iterator, Mapping
from functools import partial
from itertools import groupby
from operator import add
from typing import NamedTuple

import numpy as np
from msgspec import Struct, structs

from schemas.arrays import Int64Array, RowArray
from schemas.batches import Slides
from schemas.hits import HttpMethod
from schemas.requests import RequestKind, format_action
from schemas.times import DAY
from stream.core.stage import Stage
from stream.core.state import Table

STATUS_CLASSES = ("2xx", "3xx", "4xx", "5xx")
DURATION_BOUNDS_MS = (25, 100, 250, 500, 1000, 2500, 5000, 10_000)
"""The inclusive upper bounds of the histogram's buckets, which has one more for longer times."""
MAX_ROUTES = 1000
MIN_NETWORKS = 3
"""A route may be named once this many networks have requested it."""


class RequestCounts(Struct, frozen=True, array_like=True, forbid_unknown_fields=True):
    by_status: tuple[int, ...] = (0,) * len(STATUS_CLASSES)
    by_duration: tuple[int, ...] = (0,) * (len(DURATION_BOUNDS_MS) + 1)
    duration_sum_ms: int = 0
    recent_count: int = 0
    """The number of requests, halved on each new day."""
    networks: frozenset[int] = frozenset()
    """The `MIN_NETWORKS` smallest hashes."""

    def add_counts(self, other: RequestCounts) -> RequestCounts:
        return RequestCounts(
            tuple(map(add, self.by_status, other.by_status)),
            tuple(map(add, self.by_duration, other.by_duration)),
            self.duration_sum_ms + other.duration_sum_ms,
            self.recent_count + other.recent_count,
            frozenset(sorted(self.networks | other.networks)[:MIN_NETWORKS]),
        )


class TrafficCounts(NamedTuple):
    requests: RequestCounts
    requests_by_route: Mapping[str, RequestCounts]
    """Keyed by route, after its method unless that is GET."""
    sessions_by_channel: Mapping[str, int]


class TrafficCounter(Stage):
    """Counts people's page requests, actions and API calls, and their sessions by channel."""

    def __init__(self) -> None:
        super().__init__()
        self._total = self.declare_value("total", RequestCounts())
        self._routes: Table[str, RequestCounts] = self.declare_table("routes", RequestCounts)
        self._channels: Table[str, int] = self.declare_table("channels", int)
        self._day = self.declare_value("day", 0)

    def copy_counts(self) -> TrafficCounts:
        """Return the counts without their `networks`, and only of the routes that may be named."""
        remove_networks = partial(structs.replace, networks=frozenset())
        routes = {
            route: remove_networks(counts)
            for route, counts in self._routes.items()
            if len(counts.networks) >= MIN_NETWORKS
        }
        return TrafficCounts(remove_networks(self._total.value), routes, dict(self._channels))

    def process(self, slides: Slides, watermark: int) -> None:
        codes, session_counts = np.unique(slides.sessions.rows["channel"], return_counts=True)
        for code, count in zip(codes.tolist(), session_counts.tolist(), strict=True):
            self._channels.increment(slides.sessions.dictionary[code], count)
        for day, group in groupby(range(len(slides)), lambda i: slides.start_times[i] // DAY):
            if day != self._day.value:
                self._start_day(day)
            indices = list(group)
            for route, counts in _count_requests(slides, indices[0], indices[-1] + 1):
                self._total.set(self._total.value.add_counts(counts))
                if route in self._routes:
                    self._routes.put(route, self._routes[route].add_counts(counts))
                elif len(self._routes) < MAX_ROUTES:
                    self._routes.put(route, counts)

    def _start_day(self, day: int) -> None:
        self._day.set(day)
        if len(routes := self._routes) >= MAX_ROUTES:
            ranked = sorted(routes, key=lambda route: (-routes[route].recent_count, route))
            for route in ranked[MAX_ROUTES // 2 :]:
                routes.remove(route)
        for route, counts in routes.items():
            if counts.recent_count:
                routes.put(route, structs.replace(counts, recent_count=counts.recent_count // 2))


def _count_requests(slides: Slides, start: int, end: int) -> Iterator[tuple[str, RequestCounts]]:
    """Yield the counts of each route in slides `start` up to `end`, by first slide and name."""
    if not (offsets := slides.request_offsets[start : end + 1]):
        return
    rows = slides.requests.rows[offsets[0] : offsets[-1]]
    is_counted = (rows["retracted_at"] == 0) & (rows["kind"] != RequestKind.SCRIPT)
    indices = np.flatnonzero(is_counted & (rows["has_referrer"] | rows["has_loaded_assets"]))
    rows = rows.take(indices)
    keys = rows["route"].astype(np.int64) << 8 | rows["method"]
    keys, first_indices, groups = np.unique(keys, return_index=True, return_inverse=True)
    first_slides = np.searchsorted(offsets, offsets[0] + indices[first_indices], "right").tolist()
    names = []
    for key in keys.tolist():
        route, method = slides.requests.dictionary[key >> 8], key & 0xFF
        names.append(format_action(HttpMethod(method).name, route) if method else route)
    counts = _summarize_groups(rows, groups, len(keys))
    for index in sorted(range(len(keys)), key=lambda i: (first_slides[i], names[i])):
        yield names[index], counts[index]


def _summarize_groups(rows: RowArray, groups: Int64Array, group_count: int) -> list[RequestCounts]:
    """Return the counts of each group, given the group index of each of `rows`."""
    by_status = np.zeros((group_count, len(STATUS_CLASSES)), np.int64)
    np.add.at(by_status, (groups, (rows["status"] // 100).clip(2, 5) - 2), 1)
    is_timed = rows["response_time_ms"] >= 0
    timed_groups, times_ms = groups[is_timed], rows["response_time_ms"][is_timed]
    by_duration = np.zeros((group_count, len(DURATION_BOUNDS_MS) + 1), np.int64)
    np.add.at(by_duration, (timed_groups, np.searchsorted(DURATION_BOUNDS_MS, times_ms)), 1)
    sums_ms = np.bincount(timed_groups, times_ms, group_count).astype(np.int64)
    networks, ranks = np.unique(rows["network_hash"], return_inverse=True)
    pairs = np.unique(groups << 32 | ranks)
    bounds = pairs.searchsorted(np.arange(group_count + 1) << 32).tolist()
    hashes = networks[pairs & 0xFFFFFFFF]
    return [
        RequestCounts(
            tuple(statuses),
            tuple(durations),
            sum_ms,
            sum(statuses),
            frozenset(hashes[start:end][:MIN_NETWORKS].tolist()),
        )
        for statuses, durations, sum_ms, start, end in zip(
            by_status.tolist(),
            by_duration.tolist(),
            sums_ms.tolist(),
            bounds,
            bounds[1:],
            strict=False,
        )
    ]
