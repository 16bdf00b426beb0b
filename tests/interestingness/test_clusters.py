from math import log
from random import Random

import numpy as np
import pytest

from clicksift.simulator import build_site
from clicksift.simulator.html import assign_topics, write_html
from schemas.patterns import Pattern
from schemas.settings.analysis import ClusterSettings, ContentSettings
from schemas.sitemap import build_text_entry
from stream.interestingness.belief import combine_beliefs, compute_interestingness
from stream.interestingness.clusters import USAGE_BELIEF, compute_content_evidence
from stream.interestingness.hypergraph import (
    Hyperedge,
    compute_cut_weight_ratio,
    find_hypergraph_clusters,
)
from stream.interestingness.structure_evidence import compute_structure_evidence
from stream.site.content_groups import (
    build_count_matrix,
    compute_content_groups,
    compute_information_gain,
    compute_tfidf,
    stem_words,
)
from stream.site.hierarchy import build_configured_lineage
from tests.support.analytics import compute_site_results, make_sessions, parse_settings

pytest.importorskip("sklearn")
pytest.importorskip("mtkahypar")


def test_figure_7_8():
    graphs = ["", "ab", "ab ba", "ab", "ab bc", "ab bc ca", "ab ba bc cb ca"]
    pairs = [
        compute_structure_evidence("ab" if row < 3 else "abc", list(map(tuple, links.split())))
        for row, links in enumerate(graphs)
    ]
    assert pairs == [
        (0.1, 0.1),
        (0.5, 0.9),
        (0.9, 0.9),
        (0.1, 0.5),
        (0.25, 0.9),
        (0.5, 0.9),
        (0.75, 0.9),
    ]


def test_figure_7_10():
    lineage = build_configured_lineage(
        {"1": (*"ABCD",), "2": (*"EF",), "3": ("G",), "4": (*"HIJ",), "5": (*"KL",)}
        | {"left": ("2", "3"), "right": ("4", "5")}
    )
    beliefs = compute_content_evidence(["AB", "CD", "EFG", "HJ", "KL"], lineage)
    assert beliefs == [(0.5, 0.5), (0.5, 0.5), (0.25, 0.5), (0.9, 0.9), (0.9, 0.9)]
    combined = [round(combine_beliefs(belief, USAGE_BELIEF).necessary, 2) for belief in beliefs]
    assert combined == pytest.approx([0.9, 0.9, 0.86, 0.99, 0.99], abs=0.041)
    assert [round(compute_interestingness(b, USAGE_BELIEF), 2) for b in beliefs] == [
        1.07,
        1.07,
        1.18,
        0.3,
        0.3,
    ]
    assert compute_content_evidence(["AK", "Ax", "xy"], lineage) == [
        (0.1, 0.1),
        (0.9, 0.9),
        (0.9, 0.9),
    ]


def cluster_edges(edges, **settings):
    measures = {"count": 1, "support": 1, "confidence": 1}
    itemsets = [
        Pattern(kind="itemset", pages=tuple(pages), interest=interest, **measures)
        for pages, interest in edges.items()
    ]
    return sorted(
        "".join(sorted(c)) for c in find_hypergraph_clusters(itemsets, ClusterSettings(**settings))
    )


def test_a_hypergraph_splits_only_at_weak_edges():
    edges = dict.fromkeys(["abc", "bcd", "acd", "abd", "ef", "fg", "eg", "xy"], 20)
    edges |= {"de": 1.5, "ax": 0.5}
    assert cluster_edges(edges) == ["abcd", "efg", "xy"]
    assert cluster_edges(edges, cutoff=0.01) == ["abcdefg", "xy"]
    assert cluster_edges(edges | {"cde": 1.2}) == ["abcde", "efg", "xy"]
    assert cluster_edges(edges | {"cde": 1.2}, connectivity=0.1) == ["abcd", "efg", "xy"]
    weighted = [Hyperedge(frozenset(pages), w) for pages, w in (("ab", 4), ("abc", 1), ("bc", 2))]
    assert compute_cut_weight_ratio(weighted, frozenset("ab")) == 3 / 5


@pytest.mark.parametrize("method", ["hypergraph", "concept"])
def test_the_cluster_that_spans_categories_comes_first(method):
    rng = Random(1)
    sets = [["tv/1", "tv/2", "tv/3"], ["bed/1", "bed/2", "bed/3"], ["saw/1", "saw/2", "hat/1"]]
    sessions = make_sessions(*((1, "/ " + " ".join(rng.sample(s, 2))) for s in sets * 40))
    settings = f'[analysis.clusters]\nmethods = "{method}"\ncount = 3\npages = "/*/*"'
    site = compute_site_results(sessions, parse_settings(settings))
    assert [(c.pages[0], len(c.pages), round(c.surprise, 2)) for c in site.clusters] == [
        ("/hat/1", 3, 1.39),
        ("/bed/1", 3, 0.3),
        ("/tv/1", 3, 0.3),
    ]
    crossing = sum(any(view.page == "/hat/1" for view in each.views) for each in sessions)
    (finding,) = (f for f in site.findings if f.title == "Used together, across categories")
    assert finding.text.startswith(f"{crossing} sessions see pages from more than one category")
    assert compute_site_results(sessions[::-1], parse_settings(settings)).clusters == site.clusters


