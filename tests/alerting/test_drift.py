from random import Random

import msgspec
import numpy as np
import pytest

from schemas.patterns import Pattern
from schemas.settings.analysis import AnalysisSettings
from stream.alerting import link_selection
from stream.alerting.statistics.scores import compute_critical_value, compute_z_score
from tests.alerting.shop import run_detector, to_hours


def make_checkout_fault(start=30, end=34, rate=0.2, is_affected=lambda visitor: True):
    def configure_visitor(visitor):
        if start <= visitor.hour < end and is_affected(visitor):
            visitor.links["/cart"]["/checkout"] = rate

    return configure_visitor


def get_states(alerts):
    return [(alert.kind, alert.state) for alert in alerts]


ONE_INCIDENT = [("drift", "firing"), ("drift", "resolved")]


def test_broken_link_raises_one_alert_with_rates_and_chart():
    alerts, detector = run_detector(44, make_checkout_fault())
    assert get_states(alerts) == ONE_INCIDENT
    firing, resolved = alerts
    assert (firing.id, firing.pages) == (resolved.id, ("/cart", "/checkout"))
    assert (firing.parameter, firing.cause, firing.segment) == ("click-through", "behaviour", None)
    assert firing.baseline == pytest.approx(0.6, abs=0.04)
    assert firing.observed == pytest.approx(0.2, abs=0.12)
    assert to_hours(firing.onset) == pytest.approx(30, abs=0.5)
    assert to_hours(firing.at) < 33 and 34 < to_hours(resolved.at) < 37
    assert resolved.sessions == pytest.approx(4 * 200 * 0.36 * 0.4, rel=0.3)
    assert (firing.severity, resolved.severity) == ("critical", "critical")
    assert firing.text.endswith(f"About {firing.sessions} sessions so far.")
    assert resolved.text.endswith(f"About {resolved.sessions} sessions in all.")
    examples = detector.get_examples()[firing.id]
    assert len(examples) == 3
    assert all("/cart" in each.steps and "/checkout" not in each.steps for each in examples)
    chart = detector.build_charts()[firing.id]
    during = [p.observed < p.low for p in chart if 31 < to_hours(p.end_time) < 34]
    assert len(during) > 3 and sum(during) >= len(during) - 1
    before = [p.low <= p.observed <= p.high for p in chart if to_hours(p.end_time) < 30]
    assert len(before) > 5 and sum(before) >= len(before) - 1


@pytest.mark.parametrize(
    ("field", "value", "expected_text"),
    [("device", "iPhone", "only on iPhones"), ("source", "mail.test", "from mail.test")],
)
def test_alert_names_the_affected_segment(field, value, expected_text):
    fault = make_checkout_fault(30, 38, 0.02, lambda visitor: getattr(visitor, field) == value)

    def configure_visitor(visitor):
        visitor.source = visitor.rng.choice(["direct", "mail.test"])
        fault(visitor)

    alerts, _ = run_detector(44, configure_visitor)
    assert get_states(alerts) == ONE_INCIDENT
    assert alerts[0].segment == f"{field}={value}" and expected_text in alerts[0].text
    assert alerts[0].observed < 0.15


@pytest.mark.parametrize(
    ("affected", "expected_segment"),
    [
        ({"browser": "Safari", "browser_version": 26}, "browser_version=Safari 26"),
        ({"browser": "Safari", "device": "iPhone"}, "device=iPhone,browser=Safari"),
    ],
)
def test_alert_names_a_browser_version_or_a_pair_of_values(affected, expected_segment):
    def configure_visitor(visitor):
        visitor.browser = visitor.rng.choice(["Chrome", "Safari"])
        visitor.browser_version = visitor.rng.choice([25, 26])
        if visitor.hour >= 28 and affected.items() <= vars(visitor).items():
            visitor.links["/item"]["/cart"] = 0

    (alert,), _ = run_detector(32, configure_visitor, rate=400)
    assert alert.segment == expected_segment
    assert [each.kind for each in alert.evidence] == ["segment"]


