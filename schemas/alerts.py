"""Alerts, and the status of the alerting stage."""

from typing import Any, Literal

from msgspec import Struct, structs

from schemas.times import format_rfc3339

AlertKind = Literal["drift", "interestingness", "pipeline"]
Severity = Literal["critical", "warning", "info"]
SEVERITY_RANKS: dict[Severity, int] = {"info": 0, "warning": 1, "critical": 2}
EvidenceKind = Literal["error", "latency", "deploy", "segment", "traffic", "behaviour"]


class Evidence(Struct, frozen=True, forbid_unknown_fields=True):
    """One observation that coincides with an incident, as a sentence."""

    kind: EvidenceKind
    text: str


class Alert(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """One change of an incident's state. Its firing and resolved records share an `id`."""

    id: str
    state: Literal["firing", "resolved"]
    kind: AlertKind
    at: int
    """The event time at which a live run raises it."""
    pages: tuple[str, ...]
    parameter: str
    baseline: float
    observed: float
    segment: str | None
    """The segment in which the change occurs, such as ``device=iPhone,browser=Chrome``."""
    text: str
    onset: int = 0
    """The event time at which the change most likely began."""
    sessions: int = 0
    """The estimated number of sessions affected by the change."""
    cause: Literal["behaviour", "mix"] | None = None
    """Whether visitors of the same segments behave differently, or the mix of segments changed."""
    severity: Severity = "warning"
    evidence: tuple[Evidence, ...] = ()


class AlertStatus(Struct, frozen=True, kw_only=True):
    """The current state of the alerting stage."""

    warming_up: bool
    waiting_for: str
    """During warm-up, a sentence that says what data is still needed. Otherwise empty."""
    watched: int
    firing: tuple[Alert, ...]


class ChartPoint(Struct, frozen=True, array_like=True, forbid_unknown_fields=True):
    """The observed and expected value of an alert's parameter over one time interval."""

    end_time: int
    """The end of the interval."""
    observed: float
    baseline: float
    low: float
    high: float
    """While nothing changes, about 99 in 100 observations lie between `low` and `high`."""


class ExampleSession(Struct, frozen=True, forbid_unknown_fields=True):
    """A session that an incident may have affected."""

    start_time: int
    device: str
    browser: str
    source: str
    steps: tuple[str, ...]
    """Its last pages, actions and failed requests, such as ``POST /checkout/pay (502)``."""


class Anomaly(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """One detector's current state of one change. Related anomalies form one incident.

    A detector emits it whenever its figures change while it lasts, and finally once as resolved.
    """

    alert: Alert
    """Has the same `id` in every update, and `at` is the time of the update. `text` is one
    sentence, without the count of sessions.
    """
    related_routes: tuple[str, ...] = ()
    """Routes that it may affect besides `alert.pages`, such as those that send a failing action."""
    is_site_wide: bool = False
    """Whether it may affect every route."""
    is_conclusive: bool = True
    """If false, it is evidence for a related incident, but neither opens nor prolongs one."""
    chart: tuple[ChartPoint, ...] = ()


class Deploy(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A release of the site, detected at event time `at`."""

    at: int
    onset: int
    """When the new version was first served."""
    text: str


def build_alert_record(site: str, alert: Alert) -> dict[str, Any]:
    """Return the fields of `alert` with its `site`, and with times in RFC 3339."""
    times = {"at": format_rfc3339(alert.at), "onset": format_rfc3339(alert.onset or alert.at)}
    evidence = [structs.asdict(entry) for entry in alert.evidence]
    return {"site": site, **structs.asdict(alert), **times, "evidence": evidence}