@pytest.mark.parametrize("sessions", [[(1, "a")], [(9, "a b")], [(1, "a b"), (1, "a c")]])
def test_too_little_usage_gives_no_false_cluster(sessions):
    settings = parse_settings(
        '[analysis.clusters]\nmethods = ["hypergraph", "concept"]\npages = "*"'
    )
    page_sets = {
        cluster.pages
        for cluster in compute_site_results(make_sessions(*sessions), settings).clusters
    }
    assert page_sets == ({("/a", "/b")} if sessions[0][0] == 9 else set())


def test_independent_popular_pages_are_not_a_finding():
    pytest.importorskip("sklearn")
    settings = parse_settings('[analysis.clusters]\nmethods = ["concept"]\npages = ["/*"]')
    independent = make_sessions((50, "a/1 b/1"), (50, "a/1"), (50, "b/1"), (50, "c/1"))
    related = make_sessions((50, "a/1 b/1"), (150, "c/1"))
    sites = [
        compute_site_results(sessions + make_sessions((9, "d/1 d/2")), settings)
        for sessions in (independent, related)
    ]
    crossed = [next(each for each in site.clusters if each.crossing) for site in sites]
    assert [round(each.by_chance) for each in crossed] == [48, 12]
    titles = [[finding.title for finding in site.findings] for site in sites]
    assert ["Used together, across categories" in each for each in titles] == [False, True]


def test_equations_4_5_and_4_6():
    rng = Random(2)
    rows = [{term: rng.randint(1, 3) for term in rng.sample("abcde", 3)} for _ in range(12)]
    classes = [number % 3 for number in range(12)]
    counts, terms = build_count_matrix(rows)

    def compute_weighted_entropy(members):
        fractions = [members.count(each) / len(members) for each in set(members)]
        return -sum(fraction * log(fraction) for fraction in fractions) * len(members) / len(rows)

    gains = compute_information_gain(counts > 0, np.array(classes))
    for column, term in enumerate(terms):
        sides = [
            [c for c, row in zip(classes, rows, strict=True) if (term in row) == b] for b in (0, 1)
        ]
        assert gains[column] == pytest.approx(
            compute_weighted_entropy(classes) - sum(map(compute_weighted_entropy, sides))
        )
        weights = [row.get(term, 0) * log(12 / len(sides[1])) for row in rows]
        assert compute_tfidf(counts).toarray()[:, column] == pytest.approx(weights)


def test_inflected_words_share_a_stem():
    words = ["run", "runs", "running", "glass", "glasses", "glad", "berry", "berries"]
    assert stem_words(words) == ["run"] * 3 + ["glass"] * 2 + ["glad"] + ["berri"] * 2


@pytest.fixture(scope="module")
def product_pages(tmp_path_factory):
    site, directory = build_site(), tmp_path_factory.mktemp("html")
    write_html(site, directory)
    topic_by_page = {
        page: topic for page, topic in assign_topics(site).items() if page.startswith("/product")
    }
    text = {
        page: (directory / f"{page[1:]}.html").read_text().split("p>")[1][:-2]
        for page in topic_by_page
    }
    return {page: [build_text_entry(words.split())] for page, words in text.items()}, topic_by_page


def test_clustering_finds_the_topics(product_pages):
    site_map, topic_by_page = product_pages
    groups = compute_content_groups(site_map, ContentSettings(groups=8, terms=200))
    assert len({(groups[page], topic) for page, topic in topic_by_page.items()}) == 8
    assert len(set(groups.values())) == 8


def test_an_svm_generalises_from_two_labels_per_topic(product_pages):
    site_map, topic_by_page = product_pages
    labels = {
        topic: tuple(p for p in topic_by_page if topic_by_page[p] == topic)[:2]
        for topic in topic_by_page.values()
    }
    assert compute_content_groups(site_map, ContentSettings(labels=labels)) == topic_by_page


@pytest.mark.parametrize("text", ["the and", "spade rake"])
def test_text_without_distinguishing_terms_gives_no_groups(text):
    site_map = {page: [build_text_entry(text.split())] for page in ("/a", "/b", "/c")}
    assert compute_content_groups(site_map, ContentSettings(groups=5)) == {}
