"""Determines the onset and cause of a signal from the event history, and builds its change."""

import numpy as np
from msgspec.structs import replace

from schemas.times import DAY, HOUR, WEEK
from stream.alerting import messages
from stream.alerting.diagnosis import Diagnosis, diagnose_change
from stream.alerting.history import ParameterEvents
from stream.alerting.parameter import Signal
from stream.alerting.rate_change import IntervalCounts, RateChange
from stream.alerting.rate_tests import RateTests
from stream.alerting.statistics.baseline import WARMUP_BLOCKS
from stream.alerting.statistics.scores import compute_deviance, logit

NEW_PARAMETER_BLOCKS = WARMUP_BLOCKS + 3
MIN_BACKDATING_G = 16
"""The G statistic by which earlier events must favour the changed rate to move the onset."""
MIN_CHART_HISTORY_S = 6 * HOUR


class SignalDiagnoser:
    """Analyzes one `signal`, given the historical `events` of its parameter."""

    def __init__(self, rates: RateTests, events: ParameterEvents, signal: Signal) -> None:
        self._rates, self._events = rates, events
        self._baselines = rates.predict_rates(signal.parameter, events.event_time)
        is_new_pattern = signal.parameter.kind != "link"
        is_new_pattern &= rates.get_level_counts(signal.parameter)[1] <= NEW_PARAMETER_BLOCKS
        self.signal = self._backdate_onset(signal) if is_new_pattern else signal

    def diagnose_cause(self) -> Diagnosis:
        """Return the cause of the signal.

        Earlier events with a different baseline are excluded if enough comparable events remain.
        """
        signal, events = self.signal, self._events
        if signal.parameter.kind == "link" and signal.residual > 0:
            # When a surge ends, its visitors go on clicking with no new trials.
            events = events.drop_late_successes(signal.onset)
        change = abs(signal.observed - signal.baseline)
        is_comparable = np.abs(self._baselines - signal.baseline) < change / 3
        is_earlier = events.event_time < signal.onset
        if events.trials[is_comparable & is_earlier].sum() >= signal.trials:
            events = events.apply_mask(is_comparable | ~is_earlier)
        return diagnose_change(signal, events)

    def build_change(self, diagnosis: Diagnosis, event_time: int, slide_s: int) -> RateChange:
        """Return a new change, raised at `event_time`, with its alert and chart.

        Its primary parameter is the signal's parameter for all visitors. Its counts are restricted
        to the affected segment, if `diagnosis` attributes a change of behaviour to one.
        """
        signal, rates = self.signal, self._rates
        primary_parameter = signal.parameter.without_segment()
        affected_segment = diagnosis.affected_segment if diagnosis.cause == "behaviour" else None
        slot, prediction = rates.slots[primary_parameter], rates.prediction
        baseline, offset = prediction.rate.item(slot), 0.0
        counts = IntervalCounts(rates.event_time, signal.successes, signal.trials, signal.expected)
        events = self._events.restrict_to_segment(
            affected_segment.segment if affected_segment else None
        )
        if affected_segment or signal.parameter.segment:
            is_since_onset = events.event_time >= signal.onset
            before = affected_segment.before if affected_segment else baseline
            successes = float(events.successes[is_since_onset].sum())
            trials = float(events.trials[is_since_onset].sum())
            counts = IntervalCounts(rates.event_time, successes, trials, before * trials)
            offset = float(logit(np.clip(before, 1e-3, 0.999)) - logit(max(baseline, 1e-3)))
        alert = messages.build_drift_alert(
            primary_parameter, counts, diagnosis, signal.onset, event_time
        )
        change = RateChange(
            alert=replace(alert, sessions=round(abs(signal.residual))),
            is_exclusive=diagnosis.is_exclusive,
            primary_parameter=primary_parameter,
            incident_counts=counts,
            segment_offset=offset,
            variance=prediction.overdispersion.item(slot) + prediction.seasonal_variance.item(slot),
        )
        self._add_chart_history(change, events, slide_s)
        return change

    def _backdate_onset(self, signal: Signal) -> Signal:
        """Return `signal` with its onset moved back by up to a day, if earlier events support that.

        A pattern that was selected because it became frequent changed before it was monitored.
        """
        events = self._events
        earlier_indices = np.flatnonzero(
            (events.event_time < signal.onset) & (events.event_time >= signal.onset - DAY)
        )
        earlier_indices = earlier_indices[
            np.argsort(-events.event_time[earlier_indices], kind="stable")
        ]
        successes = np.cumsum(events.successes[earlier_indices])
        trials = np.cumsum(events.trials[earlier_indices])
        baseline_deviance = compute_deviance(successes, trials, signal.baseline)
        gains = baseline_deviance - compute_deviance(successes, trials, signal.observed)
        if gains.max(initial=0) < MIN_BACKDATING_G:
            return signal
        return signal._replace(onset=int(events.event_time[earlier_indices[gains.argmax()]]))

    def _add_chart_history(self, change: RateChange, events: ParameterEvents, slide_s: int) -> None:
        """Add one chart point per slide of `events`, from shortly before the onset."""
        rates, onset = self._rates, self.signal.onset
        history_s = min(max(MIN_CHART_HISTORY_S, 3 * (rates.event_time - onset)), WEEK)
        is_in_chart = events.event_time >= onset - history_s
        slides, slide_indices = np.unique(
            events.event_time[is_in_chart] // slide_s, return_inverse=True
        )
        successes, trials = (
            np.bincount(slide_indices, weights[is_in_chart]).tolist() for weights in events[1:3]
        )
        starts = slides * slide_s
        baselines = map(
            change.adjust_for_segment,
            rates.predict_rates(change.primary_parameter, starts).tolist(),
        )
        for start, success_count, trial_count, rate in zip(
            starts.tolist(), successes, trials, baselines, strict=True
        ):
            change.add_chart_point(
                IntervalCounts(int(start) + slide_s, success_count, trial_count, rate * trial_count)
            )
        if not change.chart_points:
            change.add_chart_point(change.incident_counts)
