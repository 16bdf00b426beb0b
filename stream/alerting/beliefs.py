"""The streaming subjective filter (thesis 7.2.1): beliefs that sets of pages are used together.

Usage evidence is combined into a soft belief once per disjoint window, after the old belief is
discounted, so no session counts twice and no belief converges to 0 or 1. A hard belief never
changes. Each monitored confidence has a learned belief, which starts as `IGNORANCE`.
"""

from math import sqrt
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from schemas.alerts import ChartPoint
from schemas.settings.alerts import StatedBelief
from schemas.settings.pipeline import Settings
from schemas.times import HOUR
from stream.alerting.parameter import Parameter, Signal
from stream.alerting.pattern_rates import PatternRateMonitor
from stream.alerting.statistics.scores import (
    BELIEF_BUDGET_SHARE,
    compute_critical_value,
    compute_false_alarm_budget,
)
from stream.core.stage import Stage
from stream.core.state import Table
from stream.interestingness.belief import (
    Belief,
    combine_beliefs,
    compute_interestingness,
    soften_belief,
)
from stream.parsing.enrichment.urls import build_page_name

BELIEF_RETENTION = 0.8
"""The fraction of a belief's mass that is retained per window. The rest becomes ignorance."""
MIN_WINDOW_SESSIONS, MAX_WINDOW_SESSIONS = 30, 1_000
"""Sessions with a belief's rarest page. A window grows while its result is inconclusive."""
MIN_LEARNING_INTERVAL_S = 12 * HOUR
IGNORANCE = Belief(0.0, 1.0)


class _BeliefWindow(Struct, array_like=True, forbid_unknown_fields=True):
    """The current value of a configured belief, and the counts of its open window."""

    belief: Belief
    start_time: int
    counts: list[float]
    """The sessions with all of the pages, followed by the sessions with each page."""


class BeliefTestResult(NamedTuple):
    """The result of testing a configured belief against one window of usage."""

    signal: Signal
    """Its baseline is the nearest confidence that the belief allows."""
    is_conflict: bool
    chart_point: ChartPoint
    """Its interval is the support pair of the belief."""


def revise_belief(belief: Belief, confidence: float) -> Belief:
    """Discount `belief`, and combine it with the evidence of an observed `confidence`."""
    return combine_beliefs(
        Belief(BELIEF_RETENTION * belief.necessary, 1 - BELIEF_RETENTION * (1 - belief.possible)),
        _to_usage_evidence(confidence),
    )


class LearnedBeliefs:
    """A soft belief for each monitored confidence, learned from usage."""

    def __init__(self, stage: Stage, settings: Settings, patterns: PatternRateMonitor) -> None:
        self._settings, self._patterns = settings, patterns
        self._beliefs: Table[str, Belief] = stage.declare_table("learned_beliefs", Belief)
        self._window_start = stage.declare_value("learning_window_start", 0)

    def conflicts_with(self, signal: Signal) -> bool:
        """Return whether `signal` conflicts with the learned belief about its parameter."""
        if (belief := self._beliefs.get(_format_key(signal.parameter))) is None:
            return False
        # The run's first micro-batch may partly predate the change.
        _, successes, trials, *_ = self._patterns.get_events(signal.parameter, latest_only=True)
        usage = (
            successes.sum() / trials.sum()
            if trials.sum() >= MIN_WINDOW_SESSIONS
            else signal.observed
        )
        return (
            compute_interestingness(belief, _to_usage_evidence(usage))
            > self._settings.alerts.interestingness
        )

    def update_beliefs(self) -> None:
        """Revise the beliefs once the sessions since the last revision fill a window."""
        patterns, since = self._patterns, self._window_start.value
        if patterns.latest_batch.end < since + max(
            MIN_LEARNING_INTERVAL_S, self._settings.window_s
        ):
            return
        sessions = patterns.history.get_items(since)
        if len(sessions) < self._settings.min_sessions:
            return
        self._window_start.set(patterns.latest_batch.end)
        slots, incident_members = patterns.rates.slots, patterns.rates.get_incident_members()
        rules = {_format_key(rule): rule for rule in slots if rule.kind != "step" and rule.given}
        for key in [key for key in self._beliefs if key not in rules]:
            self._beliefs.remove(key)
        counts = patterns.count_sessions(sessions).T.tolist()
        for key, rule in rules.items():
            successes, trials = counts[slots[rule]]
            if trials >= MIN_WINDOW_SESSIONS and rule not in incident_members:
                self._beliefs.put(
                    key, revise_belief(self._beliefs.get(key, IGNORANCE), successes / trials)
                )


