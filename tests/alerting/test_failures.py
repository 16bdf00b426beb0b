"""Error rates and response times. A slide has 5 minutes, so 12 make an hour."""

from math import comb, log

import numpy as np
import pytest

from schemas.settings.alerts import AlertSettings
from schemas.settings.pipeline import Settings
from schemas.times import HOUR
from stream.alerting.health import failures
from stream.alerting.health.detector import HealthDetector
from stream.alerting.health.failure_model import compute_change_evidence
from tests.alerting.health_traffic import (
    SLIDE_S,
    START,
    Visits,
    build_health_slides,
    detect_alerts,
    detect_events,
)

PAY = "POST /pay"
HOME, BLOG, PAYMENTS = Visits(40), Visits(12, "/blog/{slug}"), Visits(6, PAY)
USUAL = [HOME, BLOG, PAYMENTS]
HISTORY = [USUAL] * 72
FAILING_PAYMENTS = [HOME, BLOG, Visits(3, PAY), Visits(3, PAY, 502)]


def test_a_failing_action_fires_and_resolves():
    firing, resolved = detect_alerts(HISTORY + [FAILING_PAYMENTS] * 6 + [USUAL] * 12)
    assert firing.text == "POST /pay answers 502 for 50% of visitors since 06:00 UTC, up from 0%."
    assert (firing.parameter, firing.pages, firing.severity) == ("error-rate", (PAY,), "critical")
    assert firing.at <= START + 6 * HOUR + 3 * SLIDE_S + 60
    assert resolved.text == "POST /pay answers normally again since 06:30 UTC."
    assert (resolved.id, resolved.sessions) == (firing.id, 18)


def test_an_anomaly_names_the_sending_page_and_charts_the_time_before_it():
    anomaly = detect_events(HISTORY + [FAILING_PAYMENTS] * 6)[-1]
    assert "/form" in anomaly.related_routes
    assert [point.observed for point in anomaly.chart] == [0] * 4 + [0.5] * 6
    assert all(point.low <= point.baseline <= point.high < 0.5 for point in anomaly.chart)


@pytest.mark.parametrize(
    ("slide", "parameter", "expected_text"),
    [
        (
            [HOME, Visits(12, "/blog/{slug}", 404)],
            "error-rate",
            "/blog/{slug} answers 404 for 100%",
        ),
        (
            [*USUAL, Visits(58, "/app.0a1b2c3d.js", 404)],
            "error-rate",
            "/app.{version}.js answers 404 for 50% of visitors",
        ),
        (
            [HOME, BLOG, Visits(6, PAY, time_ms=8000)],
            "latency",
            "POST /pay takes 8 s for 100% of visitors since 06:00 UTC, up from 0.15 s.",
        ),
        (
            [Visits(40, "/", 503), Visits(12, "/blog/{slug}", 503)],
            "error-rate",
            "The server answers only errors: 503 for 100% of visitors",
        ),
        (
            [*USUAL, Visits(10, "/new", 500)],
            "error-rate",
            "The server answers 500 for 15% of visitors since 06:00 UTC, mostly on /new",
        ),
    ],
)
def test_each_fault_is_one_anomaly(slide, parameter, expected_text):
    (alert,) = detect_alerts(HISTORY + [slide] * 6)
    assert alert.parameter == parameter
    assert alert.text.startswith(expected_text)


def test_errors_are_detected_in_the_first_hour():
    (alert,) = detect_alerts([USUAL] * 4 + [[Visits(40, "/", 500), BLOG]] * 2)
    assert alert.pages == ("/",)


@pytest.mark.parametrize(
    "extra",
    [
        pytest.param(Visits(2, PAY, 500, first_visitor=1), id="two visitors who retry"),
        pytest.param(Visits(9, "/", 500, network_count=2), id="two networks"),
        pytest.param(Visits(30, "/", 500, has_referrer=False), id="no sign of a browser"),
        pytest.param(Visits(30, "/never-existed", 404), id="never worked"),
        pytest.param(Visits(4, "/blog/{slug}", 403, browsers=("Chrome 99",)), id="blocked robot"),
        pytest.param(Visits(30, "/", time_ms=900), id="slower, but under a second"),
    ],
)
def test_harmless_failures(extra):
    assert detect_alerts(HISTORY + [[*USUAL, extra]] * 12) == []


