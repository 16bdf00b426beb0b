"""Tests of queries against the brute-force oracle, and the case study of MiDAS section 4."""

from collections import Counter
from itertools import accumulate, groupby, pairwise
from random import Random

import pytest

from schemas.batches import Sessions
from schemas.routes import RouteRules
from schemas.segments import Segment
from schemas.sessions import Session, View
from schemas.settings.analysis import AnalysisSettings
from schemas.settings.pipeline import Settings
from schemas.settings.queries import ConceptCutOff, Query, TopologyFilter
from schemas.settings.templates import parse_template
from schemas.sitemap import SiteMapLink
from stream.mining import constrained_search
from stream.mining.constrained_search import SearchConstraints, discover_constrained
from stream.mining.measures import summarize_result
from stream.mining.queries import run_query
from stream.mining.records import encode_sequences
from stream.mining.session_records import SessionSource
from stream.mining.templates import TemplateMatcher
from stream.mining.tree import discover_patterns
from stream.routes.router import Router
from tests.mining import oracle
from tests.mining.oracle import get_pattern_counts, parse_visits


def make_session(visitor, hits, source="direct", device="Mac"):
    """Return a session of `hits`, which are pages or (page, event time) pairs."""
    timed = [hit if isinstance(hit, tuple) else (hit, 0) for hit in hits]
    referrers = [None, *(page for page, _ in timed)]
    views = [
        View(page, event_time, False, link)
        for (page, event_time), link in zip(timed, referrers, strict=False)
    ]
    return Session(visitor, 0, 0, Segment(device, "Safari", source, "/"), views)


def run_test_query(sessions, concepts=None, site_map=None, **query):
    query = Query(name="q", **query)
    analysis = AnalysisSettings(queries=(query,), concepts=concepts or {})
    settings = Settings(analysis=analysis, site_map=site_map or {}, pattern_budget=100_000)
    return run_query(
        query,
        SessionSource.from_batches(lambda: [Sessions.from_records(sessions)]),
        settings,
        bool,
        Router(RouteRules()),
    ).mined


def get_unprefixed_counts(mined):
    """Return the pattern counts of `mined`, with ``/a`` written as ``a``."""
    return {
        tuple(tuple(page[1:] for page in visit) for visit in pattern_visits): count
        for pattern_visits, count in get_pattern_counts(mined.patterns).items()
    }


def generate_visit(rng):
    pages = [page for page, _ in groupby(rng.choices("abcd", k=rng.randint(1, 4)))]
    return list(zip(pages, accumulate(rng.choices([0, 1, 2, 5], k=4)), strict=False))


@pytest.mark.parametrize("seed", range(120))
def test_thresholds_templates_links_and_pruning_equal_the_oracle(seed):
    rng = Random(seed)
    records = [[generate_visit(rng) for _ in range(rng.randint(1, 3))] for _ in range(12)]
    min_gap_s, max_gap_s = rng.choice([(0, 86400), (0, 2), (2, 86400), (1, 3), (0, 0)])
    texts = [oracle.generate_template(rng, n) for n in rng.choice([[], [0], [0, 0, 1], [1]])]
    texts = [text for text in texts if len(text) - 2 * text.count("*") < 8]
    excluded_links = rng.choice([[], ["ab", "ca"]])
    min_length, confidence = rng.choice([1, 1, 2]), rng.choice([0, 0, 0.5])

    counts = Counter(
        p
        for record in records
        for p in oracle.enumerate_timed_subpatterns(record, min_gap_s, max_gap_s, 4)
    )
    expected = {}
    for pattern_visits, count in oracle.filter_by_count(counts, 2).items():
        prefix = tuple(filter(None, (*pattern_visits[:-1], pattern_visits[-1][:-1])))
        steps = {a + b for visit in pattern_visits for a, b in pairwise(visit)}
        is_confident = count / (counts[prefix] if prefix else 12) >= confidence
        is_match = oracle.is_accepted(list(map(parse_template, texts)), pattern_visits)
        if (
            is_confident
            and is_match
            and steps.isdisjoint(excluded_links)
            and len(oracle.flatten_pages(pattern_visits)) >= min_length
        ):
            expected[pattern_visits] = count

    pruning = ("none", "associative", "partial", "full")[seed % 4]
    mined = run_test_query(
        [
            make_session(visitor, [(f"/{page}", event_time) for page, event_time in visit])
            for visitor, record in enumerate(records)
            for visit in record
        ],
        templates=tuple("".join(f"/{c}" if c.isalpha() else c for c in text) for text in texts),
        exclude=TopologyFilter(links={f"/{a}": (f"/{b}",) for a, b in excluded_links}),
        min_gap_s=min_gap_s,
        max_gap_s=max_gap_s,
        min_length=min_length,
        max_length=4,
        min_confidence=confidence,
        prune=pruning,
    )
    assert get_unprefixed_counts(mined) == (
        expected if pruning == "none" else oracle.prune_patterns(expected, pruning)
    )


