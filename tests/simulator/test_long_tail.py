"""The catalog and the news site."""

import re
from collections import Counter, defaultdict

import pytest

from clicksift.simulator import START, URL_SCHEMES, Scenario, build_site, generate_visits
from schemas.times import DAY, HOUR
from tests.simulator.parsing import simulate_and_parse


def count_link_targets(site, day_index, origin, kind):
    scenario = Scenario(site, 1, 400, START + day_index * DAY + 12 * HOUR, 3 * HOUR)
    return Counter(
        step.page
        for visit in generate_visits(scenario)
        for step in visit.steps
        if step.origin == origin and step.site_page.kind == kind
    )


@pytest.mark.parametrize("shape", ["catalog", "news"])
@pytest.mark.parametrize("url_scheme", URL_SCHEMES)
def test_each_page_has_one_kind_and_each_view_one_request(shape, url_scheme):
    site = build_site(shape, 400, 1, url_scheme)
    scenario = Scenario(site, 1, 150, START + 12 * HOUR, HOUR)
    hits, sessions, _ = simulate_and_parse(scenario, assets=False, robots=False)
    assert len(site.pages) == 400
    views = [view for session in sessions for view in session.views]
    kinds_by_page = defaultdict(set)
    for view in views:
        kinds_by_page[view.page].add(view.kind)
    assert all(len(kinds) == 1 and "{" not in page for page, kinds in kinds_by_page.items())
    assert Counter((view.page, view.at) for view in views if not view.cached) == Counter(
        (re.sub("[?&](q|utm_source)=.*", "", hit["target"]), hit["at"])
        for hit in hits
        if hit["method"] == "GET" and hit["outcome"] == "page"
    )
    assert Counter((r.path, r.at) for s in sessions for r in s.requests) == Counter(
        (hit["target"], hit["at"]) for hit in hits if hit["method"] == "POST"
    )
    assert all(view.page[:4] in ("/en/", "/de/", "/fr/") for view in views) == (
        url_scheme == "language"
    )


@pytest.mark.parametrize(("cart_method", "status"), [("form", 303), ("fetch", 200)])
def test_an_order_passes_each_step_and_has_its_own_url(cart_method, status):
    site = build_site("catalog", 400, 1, "slug", cart_method)
    visits = list(generate_visits(Scenario(site, 1, 400, START + 12 * HOUR, 2 * HOUR)))
    requests = [request for visit in visits for request in visit.requests]
    assert {r.status for r in requests if r.path == "/cart/add"} == {status}
    orders = [s for v in visits for s in v.steps if s.origin == "/checkout/payment"]
    order_pages = [step.page for step in orders if step.page != "/cart"]
    assert all(re.fullmatch(r"/orders/\d+/thanks", page) for page in order_pages)
    assert len(set(order_pages)) == sum(r.path == "/checkout/pay" for r in requests) > 50


def test_promotions_change_daily():
    site = build_site("catalog", 2000)
    first, second = (count_link_targets(site, day, "/", "product") for day in (0, 1))
    assert len(first) == len(second) == 4
    assert first.keys().isdisjoint(second)


def test_popular_articles_are_replaced_within_days():
    site = build_site("news", 100)
    first, later = (count_link_targets(site, day, "/", "article") for day in (0, 3))
    assert sum(later[page] for page in first) < 0.05 * later.total()
    assert sum(count for _, count in first.most_common(10)) > 0.5 * first.total()