def test_mix_change_is_distinguished_from_behaviour_change():
    def configure_visitor(visitor):
        if visitor.rng.random() < (0.75 if 30 <= visitor.hour < 36 else 0.1):
            visitor.source, visitor.links["/cart"]["/checkout"] = "social.test", 0.1
            visitor.links["/item"]["/cart"] = 0.3

    alerts, _ = run_detector(44, configure_visitor)
    assert get_states(alerts) == ONE_INCIDENT
    assert alerts[0].cause == "mix" and alerts[0].severity == "info"
    assert alerts[0].text.startswith("Sessions from social.test rose from 1")
    assert not run_detector(44, configure_visitor, report_mix=False)[0]


@pytest.mark.parametrize("recognised", [False, True])
def test_burst_of_inactive_visitors_raises_no_alert(recognised):
    def configure_visitor(visitor):
        is_inactive = visitor.rng.random() < 0.6
        visitor.is_logged = not is_inactive or 30 <= visitor.hour < 33
        if is_inactive:
            visitor.entry, visitor.links, visitor.is_robot = "/cart", {}, recognised

    assert not run_detector(40, configure_visitor, rate=500)[0]


def raise_evening_conversion(visitor):
    visitor.links["/cart"]["/checkout"] = 0.8 if visitor.hour % 24 >= 16 else 0.35


def test_baseline_models_the_hour_of_day():
    def configure_visitor(visitor):
        raise_evening_conversion(visitor)
        make_checkout_fault(24 * 4 + 17, 24 * 5, 0.25)(visitor)

    alerts, _ = run_detector(24 * 5, configure_visitor, rate=120)
    (firing,) = [alert for alert in alerts if to_hours(alert.at) > 24 * 2]
    assert firing.baseline == pytest.approx(0.8, abs=0.07)
    assert to_hours(firing.at) > 24 * 4 + 17


