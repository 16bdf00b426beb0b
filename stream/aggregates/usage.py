"""The stage that counts page views, entries, transitions, backtracks and broken links.

Counts are exact until a table has `MAX_KEYS` keys. Then its less frequent half is evicted, and
the evicted counts are summed by route.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np
from msgspec import Struct

from schemas.arrays import BoolArray, Int64Array
from schemas.batches import Sessions, Slides, split_at_offsets, split_lines
from schemas.times import MAX_WATERMARK
from stream.core.stage import Stage
from stream.core.state import Table, ValueState
from stream.jit.decorators import jit_no_alloc
from stream.routes.router import Router

MAX_KEYS = 100_000
TRIM_INTERVAL_VIEWS = 100_000
"""The number of views between checks of the table sizes."""
MIN_VISITORS = 3
"""A link learned from referrers needs several visitors (MiDAS 2.2.3): one may have forged it."""


class UsageTotals(Struct, frozen=True, forbid_unknown_fields=True):
    """The counts of all sessions, views and inferred views, and the time range that they cover."""

    sessions: int = 0
    views: int = 0
    inferred: int = 0
    start: int = 0
    end: int = 0


class UsageCount(Struct, frozen=True, array_like=True, gc=False, forbid_unknown_fields=True):
    """A number of occurrences, with a sample of their visitors.

    Counts are immutable, so that a shallow copy of a table is a snapshot.
    """

    count: int = 0
    visitors: tuple[int, ...] = ()
    """The first `MIN_VISITORS` distinct visitors."""

    def has_min_visitors(self) -> bool:
        return len(self.visitors) >= MIN_VISITORS

    def merge(self, other: Self) -> Self:
        """Return the sum of this count and `other`, whose occurrences are the later ones."""
        return type(self)(self.count + other.count, self._merge_visitors(other))

    def _merge_visitors(self, other: Self) -> tuple[int, ...]:
        if len(self.visitors) >= MIN_VISITORS:
            return self.visitors
        return tuple(dict.fromkeys(self.visitors + other.visitors))[:MIN_VISITORS]


class PageUsage(UsageCount, frozen=True):
    """The views of a page, including inferred views."""

    inferred: int = 0
    entries: int = 0
    bounces: int = 0
    """Sessions that viewed no other page."""
    backtracks: int = 0
    """Logged views after which the visitor went back through the cache."""
    exits: int = 0
    """Views that were the last of their session."""
    reloads: int = 0
    """Views that directly followed a view of the same page."""

    def merge(self, other: Self) -> Self:
        return type(self)(
            self.count + other.count,
            self._merge_visitors(other),
            self.inferred + other.inferred,
            self.entries + other.entries,
            self.bounces + other.bounces,
            self.backtracks + other.backtracks,
            self.exits + other.exits,
            self.reloads + other.reloads,
        )


class TransitionUsage(UsageCount, frozen=True):
    """Transitions from one page to another. `visitors` holds only visitors who clicked a link."""

    clicks: int = 0
    unlinked: int = 0
    """Transitions by the back button, or through another site."""

    def merge(self, other: Self) -> Self:
        return type(self)(
            self.count + other.count,
            self._merge_visitors(other),
            self.clicks + other.clicks,
            self.unlinked + other.unlinked,
        )


class UsageTables(NamedTuple):
    """A snapshot of a site's usage. Key parts are joined with spaces, which no page contains."""

    pages: Mapping[str, PageUsage]
    steps: Mapping[str, TransitionUsage]
    """Keyed by source page and target page."""
    broken_links: Mapping[str, UsageCount]
    """Keyed by source page, requested page and status."""
    evicted_pages: Mapping[str, PageUsage] = {}
    """The counts that were evicted from `pages`, keyed by the route that each page had then."""
    evicted_steps: Mapping[str, TransitionUsage] = {}
    """The same for `steps`."""


