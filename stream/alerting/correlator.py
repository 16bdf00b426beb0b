"""Joins the anomalies of all detectors, and deploys, into incidents with one alert each.

An incident raises a firing alert when it opens, another only if its severity rises, and a resolved
alert once all of its conclusive anomalies have ended. In between, its text, evidence and count of
sessions are kept current. An anomaly that neither joins nor opens an incident is not stored: it is
considered again at its next update.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from itertools import groupby

from msgspec import Struct, structs

from schemas.alerts import (
    SEVERITY_RANKS,
    Alert,
    Anomaly,
    ChartPoint,
    Deploy,
    Evidence,
    EvidenceKind,
    ExampleSession,
)
from schemas.batches import Slides
from schemas.settings.pipeline import Settings
from schemas.times import DAY, HOUR, MAX_WATERMARK, MINUTE
from stream.alerting.examples import find_examples
from stream.alerting.health.failure_run import SITE
from stream.alerting.phrases import describe_session_count
from stream.core.stage import Stage
from stream.site.globs import matches_any

CORRELATION_WINDOW_S = HOUR
"""Changes whose onsets are this close may have a common cause."""
MAX_DEPLOY_LEAD_S, MAX_DEPLOY_LAG_S = HOUR, 30 * MINUTE
"""How long before and after an incident's estimated onset a deploy is evidence for it."""
MAX_INCIDENTS, MAX_DEPLOYS, MAX_MEMBERS = 100, 200, 50
MAX_EVIDENCE, MAX_TEXT_EVIDENCE, MAX_EXAMPLES = 8, 3, 3
INFO_INTERVAL_S, INFO_SIZE_FACTOR = DAY, 5
"""Within this time of an ``info`` incident, another must affect this many times its sessions."""
_PATTERN_PARAMETERS = ("support", "confidence")
_EVIDENCE_KINDS: dict[str, EvidenceKind] = {
    "error-rate": "error",
    "latency": "latency",
    "traffic": "traffic",
    "visits": "traffic",
}


class _Member(Struct, forbid_unknown_fields=True):
    anomaly: Anomaly
    """The latest update."""
    firing_text: str
    """The text of the latest update before the anomaly ended."""


class Incident(Struct, forbid_unknown_fields=True):
    """Related anomalies. The first is the primary one, which gives the alert its fields."""

    alert: Alert
    """The current state."""
    first_alert: Alert
    """The primary anomaly when the incident opened."""
    members: list[_Member]
    examples: list[ExampleSession] = []

    @property
    def is_open(self) -> bool:
        return self.alert.state == "firing"

    def is_surge_effect(self, alert: Alert) -> bool:
        """Return whether `alert` is the rise of a pattern during this change of the audience.

        When a surge ends, its longest sessions close last, which raises every pattern.
        """
        other = self.first_alert
        return (
            (other.parameter == "traffic" or other.cause == "mix")
            and alert.parameter in _PATTERN_PARAMETERS
            and alert.observed > alert.baseline
            and other.onset <= alert.onset
            and (self.is_open or alert.onset < self.alert.at + CORRELATION_WINDOW_S)
        )

    def is_related(self, anomaly: Anomaly) -> bool:
        """Return whether `anomaly` may have the same cause as one of the conclusive members."""
        members = (member.anomaly for member in self.members)
        return any(_are_related(anomaly, other) for other in members if other.is_conclusive)


