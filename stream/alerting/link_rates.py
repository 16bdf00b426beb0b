"""Monitors click-through rates: the share of the visits to a source that follow a link to a target.

Sources and targets are routes or lasting pages, and a target may be an action. Clicks are counted
as they occur.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from msgspec import structs
from numpy.typing import NDArray

from schemas.arrays import BoolArray, RowArray, UInt32Array
from schemas.batches import Slides
from schemas.settings.pipeline import Settings
from stream.alerting.first_clicks import FirstClickMarker, mark_first_clicks
from stream.alerting.history import (
    EventHistory,
    MicroBatch,
    ParameterEvents,
    find_changed_routes,
    select_usable_slides,
)
from stream.alerting.history_rows import ClickRows, CodeMap
from stream.alerting.link_selection import LinkSelector
from stream.alerting.parameter import Parameter, Signal
from stream.alerting.rate_tests import RateTests
from stream.alerting.statistics.scores import LINK_BUDGET_SHARE, compute_z_score
from stream.alerting.string_table import PersistentStringTable
from stream.alerting.turnover import find_turnover
from stream.core.stage import Stage
from stream.routes.router import Router

MIN_BATCH_CLICKS = 100
CLICK_LAG_S = 90
"""The typical delay between a page view and a click on one of its links."""
HISTORY_CLICKS = 40_000
MAX_STORED_BATCH_CLICKS = 4_000
ARRIVAL_SAMPLE_CLICKS = 10_000
MIN_TRUNCATION_S, MIN_TRUNCATION_CLICKS = 20, 50
"""A slide whose end lacks this many seconds and clicks is truncated: the log stopped in it."""


class LinkRateMonitor:
    """Feeds the counts of the monitored links to `rates`, and stores their clicks."""

    def __init__(
        self, stage: Stage, settings: Settings, strings: PersistentStringTable, router: Router
    ) -> None:
        self.rates = RateTests(stage, "link", settings.alerts, LINK_BUDGET_SHARE, CLICK_LAG_S)
        self.history = EventHistory(stage, "click", ClickRows, HISTORY_CLICKS)
        self._strings, self._timeout_s = strings, settings.timeout_s
        self._first_clicks = FirstClickMarker(stage, settings.timeout_s)
        self.latest_batch = MicroBatch(0, 0, ClickRows())
        self._selector = LinkSelector(stage, self.rates, self.history, strings, router)

    @property
    def router(self) -> Router:
        return self._selector.router

    @router.setter
    def router(self, router: Router) -> None:
        self._selector.router = router

    def load(self) -> None:
        self.rates.load()
        self.history.load()
        self._selector.load()

    def get_referenced_codes(self) -> list[NDArray[Any]]:
        recent_clicks = ClickRows.join(list(self._first_clicks.recent_clicks.values()))
        codes = self.history.get_referenced_codes() + self._selector.counter.get_referenced_codes()
        return codes + recent_clicks.get_code_columns()

    def reroute_history(self, map_pages: CodeMap | None) -> None:
        """Apply `router`, after `map_pages` if given, and estimate the changed rates again."""
        recent, old_clicks = self._first_clicks.recent_clicks, self.history.get_all_items()
        for start, earlier in recent.items():
            recent.put(start, earlier.assign_routes(self._map_routes, map_pages))
        clicks = old_clicks.assign_routes(self._map_routes, map_pages)
        if clicks == old_clicks:
            return
        self.history.replace_items(
            mark_first_clicks(clicks, self.history.get_item_start_times(), self._timeout_s)
        )
        changed = find_changed_routes(old_clicks.routes, clicks.routes, self._strings.dictionary)
        if map_pages:
            # A page that is renamed may keep its route.
            changed |= find_changed_routes(
                old_clicks.rows["page"], clicks.rows["page"], self._strings.dictionary
            )
        self._selector.apply_route_change(changed)

    def clear(self) -> None:
        """Forget every rate and the history."""
        self._selector.clear()
        self.history.clear()

    def assemble_batches(
        self, slides: Slides, usable: list[bool]
    ) -> dict[int, MicroBatch[ClickRows]]:
        """Return the micro-batches that the `usable` slides complete, keyed by slide index.

        Pass each to `process_batch` before the next call.
        """
        usable = usable.copy()
        for index in _find_truncated_slides(slides):
            usable[index] = False
        clicks, sizes = select_usable_slides(slides.clicks, slides.click_offsets, usable)
        if not clicks:
            return {}
        rows = ClickRows.from_clicks(clicks, self._strings).assign_routes(self._map_routes)
        rows = self._first_clicks.mark_clicks(rows, slides.start_times, sizes)
        return self.history.assemble_batches(
            rows, sizes, slides.start_times, slides.slide_s, MIN_BATCH_CLICKS
        )

    def process_batch(self, batch: MicroBatch[ClickRows]) -> None:
        """Count `batch`, update `rates`, and append it to `history`."""
        self.latest_batch = batch
        if self.rates.advance_block(batch.start, batch.end):
            self._selector.select_parameters(batch.start)
        self.rates.add_counts(batch.start, batch.end, self._selector.count_clicks(batch.items.rows))
        self.history.append_batch(
            MicroBatch(batch.start, batch.end, _downsample_clicks(batch.items))
        )

    def get_events(self, parameter: Parameter, *, latest_only: bool = False) -> ParameterEvents:
        """Return the events of the link `parameter`, from the history or `latest_batch`."""
        source, target = map(self._strings.find_code, parameter.pages)
        clicks = (self.latest_batch.items if latest_only else self.history.get_items()).rows
        is_page_source, is_page_target = map(self.router.is_member, parameter.pages)
        if is_page_source:
            viewed = (clicks["page"] == source) & clicks["is_first_view"]
        else:
            viewed = (clicks["route"] == source) & clicks["is_first_route_view"]
        if is_page_target:
            followed = (clicks["page"] == target) & (clicks["linked_from"] == source)
        elif is_page_source:
            followed = (clicks["linked_from"] == source) & clicks["is_first_page_link"]
        else:
            followed = (clicks["linked_from_route"] == source) & clicks["is_first_route_link"]
        if not is_page_target:
            followed &= clicks["route"] == target
        indices = np.flatnonzero(viewed | followed)
        return self._build_events(clicks.take(indices), followed[indices], viewed[indices])

    def measure_change(self, parameter: Parameter, onset: int) -> Signal:
        """Return the counts of the link `parameter` since `onset`, against its earlier events."""
        events = self.get_events(parameter)
        is_recent = events.event_time >= onset
        (successes, trials), (successes_before, trials_before) = (
            [max(float(column @ mask), 0) for column in (events.successes, events.trials)]
            for mask in (is_recent, ~is_recent)
        )
        rate = min(successes_before / max(trials_before, 1), 1)
        z_score = float(compute_z_score(successes, trials, rate, trials_before))
        return Signal(parameter, z_score, 0, onset, successes, trials, rate * trials)

    def is_page_level(self, parameter: Parameter) -> bool:
        """Return whether the source or target of `parameter` is a page of a template."""
        return any(map(self.router.is_member, parameter.pages))

    def generalize_parameter(self, parameter: Parameter) -> Parameter:
        """Return `parameter` for all visitors, with each page replaced by its route."""
        pages, given = (
            tuple(map(self.router.routes.__getitem__, names))
            for names in (parameter.pages, parameter.given)
        )
        return structs.replace(parameter, pages=pages, given=given, segment="")

    def get_arrivals(self, onset: int) -> ParameterEvents:
        """Return one trial per visit start: all since `onset`, and a sample of earlier ones."""
        clicks = self.history.sample_items(onset, ARRIVAL_SAMPLE_CLICKS).rows
        clicks = clicks.compress(clicks["is_first_view"] & (clicks["page"] == clicks["entry"]))
        return self._build_events(clicks, np.zeros(len(clicks), bool), np.ones(len(clicks), bool))

    def compute_trial_share(self, parameter: Parameter, segment: str | None, onset: int) -> float:
        """Return the share of the visits since `onset` that are trials of a link in `segment`."""
        if parameter.kind != "link":
            return 0
        events = self.get_events(parameter).restrict_to_segment(segment)
        trials, visits = (
            each.trials[each.event_time >= onset].sum()
            for each in (events, self.get_arrivals(onset))
        )
        return float(trials / max(visits, trials, 1))

    def find_turnover(self, signals: list[Signal]) -> list[Signal]:
        """Return the `signals` that are due to content that comes and goes, or to its promotion."""
        if not signals:
            return []
        return find_turnover(signals, self.history.get_items().rows, self._strings, self.router)

    def get_outgoing_links(self, routes: Iterable[str]) -> list[Parameter]:
        """Return the monitored links whose source is in `routes`, or has one of them."""
        sources = set(routes)
        return sorted(
            parameter
            for parameter in self._selector.get_links()
            if self.router.routes[parameter.pages[0]] in sources
        )

    def _map_routes(self, pages: UInt32Array) -> UInt32Array:
        return self._strings.map_codes(self.router.routes.__getitem__, pages)

    def _build_events(
        self, clicks: RowArray, is_success: BoolArray, is_trial: BoolArray
    ) -> ParameterEvents:
        signs = clicks["sign"]
        return ParameterEvents.from_rows(
            clicks, signs * is_success, signs * is_trial, self._strings
        )


def _downsample_clicks(clicks: ClickRows) -> ClickRows:
    """Reduce `clicks` to about `MAX_STORED_BATCH_CLICKS`.

    Their order is unspecified, so the sample is of evenly spaced seconds of event time.
    """
    if (step := -(-len(clicks) // MAX_STORED_BATCH_CLICKS)) == 1:
        return clicks
    sample = clicks.take((clicks.rows["event_time"] % step == 0).nonzero()[0])
    return sample if len(sample) <= HISTORY_CLICKS else ClickRows()


def _find_truncated_slides(slides: Slides) -> Iterator[int]:
    """Yield the indices of the slides in which the log stops."""
    if len(slides.clicks) < MIN_TRUNCATION_CLICKS:
        return
    bounds = slides.click_offsets
    # The result for a slide without clicks is unused, but its start index must be valid.
    last_times = np.maximum.reduceat(
        np.append(slides.clicks.rows["event_time"], 0), bounds
    ).tolist()
    for index, start in enumerate(slides.start_times):
        size, covered_s = bounds[index + 1] - bounds[index], last_times[index] - start
        missing_s = slides.slide_s - covered_s
        is_conclusive = (
            size >= MIN_TRUNCATION_CLICKS
            and missing_s * size >= MIN_TRUNCATION_CLICKS * max(covered_s, 1)
        )
        if is_conclusive and missing_s >= MIN_TRUNCATION_S:
            yield index
