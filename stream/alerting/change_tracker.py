"""Groups the signals of rates into changes, with one anomaly for each set of correlated rates.

A signal that an existing change explains joins it. Content turnover becomes the new baseline. Any
other signal is diagnosed, and opens a change only for a change of behaviour or a large change of
the site's audience. The simplest parameter that changed is the primary one: a link before a journey
step, a step before a pattern, and a route before its pages unless one page accounts for the change.
"""

from collections.abc import Callable

from msgspec.structs import replace

from schemas.alerts import Alert, Anomaly, ChartPoint
from schemas.settings.pipeline import Settings
from schemas.times import DAY, HOUR, WEEK
from stream.alerting import messages
from stream.alerting.beliefs import LearnedBeliefs
from stream.alerting.correlator import CORRELATION_WINDOW_S
from stream.alerting.diagnosis import Diagnosis, SegmentShift, find_audience_shift
from stream.alerting.link_rates import LinkRateMonitor
from stream.alerting.parameter import Parameter, Signal
from stream.alerting.pattern_rates import PatternRateMonitor
from stream.alerting.phrases import format_onset
from stream.alerting.rate_change import IntervalCounts, RateChange
from stream.alerting.severity import classify_severity
from stream.alerting.signal_diagnoser import SignalDiagnoser
from stream.core.stage import Stage
from stream.site.globs import matches_any

type RateMonitor = LinkRateMonitor | PatternRateMonitor

MAX_OPEN_CHANGES, MAX_ENDED_CHANGES, CHANGE_RETENTION_S = 20, 50, 5 * WEEK
MAX_SIMULTANEOUS_CHANGES = 2
"""Unrelated changes with close onsets open this many changes. Further ones join those."""
SUPPORTING_Z_SCORE = 3.5
"""The z-score from which a link of a signal's pages counts as having changed with it."""
RECURRENCE_COUNT = 2
"""A change is recurring after this many similar ones."""
MIN_PAGE_SHARE = 0.6
"""A page leads its route if it has this share of the change, and is more significant."""
RETEST_DELAY_DIVISOR = 6
"""An inconclusive signal is retested after its age divided by this."""
LINK_SUPPRESSION_S, PATTERN_SUPPRESSION_S = HOUR, 6 * HOUR
"""How long a signal that the audience mix explains is suppressed."""
PRIORITY_BY_KIND = {"link": 0, "step": 1, "itemset": 2, "sequence": 2}