class IncidentCorrelator:
    """Opens, extends and resolves the incidents of one site."""

    def __init__(self, stage: Stage, settings: Settings) -> None:
        self._settings, self._timeout_s = settings.alerts, settings.timeout_s
        self._incidents = stage.declare_log("correlated_incidents", Incident)
        self._deploys = stage.declare_log("deploys", Deploy, MAX_DEPLOYS)

    def get_firing_alerts(self) -> list[Alert]:
        """Return the current state of each open incident."""
        return [incident.alert for incident in self._incidents.values() if incident.is_open]

    def get_charts(self) -> dict[str, list[ChartPoint]]:
        """Return the time series of each incident's primary anomaly, keyed by alert id."""
        return {
            incident.alert.id: list(incident.members[0].anomaly.chart)
            for incident in self._incidents.values()
        }

    def get_examples(self) -> dict[str, list[ExampleSession]]:
        """Return the example sessions of each incident, keyed by alert id."""
        return {incident.alert.id: list(incident.examples) for incident in self._incidents.values()}

    def collect_examples(self, slides: Slides) -> None:
        """Take examples from the sessions that close during each incident, or soon after it.

        Call it after `process_events` for the same `slides`.
        """
        for key, incident in self._incidents.items():
            end_time = MAX_WATERMARK if incident.is_open else incident.alert.at
            start, end = (
                slides.session_offsets[bisect_left(slides.start_times, event_time)]
                for event_time in (incident.first_alert.at, end_time + 2 * self._timeout_s)
            )
            if start < end and (missing_count := MAX_EXAMPLES - len(incident.examples)):
                incident.examples += find_examples(
                    slides.sessions[start:end], incident.first_alert, end_time, missing_count
                )
                self._incidents.mark_dirty(key)

    def remove_examples(self, is_excluded: Callable[[str], bool]) -> None:
        """Remove the example sessions that have a step on an excluded page."""
        for key, incident in self._incidents.items():
            incident.examples = [
                example
                for example in incident.examples
                if not any(is_excluded(word) for step in example.steps for word in step.split(" "))
            ]
            self._incidents.mark_dirty(key)

    def get_deploys(self) -> list[Deploy]:
        return list(self._deploys.values())

    def process_events(self, events: Iterable[Anomaly | Deploy]) -> list[Alert]:
        """Return the alerts that `events` raise. Events of equal time are applied together."""
        alerts = []
        for event_time, group in groupby(sorted(events, key=_get_event_time), _get_event_time):
            anomalies = []
            for event in group:
                if isinstance(event, Deploy):
                    self._deploys.append(event)
                else:
                    anomalies.append(event)
            alerts += self._process_anomalies(anomalies, event_time)
        return alerts

    def _process_anomalies(self, anomalies: Sequence[Anomaly], event_time: int) -> list[Alert]:
        incidents, alerts = self._incidents, []
        known_keys = set(incidents)
        changed_keys = [
            self._assign_anomaly(anomaly) for anomaly in sorted(anomalies, key=_get_priority_key)
        ]
        for key in dict.fromkeys(filter(None, changed_keys)):
            incident = incidents[key]
            previous, incident.alert = incident.alert, self._build_alert(incident, event_time)
            incidents.mark_dirty(key)
            is_escalated = incident.alert.severity != previous.severity
            if key not in known_keys or is_escalated or not incident.is_open:
                alerts.append(structs.replace(incident.alert, at=event_time))
        if len(incidents) > MAX_INCIDENTS:
            ended_keys = [key for key, incident in incidents.items() if not incident.is_open]
            for key in ended_keys[: len(incidents) - MAX_INCIDENTS]:
                incidents.remove(key)
        return alerts

    def _assign_anomaly(self, anomaly: Anomaly) -> int | None:
        """Store `anomaly` in its incident, and return the key of that, if it has one."""
        alert = anomaly.alert
        open_incidents = {key: entry for key, entry in self._incidents.items() if entry.is_open}
        for key, incident in open_incidents.items():
            for member in incident.members:
                if member.anomaly.alert.id == alert.id:
                    member.anomaly = anomaly
                    if alert.state == "firing":
                        member.firing_text = alert.text
                    return key
        if alert.state == "resolved" or any(
            matches_any(self._settings.mute, page) for page in alert.pages
        ):
            return None
        for key, incident in reversed(open_incidents.items()):
            if (alert.severity == "info") >= (incident.alert.severity == "info") and (
                incident.is_related(anomaly)
            ):
                if len(incident.members) < MAX_MEMBERS:
                    incident.members.append(_Member(anomaly, alert.text))
                return key
        if not anomaly.is_conclusive or self._is_deferred(anomaly):
            return None
        return self._incidents.append(Incident(alert, alert, [_Member(anomaly, alert.text)]))

    def _is_deferred(self, anomaly: Anomaly) -> bool:
        """Return whether `anomaly` may be a late effect of an incident, or is surplus info."""
        alert = anomaly.alert
        for incident in self._incidents.values():
            other = incident.alert
            if other.severity != "info":
                # A pattern lags by a session timeout, and may need hours of sessions.
                is_recent = alert.at < other.at + CORRELATION_WINDOW_S
                is_late = alert.onset < other.at and (
                    is_recent or alert.parameter in _PATTERN_PARAMETERS
                )
                if is_late and not incident.is_open and incident.is_related(anomaly):
                    return True
            elif incident.is_surge_effect(alert) or (
                alert.severity == "info"
                and alert.at < incident.first_alert.at + INFO_INTERVAL_S
                and alert.sessions < INFO_SIZE_FACTOR * other.sessions
            ):
                return True
        return False

    def _build_alert(self, incident: Incident, event_time: int) -> Alert:
        """Return the current alert of `incident`, from its members and the deploys."""
        primary, *others = incident.members
        conclusive = [
            member.anomaly.alert for member in incident.members if member.anomaly.is_conclusive
        ] or [primary.anomaly.alert]
        is_firing = any(alert.state == "firing" for alert in conclusive)
        alert, sessions = primary.anomaly.alert, max(alert.sessions for alert in conclusive)
        coincident = [_to_evidence(member) for member in others[:MAX_EVIDENCE]]
        deploys = [
            Evidence("deploy", deploy.text)
            for deploy in self._deploys.values()
            if -MAX_DEPLOY_LAG_S <= alert.onset - deploy.onset <= MAX_DEPLOY_LEAD_S
        ][-1:]
        own = [_to_evidence(primary)] if alert.parameter in _EVIDENCE_KINDS else []
        sentences = [primary.firing_text if is_firing else alert.text]
        if is_firing:
            texts = [entry.text for entry in (*coincident[:MAX_TEXT_EVIDENCE], *deploys)]
            sentences += ["At the same time:", *texts] if texts else []
        if sessions:
            sentences.append(describe_session_count(sessions, is_firing=is_firing))
        severities = [incident.alert.severity, *(alert.severity for alert in conclusive)]
        return structs.replace(
            alert,
            state="firing" if is_firing else "resolved",
            at=incident.first_alert.at if is_firing else event_time,
            text=" ".join(sentences),
            sessions=sessions,
            severity=max(severities, key=SEVERITY_RANKS.__getitem__),
            evidence=(*own, *alert.evidence, *coincident, *deploys),
        )


