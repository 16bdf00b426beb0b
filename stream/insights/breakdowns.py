"""Counts a site's sessions by segment, and by the errors that they met."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from schemas.arrays import Int64Array
from schemas.requests import MIN_ERROR_STATUS, RequestKind
from stream.aggregates.usage import MIN_VISITORS
from stream.insights.session_table import SessionTable

_STATUS_BITS = 16


class ErrorGroup(NamedTuple):
    """The failed requests with one route and status."""

    item: str
    """The route, after its method unless that is GET."""
    status: int
    kind: RequestKind
    sessions: Int64Array
    visitor_count: int
    linking_pages: list[tuple[str, int]]
    """The referring pages or routes with their session counts, in descending order."""


def count_segment_values(table: SessionTable, dimension: str) -> list[tuple[str, int]]:
    """Return the values of `dimension` with their session counts in `table`, largest first."""
    counts = np.bincount(table.sessions.rows[dimension])
    values = [(table.get_name(code), counts.item(code)) for code in np.flatnonzero(counts) if code]
    return sorted(values, key=lambda value: (-value[1], value[0]))


def group_errors(table: SessionTable, max_count: int) -> list[ErrorGroup]:
    """Return the `max_count` errors that the most sessions met, of those with several visitors."""
    requests = table.sessions.requests
    rows = np.flatnonzero(requests["status"] >= MIN_ERROR_STATUS)
    keys = table.request_items[rows] << _STATUS_BITS | requests["status"][rows]
    order = keys.argsort(kind="stable")
    groups = []
    for group_rows in np.split(rows[order], np.flatnonzero(np.diff(keys[order])) + 1):
        if len(group_rows) < MIN_VISITORS:
            continue
        failed = requests[group_rows]
        sessions, first_indices = np.unique(failed["session_index"], return_index=True)
        if (visitor_count := table.count_visitors(sessions)) >= MIN_VISITORS:
            groups.append(
                ErrorGroup(
                    table.get_name(table.request_items[group_rows[0]]),
                    int(failed["status"][0]),
                    RequestKind(failed["kind"][0]),
                    sessions.astype(np.int64),
                    visitor_count,
                    _count_linking_pages(table, failed["linked_from"][first_indices].tolist()),
                )
            )
    return sorted(groups, key=lambda group: (-len(group.sessions), group[:2]))[:max_count]


def _count_linking_pages(table: SessionTable, codes: list[int]) -> list[tuple[str, int]]:
    """Count the pages in `codes`. One that has under half of them is counted as its route."""
    counts: Counter[str] = Counter()
    for code, count in Counter(filter(None, codes)).items():
        page = table.get_name(code)
        counts[page if 2 * count >= len(codes) else table.router.routes[page]] += count
    frequent = (entry for entry in counts.items() if entry[1] >= MIN_VISITORS)
    return sorted(frequent, key=lambda entry: (-entry[1], entry[0]))