class ChangeTracker:
    """Opens, extends and resolves the changes of one site."""

    def __init__(
        self,
        stage: Stage,
        settings: Settings,
        links: LinkRateMonitor,
        patterns: PatternRateMonitor,
        beliefs: LearnedBeliefs,
    ) -> None:
        self._settings, self._slide_s = settings.alerts, settings.slide_s
        self._timezone = settings.timezone
        self._links, self._patterns, self._beliefs = links, patterns, beliefs
        self._changes = stage.declare_log("rate_changes", RateChange)

    def build_charts(self) -> dict[str, list[ChartPoint]]:
        return {
            change.alert.id: change.build_chart()
            for change in self._changes.values()
            if not change.is_muted
        }

    def is_reportable(self, signal: Signal) -> bool:
        """Return whether the settings allow an alert for `signal` and no change explains it."""
        is_explained = any(
            change.explains_signal(signal, self._links.generalize_parameter)
            for change in self._changes.values()
        )
        return (
            self._matches_direction(signal)
            and not is_explained
            and not self._is_muted(signal.parameter)
        )

    def _is_muted(self, parameter: Parameter) -> bool:
        return any(
            matches_any(self._settings.mute, page)
            for page in (*parameter.pages, *self._links.generalize_parameter(parameter).pages)
        )

    def process_batch(self, monitor: RateMonitor, event_time: int) -> list[Anomaly]:
        """Update the changes from the latest micro-batch of `monitor`. Return their anomalies."""
        anomalies = []
        for key, change in list(self._changes.items()):
            if not change.end_time and self._get_monitor(change.primary_parameter) is monitor:
                self._changes.mark_dirty(key)
                anomalies += self._update_change(change, monitor, event_time)
        signals = sorted(
            filter(self._matches_direction, monitor.rates.find_signals()), key=_get_priority_key
        )
        signals = [signal for signal in signals if not self._attach_signal(signal)]
        if turnover := self._links.find_turnover(signals):
            signals = [signal for signal in signals if signal not in turnover]
            anomalies += self._accept_turnover(turnover, event_time)
        while signals := [signal for signal in signals if not self._attach_signal(signal)]:
            group = _group_with_first(signals, self._links.generalize_parameter)
            signals = [signal for signal in signals if signal not in group]
            anomalies += self._evaluate_group(group, event_time)
        return anomalies

    def end_unmonitored_changes(self, event_time: int) -> list[Anomaly]:
        """End the changes whose primary parameter a new route or setting has removed."""
        anomalies = []
        for key, change in self._changes.items():
            rates = self._get_monitor(change.primary_parameter).rates
            if not change.end_time and change.primary_parameter not in rates.slots:
                self._end_change(change, event_time, is_new_baseline=False)
                self._changes.mark_dirty(key)
                alert = messages.resolve_unmonitored_alert(change, event_time)
                anomalies += self._build_anomalies(change, alert)
        return anomalies

    def _build_anomalies(self, change: RateChange, alert: Alert) -> list[Anomaly]:
        """Return the anomaly of `change` with `alert`, or none if it is muted."""
        routes = self._links.generalize_parameter(change.primary_parameter).pages
        return [] if change.is_muted else [Anomaly(alert=alert, related_routes=routes)]

    def _report_change(self, change: RateChange, event_time: int) -> list[Anomaly]:
        change.alert = messages.update_drift_alert(change, event_time, self._timezone)
        return self._build_anomalies(change, replace(change.alert, at=event_time))

    def _accept_turnover(self, signals: list[Signal], event_time: int) -> list[Anomaly]:
        """Make the rates of `signals` their baselines. Report a link to a new route as ``info``."""
        anomalies, first = [], signals[0]
        is_new_link = first.parameter.kind == "link" and first.residual > 0
        if (
            is_new_link
            and not self._links.is_page_level(first.parameter)
            and not any(
                change.alert.severity == "info" and not change.end_time
                for change in self._changes.values()
            )
        ):
            diagnoser, parameters = self._create_diagnoser(first), [signals.pop(0).parameter]
            anomalies = self._open_change(
                diagnoser, Diagnosis("unknown"), parameters, event_time, is_info=True
            )
        self._get_monitor(first.parameter).rates.leave_incident(
            [signal.parameter for signal in signals], rebaseline=True
        )
        return anomalies

    def _get_monitor(self, parameter: Parameter) -> RateMonitor:
        return self._links if parameter.kind == "link" else self._patterns

    def _matches_direction(self, signal: Signal) -> bool:
        return self._settings.direction in ("both", "up" if signal.residual > 0 else "down")

    def _update_change(
        self, change: RateChange, monitor: RateMonitor, event_time: int
    ) -> list[Anomaly]:
        """Add the latest micro-batch to `change`. Return its current anomaly."""
        rates, primary = monitor.rates, change.primary_parameter
        affected_segment = change.alert.segment if change.alert.cause == "behaviour" else None
        events = monitor.get_events(primary, latest_only=True).restrict_to_segment(affected_segment)
        trials = float(events.trials.sum())
        baseline = change.adjust_for_segment(rates.prediction.rate.item(rates.slots[primary]))
        batch_counts = IntervalCounts(
            monitor.latest_batch.end, float(events.successes.sum()), trials, baseline * trials
        )
        has_recovered = change.update_recovery(
            monitor.latest_batch.start, batch_counts, self._settings.min_change
        )
        anomalies = self._report_change(change, event_time)
        if not has_recovered and event_time < change.alert.at + self._settings.accept_after_s:
            return anomalies
        self._end_change(change, batch_counts.end, is_new_baseline=not has_recovered)
        alert = messages.resolve_drift_alert(change, event_time, self._timezone)
        return self._build_anomalies(change, alert)

    def _end_change(self, change: RateChange, end_time: int, *, is_new_baseline: bool) -> None:
        change.end_time, change.is_new_baseline = end_time, is_new_baseline
        shared_members = {
            member
            for other in self._changes.values()
            if not other.end_time
            for member in other.members
        }
        exclusive_members = [member for member in change.members if member not in shared_members]
        for rate_monitor in (self._links, self._patterns):
            rate_monitor.rates.leave_incident(exclusive_members, rebaseline=change.is_new_baseline)

    def _attach_signal(self, signal: Signal) -> bool:
        """Add `signal` to the latest change that explains it, and return whether there is one."""
        latest_first = list(reversed(self._changes.items()))
        explaining = [
            entry
            for entry in latest_first
            if entry[1].explains_signal(signal, self._links.generalize_parameter)
        ]
        simultaneous = [
            (key, change)
            for key, change in latest_first
            if not change.end_time and not change.is_muted and change.alert.severity != "info"
            if abs(change.alert.onset - signal.onset) < CORRELATION_WINDOW_S
        ]
        if len(simultaneous) >= MAX_SIMULTANEOUS_CHANGES:
            explaining += simultaneous
        if explaining:
            self._add_members(explaining[0][0], [signal.parameter])
        return bool(explaining)

    def _add_members(self, key: int, parameters: list[Parameter]) -> None:
        change, rates = self._changes[key], self._get_monitor(parameters[0]).rates
        if change.end_time:
            rates.leave_incident(parameters, rebaseline=change.is_new_baseline)
        else:
            change.members += parameters
            rates.enter_incident(parameters, keep_learning=change.is_recurring)
            self._changes.mark_dirty(key)

    def _evaluate_group(self, group: list[Signal], event_time: int) -> list[Anomaly]:
        """Diagnose the first signal of `group`, then open a change or suppress the group."""
        diagnoser = self._create_diagnoser(group[0])
        signal, diagnosis = diagnoser.signal, diagnoser.diagnose_cause()
        rates = self._get_monitor(signal.parameter).rates
        parameters = [signal.parameter for signal in group]
        at_capacity = (
            sum(not change.end_time for change in self._changes.values()) >= MAX_OPEN_CHANGES
        )
        if diagnosis.is_ambiguous or diagnosis.cause == "unclear" or at_capacity:
            delay_s = (rates.event_time - signal.onset) // RETEST_DELAY_DIVISOR
            rates.suppress_signals(parameters, rates.event_time + delay_s, reset_cusums=False)
        elif (
            diagnosis.cause == "unknown"
            and signal.onset < event_time - DAY
            and not signal.parameter.journey
        ):
            # The history has no events from before the change, so the baseline was wrong.
            rates.leave_incident(parameters, rebaseline=True)
        elif diagnosis.cause != "mix":
            return self._open_change(
                *self._select_primary_signal(diagnoser, diagnosis), parameters, event_time
            )
        elif mix_keys := [
            key for key, other in self._changes.items() if other.is_mix_change_at(signal.onset)
        ]:
            self._add_members(mix_keys[-1], parameters)
        elif audience := self._find_audience_shift(signal, diagnosis):
            return self._open_change(
                diagnoser,
                diagnosis._replace(affected_segment=audience),
                parameters,
                event_time,
                is_info=True,
            )
        else:
            delay_s = LINK_SUPPRESSION_S if rates is self._links.rates else PATTERN_SUPPRESSION_S
            rates.suppress_signals(parameters, rates.event_time + delay_s, reset_cusums=True)
        return []

    def _create_diagnoser(self, signal: Signal) -> SignalDiagnoser:
        monitor = self._get_monitor(signal.parameter)
        return SignalDiagnoser(monitor.rates, monitor.get_events(signal.parameter), signal)

    def _select_primary_signal(
        self, diagnoser: SignalDiagnoser, diagnosis: Diagnosis
    ) -> tuple[SignalDiagnoser, Diagnosis]:
        """Prefer a changed link from the signal's pages, even if not significant by itself."""
        links, parameter = self._links, self._links.generalize_parameter(diagnoser.signal.parameter)
        adjacent_links = (
            set(links.get_outgoing_links(parameter.given or parameter.pages))
            - links.rates.get_incident_members()
        )
        link_signals = [
            signal
            for signal in links.rates.find_changes(sorted(adjacent_links), SUPPORTING_Z_SCORE)
            if self._matches_direction(signal)
        ]
        best = min([diagnoser.signal, *link_signals], key=_get_priority_key)
        if best.parameter.kind == "link" and not best.parameter.segment:
            best = self._select_level(best, link_signals)
        if best is not diagnoser.signal:
            link_diagnoser = self._create_diagnoser(
                best._replace(critical_value=SUPPORTING_Z_SCORE)
            )
            if (link_diagnosis := link_diagnoser.diagnose_cause()).cause == "behaviour":
                return link_diagnoser, link_diagnosis
        return diagnoser, diagnosis

    def _select_level(self, signal: Signal, others: list[Signal]) -> Signal:
        """Return the change of `signal` between routes, or in one page if that accounts for it."""
        links = self._links
        route_link = links.generalize_parameter(signal.parameter)
        route_signal = next(
            (each for each in (signal, *others) if each.parameter == route_link), None
        )
        if route_signal is None:
            return signal
        route_change = links.measure_change(route_link, route_signal.onset)
        page_changes = [
            links.measure_change(link, route_signal.onset)
            for link in links.get_outgoing_links(route_link.given)
            if link != route_link and links.generalize_parameter(link) == route_link
        ]
        page_changes = [
            each
            for each in page_changes
            if each.residual * route_change.residual >= MIN_PAGE_SHARE * route_change.residual**2
            and abs(each.z_score) > max(abs(route_change.z_score), SUPPORTING_Z_SCORE)
        ]
        turnover = links.find_turnover(page_changes)
        lasting = [each for each in page_changes if each not in turnover]
        return min(lasting or [route_signal], key=_get_priority_key)

    def _open_change(
        self,
        diagnoser: SignalDiagnoser,
        diagnosis: Diagnosis,
        parameters: list[Parameter],
        event_time: int,
        *,
        is_info: bool = False,
    ) -> list[Anomaly]:
        change = diagnoser.build_change(diagnosis, event_time, self._slide_s)
        alert, counts = change.alert, change.incident_counts
        if diagnosis.cause == "mix" and diagnosis.affected_segment:
            since = format_onset(alert.onset, event_time, self._timezone)
            alert = replace(
                alert, text=messages.describe_audience_shift(diagnosis.affected_segment, since)
            )
        trial_share = self._links.compute_trial_share(
            change.primary_parameter, alert.segment, alert.onset
        )
        severity = classify_severity(
            change.primary_parameter, counts.observed - counts.baseline, trial_share
        )
        change.alert = replace(alert, severity="info" if is_info else severity)
        if not is_info and self._beliefs.conflicts_with(diagnoser.signal):
            change.alert = messages.mark_belief_conflict(change.alert)
        primary = change.primary_parameter
        earlier_count = sum(other.primary_parameter == primary for other in self._changes.values())
        change.is_recurring, change.is_muted = (
            earlier_count >= RECURRENCE_COUNT,
            self._is_muted(primary),
        )
        unsegmented = [parameter.without_segment() for parameter in parameters]
        change.members = list(dict.fromkeys([change.primary_parameter, *unsegmented, *parameters]))
        for monitor in (self._links, self._patterns):
            monitor.rates.enter_incident(change.members, keep_learning=change.is_recurring)
        self._store_change(change, event_time)
        return self._report_change(change, event_time)

    def _find_audience_shift(self, signal: Signal, diagnosis: Diagnosis) -> SegmentShift | None:
        """Return the site-wide audience shift to report for `signal`, if any.

        Shifts of entry page are ignored: campaigns and articles cause them routinely.
        """
        dimensions = tuple(
            dimension for dimension in diagnosis.mix_dimensions if dimension != "entry"
        )
        if not self._settings.report_mix or not dimensions:
            return None
        return find_audience_shift(self._links.get_arrivals(signal.onset), signal.onset, dimensions)

    def _store_change(self, change: RateChange, event_time: int) -> None:
        """Store `change`, and evict ended changes beyond the count and age limits."""
        self._changes.append(change)
        ended_keys = [key for key, other in self._changes.items() if other.end_time]
        for index, key in enumerate(ended_keys):
            if (
                index < len(ended_keys) - MAX_ENDED_CHANGES
                or self._changes[key].end_time < event_time - CHANGE_RETENTION_S
            ):
                self._changes.remove(key)


def _get_priority_key(signal: Signal) -> tuple[object, ...]:
    """Return a sort key: the simplest parameter first, then the largest change."""
    parameter = signal.parameter
    return (
        PRIORITY_BY_KIND[parameter.kind],
        len(parameter.pages),
        not parameter.given,
        -round(abs(signal.z_score * signal.residual), 6),
        parameter,
    )


def _group_with_first(
    signals: list[Signal], generalize: Callable[[Parameter], Parameter]
) -> list[Signal]:
    """Return the `signals` related to the first, or all if many unrelated links changed at once."""
    first = signals[0].parameter
    if first.kind != "link":
        return [signal for signal in signals if set(signal.parameter.pages) & set(first.pages)]
    if (
        len({generalize(signal.parameter).given for signal in signals})
        > 2 * MAX_SIMULTANEOUS_CHANGES
    ):
        return signals
    return [
        signal
        for signal in signals
        if generalize(signal.parameter).given == generalize(first).given
    ]