def test_random_daily_variation_raises_no_alert():
    def configure_visitor(visitor):
        rng = Random(visitor.hour // 24)
        for targets in visitor.links.values():
            for target in targets:
                targets[target] *= rng.lognormvariate(0, 0.06)

    assert not run_detector(24 * 9, configure_visitor, rate=100)[0]


def test_a_lasting_change_becomes_the_baseline():
    alerts, detector = run_detector(100, make_checkout_fault(30, 1000), rate=100)
    assert get_states(alerts) == ONE_INCIDENT
    assert "baseline from now on" in alerts[1].text
    assert to_hours(alerts[1].at) - to_hours(alerts[0].at) == pytest.approx(24, abs=1)
    assert not detector.get_status().firing


def test_intermittent_fault_does_not_flap():
    alerts, _ = run_detector(
        44, make_checkout_fault(30, 36, 0.05, lambda visitor: visitor.hour % 1 < 0.7)
    )
    assert get_states(alerts) == ONE_INCIDENT


def test_a_second_fault_elsewhere_is_its_own_alert():
    def configure_visitor(visitor):
        make_checkout_fault(30, 44)(visitor)
        if visitor.hour > 36:
            visitor.links["/"]["/about"] = 0.01

    alerts, _ = run_detector(42, configure_visitor)
    assert [alert.pages for alert in alerts] == [("/cart", "/checkout"), ("/", "/about")]


@pytest.mark.parametrize("rate", [200, 4000])
def test_a_gap_in_the_log_is_one_pipeline_alert_and_no_drift(rate):
    def configure_visitor(visitor):
        visitor.is_logged = not 7.01 <= visitor.hour < 8.54

    alerts, _ = run_detector(11, configure_visitor, rate)
    assert get_states(alerts) == [("pipeline", "firing"), ("pipeline", "resolved")]


def test_link_to_a_new_page_is_info():
    def configure_visitor(visitor):
        if (day := int(visitor.hour // 24)) > 0:
            visitor.links["/"][f"/news/{day}"] = 0.15

    alerts, _ = run_detector(24 * 4, configure_visitor, rate=80)
    firing = [alert for alert in alerts if alert.state == "firing"]
    assert firing[0].pages == ("/", "/news/1") and firing[0].baseline < 0.01
    assert {alert.severity for alert in alerts} == {"info"} and len(firing) <= 3


def test_patterns_are_monitored_in_a_log_without_referrers():
    def configure_visitor(visitor):
        visitor.sends_referrers = False
        make_checkout_fault(30, 36, 0.0)(visitor)

    alerts, detector = run_detector(44, configure_visitor)
    assert [alert.state for alert in alerts] == ["firing", "resolved"]
    assert alerts[0].parameter == "confidence" and "/checkout" in alerts[0].pages
    pair = Pattern(
        kind="itemset", pages=("/", "/item"), count=0, support=0, confidence=0, interest=0
    )
    assert detector.get_baseline_support(pair) == pytest.approx(0.6, abs=0.03)


def test_new_pattern_raises_an_alert():
    def configure_visitor(visitor):
        visitor.sends_referrers = False
        visitor.links["/reviews"] = {"/about": 0.3 * (visitor.hour > 30)}

    alerts, _ = run_detector(54, configure_visitor)
    assert {"/reviews", "/about"} <= set(alerts[0].pages)
    assert alerts[0].observed > alerts[0].baseline and len(alerts) == 1
    assert to_hours(alerts[0].onset) == pytest.approx(30, abs=1.5)


def test_journey_steps_are_monitored():
    def configure_visitor(visitor):
        visitor.sends_referrers = False
        make_checkout_fault(30, 36, 0.0)(visitor)

    journeys = {"journeys": {"buy": "<* ; /cart | * | /checkout ; *>"}}
    alerts, _ = run_detector(
        44, configure_visitor, settings={"analysis": msgspec.convert(journeys, AnalysisSettings)}
    )
    assert get_states(alerts) == ONE_INCIDENT
    assert alerts[0].parameter == "journey-step" and "journey buy" in alerts[0].text


@pytest.mark.parametrize(
    ("setting", "expects_alert"),
    [({"mute": ("/check*",)}, False), ({"direction": "up"}, False), ({"direction": "down"}, True)],
)
def test_muting_and_direction(setting, expects_alert):
    assert bool(run_detector(44, make_checkout_fault(), **setting)[0]) == expects_alert


def test_larger_false_alarm_budget_detects_sooner():
    strict, lenient = (
        run_detector(44, make_checkout_fault(30, 44, 0.25), false_alarms_per_month=budget)[0][0].at
        for budget in (0.05, 30)
    )
    assert lenient < strict


def test_warm_up_is_shown():
    cold, warm = (run_detector(hours, bool)[1].get_status() for hours in (3, 8))
    assert cold.warming_up and "hours of traffic" in cold.waiting_for and not cold.watched
    assert not warm.warming_up and warm.watched >= 7


def test_fault_is_detected_when_pages_exceed_the_monitoring_limit(monkeypatch):
    for name, limit in {"MAX_PAGES": 16, "MAX_LINKS": 32, "MAX_CANDIDATES": 50}.items():
        monkeypatch.setattr(link_selection, name, limit)

    def configure_visitor(visitor):
        page = f"/p/{int(visitor.hour) // 4 + visitor.rng.randrange(12)}"
        visitor.links["/about"] = {page: 0.9}
        visitor.links["/reviews"] = {f"/user/{visitor.rng.random()}": 0.9}
        make_checkout_fault()(visitor)

    alerts, detector = run_detector(44, configure_visitor)
    assert ("/cart", "/checkout") in [alert.pages for alert in alerts]
    kinds = [parameter.kind for parameter in detector._links.rates.slots if not parameter.segment]
    assert kinds.count("page") <= 20 and kinds.count("link") <= 36


@pytest.mark.parametrize(("rate", "trials", "overdispersion"), [(0.5, 40, 0), (0.05, 300, 0.04)])
def test_the_score_exceeds_its_critical_value_no_more_often_than_stated(
    rate, trials, overdispersion
):
    rng, draws, baseline_trials = np.random.default_rng(0), 400_000, 2000
    odds = rate / (1 - rate) * np.exp(rng.normal(0, overdispersion**0.5, draws))
    successes = rng.binomial(trials, odds / (1 + odds))
    before = rng.binomial(baseline_trials, rate, draws)
    scores = compute_z_score(
        successes, trials, before / baseline_trials, baseline_trials, overdispersion
    )
    assert 0.0003 < np.mean(np.abs(scores) > compute_critical_value(0.001)) < 0.0016
