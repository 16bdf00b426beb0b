"""Selects the routes, pages and links whose clicks are counted.

A route or link is monitored after a few clicks. A new link from a monitored source inherits that
source's history, in which it was almost never followed, so its appearance is detected as a change.
The lasting pages of a template are also monitored in their own right, with the links that the
history shows for them.
"""

from collections import Counter
from collections.abc import Iterable
from heapq import nlargest
from itertools import filterfalse

from msgspec import Struct

from schemas.arrays import Float64Array, RowArray
from schemas.segments import WATCHED_DIMENSIONS
from schemas.times import DAY, HOUR
from stream.alerting.click_counter import ClickCounter
from stream.alerting.history import (
    EventHistory,
)
from stream.alerting.history_rows import ClickRows
from stream.alerting.parameter import Parameter
from stream.alerting.rate_tests import RateTests
from stream.alerting.statistics.baseline import BLOCK_S, BLOCKS_PER_DAY
from stream.alerting.string_table import PersistentStringTable
from stream.alerting.turnover import ViewHistory
from stream.core.stage import Stage
from stream.core.state import Table
from stream.routes.router import Router

MAX_PAGES, MAX_LINKS, MAX_SEGMENT_PARAMETERS, MAX_CANDIDATES = 400, 1_500, 300, 10_000
MIN_PAGE_OCCURRENCES, MIN_LINK_OCCURRENCES = 10, 3
SEGMENTED_LINK_COUNT, MIN_SEGMENTED_SUCCESSES = 12, 50
"""The busiest links are also monitored for each watched segment with enough of the clicks."""
MIN_SEGMENT_SHARE, SEGMENT_SAMPLE_CLICKS = 0.03, 5_000
MIN_PAGE_LINK_CLICKS = 30
"""A link to a page of a template is established once the history has this many clicks on it."""
PAGE_SELECTION_INTERVAL_S = 12 * HOUR


class _LinkSelection(Struct, forbid_unknown_fields=True):
    next_segment_time: float = 0
    """The event time from which per-segment parameters are selected again."""
    max_evicted_successes: float = 0
    """The successes of the busiest link in the last eviction, which a new link may have had too."""
    next_page_time: int = 0
    """The event time from which the lasting pages are selected again."""


