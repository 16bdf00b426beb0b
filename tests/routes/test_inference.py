"""Which routes are inferred from visits to small generated sites."""

from collections import Counter
from random import Random

import pytest

from bench.alerts.routes import score_routes
from clicksift.simulator import START, LogStyle, Scenario, SimulatedLog, build_site
from clicksift.simulator.slugs import draw_slug
from schemas.batches import Sessions
from schemas.routes import RouteRules
from schemas.settings.pipeline import Settings
from schemas.times import HOUR
from stream.pipeline.embedded import EmbeddedPipeline, NullSink
from stream.routes.inference import infer_placeholders
from stream.routes.router import Router
from stream.routes.sample import ViewSample
from stream.routes.segments import split_segments
from tests.support.analytics import make_session

ANIMALS = ("cats", "dogs", "birds", "fish", "horses", "rabbits")
STEPS = ("adresse", "versand", "zahlung", "pruefen", "rabatt", "fertig")


def infer_router(visits, previous=None):
    """Return the router for `visits`: space-separated paths, each of another visitor."""
    sessions = [make_session(visitor, visit) for visitor, visit in enumerate(visits)]
    sample = ViewSample.from_sessions(Sessions.from_records(sessions)).summarize_paths()
    return Router(RouteRules(0, infer_placeholders(sample, Router(previous or RouteRules()))))


def draw_path(rng, template):
    return template.format(
        slug=draw_slug(rng),
        id=rng.randrange(100, 9999),
        year=rng.randrange(2019, 2026),
        month=f"{rng.randrange(1, 13):02}",
        animal=rng.choice(ANIMALS),
        lang=rng.choice(["en", "de", "pt-BR"]),
        chinese="".join(chr(rng.randrange(0x4E00, 0x9000)) for _ in range(7)),
    )


@pytest.mark.parametrize(
    ("template", "route", "fixed_pages"),
    [
        ("/p/{slug}-{id}", "/p/{slug}", ["/p/new", "/p/angebote", "/p/best-of"]),
        ("/news/{id}/show", "/news/{id}/show", ["/news/latest/show"]),
        ("/blog/{year}/{month}/{slug}", "/blog/{year}/{month}/{slug}", ["/blog/feed"]),
        ("/index.php?title={slug}", "/index.php?title={slug}", ["/index.php"]),
        ("/{lang}/p/{id}", "/{lang}/p/{id}", ["/de.php", "/cart"]),
        ("/{slug}", "/{slug}", ["/cart", "/kasse", "/sign-up", "/app.3f2a9c1b.js"]),
        ("/{animal}/{slug}", "/{slug}/{slug}", ["/account/orders", "/hilfe/versand-und-zahlung"]),
        ("/product-{id}.html", "/product-{id}.html", ["/impressum.html", "/category-7.html"]),
        ("/{year}/{month}/{animal}.php", "/{year}/{month}/{slug}.php", ["/index.php"]),
        ("/wiki/{chinese}", "/wiki/{slug}", ["/wiki/search"]),
        ("/blog/page/{month}", "/blog/page/{id}", ["/blog/page"]),
    ],
)
def test_generated_paths_get_a_route_and_fixed_pages_stay_literal(template, route, fixed_pages):
    rng = Random(0)
    visits = [f"/ {draw_path(rng, template)} {draw_path(rng, template)} /cart" for _ in range(300)]
    routes = infer_router(visits).routes
    assert {routes[draw_path(rng, template)] for _ in range(200)} == {route}
    assert [routes[page] for page in fixed_pages] == fixed_pages
    assert routes[route] == route


def test_plain_names_that_are_used_alike_are_merged_and_one_that_differs_is_not():
    rng = Random(1)
    visits = [draw_path(rng, "/shop/{animal} /item/{id}") for _ in range(300)]
    routes = infer_router(visits + ["/shop/gutschein /konto"] * 30).routes
    assert {routes[f"/shop/{animal}"] for animal in ANIMALS} == {"/shop/{slug}"}
    assert routes["/shop/gutschein"] == "/shop/gutschein"


