"""Builds `Alert` records and their English text."""

from zlib import crc32

from msgspec.structs import replace

from schemas.alerts import Alert, AlertKind, Evidence
from schemas.requests import split_action
from stream.alerting.diagnosis import Diagnosis, SegmentShift
from stream.alerting.parameter import Parameter, Signal
from stream.alerting.phrases import (
    describe_segment,
    format_onset,
    format_percent,
    format_segment_clause,
)
from stream.alerting.rate_change import IntervalCounts, RateChange


def describe_change(parameter: Parameter, before: float, after: float) -> str:
    """Return a clause of the form "<parameter> fell from 9% to 3%"."""
    return (
        f"{describe_parameter(parameter)} {'rose' if after > before else 'fell'} "
        f"from {format_percent(before)} to {format_percent(after)}"
    )


def build_drift_alert(
    parameter: Parameter, counts: IntervalCounts, diagnosis: Diagnosis, onset: int, event_time: int
) -> Alert:
    """Return the alert of a new change. `update_drift_alert` supplies its text."""
    rates, shift = (counts.baseline, counts.observed), diagnosis.affected_segment
    return replace(
        _build_firing_alert(parameter, "drift", onset, event_time, *rates, ""),
        segment=shift.segment if shift else None,
        cause=diagnosis.cause if diagnosis.cause in ("behaviour", "mix") else None,
    )


def describe_audience_shift(shift: SegmentShift, since: str) -> str:
    return (
        f"Sessions {describe_segment(shift.segment)} "
        f"{'rose' if shift.after > shift.before else 'fell'} from {format_percent(shift.before)} "
        f"to {format_percent(shift.after)} of all since {since}."
    )


def update_drift_alert(change: RateChange, event_time: int, timezone: str) -> Alert:
    """Return the firing alert of `change`, with the figures as of `event_time`."""
    alert, counts, total = change.alert, change.incident_counts, change.total_counts
    since = format_onset(alert.onset, event_time, timezone)
    text = describe_change(change.primary_parameter, counts.baseline, counts.observed)
    text += f" since {since}"
    evidence: tuple[Evidence, ...] = ()
    if alert.cause == "mix":
        shift_text = f"The audience changed, not its behaviour. {text}."
        text, evidence = (
            alert.text,
            (Evidence("traffic", alert.text), Evidence("behaviour", shift_text)),
        )
    elif alert.segment:
        clause = (
            f"{'only' if change.is_exclusive else 'mostly'} {format_segment_clause(alert.segment)}"
        )
        text, evidence = f"{text}, {clause}.", (Evidence("segment", f"The change is {clause}."),)
    else:
        text += "."
    if alert.kind == "interestingness":
        usage = "apart" if alert.observed > alert.baseline else "together"
        text += f" Until now these pages were used {usage}."
    # The direction of a change is that of its detection.
    if (counts.observed > counts.baseline) == (alert.observed > alert.baseline):
        alert = replace(
            alert, baseline=round(counts.baseline, 4), observed=round(counts.observed, 4)
        )
    else:
        text, evidence = alert.text, alert.evidence
    sessions = max(round(abs(total.successes - total.expected)), alert.sessions)
    return replace(alert, text=text, evidence=evidence, sessions=sessions)


def mark_belief_conflict(alert: Alert) -> Alert:
    """Return the drift `alert` as an interestingness alert: it contradicts a learned belief."""
    return replace(
        alert, id=alert.id.replace(alert.kind, "interestingness"), kind="interestingness"
    )


def resolve_drift_alert(change: RateChange, event_time: int, timezone: str) -> Alert:
    alert, subject = change.alert, describe_parameter(change.primary_parameter)
    if alert.segment and alert.cause == "behaviour":
        subject += f" {format_segment_clause(alert.segment)}"
    if change.is_new_baseline:
        observed = change.total_counts.observed
        text = f"{subject} has stayed at {format_percent(observed)}, "
        text += "which is its baseline from now on."
    else:
        observed = change.recovery_counts.observed
        since = format_onset(change.recovery_start_time, event_time, timezone)
        text = f"{subject} is back at {format_percent(observed)} since {since}."
    return replace(alert, state="resolved", at=event_time, observed=round(observed, 4), text=text)


def resolve_unmonitored_alert(change: RateChange, event_time: int) -> Alert:
    text = (
        f"{describe_parameter(change.primary_parameter)} is no longer monitored, "
        "because the routes or the settings changed."
    )
    return replace(change.alert, state="resolved", at=event_time, text=text)


def build_conflict_alert(signal: Signal, event_time: int, timezone: str) -> Alert:
    bound = "at least" if signal.residual < 0 else "at most"
    text = (
        f"{describe_parameter(signal.parameter)} is {format_percent(signal.observed)} since "
        f"{format_onset(signal.onset, event_time, timezone)} "
        f"({signal.successes:,.0f} of {signal.trials:,.0f}), against the "
        f"belief that it is {bound} {format_percent(signal.baseline)}."
    )
    rates = signal.baseline, signal.observed
    alert = _build_firing_alert(
        signal.parameter, "interestingness", signal.onset, event_time, *rates, text
    )
    return replace(alert, sessions=round(abs(signal.residual)))


def update_conflict_alert(firing: Alert, latest: Alert) -> Alert:
    """Return `firing`, extended by the `latest` window that conflicts with the same belief."""
    sessions = firing.sessions + latest.sessions
    return replace(latest, id=firing.id, onset=firing.onset, sessions=sessions)


def resolve_conflict_alert(firing: Alert, signal: Signal | None, event_time: int) -> Alert:
    """Return `firing` as resolved. `signal` is None if the belief was removed from the settings."""
    if signal is None:
        return replace(firing, state="resolved", at=event_time, text="The belief is no longer set.")
    text = (
        f"{describe_parameter(signal.parameter)} is {format_percent(signal.observed)}, "
        "and no longer conflicts with the belief now held."
    )
    return replace(
        firing, state="resolved", at=event_time, observed=round(signal.observed, 4), text=text
    )


def _build_firing_alert(
    parameter: Parameter,
    kind: AlertKind,
    onset: int,
    event_time: int,
    before: float,
    after: float,
    text: str,
) -> Alert:
    subject = " ".join((parameter.kind, parameter.journey, *parameter.pages, "", *parameter.given))
    return Alert(
        id=f"{kind}-{event_time}-{crc32(subject.encode()):08x}",
        state="firing",
        kind=kind,
        at=event_time,
        pages=parameter.pages,
        parameter=parameter.name,
        baseline=round(before, 4),
        observed=round(after, 4),
        segment=None,
        onset=onset,
        text=text,
    )


def describe_parameter(parameter: Parameter) -> str:
    pages, given = parameter.pages, parameter.given
    if parameter.kind == "link" and split_action(pages[1])[0]:
        return f"The share of visits to {pages[0]} that send {pages[1]}"
    if parameter.kind == "link":
        return f"Click-through from {pages[0]} to {pages[1]} (by a direct link)"
    if parameter.kind == "step":
        origin = f"from {given[0]} " if given else ""
        return f"In the journey {parameter.journey}, the step {origin}to {pages[-1]}"
    join = (", then " if parameter.kind == "sequence" else " and ").join
    if not given:
        return f"The share of sessions with {join(pages)}"
    if parameter.kind == "sequence":
        return f"The share of sessions with {join(given)} that later reach {pages[-1]}"
    other_pages = [page for page in pages if page not in given]
    return f"The share of sessions with {join(given)} that also have {join(other_pages)}"
