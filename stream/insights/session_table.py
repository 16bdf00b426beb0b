"""A site's sessions in memory, with their views and actions as steps under the current routes."""

from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from schemas.arrays import BoolArray, Int64Array, IntegerArray, RowArray
from schemas.batches import Sessions, coalesce_batches
from schemas.hits import HttpMethod
from schemas.requests import MIN_ERROR_STATUS, RequestKind, format_action
from schemas.strings import StringTable
from stream.routes.router import Router

MAX_SESSIONS = 200_000
"""Beyond this many sessions, a table holds a systematic sample of at least half as many."""


class SessionCollector:
    """Keeps every `stride`-th of the sessions that it is given, doubling `stride` when full."""

    def __init__(self) -> None:
        self.stride, self.session_count = 1, 0
        self._batches: list[Sessions] = []
        """It is replaced and never mutated, so a shallow copy of the collector is independent."""

    def add_batches(self, batches: Iterable[Sessions]) -> None:
        for batch in coalesce_batches(batches):
            indices = np.arange(-self.session_count % self.stride, len(batch), self.stride)
            self._batches = [
                *self._batches,
                batch if self.stride == 1 else batch[indices].compact(),
            ]
            self.session_count += len(batch)
            while self.session_count > MAX_SESSIONS * self.stride:
                sample = Sessions.join(self._batches)
                self._batches = [sample[np.arange(0, len(sample), 2)].compact()]
                self.stride *= 2

    def remove_closed_before(self, close_time: int) -> None:
        """Drop the leading sessions that closed before `close_time`, and merge the batches."""
        sessions = Sessions.join(self._batches)
        is_kept = np.append(sessions.rows["closed_at"] >= close_time, True)
        if dropped_count := int(is_kept.argmax()):
            sessions = sessions[dropped_count:].compact()
            self.session_count = max(self.session_count - dropped_count * self.stride, 0)
        self._batches = [sessions]

    def build_table(self, router: Router) -> SessionTable:
        self._batches = [Sessions.join(self._batches)]
        return SessionTable(self._batches[0], router, self.stride)


def collect_table(batches: Iterable[Sessions], router: Router) -> SessionTable:
    """Return a table of the sessions in `batches`, or of a sample if they are too many."""
    collector = SessionCollector()
    collector.add_batches(batches)
    return collector.build_table(router)


class Steps(NamedTuple):
    """Parallel columns with a row for each step, by session and then by time."""

    session: Int64Array
    item: Int64Array
    """The code of a page, a route or an action in `SessionTable.strings`."""

    def select(self, selection: BoolArray | IntegerArray) -> Steps:
        return Steps(self.session[selection], self.item[selection])

    def keep_first_occurrences(self) -> Steps:
        """Return the first step of each item in each session."""
        keys = self.session * (self.item.max(initial=0) + 1) + self.item
        return self.select(np.sort(np.unique(keys, return_index=True)[1]))


class SessionTable:
    """Derived columns of `sessions`, each of which stands for `stride` sessions."""

    def __init__(self, sessions: Sessions, router: Router, stride: int = 1) -> None:
        self.sessions, self.router, self.stride = sessions, router, stride
        self.strings = StringTable(sessions.dictionary)
        """The dictionary of `sessions`, extended by routes and actions."""

    def __len__(self) -> int:
        return len(self.sessions)

    def get_name(self, code: int | np.integer) -> str:
        return self.strings.strings[code]

    def format_count(self, count: float) -> str:
        """Format a `count` of the table's rows as the count in all sessions."""
        return f"{'about ' * (self.stride > 1)}{round(count * self.stride):,}"

    def map_to_routes(self, codes: IntegerArray) -> Int64Array:
        """Return the code of the current route of each page in `codes`."""
        route_codes = np.arange(len(self.strings))
        used = np.flatnonzero(np.bincount(codes))
        routes = map(self.router.routes.__getitem__, self.strings.decode_strings(used))
        route_codes[used] = self.strings.encode_strings(list(routes))
        return route_codes[codes]

    def get_routes(self, rows: RowArray, path_column: str) -> Int64Array:
        """Return the code of the route of each view or request in `rows`."""
        return self.map_to_routes(rows[path_column])

    @cached_property
    def page_views(self) -> Steps:
        """Every view, with its page."""
        sessions = np.arange(len(self)).repeat(self.sessions.rows["view_count"])
        return Steps(sessions, self.sessions.views["page"].astype(np.int64))

    @cached_property
    def route_views(self) -> Steps:
        """Every view, with its route."""
        return Steps(self.page_views.session, self.get_routes(self.sessions.views, "page"))

    @cached_property
    def request_items(self) -> Int64Array:
        """For each of `sessions.requests`, the code of its route, with the method unless GET."""
        requests = self.sessions.requests
        items = self.get_routes(requests, "route")
        for method in np.unique(requests["method"]).tolist():
            if method != HttpMethod.GET:
                has_method = requests["method"] == method
                routes, inverse = np.unique(items[has_method], return_inverse=True)
                names = [format_action(HttpMethod(method).name, self.get_name(r)) for r in routes]
                items[has_method] = self.strings.encode_strings(names)[inverse]
        return items

    @cached_property
    def is_successful_action(self) -> BoolArray:
        """Whether each of `sessions.requests` is an action that did not fail."""
        requests = self.sessions.requests
        is_action: BoolArray = np.logical_and(
            requests["kind"] == RequestKind.ACTION, requests["status"] < MIN_ERROR_STATUS
        )
        return is_action

    @cached_property
    def steps(self) -> Steps:
        """The views by route, and the successful actions.

        Within one second an action comes first, because the view is the page that it led to.
        """
        requests, views = self.sessions.requests, self.route_views
        if not (is_step := self.is_successful_action).any():
            return views
        sessions = np.concatenate([requests["session_index"][is_step], views.session])
        times = np.concatenate([requests["event_time"][is_step], self.sessions.views["event_time"]])
        items = np.concatenate([self.request_items[is_step], views.item])
        keys = sessions << 32 | (times - self.sessions.start_times[sessions]).clip(0)
        return Steps(sessions, items).select(keys.argsort(kind="stable"))

    @cached_property
    def is_bounce(self) -> BoolArray:
        """Whether each session views only one page, and takes no action."""
        views, requests = self.page_views, self.sessions.requests
        first_pages = views.item[self.sessions.view_offsets[:-1]]
        is_bounce = np.ones(len(self), np.bool_)
        is_bounce[views.session[views.item != first_pages[views.session]]] = False
        is_bounce[requests["session_index"][requests["kind"] == RequestKind.ACTION]] = False
        return is_bounce

    def count_visitors(self, session_indices: IntegerArray) -> int:
        return len(np.unique(self.sessions.rows["visitor"][session_indices]))