def test_listings_beside_their_items_get_another_route():
    rng = Random(2)
    visits = [draw_path(rng, "/{animal} /{slug}-{id} /korb") for _ in range(300)]
    routes = infer_router(visits).routes
    assert [routes[page] for page in ("/cats", "/red-mug-7777", "/korb")] == [
        "/{name}",
        "/{slug}",
        "/korb",
    ]


@pytest.mark.parametrize("steps", [STEPS, range(1, 21), [f"step-{n}" for n in range(1, 8)]])
def test_the_steps_of_a_flow_stay_apart(steps):
    pages = [f"/kasse/{step}" for step in steps]
    routes = infer_router([" ".join(pages)] * 40).routes
    assert [routes[page] for page in pages] == pages


def test_one_visitor_cannot_teach_a_route():
    scan = " ".join(f"/files/backup-{n}-old-copy" for n in range(30))
    assert not infer_router([scan, "/files/terms-2024-v1", "/files/terms-2025-v1"]).has_templates


def test_a_route_outlives_its_pages_in_the_sample():
    rng = Random(3)
    previous = infer_router([draw_path(rng, "/p/{slug}-{id}") for _ in range(50)]).rules
    assert infer_router(["/ /about"] * 50, previous).rules == previous


@pytest.mark.parametrize(
    ("step", "route"),
    [
        ("POST /orders/7/cancel", "POST /orders/{id}/cancel"),
        ("DELETE /api/v2/items/sku-1234.json", "DELETE /api/v2/items/{id}.json"),
        ("POST /cart/add", "POST /cart/add"),
    ],
)
def test_the_ids_of_an_action_need_no_rule(step, route):
    assert Router(RouteRules()).routes[step] == route


def test_a_pinned_route_overrides_a_learned_one():
    rules = infer_router([f"/p/oak-desk-{n}" for n in range(100, 150)]).rules
    routes = Router(rules, ["/p/oak-desk-100", "/u/{user}/posts"]).routes
    pages = ["/p/oak-desk-100", "/p/oak-desk-101", "/u/jo/posts", "/u/jo/x/posts"]
    assert [routes[page] for page in pages] == [
        "/p/oak-desk-100",
        "/p/{slug}",
        "/u/{user}/posts",
        "/u/jo/x/posts",
    ]


def test_the_shared_lookup_of_similar_paths_changes_no_route():
    rng = Random(5)
    templates = ["/p/{slug}-{id}", "/item-{id}", "/{year}/{month}/{slug}.html", "/a-b-c-2024/{id}"]
    router = infer_router([draw_path(rng, template) for template in templates * 50])
    for template in [*templates, "/other/{slug}-{id}", "/p/{id}/{slug}", "/a-b-c-{year}/{id}"] * 50:
        path = draw_path(rng, template)
        assert router.routes[path] == router._walk_rules(path)


def test_the_segments_of_any_page_concatenate_to_it():
    rng = Random(4)
    for _ in range(3000):
        page = "/" + "".join(
            rng.choices(["/", "a", "1", ".php", "?", "&", "=", "."], k=rng.randrange(8))
        )
        assert "".join("".join(segment[:3]) for segment in split_segments(page)) == page


@pytest.mark.parametrize("scheme", ["nested", "flat"])
def test_each_kind_of_page_of_a_simulated_catalog_has_its_own_route(scheme):
    scenario = Scenario(build_site("catalog", 2000, 1, scheme), 1, 500, START, 14 * HOUR)
    truth, pipeline = [], EmbeddedPipeline(Settings(), b"key", NullSink(), live=False)
    log = "".join(SimulatedLog(scenario, LogStyle(assets=False)).generate_blocks(truth.append))
    pipeline.process(pipeline.parser.process("1", "log", log.encode()), 0)
    pipeline.finish_input()
    views = [view for session in truth for view in session.views]
    routes = pipeline.get_overview().sites[0].snapshot.router.routes
    view_counts = Counter((view.page, routes[view.page.partition("?")[0]]) for view in views)
    score = score_routes(view_counts, {view.page: view.kind for view in views}, False)
    assert len(score.recall_by_kind) > 15
    assert min(score.recall_by_kind.values()) > 0.95
    assert not score.merged_steps
