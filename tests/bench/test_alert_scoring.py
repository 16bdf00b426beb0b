"""The scoring of the alert benchmark."""

from collections import Counter

from bench.alerts.replay import CLICKSIFT, FiringAlert
from bench.alerts.report import Result, score_detection
from bench.alerts.routes import score_routes
from bench.alerts.scenarios import MEASUREMENTS
from bench.alerts.thresholds import evaluate_rules
from schemas.times import MINUTE, WEEK


def test_a_route_counts_only_for_its_most_frequent_kind():
    kinds = {"/a": "product", "/b": "product", "/c": "product", "/cart": "cart"}
    views = {("/a", "/{slug}"): 5, ("/b", "/{slug}"): 3, ("/c", "/c"): 2, ("/cart", "/{slug}"): 4}
    score = score_routes(Counter(views), kinds, has_languages=False)
    assert score.recall_by_kind == {"product": 0.8, "cart": 0}
    assert score.merged_steps == ["/{slug} (product, cart)"]


def test_a_detection_needs_a_delivered_alert_and_its_cause_needs_every_pattern():
    incident = MEASUREMENTS["pay-502"]
    onset, cause = incident.draw_onset(0), "POST /checkout/pay answers 502"
    alerts = [
        FiringAlert("a", onset + 60, False, "", cause),
        FiringAlert("b", onset + 120, True, "", "/checkout/payment answers 502"),
        FiringAlert("b", onset + 180, True, "", cause),
    ]
    result = Result(incident.name, 0, {CLICKSIFT: alerts})
    assert score_detection(incident, result, CLICKSIFT) == (120, 180, 1)


def test_a_threshold_fires_once_after_its_pending_period():
    week = [(100, 4, 0)] * (WEEK // MINUTE)
    assert not list(evaluate_rules(0, week * 2))
    assert list(evaluate_rules(0, week + [(100, 0, 30)] * 30)) == [(WEEK + 3 * MINUTE, "5xx")]
    assert list(evaluate_rules(0, week + [(100, 0, 0)] * 10 + [(0, 0, 0)] * 30)) == [
        (WEEK + 18 * MINUTE, "traffic")
    ]