class UsageAggregator(Stage):
    """Counts the usage of every page, transition and broken link since the start of the input."""

    def __init__(self, get_router: Callable[[int], Router] | None = None) -> None:
        """`get_router` returns the router at an event time. Without it, evicted counts are lost."""
        super().__init__()
        self._get_router = get_router
        self._totals = self.declare_value("totals", UsageTotals())
        self._excluded_globs: ValueState[tuple[str, ...]] = self.declare_value(
            "excluded_globs", (), tuple[str, ...]
        )
        self._pages: Table[str, PageUsage] = self.declare_table("pages", PageUsage)
        self._steps: Table[str, TransitionUsage] = self.declare_table("steps", TransitionUsage)
        self._broken_links: Table[str, UsageCount] = self.declare_table("broken_links", UsageCount)
        self._evicted_pages: Table[str, PageUsage] = self.declare_table("evicted_pages", PageUsage)
        self._evicted_steps: Table[str, TransitionUsage] = self.declare_table(
            "evicted_steps", TransitionUsage
        )

    @property
    def totals(self) -> UsageTotals:
        return self._totals.value

    def copy_tables(self) -> UsageTables:
        """Return the current counts, which later input does not modify."""
        return UsageTables(
            self._pages.copy(),
            self._steps.copy(),
            self._broken_links.copy(),
            self._evicted_pages.copy(),
            self._evicted_steps.copy(),
        )

    def record_exclusions(self, globs: tuple[str, ...]) -> bool:
        """Record the `exclude` setting `globs`. Return whether any of them is new."""
        if (earlier := self._excluded_globs.value) != globs:
            self._excluded_globs.set(globs)
        return not set(globs) <= set(earlier)

    def remove_pages(self, is_excluded: Callable[[str], bool]) -> None:
        """Remove the counts of excluded pages, and of the links from and to them."""
        tables: list[Table[str, Any]] = [self._pages, self._steps, self._broken_links]
        for table in (*tables, self._evicted_pages, self._evicted_steps):
            for key in [key for key in table if any(map(is_excluded, key.split(" ")[:2]))]:
                table.remove(key)

    def process(self, slides: Slides, watermark: int) -> None:
        remaining = slides.sessions
        while remaining:
            views_until_trim = TRIM_INTERVAL_VIEWS - self.totals.views % TRIM_INTERVAL_VIEWS
            split_index = int(remaining.view_offsets.searchsorted(views_until_trim))
            sessions, remaining = remaining[:split_index], remaining[split_index:]
            self._add_sessions(sessions)
            if len(sessions.views) >= views_until_trim:
                last_index = len(slides.sessions) - len(remaining) - 1
                slide_index = bisect_right(slides.session_offsets, last_index) - 1
                self._trim_tables(slides.start_times[slide_index])

    def _trim_tables(self, event_time: int) -> None:
        """Trim each table, and keep the evicted counts that have a template at `event_time`."""
        trim_table(self._broken_links)
        tables: list[tuple[Table[str, Any], Table[str, Any]]] = [
            (self._pages, self._evicted_pages),
            (self._steps, self._evicted_steps),
        ]
        for table, evicted_table in tables:
            if (evicted := trim_table(table)) and self._get_router:
                router = self._get_router(event_time)
                keyed = ((generalize_key(key, router), key, count) for key, count in evicted)
                _merge_counts(evicted_table, ((new, n) for new, key, n in keyed if new != key))
                trim_table(evicted_table)

    def _add_sessions(self, sessions: Sessions) -> None:
        views, previous = _ViewColumns.from_sessions(sessions), self.totals
        totals = UsageTotals(
            sessions=previous.sessions + len(sessions),
            views=previous.views + len(views.page),
            inferred=previous.inferred + int(views.inferred.sum()),
            start=min(previous.start or MAX_WATERMARK, int(sessions.start_times.min())),
            end=max(previous.end, int(sessions.end_times.max())),
        )
        self._totals.set(totals)
        self._add_pages(sessions, views)
        self._add_steps(sessions, views)
        self._add_broken_links(sessions)

    def _add_pages(self, sessions: Sessions, views: _ViewColumns) -> None:
        page, first_indices = views.page, sessions.view_offsets[:-1]
        key_count = len(sessions.dictionary)
        reloaded = views.has_previous & (page == views.previous_page)
        bounced = (
            np.add.reduceat(reloaded, first_indices, dtype=np.int64)
            == sessions.rows["view_count"] - 1
        )
        is_backtrack = views.inferred[1:] & ~views.inferred[:-1]
        selections = (
            page,  # count
            page[views.inferred],  # inferred
            page[first_indices],  # entries
            page[first_indices[bounced]],  # bounces
            page[:-1][is_backtrack],  # backtracks
            page[sessions.view_offsets[1:] - 1],  # exits
            page[reloaded],  # reloads
        )
        sums = np.array([np.bincount(pages, minlength=key_count) for pages in selections])
        viewed_codes = sums[0].nonzero()[0]
        visitors = _sample_visitors(page, views.visitor, key_count, viewed_codes)
        names = map(sessions.dictionary.__getitem__, viewed_codes.tolist())
        counts, *others = sums[:, viewed_codes].tolist()
        _merge_counts(
            self._pages,
            zip(names, map(PageUsage, counts, visitors, *others), strict=True),
        )

    def _add_steps(self, sessions: Sessions, views: _ViewColumns) -> None:
        dictionary, link = sessions.dictionary, sessions.views["linked_from"]
        origin = np.where(link, link, views.previous_page)
        moves = (views.has_previous & (origin != views.page)).nonzero()[0]
        pairs, step = np.unique((origin * len(dictionary) + views.page)[moves], return_inverse=True)
        clicked, unlinked = (
            link[moves] != 0,
            (views.inferred | sessions.views["is_external_return"])[moves],
        )
        selections, key_count = (step, step[clicked], step[unlinked]), len(pairs)
        counts, *others = [np.bincount(steps, minlength=key_count).tolist() for steps in selections]
        visitors = _sample_visitors(
            step[clicked], views.visitor[moves[clicked]], key_count, slice(None)
        )
        ends = (
            map(dictionary.__getitem__, end.tolist()) for end in np.divmod(pairs, len(dictionary))
        )
        keys = map(" ".join, zip(*ends, strict=True))
        _merge_counts(
            self._steps,
            zip(keys, map(TransitionUsage, counts, visitors, *others), strict=True),
        )

    def _add_broken_links(self, sessions: Sessions) -> None:
        affected = sessions.rows.take(sessions.rows["broken_links"].nonzero()[0])
        visitors, link_codes = affected["visitor"].tolist(), affected["broken_links"].tolist()
        counts = (
            (key, UsageCount(1, (visitor,)))
            for visitor, links in zip(visitors, link_codes, strict=True)
            for key in split_lines(sessions.dictionary[links])
        )
        _merge_counts(self._broken_links, counts)


