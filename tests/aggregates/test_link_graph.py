"""Usage counts, the link graph and page types."""

from stream.aggregates import usage
from stream.aggregates.link_graph import LinkGraph
from stream.aggregates.usage import UsageAggregator
from stream.site.site_map_index import SiteMapIndex
from tests.support.analytics import (
    compute_site_results,
    make_links,
    make_session,
    make_sessions,
    parse_settings,
)
from tests.support.slides import SlideRecord, build_slides


def aggregate_usage(sessions):
    stage = UsageAggregator()
    stage.process(build_slides([SlideRecord(0, 1, sessions, [])]), 0)
    return stage


def test_usage_counts_entries_transitions_and_backtracks():
    stage = aggregate_usage(make_sessions((2, "a b a* c"), (1, "a a"), (1, "b !c")))
    pages, steps, *_ = stage.copy_tables()
    assert (stage.totals.sessions, stage.totals.views, stage.totals.inferred) == (4, 12, 2)
    a = pages["/a"]
    assert (a.count, a.inferred, a.entries, a.bounces, pages["/b"].backtracks) == (6, 2, 3, 1, 2)
    assert {key: (s.count, s.clicks, s.unlinked) for key, s in steps.items()} == {
        "/a /b": (2, 2, 0),
        "/b /a": (2, 0, 2),
        "/a /c": (2, 2, 0),
        "/b /c": (1, 0, 0),
    }


def test_usage_evicts_its_rarest_keys(monkeypatch):
    monkeypatch.setattr(usage, "MAX_KEYS", 20)
    monkeypatch.setattr(usage, "TRIM_INTERVAL_VIEWS", 10)
    pages, steps, *_ = aggregate_usage(
        make_sessions(*((1, f"home p{n}") for n in range(200)))
    ).copy_tables()
    assert max(len(pages), len(steps)) <= 25
    assert pages["/home"].count == 200


def test_a_learned_link_needs_three_visitors_and_reach_multiplies_along_a_path():
    sessions = [*make_sessions((3, "a b c"), (3, "a b"), (6, "a")), *[make_session(99, "x y")] * 5]
    graph = LinkGraph(aggregate_usage(sessions).copy_tables(), {"/m": make_links("/n")})
    assert graph.links == {("/a", "/b"), ("/b", "/c"), ("/m", "/n")}
    assert (graph.get_reach_probability("/a", "/c"), graph.get_reach_probability("/c", "/a")) == (
        0.25,
        0,
    )
    assert [graph.has_link_evidence(each) for each in ("/a", "/m", "/x")] == [True, True, False]


def test_page_types_by_design():
    site_map = {f"/p/{n}": make_links("/", "/menu", words=200, form="/search") for n in range(12)}
    site_map |= {f"/list/{n}": make_links("/p/1", "/p/2", "/term", words=20) for n in range(5)}
    site_map |= {
        "/": make_links("/list/0", "/list/1"),
        "/term": make_links(words=9),
        "/join": make_links(form="/ok"),
    }
    site_map_index = SiteMapIndex(site_map)
    assert [
        site_map_index.get_designed_types(p)
        for p in ("/", "/p/3", "/list/1", "/term", "/join", "/none")
    ] == [
        ("head", "navigation"),
        ("media",),
        ("navigation",),
        ("look-up",),
        ("data-entry",),
        (),
    ]


def test_page_types_by_use_and_as_given():
    sessions = make_sessions((6, "/:5 list:5 story:90 term:4 story*:2 end"))
    pages = compute_site_results(
        sessions, parse_settings('[analysis.page_types]\nmedia = ["/li*"]')
    ).pages
    assert {each.page: each.used for each in pages} == {
        "/": ("head", "navigation"),
        "/list": ("navigation",),
        "/story": ("media",),
        "/term": ("look-up",),
        "/end": ("media",),
    }
    assert [(each.page, each.mean_s) for each in pages if each.designed] == [("/list", 5)]
