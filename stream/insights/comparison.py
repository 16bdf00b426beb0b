"""The objective filter (thesis 7.2.2) between two periods, with the statistics of the alerts.

Click-through and error rates are compared as binomial rates, and traffic as a rate in time. Each
test allows for the variation between ordinary days, and for the number of tests.
"""

from collections.abc import Iterator
from functools import cached_property
from math import log, sqrt
from typing import NamedTuple
from zlib import crc32

import numpy as np
from msgspec import structs

from schemas.alerts import SEVERITY_RANKS, Alert, Evidence, EvidenceKind, Severity
from schemas.arrays import BoolArray, Float64Array, Int64Array
from schemas.batches import Sessions
from schemas.requests import MIN_SERVER_ERROR_STATUS
from schemas.settings.alerts import AlertSettings
from schemas.times import DAY
from stream.alerting.diagnosis import diagnose_change
from stream.alerting.history import ParameterEvents
from stream.alerting.messages import describe_change
from stream.alerting.parameter import Parameter, Signal
from stream.alerting.phrases import describe_segment, format_percent, format_segment_clause
from stream.alerting.severity import classify_severity
from stream.alerting.statistics import scores
from stream.alerting.string_table import PersistentStringTable
from stream.core.state import Table
from stream.insights.breakdowns import count_segment_values, group_errors
from stream.insights.contrasts import MIN_VISITORS
from stream.insights.session_table import SessionTable, Steps

FALSE_ALARM_PROBABILITY = 0.01
"""The probability that a comparison of two ordinary periods reports a change of one type."""
MAX_LINKS, MAX_ERRORS, MAX_SOURCES = 300, 100, 10
MIN_TRIALS, MIN_SUCCESSES = 30, 10
MIN_RATE_VARIANCE, MIN_TRAFFIC_VARIANCE = 0.12**2, 0.15**2
"""The least variance between days, of a rate's log odds and of the log of a session count."""
MIN_ERROR_RATIO = 2
MIN_HARMFUL_FALL = 0.5
_EVIDENCE_KINDS: dict[str, EvidenceKind] = {
    "click-through": "behaviour",
    "error-rate": "error",
    "traffic": "traffic",
}


class Period(NamedTuple):
    """The sessions that start in the half-open range from `start` to `end`."""

    start: int
    end: int
    table: SessionTable

    @property
    def day_count(self) -> float:
        return (self.end - self.start) / DAY


def compare_periods(baseline: Period, current: Period, settings: AlertSettings) -> list[Alert]:
    """Return what differs in `current` from `baseline`, most important first.

    A change that shares a route with a more important one becomes that one's evidence.
    """
    comparison = _Comparison(baseline, current, settings)
    changes = [
        *comparison.compare_links(),
        *comparison.compare_errors(),
        *comparison.compare_traffic(),
    ]
    changes.sort(key=lambda a: (-SEVERITY_RANKS[a.severity], -a.sessions, a.text))
    merged: list[Alert] = []
    for change in changes:
        for index, earlier in enumerate(merged):
            if _is_related(earlier, change):
                evidence = (
                    *earlier.evidence,
                    Evidence(_EVIDENCE_KINDS[change.parameter], change.text),
                )
                merged[index] = structs.replace(earlier, evidence=evidence)
                break
        else:
            merged.append(change)
    return merged


def _is_related(first: Alert, second: Alert) -> bool:
    """Return whether two changes share a route, or are changes of traffic in one direction."""
    if first.pages or second.pages:
        return not set(first.pages).isdisjoint(second.pages)
    return (first.observed > first.baseline) == (second.observed > second.baseline)


