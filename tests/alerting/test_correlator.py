import pytest

from schemas.alerts import Alert, Anomaly, Deploy
from schemas.settings.alerts import AlertSettings
from schemas.settings.pipeline import Settings
from schemas.times import DAY, HOUR, MINUTE
from stream.alerting.correlator import IncidentCorrelator
from stream.alerting.phrases import format_onset
from stream.core.stage import Stage
from tests.alerting.shop import MONDAY

PAY = {"parameter": "error-rate", "pages": ("POST /pay",), "related_routes": ("/checkout",)}
THANKS = {"parameter": "click-through", "pages": ("/checkout", "/thanks")}


def make_anomaly(minute, *, related_routes=(), is_conclusive=True, **fields):
    name = fields.pop("name", fields["parameter"])
    defaults = {"state": "firing", "onset": MONDAY, "sessions": minute, "severity": "critical"}
    alert = Alert(
        id=name,
        kind="drift",
        at=MONDAY + minute * MINUTE,
        baseline=0,
        observed=1,
        segment=None,
        text=f"{name} at {minute}.",
        **defaults | fields,
    )
    return Anomaly(alert=alert, related_routes=related_routes, is_conclusive=is_conclusive)


@pytest.fixture
def correlator():
    return IncidentCorrelator(Stage(), Settings(alerts=AlertSettings(mute=("/admin*",))))


def test_errors_a_fall_and_a_deploy_are_one_incident_that_stays_current(correlator):
    deploy = Deploy(at=MONDAY, onset=MONDAY - 2 * MINUTE, text="Deployed.")
    (firing,) = correlator.process_events([deploy, make_anomaly(5, **PAY)])
    assert firing.text == "error-rate at 5. At the same time: Deployed. About 5 sessions so far."
    assert not correlator.process_events([make_anomaly(20, **PAY), make_anomaly(25, **THANKS)])
    (current,) = correlator.get_firing_alerts()
    assert (current.id, current.at, current.sessions) == (firing.id, firing.at, 25)
    assert [each.kind for each in current.evidence] == ["error", "behaviour", "deploy"]
    assert not correlator.process_events([make_anomaly(30, state="resolved", **PAY)])
    (resolved,) = correlator.process_events([make_anomaly(60, state="resolved", **THANKS)])
    assert (resolved.id, resolved.state) == (firing.id, "resolved")
    assert resolved.text.endswith("About 60 sessions in all.")
    assert resolved.evidence[0].text == "error-rate at 20."


def test_rising_severity_is_announced_again(correlator):
    events = [make_anomaly(5, severity="warning", **THANKS), make_anomaly(10, **PAY)]
    first, second = correlator.process_events(events)
    assert (first.id, first.severity, second.severity) == (second.id, "warning", "critical")


@pytest.mark.parametrize(
    "later",
    [
        make_anomaly(10, parameter="error-rate", pages=("/blog",)),
        make_anomaly(300, onset=MONDAY + 4 * HOUR, **PAY),
    ],
)
def test_fault_on_another_route_or_much_later_is_its_own_incident(correlator, later):
    alerts = correlator.process_events([make_anomaly(5, **THANKS), later])
    assert [alert.id for alert in alerts] == ["click-through", "error-rate"]


@pytest.mark.parametrize(("parameter", "alert_count"), [("support", 0), ("click-through", 1)])
def test_only_a_link_that_stays_changed_outlasts_its_incident(correlator, parameter, alert_count):
    correlator.process_events([make_anomaly(5, **PAY), make_anomaly(60, state="resolved", **PAY)])
    change = THANKS | {"parameter": parameter}
    assert not correlator.process_events([make_anomaly(90, **change)])
    assert len(correlator.process_events([make_anomaly(180, **change)])) == alert_count


def test_rise_of_a_pattern_at_the_end_of_a_surge_opens_no_incident(correlator):
    surge = {"parameter": "traffic", "pages": (), "severity": "info"}
    correlator.process_events(
        [make_anomaly(5, **surge), make_anomaly(130, state="resolved", **surge)]
    )
    rise = THANKS | {"parameter": "support"}
    assert not correlator.process_events([make_anomaly(170, onset=MONDAY + 2 * HOUR, **rise)])
    assert correlator.process_events([make_anomaly(400, onset=MONDAY + 5 * HOUR, **rise)])


def test_info_incident_does_not_absorb_a_fault(correlator):
    events = [make_anomaly(5, severity="info", **THANKS), make_anomaly(10, **PAY)]
    assert [alert.severity for alert in correlator.process_events(events)] == ["info", "critical"]


def test_inconclusive_and_muted_anomalies_open_no_incident(correlator):
    muted = make_anomaly(5, parameter="latency", pages=("/admin/users",))
    assert not correlator.process_events([make_anomaly(5, is_conclusive=False, **PAY), muted])


def test_info_is_limited_to_one_a_day_unless_it_is_much_larger(correlator):
    sizes = {0: 10, 60: 20, 120: 100, 180: 200, DAY // MINUTE + 180: 10}
    events = [
        make_anomaly(minute, name=str(minute), sessions=size, severity="info", **THANKS)
        for minute, size in sizes.items()
    ]
    assert [alert.id for alert in correlator.process_events(events)] == ["0", "120", "1620"]


def test_onset_is_in_the_time_zone_and_has_a_date_on_another_local_day():
    assert format_onset(MONDAY - HOUR, MONDAY, "Europe/Berlin") == "00:00 CET"
    assert format_onset(MONDAY - HOUR, MONDAY, "UTC") == "2024-03-03 23:00 UTC"