class _ViewColumns(NamedTuple):
    """Derived columns with one element for each view in a batch of sessions."""

    page: Int64Array
    previous_page: Int64Array
    """The page of the preceding view."""
    visitor: Int64Array
    has_previous: BoolArray
    """Whether the view is not the first of its session."""
    inferred: BoolArray

    @classmethod
    def from_sessions(cls, sessions: Sessions) -> Self:
        page = sessions.views["page"].astype(np.int64)
        has_previous = np.ones(len(sessions.views), bool)
        has_previous[sessions.view_offsets[:-1]] = False
        visitor = sessions.rows["visitor"].repeat(sessions.rows["view_count"])
        return cls(
            page,
            np.roll(page, 1),
            visitor,
            has_previous,
            sessions.views["is_inferred"] & has_previous,
        )


def generalize_key(key: str, router: Router) -> str:
    """Return the key of a usage table with each page replaced by its route."""
    return " ".join(map(router.routes.__getitem__, key.split(" ")))


def trim_table(table: Table[str, Any]) -> list[tuple[str, Any]]:
    """If `table` has over `MAX_KEYS` keys, keep only the `MAX_KEYS // 2` values with the highest
    `count`. Return the removed entries.
    """
    if len(table) <= MAX_KEYS:
        return []
    ranked = sorted(sorted(table), key=lambda key: table[key].count)
    return [(key, table.remove(key)) for key in ranked[: -MAX_KEYS // 2]]


def _merge_counts[T: UsageCount](table: Table[str, T], counts: Iterable[tuple[str, T]]) -> None:
    for key, other in counts:
        existing = table.get(key)
        table.put(key, other if existing is None else existing.merge(other))


def _sample_visitors(
    keys: Int64Array, visitors: Int64Array, key_count: int, selection: Int64Array | slice
) -> list[tuple[int, ...]]:
    """Return the first `MIN_VISITORS` distinct `visitors` of each key in `selection`.

    `keys` and `visitors` are parallel arrays, and keys are below `key_count`.
    """
    distinct, counts = np.zeros((key_count, MIN_VISITORS), np.int64), np.zeros(key_count, np.int64)
    _collect_distinct(keys, visitors, distinct, counts)
    distinct, counts = distinct[selection], counts[selection]
    flattened = distinct[np.arange(MIN_VISITORS) < counts[:, None]]
    return split_at_offsets(tuple(flattened.tolist()), np.append(0, counts.cumsum()))


@jit_no_alloc
def _collect_distinct(
    keys: Int64Array, values: Int64Array, distinct: Int64Array, counts: Int64Array
) -> None:
    """Fill row `k` of `distinct` with the first distinct `values` whose key is `k`, and `counts[k]`
    with their number.
    """
    for row in range(len(keys)):
        key, index = keys[row], 0
        if counts[key] < distinct.shape[1]:
            while index < counts[key] and distinct[key, index] != values[row]:
                index += 1
            distinct[key, index] = values[row]
            counts[key] += index == counts[key]