def test_a_maximum_gap_considers_every_occurrence_of_the_prefix():
    hits = [("/a", 0), ("/x", 1), ("/a", 100), ("/b", 105)]
    assert (
        get_unprefixed_counts(
            run_test_query([make_session(1, hits), make_session(2, hits)], max_gap_s=10)
        )[parse_visits("ab")]
        == 2
    )


def test_gaps_do_not_apply_to_a_field():
    mined = run_test_query(
        [make_session(v, ["/a"]) for v in (1, 2)], fields=("page", "device"), min_gap_s=5
    )
    assert get_pattern_counts(mined.patterns)[("device=Mac", "/a"),] == 2


def test_a_template_prunes_the_search_and_only_matches_use_the_budget(monkeypatch):
    rng = Random(3)
    raw = [[rng.choices("abcdef", k=4) for _ in range(2)] for _ in range(30)]
    records, all_counts = encode_sequences(raw), oracle.count_all_patterns("sequence", raw, 4)
    templates = [parse_template("a | * | b"), parse_template("^ * ; c ; *")]
    matching = {s: n for s, n in all_counts.items() if oracle.is_accepted(templates, s)}
    result = discover_constrained(records, 1, 3, 4, SearchConstraints(TemplateMatcher(templates)))
    assert result.min_count == oracle.find_min_count_for_budget(matching, 1, 3) > 1
    oracle.assert_measures(summarize_result(result), all_counts)
    assert get_pattern_counts(summarize_result(result).patterns) == oracle.filter_by_count(
        matching, result.min_count
    )
    assert (
        len(
            discover_constrained(
                records, 1, 999, 4, SearchConstraints(TemplateMatcher(templates))
            ).counts
        )
        < 60
    )
    assert len(discover_patterns(records, 1, 9999, 4).counts) == len(all_counts) + 1 > 1500

    monkeypatch.setattr(constrained_search, "NODES_PER_PATTERN", 10)
    result = discover_constrained(
        records, 1, 5, 4, SearchConstraints(TemplateMatcher([parse_template("* ; z")]))
    )
    assert result.budget_reached and len(result.counts) <= 51


EMW, CAPRI = "/products-emw.htm", "/products-capri.htm"


def build_case_study_sessions():
    kdd, other = "kdnuggets.com", "search.example"
    groups = [
        (42, kdd, CAPRI, None),
        (169, kdd, EMW, None),
        (7, kdd, "/", CAPRI),
        (18, kdd, "/", EMW),
        (19, kdd, "/", None),
        (12, other, EMW, None),
        (17, other, "/", EMW),
        (32, other, "/", CAPRI),
        (109, other, "/", None),
        (23, "news.example", "/company.htm", None),
        (302, "direct", "/", EMW),
    ]
    visitors = [group[1:] for group in groups for _ in range(group[0])]
    first = [make_session(n, [page], source) for n, (source, page, _) in enumerate(visitors)]
    return first + [make_session(n, [later]) for n, (*_, later) in enumerate(visitors) if later]


