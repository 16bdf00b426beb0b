"""Rates of routes, lasting pages and actions, and changes of routes and settings."""

from functools import cache

import pytest

from schemas.sessions import Click
from schemas.settings.pipeline import PathRule, Settings
from stream.pipeline.site_analytics import SiteAnalytics
from tests.alerting.shop import generate_batches, run_detector, to_hours

CATEGORIES = [f"/c/{name}" for name in ("hats", "coats", "shoes", "bags")]
ROUTES = {"routes": ("/p/{slug}", "/c/{slug}"), "learn_routes": False}


def configure_catalog(visitor):
    """Give the shop 5,000 products, four categories, and a promotion that rotates daily."""
    first, second = (f"/p/item-{visitor.rng.randrange(5000)}" for _ in range(2))
    promotion = f"/p/offer-{int(visitor.hour // 24)}"
    visitor.links |= {
        "/": dict.fromkeys(CATEGORIES, 0.17) | {promotion: 0.25},
        promotion: {"/cart": 0.4},
        second: {"/cart": 0.4},
        first: {"/cart": 0.4} | ({second: 0.3} if first != second else {}),
        **{category: {first: 0.7} for category in CATEGORIES},
    }


def get_delivered(alerts):
    return [alert for alert in alerts if alert.state == "firing" and alert.severity != "info"]


def lose_add_to_cart(visitor, share=0.8):
    for page, targets in visitor.links.items():
        if page.startswith("/p/"):
            targets["/cart"] *= 1 - share


def test_fault_on_every_product_is_one_alert_on_the_learned_route():
    def configure_visitor(visitor):
        configure_catalog(visitor)
        if visitor.hour >= 30:
            lose_add_to_cart(visitor)

    (alert,) = get_delivered(run_detector(34, configure_visitor)[0])
    assert alert.pages == ("/p/item-{id}", "/cart") and alert.severity == "critical"
    assert 30 < to_hours(alert.at) < 31.5
    # A visit counts once, although it may view two products.
    assert alert.baseline == pytest.approx(0.4 + 0.3 * 0.4, abs=0.04)


def test_rotated_promotion_is_not_delivered():
    assert not get_delivered(run_detector(54, configure_catalog, settings=ROUTES)[0])


@pytest.mark.parametrize(
    ("source", "links", "expected_pages"),
    [
        ("/c/coats", {}, ("/c/coats", "/p/{slug}")),
        ("/", dict.fromkeys(CATEGORIES[1:], 0.22) | {"/p/offer-1": 0.25}, ("/", "/c/hats")),
    ],
)
def test_lasting_page_that_loses_a_link_is_named_once(source, links, expected_pages):
    def configure_visitor(visitor):
        configure_catalog(visitor)
        if visitor.hour >= 40:
            visitor.links[source] = links

    (alert,) = get_delivered(run_detector(46, configure_visitor, settings=ROUTES)[0])
    assert alert.pages == expected_pages


def test_action_is_monitored_like_a_link():
    def configure_visitor(visitor):
        visitor.links["/item"] = {"POST /cart/add": 0.5 if visitor.hour < 30 else 0.1}

    (alert,) = get_delivered(run_detector(33, configure_visitor)[0])
    assert alert.text.startswith("The share of visits to /item that send POST /cart/add fell")


@cache
def save_catalog_state():
    """Return the tables of each stage after 30 hours without routes."""
    stages = SiteAnalytics(Settings(learn_routes=False), mine_windows=False)
    for batch in generate_batches(30, configure_catalog, 200, 0):
        stages.process(*batch)
    return {key: stage.take_changes(full=True) for key, stage in stages.get_stages().items()}


def resume_catalog(configure_visitor, hours, **settings):
    """Return the alerts and the detector after a restart at hour 30 with `settings`."""
    stages = SiteAnalytics(Settings(learn_routes=False, **settings), mine_windows=False)
    for key, stage in stages.get_stages().items():
        stage.restore(save_catalog_state()[key])
    batches = generate_batches(hours, configure_visitor, 200, 1, start_hour=30)
    alerts = [alert for batch in batches for alert in stages.process(*batch).alerts]
    return [alert for alert in alerts if alert.state == "firing"], stages.detector


def test_new_route_has_a_baseline_at_once():
    def configure_visitor(visitor):
        configure_catalog(visitor)
        if visitor.hour >= 32:
            lose_add_to_cart(visitor)

    (alert,), _ = resume_catalog(configure_visitor, 35, routes=ROUTES["routes"])
    assert alert.pages == ("/p/{slug}", "/cart") and 32 < to_hours(alert.at) < 34


def test_clicks_without_a_visit_id_do_not_inflate_the_baseline_of_a_new_route(monkeypatch):
    """A version 1 state has such clicks. Most visits here view several pages of one route."""

    def configure_visitor(visitor):
        visitor.links = {"/": {"/p/a": 0.4}, "/p/a": {"/p/b": 0.9}, "/p/b": {"/cart": 0.8}}

    with monkeypatch.context() as patch:
        patch.setattr("tests.alerting.shop.Click", lambda *fields, visit_id: Click(*fields))
        earlier = SiteAnalytics(Settings(learn_routes=False), mine_windows=False)
        for batch in generate_batches(30, configure_visitor, 200, 0):
            earlier.process(*batch)
    stages = SiteAnalytics(Settings(**ROUTES), mine_windows=False)
    for key, stage in stages.get_stages().items():
        stage.restore(earlier.get_stages()[key].take_changes(full=True))
    batches = generate_batches(36, configure_visitor, 200, 1, start_hour=30)
    assert not get_delivered(
        [alert for batch in batches for alert in stages.process(*batch).alerts]
    )


def test_excluded_pages_raise_no_alert_and_other_rates_stay_monitored():
    def configure_visitor(visitor):
        configure_catalog(visitor)
        del visitor.links["/cart"]["/checkout"]
        if visitor.hour >= 33:
            visitor.links["/"][CATEGORIES[0]] = 0

    (alert,), _ = resume_catalog(configure_visitor, 36, exclude=("/checkout*", "/thanks"))
    assert alert.pages == ("/", CATEGORIES[0])


def test_rewritten_pages_raise_no_alert():
    def configure_visitor(visitor):
        configure_catalog(visitor)
        visitor.links["/category"] = visitor.links[CATEGORIES[0]]
        for category in CATEGORIES:
            del visitor.links["/"][category]
        visitor.links["/"]["/category"] = 0.17 * len(CATEGORIES)

    rule = PathRule("/c/.*", "/category")
    alerts, detector = resume_catalog(configure_visitor, 35, path_rules=(rule,))
    assert not alerts and not detector.get_status().warming_up


def test_setting_without_a_conversion_restarts_the_warm_up():
    def configure_visitor(visitor):
        visitor.links = {}

    alerts, detector = resume_catalog(configure_visitor, 33, keep_robots=True)
    assert not alerts and detector.get_status().warming_up