def test_a_restart_that_few_visitors_notice_is_not_reported():
    assert detect_alerts([*HISTORY, [*USUAL, Visits(8, "/", 502, duration_s=20)], *HISTORY]) == []


@pytest.mark.parametrize("seed", range(3))
def test_a_site_with_constant_errors_alerts_only_when_they_multiply(seed):
    rng = np.random.default_rng(seed)

    def draw_slides(slide_count, rate):
        counts = rng.binomial(50, rng.beta(30 * rate, 30 * (1 - rate), slide_count))
        return [[Visits(50 - count), Visits(count, "/", 500)] for count in counts]

    (alert,) = detect_alerts(draw_slides(500, 0.08) + draw_slides(4, 0.6))
    assert alert.at > START + 500 * SLIDE_S
    assert alert.baseline == pytest.approx(0.08, abs=0.02)


def test_recurring_bursts_stop_alerting():
    burst = [Visits(15), Visits(25, "/", 502)]
    alerts = detect_alerts(HISTORY + [burst, *[USUAL] * 24] * 8)
    assert 1 <= len({alert.id for alert in alerts}) <= 2


def test_routes_neither_fire_nor_learn_after_an_incident_of_the_site():
    outage = [Visits(40, "/", 503), Visits(12, "/blog/{slug}", 503), Visits(6, PAY, 503)]
    alerts = detect_alerts(HISTORY + [outage] * 24 + [USUAL] * 12 + [FAILING_PAYMENTS] * 3)
    assert [(alert.pages, alert.state) for alert in alerts] == [
        ((), "firing"),
        ((), "resolved"),
        ((PAY,), "firing"),
    ]


def test_a_smaller_failure_rate_is_no_recovery():
    slides = HISTORY + [[Visits(40, "/", 500)]] * 3 + [[Visits(34), Visits(6, "/", 500)]] * 24
    assert [alert.state for alert in detect_alerts(slides)] == ["firing"]


@pytest.mark.parametrize("slide", [FAILING_PAYMENTS, [HOME, BLOG, Visits(6, PAY, time_ms=8000)]])
def test_a_lasting_change_becomes_the_baseline(slide):
    settings = Settings(alerts=AlertSettings(accept_after_s=HOUR))
    _, resolved = detect_alerts(HISTORY + [slide] * 60, settings=settings)
    assert resolved.text.endswith("this is its baseline from now on.")


def test_neither_batching_nor_restarts_change_the_events():
    slow = [Visits(40, time_ms=4321), Visits(12, "/blog/{slug}", 404), Visits(9, "/a.js", 404)]
    slides = HISTORY[:30] + [FAILING_PAYMENTS] * 5 + [[], slow, slow] + [USUAL] * 12
    expected = detect_events(slides)
    assert {event.alert.state for event in expected} == {"firing", "resolved"}
    assert detect_events(slides, batch_size=1) == detect_events(slides, batch_size=7) == expected


def test_state_is_bounded_although_routes_are_always_new(monkeypatch):
    monkeypatch.setattr(failures, "MAX_ROUTES", 20)
    slides = [[HOME, Visits(1, f"POST /{n}"), Visits(1, f"/{n}", 500)] for n in range(200)]
    (detector := HealthDetector(Settings())).process(build_health_slides(slides), 0)
    tables = [table for table, *_ in detector.take_changes()]
    assert max(map(tables.count, ("routes", "failure_runs", "action_senders"))) <= 20


@pytest.mark.parametrize(("failure_count", "trial_count"), [(3, 6), (9, 10), (20, 50)])
def test_the_evidence_is_the_ratio_of_two_integrated_likelihoods(failure_count, trial_count):
    rates = np.linspace(0, 1, 200_001)[1:-1]
    likelihoods = comb(trial_count, failure_count) * rates**failure_count
    likelihoods *= (1 - rates) ** (trial_count - failure_count)
    null = np.average(likelihoods, weights=rates * (1 - rates) ** 17)  # Beta(2, 18)
    expected = log(likelihoods.mean() / null)
    assert compute_change_evidence(failure_count, trial_count, 0.1, 20) == pytest.approx(
        expected, abs=1e-3
    )
