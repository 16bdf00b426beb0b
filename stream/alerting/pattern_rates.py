"""Monitors the support and confidence of patterns, and journey steps, as sessions close.

The items of patterns are routes. Patterns are selected from earlier sessions and tested on later
ones, and stay monitored when they fall below the minimum support. A pattern that was rare before
its selection gets that history as its baseline, so its appearance is detected as a change.
"""

from collections.abc import Iterable, Sequence
from itertools import compress, takewhile

import numpy as np

from schemas.arrays import Float64Array, Int64Array, UInt32Array
from schemas.batches import Slides
from schemas.patterns import PatternKind
from schemas.sessions import StepCount
from schemas.settings.pipeline import Settings
from schemas.times import HOUR
from stream.alerting.history import (
    EventHistory,
    MicroBatch,
    ParameterEvents,
    find_changed_routes,
    select_usable_slides,
)
from stream.alerting.history_rows import SESSION_SUMMARY_DTYPE, CodeMap, SessionPageSequences
from stream.alerting.parameter import Parameter
from stream.alerting.pattern_matcher import SessionPatternMatcher
from stream.alerting.rate_tests import RateTests
from stream.alerting.statistics.baseline import BLOCK_S, WARMUP_BLOCKS
from stream.alerting.statistics.scores import PATTERN_BUDGET_SHARE
from stream.alerting.string_table import PersistentStringTable
from stream.core.stage import Stage
from stream.core.state import Table
from stream.mining.measures import summarize_result
from stream.mining.records import EncodedRecords
from stream.mining.session_records import convert_support_to_count
from stream.mining.tree import discover_patterns
from stream.routes.router import Router

MIN_BATCH_SESSIONS = 100
HISTORY_SESSIONS = 5_000
MAX_STORED_BATCH_SESSIONS = 500
SELECTION_INTERVAL_S = 12 * HOUR
MIN_SAMPLE_SESSIONS, MAX_SAMPLE_SESSIONS = 300, 2_000
MIN_PATTERN_SESSIONS = 8
PATTERNS_PER_SELECTION, MAX_PATTERN_LENGTH = 120, 3
"""The patterns of each kind per selection, including single pages, and their maximum length."""
MAX_MONITORED_PATTERNS = 600

PATTERN_KINDS: tuple[PatternKind, ...] = ("itemset", "sequence")