class LinkSelector:
    """Adds parameters to `rates` and removes them, and keeps `counter` consistent with it."""

    def __init__(
        self,
        stage: Stage,
        rates: RateTests,
        history: EventHistory[ClickRows],
        strings: PersistentStringTable,
        router: Router,
    ) -> None:
        self._rates, self._history, self._strings, self.router = rates, history, strings, router
        self._candidate_counts: Table[str, int] = stage.declare_table("candidate_counts", int)
        """Occurrences of each unmonitored route, or link (``"source target"``)."""
        self._selection = stage.declare_value("link_selection", _LinkSelection())
        self.load()

    def load(self) -> None:
        self.counter = ClickCounter(self._strings, self._rates)

    def clear(self) -> None:
        self._remove_parameters(list(self._rates.slots))
        self._selection.set(_LinkSelection())

    def get_links(self) -> list[Parameter]:
        """Return the monitored links that are not restricted to a segment."""
        return self._get_parameters(self.counter.link_slots)

    def select_parameters(self, event_time: int) -> None:
        """Select the lasting pages and the per-segment parameters, if that is due."""
        if event_time >= self._selection.value.next_page_time:
            self._select_pages(set(), event_time)
        if event_time >= self._selection.value.next_segment_time:
            self._select_segment_parameters(event_time)

    def apply_route_change(self, changed: set[str]) -> None:
        """Estimate the rates of the `changed` routes and pages from the converted history."""
        for key in list(self._candidate_counts):
            self._candidate_counts.remove(key)
        self._select_pages(changed, self._rates.event_time)

    def count_clicks(self, clicks: RowArray) -> Float64Array:
        """Return the counts of `clicks` by slot, after promoting any frequent candidates."""
        counts, candidate_keys = self.counter.count_clicks(clicks)
        if len(candidate_keys) and self._record_candidates(
            self.counter.decode_keys(candidate_keys)
        ):
            counts, _ = self.counter.count_clicks(clicks)
        return counts

    def _get_parameters(self, slots: Iterable[int]) -> list[Parameter]:
        return [self._rates.parameters[slot] for slot in sorted(slots)]

    def _add_parameter(
        self, parameter: Parameter, successes: float, trials: float, block_count: float
    ) -> None:
        self._rates.add(parameter, successes, trials, block_count)
        self.counter.add(parameter)

    def _remove_parameters(self, parameters: list[Parameter]) -> None:
        if parameters:
            self.counter.remove([self._rates.slots[parameter] for parameter in parameters])
            self._rates.remove(parameters)

    def _record_candidates(self, occurrences: Iterable[tuple[str, str, int]]) -> bool:
        """Add the (source, page, count) `occurrences`. Return whether any became eligible."""
        candidates, eligible = self._candidate_counts, []
        for source, page, new_count in occurrences:
            total_count = candidates.increment(_format_key(source, page), new_count)
            if total_count >= (MIN_LINK_OCCURRENCES if source else MIN_PAGE_OCCURRENCES):
                eligible.append((total_count, source, page, total_count - new_count))
        if eligible:
            self._promote_candidates(nlargest(MAX_PAGES // 4, eligible))
        if len(candidates) > MAX_CANDIDATES:
            by_count = sorted(sorted(candidates), key=candidates.__getitem__)
            for key in by_count[: -MAX_CANDIDATES // 2]:
                candidates.remove(key)
        return bool(eligible)

    def _promote_candidates(self, eligible: list[tuple[int, str, str, int]]) -> None:
        """Start monitoring each (total count, source, page, earlier count) in `eligible`."""
        self._evict_rarest(self.counter.page_slots, MAX_PAGES)
        self._evict_rarest(self.counter.link_slots, MAX_LINKS)
        for _, source, page, earlier_count in eligible:
            if (key := _format_key(source, page)) in self._candidate_counts:
                self._candidate_counts.remove(key)
            if not source:
                self._add_parameter(Parameter("page", (page,)), 0, 0, 0)
            elif self._is_monitored(source) and (
                self._is_monitored(page) or not self.router.is_member(page)
            ):
                views, block_count = self._rates.get_level_counts(Parameter("page", (source,)))
                successes = min(earlier_count + self._selection.value.max_evicted_successes, views)
                self._add_parameter(
                    Parameter("link", (source, page), (source,)), successes, views, block_count
                )

    def _is_monitored(self, page: str) -> bool:
        return Parameter("page", (page,)) in self._rates.slots

    def _select_pages(self, changed: set[str], event_time: int) -> None:
        """Select the lasting pages, and estimate the rates of new ones and of `changed` names."""
        self._selection.edit().next_page_time = event_time + PAGE_SELECTION_INTERVAL_S
        monitored = {name for parameter in self._rates.slots for name in parameter.pages}
        members = set(filter(self.router.is_member, monitored))
        if not (self.router.has_templates or changed):
            return
        clicks, dictionary = self._history.get_items().rows, self._strings.dictionary
        lasting = ViewHistory(clicks, event_time, len(dictionary)).find_lasting_pages(dictionary)
        # A page that an incident has emptied is not obsolete.
        protected = {name for member in self._rates.get_incident_members() for name in member.pages}
        self._remove_pages(
            members - lasting - (set(filter(self._is_monitored, protected)) - changed)
        )
        new_pages = sorted(filterfalse(self._is_monitored, lasting))
        for page in new_pages:
            self._add_parameter(Parameter("page", (page,)), 0, 0, 0)
        if changed := changed.union(new_pages):
            # Clicks from a version 1 state have no visit id, so repeats within a route would count.
            clicks = clicks.compress(clicks["visit_id"] != 0)
            clicks.flags.writeable = False  # Otherwise the kernel is compiled for both array types.
            self._estimate_rates(changed, clicks)

    def _estimate_rates(self, names: set[str], clicks: RowArray) -> None:
        """Set the rates that involve `names` from `clicks`, and remove those that have no click."""
        rates = self._rates
        for _ in range(2):  # The links of a route become candidates once it is monitored.
            _, keys = self.counter.count_clicks(clicks, lists_page_links=True)
            eligible = [
                (count, source, page, 0)
                for source, page, count in self.counter.decode_keys(keys)
                if (source in names or page in names) and count >= self._get_min_count(source, page)
            ]
            self._promote_candidates(nlargest(MAX_LINKS // 4, eligible))
        counts, _ = self.counter.count_clicks(clicks)
        selected = sorted(each for each in rates.slots if not names.isdisjoint(each.pages))
        unused = {each for each in selected if counts[0, rates.slots[each.without_segment()]] <= 0}
        rates.replace_levels(selected, counts, self._history.count_blocks(BLOCK_S))
        self._remove_parameters([each for each in selected if each in unused])
        self._remove_pages({each.pages[0] for each in unused if each.kind == "page"})

    def _get_min_count(self, source: str, page: str) -> int:
        if not source:
            return MIN_PAGE_OCCURRENCES
        return MIN_PAGE_LINK_CLICKS if self.router.is_member(page) else MIN_LINK_OCCURRENCES

    def _remove_pages(self, pages: set[str]) -> None:
        """Stop monitoring `pages`, their links, and the links to those that are not routes."""
        members = set(filter(self.router.is_member, pages))
        self._remove_parameters(
            [
                each
                for each in self._rates.slots
                if each.pages[0] in pages or each.pages[-1] in members
            ]
        )

    def _evict_rarest(self, slots: set[int], max_count: int) -> None:
        """If `slots` has `max_count` entries, evict the rarest until 75% of that remain."""
        if len(slots) < max_count:
            return
        incident_pages = {parameter.pages[0] for parameter in self._rates.get_incident_members()}
        evictable = [
            parameter
            for parameter in self._get_parameters(slots)
            if parameter.pages[0] not in incident_pages
        ]
        rarest = self._rates.find_rarest(evictable, len(slots) - max_count * 3 // 4)
        if rarest and rarest[-1].kind == "link":
            successes, _ = self._rates.get_level_counts(rarest[-1])
            self._selection.edit().max_evicted_successes = successes
        links = {parameter.pages for parameter in rarest if parameter.kind == "link"}
        self._remove_parameters([each for each in self._rates.slots if each.pages in links])
        self._remove_pages({each.pages[0] for each in rarest if each.kind == "page"})

    def _select_segment_parameters(self, event_time: int) -> None:
        """Monitor the busiest links between routes for each segment that is currently common."""
        rates, weights = self._rates, self._rates.compute_weights()
        busy_slots = self.counter.link_slots.intersection(
            (weights >= MIN_SEGMENTED_SUCCESSES).nonzero()[0].tolist()
        )
        links = [
            (weights.item(slot), rates.parameters[slot])
            for slot in busy_slots
            if not any(map(self.router.is_member, rates.parameters[slot].pages))
        ]
        if not (busiest := nlargest(SEGMENTED_LINK_COUNT, links)):
            return
        # While the history is short, more links become busy within hours.
        is_complete = (
            len(busiest) == SEGMENTED_LINK_COUNT
            or self._history.count_blocks(BLOCK_S) > BLOCKS_PER_DAY
        )
        if is_complete:
            self._selection.edit().next_segment_time = event_time + DAY
        clicks = self._history.get_items(event_time - DAY).rows[-SEGMENT_SAMPLE_CLICKS:]
        common_segments = sorted(
            f"{dimension}={self._strings.dictionary[code]}"
            for dimension in WATCHED_DIMENSIONS
            for code, click_count in Counter(clicks[dimension].tolist()).items()
            if code and MIN_SEGMENT_SHARE <= click_count / len(clicks) <= 1 - MIN_SEGMENT_SHARE
        )
        selected = (
            Parameter("link", parameter.pages, parameter.given, segment)
            for _, parameter in busiest
            for segment in common_segments
        )
        if new := [parameter for parameter in selected if parameter not in rates.slots]:
            old = [parameter for parameter in rates.slots if parameter.segment]
            free_count = MAX_SEGMENT_PARAMETERS - len(old)
            for parameter in new[:free_count]:
                self._add_parameter(parameter, 0, 0, 0)
            self._remove_parameters(
                rates.find_rarest(old, min(len(new) - free_count, MAX_SEGMENT_PARAMETERS // 20))
            )


def _format_key(source: str, page: str) -> str:
    return f"{source} {page}" if source else page