class _Comparison:
    """Both periods' sessions in one table, with the baseline's first."""

    def __init__(self, baseline: Period, current: Period, settings: AlertSettings) -> None:
        self._baseline, self._current, self._settings = baseline, current, settings
        sessions = Sessions.join([baseline.table.sessions, current.table.sessions])
        self._table = SessionTable(sessions, current.table.router)
        self._is_current = np.arange(len(sessions)) >= len(baseline.table)
        self._days = ((sessions.start_times - baseline.start) // DAY).clip(0)
        self._variance_scale = sum(1 / max(p.day_count, 1) for p in (baseline, current))
        """Converts a variance between days to that of the difference between the periods."""

    @cached_property
    def _strings(self) -> PersistentStringTable:
        codes: Table[int, str] = Table(str)
        codes.update(enumerate(self._table.sessions.dictionary))
        return PersistentStringTable(codes)

    def compare_links(self) -> Iterator[Alert]:
        """Yield the changes in the click-through of the busiest links of routes and actions."""
        table = self._table
        clicks, visits = _list_clicks(table), table.route_views.keep_first_occurrences()
        links, counts = np.unique(clicks.item, return_counts=True)
        links = links[
            (-counts).argsort(kind="stable")[: min(sum(counts >= MIN_SUCCESSES), MAX_LINKS)]
        ]
        for link in links.tolist():
            source, target = divmod(link, 1 << 32)
            trials = visits.session[visits.item == source]
            is_success = np.isin(trials, clicks.session[clicks.item == link])
            pages = table.get_name(source), table.get_name(target)
            parameter = Parameter("link", pages, pages[:1])
            if signal := self._test_rate(parameter, trials, is_success, len(links)):
                yield self._explain_link(signal, trials, is_success)

    def _explain_link(self, signal: Signal, trials: Int64Array, is_success: BoolArray) -> Alert:
        events = ParameterEvents(
            self._is_current[trials].astype(float),
            is_success.astype(float),
            np.ones(len(trials)),
            self._table.sessions.rows[trials],
            self._strings,
        )
        diagnosis, parameter = diagnose_change(signal, events), signal.parameter
        text = describe_change(parameter, signal.baseline, signal.observed)
        trial_share = signal.trials / len(self._current.table)
        severity = classify_severity(parameter, signal.observed - signal.baseline, trial_share)
        shift = None if diagnosis.is_ambiguous else diagnosis.affected_segment
        if shift:
            extent = "only" if diagnosis.is_exclusive else "mostly"
            text += f", {extent} {format_segment_clause(shift.segment)}"
        if diagnosis.cause == "mix":
            dimension = diagnosis.mix_dimensions[0].replace("_", " ")
            text += f". The audience changed in {dimension}, not its behaviour"
            severity = "info"
        alert = self._build_alert(parameter.name, parameter.pages, signal, severity, f"{text}.")
        cause = diagnosis.cause if diagnosis.cause in ("behaviour", "mix") else None
        return structs.replace(alert, segment=shift.segment if shift else None, cause=cause)

    def compare_errors(self) -> Iterator[Alert]:
        """Yield the changes in the share of the sessions at a route that get one error status."""
        table = self._table
        groups = group_errors(table, MAX_ERRORS)
        for group in groups:
            code = table.strings[group.item]
            trials = np.union1d(table.steps.session[table.steps.item == code], group.sessions)
            if is_site_wide := len(trials) == len(group.sessions):  # It never succeeds as a step.
                trials = np.arange(len(table))
            parameter = Parameter("page", (group.item,))
            signal = self._test_rate(
                parameter, trials, np.isin(trials, group.sessions), len(groups)
            )
            if not signal:
                continue
            low, high = sorted((signal.baseline, signal.observed))
            if high < MIN_ERROR_RATIO * low:
                continue
            is_worse = signal.residual > 0
            is_critical = group.status >= MIN_SERVER_ERROR_STATUS and high >= scores.MIN_DIFFERENCE
            text = (
                f"{group.item} answers {group.status} in {format_percent(signal.observed)} of "
                f"{'all' if is_site_wide else 'its'} sessions, {'up' if is_worse else 'down'} from "
                f"{format_percent(signal.baseline)}."
            )
            severity: Severity = (
                "info" if not is_worse else "critical" if is_critical else "warning"
            )
            yield self._build_alert("error-rate", (group.item,), signal, severity, text)

    def _test_rate(
        self, parameter: Parameter, trials: Int64Array, is_success: BoolArray, test_count: int
    ) -> Signal | None:
        """Return the change of a rate over the sessions `trials`, if significant and large."""
        is_current = self._is_current[trials]
        trial_count, earlier_count = int(is_current.sum()), int((~is_current).sum())
        if min(trial_count, earlier_count) < MIN_TRIALS:
            return None
        successes, rate = int(is_success[is_current].sum()), float(is_success[~is_current].mean())
        days = self._days[trials[~is_current]]
        variance = _estimate_rate_variance(
            np.bincount(days, is_success[~is_current]), np.bincount(days)
        )
        z_score = scores.compute_z_score(
            successes, trial_count, rate, earlier_count, variance * self._variance_scale
        )
        critical_value = scores.compute_critical_value(FALSE_ALARM_PROBABILITY / test_count)
        expected = rate * trial_count
        is_change = (
            abs(z_score) >= critical_value
            and scores.exceeds_min_effect(
                successes, trial_count, expected, self._settings.min_change
            )
            and self._table.count_visitors(trials[is_success]) >= MIN_VISITORS
        )
        signal = Signal(parameter, z_score, critical_value, 1, successes, trial_count, expected)
        return signal if is_change else None

    def compare_traffic(self) -> Iterator[Alert]:
        """Yield the changes in sessions per day, in all and by channel and main source."""
        table, periods = self._table, (self._baseline, self._current)
        if min(period.day_count for period in periods) < 0.9:
            return  # Traffic varies too much with the time of day.
        masks = {"": np.ones(len(table), np.bool_)} | {
            f"{dimension}={value}": table.sessions.rows[dimension] == table.strings[value]
            for dimension in ("channel", "source")
            for value, _ in count_segment_values(table, dimension)[:MAX_SOURCES]
            if (dimension, value) != ("source", "direct")
        }
        critical_value = scores.compute_critical_value(FALSE_ALARM_PROBABILITY / len(masks))
        scales = [period.table.stride / period.day_count for period in periods]
        for segment, mask in masks.items():
            counts = int((mask & ~self._is_current).sum()), int((mask & self._is_current).sum())
            before, after = counts[0] * scales[0], counts[1] * scales[1]
            whole_days = int(self._baseline.day_count)
            daily_counts = np.bincount(self._days[mask & ~self._is_current], minlength=whole_days)
            variance = _estimate_traffic_variance(daily_counts[:whole_days]) * self._variance_scale
            variance += sum(1 / (count + 0.5) for count in counts)
            ratio = (counts[1] + 0.5) * scales[1] / ((counts[0] + 0.5) * scales[0])
            z_score = log(ratio) / sqrt(variance)
            if (
                abs(z_score) < critical_value
                or abs(after - before) < self._settings.min_change * before
            ):
                continue
            subject = f"Sessions {describe_segment(segment)}" if segment else "Sessions"
            verb = "rose" if after > before else "fell"
            text = f"{subject} {verb} from {before:,.0f} to {after:,.0f} a day."
            session_count = round(abs(after - before) * self._current.day_count)
            record = self._build_record(
                "traffic", (), text, round(before, 1), round(after, 1), session_count
            )
            severity: Severity = "warning" if after <= (1 - MIN_HARMFUL_FALL) * before else "info"
            yield structs.replace(record, segment=segment or None, severity=severity)

    def _build_alert(
        self, name: str, pages: tuple[str, ...], signal: Signal, severity: Severity, text: str
    ) -> Alert:
        rates = round(signal.baseline, 4), round(signal.observed, 4)
        session_count = round(abs(signal.residual) * self._current.table.stride)
        return structs.replace(
            self._build_record(name, pages, text, *rates, session_count), severity=severity
        )

    def _build_record(
        self,
        name: str,
        pages: tuple[str, ...],
        text: str,
        baseline: float,
        observed: float,
        session_count: int,
    ) -> Alert:
        return Alert(
            id=f"comparison-{self._current.start}-{crc32(text.encode()):08x}",
            state="firing",
            kind="drift",
            at=self._current.end,
            onset=self._current.start,
            pages=pages,
            parameter=name,
            baseline=baseline,
            observed=observed,
            segment=None,
            text=text,
            sessions=session_count,
        )


def _list_clicks(table: SessionTable) -> Steps:
    """Return each session's links. An item is the source's code times 2**32 plus the target's."""
    views, requests = table.sessions.views, table.sessions.requests
    is_action = table.is_successful_action
    sessions = np.concatenate([table.route_views.session, requests["session_index"][is_action]])
    sources = np.concatenate([views["linked_from"], requests["linked_from"][is_action]])
    targets = np.concatenate([table.route_views.item, table.request_items[is_action]])
    is_link = sources != 0
    links = table.map_to_routes(sources[is_link]) << 32 | targets[is_link]
    return Steps(sessions[is_link], links)


def _estimate_rate_variance(successes: Float64Array, trials: Int64Array) -> float:
    """Return the variance of the log odds between days, beyond that of binomial chance."""
    successes, trials = successes[trials >= MIN_TRIALS], trials[trials >= MIN_TRIALS]
    if len(trials) < 3:
        return MIN_RATE_VARIANCE
    chance_variance = np.mean(1 / (successes + 0.5) + 1 / (trials - successes + 0.5))
    variance = np.var(scores.compute_log_odds(successes, trials), ddof=1) - chance_variance
    return max(float(variance), MIN_RATE_VARIANCE)


def _estimate_traffic_variance(daily_counts: Int64Array) -> float:
    if len(daily_counts) < 3:
        return MIN_TRAFFIC_VARIANCE
    return max(float(np.var(np.log(daily_counts + 0.5), ddof=1)), MIN_TRAFFIC_VARIANCE)