class StatedBeliefs:
    """The beliefs in the settings, each tested against disjoint windows of usage."""

    def __init__(self, stage: Stage, settings: Settings, patterns: PatternRateMonitor) -> None:
        self._settings, self._patterns = settings, patterns
        self._windows: Table[str, _BeliefWindow] = stage.declare_table(
            "stated_beliefs", _BeliefWindow
        )
        self._stated = {
            f"{normalize_pages(belief)} {belief.necessary} {belief.possible} {belief.hard}": belief
            for belief in settings.alerts.beliefs
        }
        rules = [rule for belief in self._stated.values() for rule in _build_rules(belief)]
        self._matcher = patterns.create_matcher(rules)

    def evaluate_windows(self) -> list[BeliefTestResult]:
        """Add the latest micro-batch to each window. Return the results of those that close."""
        for key in [key for key in self._windows if key not in self._stated]:
            self._windows.remove(key)
        if not self._stated:
            return []
        batch, results = self._patterns.latest_batch, []
        per_month = self._settings.alerts.false_alarms_per_month
        budget = BELIEF_BUDGET_SHARE * compute_false_alarm_budget(
            per_month, batch.end - batch.start
        )
        critical_value = float(compute_critical_value(budget / len(self._stated)))
        successes, trials = self._matcher.count_sessions(batch.items)
        for key, stated in self._stated.items():
            size, belief = len(stated.pages), Belief(stated.necessary, stated.possible)
            empty_window = _BeliefWindow(
                belief if stated.hard else soften_belief(belief), batch.start, [0] * (size + 1)
            )
            window = self._windows.put(key, self._windows.get(key) or empty_window)
            window.counts = np.add(window.counts, [successes[0], *trials[:size]]).tolist()
            successes, trials = successes[size:], trials[size:]
            if result := self._evaluate_window(stated, window, critical_value):
                results.append(result)
                usage = result.signal.observed
                belief = window.belief if stated.hard else revise_belief(window.belief, usage)
                self._windows.put(key, _BeliefWindow(belief, batch.end, empty_window.counts))
        return results

    def _evaluate_window(
        self, stated: StatedBelief, window: _BeliefWindow, critical_value: float
    ) -> BeliefTestResult | None:
        """Return the result of `window`, or None if it must stay open.

        A conflict must hold at the observed confidence and at both ends of its Wilson interval.
        """
        successes, *sessions = window.counts
        rule_trials = zip(sessions, _build_rules(stated), strict=True)
        rules = [(trials, rule) for trials, rule in rule_trials if trials >= MIN_WINDOW_SESSIONS]
        if (
            not rules
            or self._patterns.latest_batch.end < window.start_time + self._settings.window_s
        ):
            return None
        trials, rule = min(rules)
        observed, threshold = successes / trials, self._settings.alerts.interestingness
        conflicts = {
            compute_interestingness(window.belief, _to_usage_evidence(confidence)) > threshold
            for confidence in (
                observed,
                *_compute_wilson_interval(observed, trials, critical_value),
            )
        }
        if len(conflicts) > 1 and trials < MAX_WINDOW_SESSIONS:
            return None
        allowed = min(max(observed, window.belief.necessary), window.belief.possible)
        signal = Signal(rule, 0, 0, window.start_time, successes, trials, allowed * trials)
        end_time, belief = self._patterns.latest_batch.end, window.belief
        point = ChartPoint(end_time, observed, allowed, belief.necessary, belief.possible)
        return BeliefTestResult(signal, all(conflicts), point)


def normalize_pages(belief: StatedBelief) -> tuple[str, ...]:
    return tuple(sorted(map(build_page_name, belief.pages)))


def _format_key(parameter: Parameter) -> str:
    return " ".join((parameter.kind, *parameter.given, "", *parameter.pages))


def _build_rules(belief: StatedBelief) -> list[Parameter]:
    """Return, for each page of `belief`, the confidence of all its pages given that page."""
    return [
        Parameter("itemset", normalize_pages(belief), (page,)) for page in normalize_pages(belief)
    ]


def _to_usage_evidence(confidence: float) -> Belief:
    """Return the usage evidence for `confidence` (equation 7.29)."""
    return soften_belief(Belief(confidence, confidence))


def _compute_wilson_interval(share: float, trials: float, z_score: float) -> tuple[float, float]:
    """Return the Wilson score interval for an observed `share` of `trials`."""
    weight = z_score**2 / trials
    half_width = sqrt(weight * (share * (1 - share) + weight / 4))
    centre = share + weight / 2
    return (centre - half_width) / (1 + weight), (centre + half_width) / (1 + weight)