def test_the_seven_patterns_of_section_4_3():
    concepts = {"referrer": {"kdd": ("*kdnuggets.com",), "mineit": ("direct",), "other": ("*",)}}
    measures = {}
    for referrer in ("kdd", "other"):
        start = f"<Referrer = {referrer}>"
        mined = run_test_query(
            build_case_study_sessions(),
            concepts,
            fields=("referrer", "page"),
            generalise=(ConceptCutOff(field="referrer", level=1),),
            min_support=0.009,
            templates=(
                f"^ [{start};<*>; <Referrer = mineit>;<*>]",
                f"^ [{start};<*>; {start};<*>]",
                *(f"[{start};<*>;<DocName = {page}>]" for page in (EMW, CAPRI)),
                *(f"[{start};<DocName = /products.htm>;<DocName = {p}>]" for p in (EMW, CAPRI)),
            ),
        )
        assert mined.records == 750
        measures |= {
            p.format_notation(): f"{p.support:.2%} {p.confidence:.2%}" for p in mined.patterns
        }
    # The paper shows a selection, which omits the same visitors' patterns without the home page.
    rest = {
        f"referrer={referrer} , {page}" for referrer in ("kdd", "other") for page in (EMW, CAPRI)
    }
    assert rest <= measures.keys()
    assert {pattern: value for pattern, value in measures.items() if pattern not in rest} == {
        f"referrer=kdd | {CAPRI}": "5.60% 16.47%",
        f"referrer=kdd | {EMW}": "22.53% 66.27%",
        f"referrer=kdd | / , {CAPRI}": "0.93% 15.91%",
        f"referrer=kdd | / , {EMW}": "2.40% 40.91%",
        f"referrer=other | {EMW}": "1.60% 6.22%",
        f"referrer=other | / , {EMW}": "2.27% 10.76%",
        f"referrer=other | / , {CAPRI}": "4.27% 20.25%",
    }


TOPOLOGY_SESSIONS = [make_session(v, ["/a", "/b", "/c"]) for v in range(3)] + [
    make_session(v, ["/a", "/d"]) for v in (3, 3, 3, 4)
]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ({"include": TopologyFilter(pages=("/a", "/c*"))}, "ac"),
        ({"exclude": TopologyFilter(pages=("/b", "/d"))}, "ac"),
        ({"include": TopologyFilter(source="referrers")}, "ab abc bc"),
        ({"include": TopologyFilter(source="referrers", min_visitors=2)}, "ab abc ad bc"),
        ({"include": TopologyFilter(source="referrers", pages=("/b", "/c"))}, "bc"),
        ({"exclude": TopologyFilter(source="referrers")}, "ac ad"),
        ({"include": TopologyFilter(source="site-map")}, "ac"),
        ({"include": TopologyFilter(links={"*": ("/c",)})}, "ac bc"),
        ({"kind": "itemsets", "include": TopologyFilter(links={"/c": ("/a", "/b")})}, "abc ac bc"),
        ({"kind": "itemsets", "exclude": TopologyFilter(source="site-map")}, "ab ad bc"),
        ({"kind": "itemsets", "min_confidence": 1, "prune": "full"}, "abc ad"),
    ],
)
def test_topologies_include_and_exclude(query, expected):
    mined = run_test_query(
        TOPOLOGY_SESSIONS, site_map={"/a": [SiteMapLink({"top": "/c"})]}, min_length=2, **query
    )
    assert (
        sorted("".join(pattern_visits[0]) for pattern_visits in get_unprefixed_counts(mined))
        == expected.split()
    )


def test_learned_links_are_generalised_with_their_pages():
    sessions = [make_session(v, ["/x/1", "/y/1", "/z/1"]) for v in range(3)]
    mined = run_test_query(
        sessions, generalise=(ConceptCutOff(level=1),), include=TopologyFilter(source="referrers")
    )
    pairs = [pattern.format_notation() for pattern in mined.patterns if len(pattern.pages) == 2]
    assert pairs == ["/x/* | /y/*", "/y/* | /z/*"]


def test_a_query_applies_the_history_limits(small_history_limits):
    sessions = [make_session(v, [f"/{page}"]) for page in "abcde" for v in (1, 2)]
    assert set(get_unprefixed_counts(run_test_query(sessions, max_length=1))) == set(
        map(parse_visits, "bcde")
    )
