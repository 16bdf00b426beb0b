import pytest

from schemas.settings.alerts import StatedBelief
from stream.alerting.beliefs import IGNORANCE, revise_belief
from stream.interestingness.belief import Belief, combine_beliefs
from tests.alerting.shop import run_detector, to_hours

DISJOINT_PAGES = ("/reviews", "/cart")


def test_discounted_belief_follows_usage_but_undiscounted_belief_saturates():
    belief = undiscounted = IGNORANCE
    for confidence in [0.9] * 50 + [0.1] * 4:
        belief = revise_belief(belief, confidence)
        undiscounted = combine_beliefs(undiscounted, Belief(confidence, confidence))
    assert belief.possible < 0.1 and undiscounted.necessary > 0.99


def test_hard_belief_stays_in_conflict_and_soft_belief_adapts():
    (hard,) = run_detector(24, bool, beliefs=(StatedBelief(pages=DISJOINT_PAGES, hard=True),))[0]
    assert (hard.kind, hard.pages) == ("interestingness", ("/cart", "/reviews"))
    assert (hard.baseline, hard.observed) == (1, 0)
    firing, resolved = run_detector(24, bool, beliefs=(StatedBelief(pages=DISJOINT_PAGES),))[0]
    assert (firing.id, resolved.state) == (resolved.id, "resolved")


def test_belief_consistent_with_usage_raises_no_alert():
    beliefs = (
        StatedBelief(pages=("/checkout", "/thanks"), hard=True),
        StatedBelief(pages=DISJOINT_PAGES, necessary=0, possible=0, hard=True),
    )
    assert not run_detector(24, bool, beliefs=beliefs)[0]


def test_a_conflict_that_an_incident_explains_is_no_second_alert():
    def configure_visitor(visitor):
        if 30 <= visitor.hour < 36:
            visitor.links["/checkout"] = {}

    belief = StatedBelief(pages=("/checkout", "/thanks"), hard=True)
    alerts, _ = run_detector(44, configure_visitor, beliefs=(belief,))
    assert [(each.kind, each.state) for each in alerts] == [
        ("drift", s) for s in ("firing", "resolved")
    ]


@pytest.mark.parametrize(("threshold", "kind"), [(0.7, "interestingness"), (2, "drift")])
def test_conflict_with_a_learned_belief_sets_the_alert_kind(threshold, kind):
    def configure_visitor(visitor):
        visitor.sends_referrers = False
        visitor.entry = visitor.rng.choice(["/", "/checkout"])
        visitor.links = {"/checkout": {"/thanks": 0.9 if visitor.hour < 50 else 0.0}}

    (alert,) = run_detector(56, configure_visitor, interestingness=threshold)[0]
    assert (alert.kind, alert.pages) == (kind, ("/checkout", "/thanks"))
    assert to_hours(alert.at) > 50
