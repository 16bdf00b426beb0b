"""Routes in sessions, patterns, journeys, queries and the summary."""

import json
from itertools import chain
from random import Random

from msgspec import structs

from schemas.batches import Activity
from schemas.hits import HttpMethod
from schemas.requests import RequestKind
from schemas.sessions import Click, SessionRequest
from schemas.times import DAY, MAX_WATERMARK
from stream.aggregates import usage
from stream.pipeline.site_analytics import SiteAnalytics
from stream.routes.assigner import RouteAssigner
from tests.support.analytics import T0, compute_site_results, make_session, parse_settings
from tests.support.commands import run_clicksift
from tests.support.slides import SlideRecord, build_slides
from tests.support.traffic import make_visit, sort_by_time

PRODUCT = "/p/{slug}"


def make_shop_sessions(count=600):
    """Return sessions that see one product each. Every third adds it to the cart with a fetch call,
    and every sixth then sees the cart. Every tenth sees the same product.
    """
    sessions = []
    for n in range(count):
        page = f"/p/oak-desk-{1000 + (n if n % 10 else 0)}"
        session = make_session(n, f"/ {page}" + " cart checkout" * (n % 6 == 0), n)
        action = SessionRequest(
            T0 + n + 40, "/cart/add", "/cart/add", page, 200, HttpMethod.POST, RequestKind.ACTION
        )
        failed = structs.replace(action, status=500)
        sessions.append(structs.replace(session, requests=(failed if n % 3 else action,)))
    return sessions


def get_itemset_counts(site):
    return {(p.level, p.pages): p.count for p in site.ranked_patterns if p.kind == "itemset"}


def test_routes_lead_on_a_long_tail_and_each_fact_is_listed_once():
    site = compute_site_results(make_shop_sessions())
    counts = get_itemset_counts(site)
    assert site.levels.leading.level == "route"
    assert counts["route", ("/cart", PRODUCT)] == 100
    assert counts["page", ("/cart", "/p/oak-desk-1000")] == 20
    assert counts["page", ("/cart", "/checkout")] == 100
    assert len({pages for _, pages in counts}) == len(counts)


def test_a_route_pattern_that_one_page_explains_is_not_listed():
    sessions = [make_session(n, f"p/oak-desk-{1000 + n}", n) for n in range(50)]
    sessions += [make_session(n, "p/oak-desk-1000 cart", n) for n in range(50, 70)]
    counts = get_itemset_counts(compute_site_results(sessions))
    assert counts["page", ("/cart", "/p/oak-desk-1000")] == 20
    assert [pages for level, pages in counts if level == "route"] == [(PRODUCT,)]


def test_routes_that_are_used_together_without_a_link_are_surprising():
    rng = Random(0)
    paths = [f"p/oak-desk-{1000 + n} !guide/{n}-size-chart-for-desks" for n in range(200)]
    paths += [f"/ {rng.choice(['about', 'blog'])}" for _ in range(800)]
    sessions = [make_session(n, path, n) for n, path in enumerate(paths)]
    top = compute_site_results(sessions).ranked_patterns[0]
    assert (top.level, set(top.pages)) == ("route", {PRODUCT, "/guide/{slug}"})
    assert top.surprise > 0.5


def test_the_views_of_a_route_include_its_evicted_pages(monkeypatch):
    monkeypatch.setattr(usage, "MAX_KEYS", 40)
    monkeypatch.setattr(usage, "TRIM_INTERVAL_VIEWS", 900)
    site = compute_site_results(make_shop_sessions())
    assert len(site.levels.page.usage.pages) < 300
    assert {summary.route: summary.views for summary in site.routes}[PRODUCT] == 600
    assert site.levels.route.usage.steps[f"{PRODUCT} /cart"].count == 100


def test_without_learning_only_the_pinned_routes_apply():
    settings = parse_settings('learn_routes = false\nroutes = "/{step}"')
    site = compute_site_results(make_shop_sessions(), settings)
    assert [summary.route for summary in site.routes if "{" in summary.route] == ["/{step}"]


def test_routes_and_actions_are_steps_of_journeys():
    settings = parse_settings("""
        [analysis.journeys]
        buy = "* ; /p/{product} | POST /cart/add | /cart ; *"
        direct = "* ; /p/* | /cart ; *"
    """)
    buy, direct = compute_site_results(make_shop_sessions(), settings).funnels
    assert [step.visitors for step in buy.steps] == [600, 200, 100]
    assert [step.visitors for step in direct.steps] == [600, 100]


def test_routes_and_actions_are_elements_of_templates_at_both_levels():
    query = """
        [[analysis.queries]]
        name = "{0}"
        level = "{0}"
        templates = "/p/{{slug}} | POST /cart/*"
    """
    settings = parse_settings(query.format("page") + query.format("route"))
    results = compute_site_results(make_shop_sessions(), settings).query_results
    assert [(p.level, p.pages, p.count) for result in results for p in result.mined.patterns] == [
        ("page", ("/p/oak-desk-1000", "POST /cart/add"), 20),
        ("route", (PRODUCT, "POST /cart/add"), 200),
    ]


def test_a_retraction_has_the_route_of_its_click_although_the_routes_have_changed():
    sessions, assigner = make_shop_sessions(50), RouteAssigner(parse_settings())
    click = Click(T0 + 1800, "/p/oak-desk-1000", True, None, sessions[0].segment)
    later = [
        structs.replace(click, retracted_at=T0 + 2200),
        structs.replace(click, event_time=T0 + 2200),
    ]
    slides = [
        SlideRecord(T0 + 1800, T0 + 2100, sessions, [click]),
        SlideRecord(T0 + 2100, T0 + 2400, [], later),
    ]
    routes = [click.route for click in assigner.process(build_slides(slides), T0 + 2400).clicks]
    assert routes == [click.page, click.page, PRODUCT]


def test_a_new_section_gets_its_route_within_two_days_and_old_rules_are_dropped():
    analytics, routes_by_day = SiteAnalytics(parse_settings(), mine_windows=False), []
    for day in range(8):
        sessions = [
            make_session(n, f"section{day // 2}x/{1000 + n}", day * DAY + 400 * n)
            for n in range(200)
        ]
        output = analytics.process(Activity.from_records(sessions), T0 + (day + 1) * DAY)
        routes_by_day.append(list(output.sessions)[-1].views[0].route)
    assert routes_by_day[1::2] == [f"/section{n}x/{{id}}" for n in range(4)]
    analytics.process(Activity(), MAX_WATERMARK)
    assert len(analytics.route_assigner.routers) < 4


def test_the_commands_list_the_routes(tmp_path):
    visits = (make_visit(n, ["/", f"/p/oak-desk-{100 + n % 20}"], client=n) for n in range(80))
    (log := tmp_path / "access.log").write_text("".join(sort_by_time(chain(*visits))))
    assert (
        f"  {PRODUCT}: 20 pages, 80 views\n    /p/oak-desk-100\n"
        in run_clicksift("doctor", log).stdout
    )
    run_clicksift("analyze", log, "--out", tmp_path / "out")
    (site,) = json.loads((tmp_path / "out/summary.json").read_text())["sites"]
    assert [(r["route"], r["page_count"], r["views"]) for r in site["routes"]] == [
        ("/", 1, 80),
        (PRODUCT, 20, 80),
    ]