class PatternRateMonitor:
    """Selects the patterns to monitor, and feeds their counts to `rates`."""

    def __init__(
        self, stage: Stage, settings: Settings, strings: PersistentStringTable, router: Router
    ) -> None:
        self._settings, self.router = settings, router
        self.rates = RateTests(stage, "pattern", settings.alerts, PATTERN_BUDGET_SHARE)
        self.history = EventHistory(stage, "session", SessionPageSequences, HISTORY_SESSIONS)
        self._strings = strings
        self._pending_steps: Table[int, list[StepCount]] = stage.declare_table(
            "pending_steps", list[StepCount]
        )
        self._selection_time = stage.declare_value("pattern_selection_time", 0)
        self.latest_batch = MicroBatch(0, 0, SessionPageSequences())
        self._latest_counts = np.zeros((2, 0))
        """The successes and trials of the latest micro-batch, by slot."""
        self._matcher: SessionPatternMatcher | None = None

    def load(self) -> None:
        self.rates.load()
        self.history.load()

    def reroute_history(self, map_pages: CodeMap | None) -> None:
        """Apply `router`, after `map_pages` if given, and estimate the changed rates again."""
        rates, old_sessions = self.rates, self.history.get_all_items()
        sessions = old_sessions.assign_routes(self._map_routes, map_pages)
        self.history.replace_items(sessions)
        changed = find_changed_routes(
            old_sessions.routes, sessions.routes, self._strings.dictionary
        )
        if map_pages:
            # A journey step has no history from which to estimate it.
            rates.remove([parameter for parameter in rates.slots if parameter.kind == "step"])
        get_route, selected = self.router.routes.__getitem__, set()
        for old in [each for each in rates.slots if each.kind != "step"]:
            routes, given = tuple(map(get_route, old.pages)), tuple(map(get_route, old.given))
            if routes != old.pages:
                rates.remove([old])
            if old.kind == "itemset":
                routes = tuple(sorted(set(routes)))
            if len(routes) == len(old.pages) and not changed.isdisjoint(routes + old.pages):
                selected.add(Parameter(old.kind, routes, given))
        for parameter in sorted(selected - rates.slots.keys()):
            rates.add(parameter, 0, 0, 0)
        self._matcher = None
        counts = self.count_sessions(self.history.get_items())
        rates.replace_levels(sorted(selected), counts, self.history.count_blocks(BLOCK_S))
        rates.remove(sorted(each for each in selected if not counts[0, rates.slots[each]]))
        self._matcher = None

    def clear(self) -> None:
        """Forget every rate and the history."""
        self.rates.remove(list(self.rates.slots))
        self.history.clear()
        self._matcher = None

    def assemble_batches(
        self, slides: Slides, usable: list[bool], steps: Sequence[list[StepCount]]
    ) -> dict[int, MicroBatch[SessionPageSequences]]:
        """Return the micro-batches that the `usable` slides complete, keyed by slide index.

        Pass each to `process_batch` before the next call. A micro-batch's times are those at which
        its sessions ended, one session timeout before they closed.
        """
        sessions, sizes = select_usable_slides(slides.sessions, slides.session_offsets, usable)
        if not sessions:
            return {}
        lag_s = self._settings.timeout_s
        starts = [start - lag_s for start in slides.start_times]
        for index in compress(range(len(steps)), steps):
            if sizes[index]:
                self._pending_steps.put(starts[index], steps[index])
        sequences = SessionPageSequences.from_sessions(sessions, lag_s, self._strings)
        sequences = sequences.assign_routes(self._map_routes)
        return self.history.assemble_batches(
            sequences, sizes, starts, slides.slide_s, MIN_BATCH_SESSIONS
        )

    def process_batch(self, batch: MicroBatch[SessionPageSequences]) -> None:
        """Count `batch`, update `rates`, and append it to `history`."""
        if self.rates.advance_block(batch.start, batch.end):
            self._select_patterns(batch.start)
        self.latest_batch, self._latest_counts = batch, self._count_with_steps(batch)
        self.rates.add_counts(batch.start, batch.end, self._latest_counts)
        if len(batch.items) > MAX_STORED_BATCH_SESSIONS:
            sample_indices = _sample_evenly(np.arange(len(batch.items)), MAX_STORED_BATCH_SESSIONS)
            batch = MicroBatch(batch.start, batch.end, batch.items.take(sample_indices))
        self.history.append_batch(batch)

    def create_matcher(self, parameters: Sequence[Parameter]) -> SessionPatternMatcher:
        """Return a matcher for `parameters`, whose items may be routes or pages."""
        return SessionPatternMatcher(
            self._strings, dict(enumerate(parameters)), len(parameters), matches_pages=True
        )

    def count_sessions(self, sessions: SessionPageSequences) -> Float64Array:
        """Return the successes and trials of the monitored patterns in `sessions`, by slot."""
        if self._matcher is None:
            self._matcher = SessionPatternMatcher(
                self._strings, self.rates.parameters, self.rates.width
            )
        return self._matcher.count_sessions(sessions)

    def get_events(self, parameter: Parameter, *, latest_only: bool = False) -> ParameterEvents:
        """Return the events of `parameter` in the history, or in the latest micro-batch.

        A journey step has no history, and one aggregate event for the latest micro-batch.
        """
        strings = self._strings
        if parameter.kind == "step":
            placeholder_rows = np.zeros(int(latest_only), SESSION_SUMMARY_DTYPE)
            placeholder_rows["event_time"] = self.latest_batch.start
            successes, trials = self._latest_counts[:, [self.rates.slots[parameter]] * latest_only]
            return ParameterEvents.from_rows(placeholder_rows, successes, trials, strings)
        sessions = self.latest_batch.items if latest_only else self.history.get_items()
        (successes,), (is_trial,) = self.create_matcher([parameter]).match_sessions(sessions)
        return ParameterEvents.from_rows(
            sessions.rows.compress(is_trial), successes[is_trial], is_trial[is_trial], strings
        )

    def _map_routes(self, pages: UInt32Array) -> UInt32Array:
        return self._strings.map_codes(self.router.routes.__getitem__, pages)

    def _count_with_steps(self, batch: MicroBatch[SessionPageSequences]) -> Float64Array:
        """Return the counts of `batch` by slot, including those of its journey steps."""
        rates = self.rates
        slide_starts = list(takewhile(lambda start: start < batch.end, self._pending_steps))
        steps = [
            (_to_step_parameter(step), step)
            for start in slide_starts
            for step in self._pending_steps.remove(start)
        ]
        for parameter, _ in steps:
            if parameter not in rates.slots:
                rates.add(parameter, 0, 0, 0)
                self._matcher = None
        counts = self.count_sessions(batch.items)
        for parameter, step in steps:
            counts[:, rates.slots[parameter]] += step.success_count, step.trial_count
        return counts

    def _select_patterns(self, event_time: int) -> None:
        """Start monitoring the patterns that are frequent since the last selection."""
        selection_time = self._selection_time.value
        if event_time < selection_time + SELECTION_INTERVAL_S:
            return
        sessions = self.history.get_items()
        is_recent = sessions.rows["event_time"] >= selection_time
        recent_indices = is_recent.nonzero()[0][-MAX_SAMPLE_SESSIONS:]
        if len(recent_indices) < MIN_SAMPLE_SESSIONS:
            return
        self._selection_time.set(event_time)
        frequent = self._mine_parameters(sessions.take(recent_indices).to_records(self._strings))
        new = [parameter for parameter in frequent if parameter not in self.rates.slots]
        prior_counts = np.zeros((3, len(new)))
        earlier_indices = (sessions.rows["event_time"] < selection_time).nonzero()[0]
        if new and len(earlier_indices) >= MIN_SAMPLE_SESSIONS:
            # New pages are left to the link monitor, which detects sites that add pages routinely.
            sessions = sessions.take(_sample_evenly(earlier_indices, MAX_SAMPLE_SESSIONS))
            earlier_pages = set(sessions.to_records(self._strings).names)
            new = [parameter for parameter in new if earlier_pages.issuperset(parameter.pages)]
            prior_counts = np.vstack(
                [
                    self.create_matcher(new).count_sessions(sessions),
                    np.full(len(new), WARMUP_BLOCKS),
                ]
            )
        old = [parameter for parameter in self.rates.slots if parameter.kind != "step"]
        self.rates.remove(self.rates.find_rarest(old, len(old) + len(new) - MAX_MONITORED_PATTERNS))
        for parameter, counts in zip(new, prior_counts.T.tolist(), strict=True):
            self.rates.add(parameter, *counts)
        self._matcher = None

    def _mine_parameters(self, records: EncodedRecords) -> Iterable[Parameter]:
        """Yield a support and a confidence parameter for each frequent pattern in `records`."""
        min_count = max(
            convert_support_to_count(self._settings.min_support, records.record_count),
            MIN_PATTERN_SESSIONS,
        )
        for kind in PATTERN_KINDS:
            result = discover_patterns(
                records._replace(kind=kind), min_count, PATTERNS_PER_SELECTION, MAX_PATTERN_LENGTH
            )
            # Exclude single pages, whose parent is the root.
            for pattern in summarize_result(
                result._replace(report_mask=result.tree.parents > 0)
            ).patterns:
                given = pattern.pages[:-1]
                if pattern.rules:
                    given = (max(pattern.rules, key=lambda rule: rule.confidence).given,)
                yield Parameter(kind, pattern.pages)
                yield Parameter(kind, pattern.pages, given)


def _sample_evenly(indices: Int64Array, max_count: int) -> Int64Array:
    return indices[:: -(-len(indices) // max_count)]


def _to_step_parameter(step: StepCount) -> Parameter:
    given = (step.previous_item,) if step.previous_item else ()
    return Parameter(
        "step", (*given, step.item), given, journey=step.journey, step=step.step_number
    )