def _are_related(later: Anomaly, earlier: Anomaly) -> bool:
    """Return whether the anomalies have a route in common or one is site-wide, at close onsets.

    Behaviour on a route may also change at any time after a fault of the server there. Changes of
    behaviour are not related here, because their own tracker has grouped them.
    """
    is_behaviour, was_behaviour = (
        anomaly.alert.parameter not in _EVIDENCE_KINDS for anomaly in (later, earlier)
    )
    routes = {*later.alert.pages, *later.related_routes}
    shares_route = not routes.isdisjoint((*earlier.alert.pages, *earlier.related_routes))
    if is_behaviour and (was_behaviour or shares_route):
        return not was_behaviour
    if SITE in routes and SITE in earlier.related_routes:  # Both are server errors or outages.
        return True
    is_simultaneous = abs(later.alert.onset - earlier.alert.onset) < CORRELATION_WINDOW_S
    return is_simultaneous and (shares_route or later.is_site_wide or earlier.is_site_wide)


def _get_event_time(event: Anomaly | Deploy) -> int:
    return event.at if isinstance(event, Deploy) else event.alert.at


def _get_priority_key(anomaly: Anomaly) -> tuple[bool, int]:
    """Return a sort key that puts first the anomaly that should be an incident's primary one."""
    return not anomaly.is_conclusive, -SEVERITY_RANKS[anomaly.alert.severity]


def _to_evidence(member: _Member) -> Evidence:
    kind = _EVIDENCE_KINDS.get(member.anomaly.alert.parameter, "behaviour")
    return Evidence(kind, member.firing_text)
