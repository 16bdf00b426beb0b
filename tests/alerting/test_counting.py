"""Compares the detector's columnar counting with record-by-record oracles."""

from functools import partial
from random import Random

import numpy as np
import pytest
from msgspec.structs import replace

from schemas.batches import Clicks, Sessions
from schemas.sessions import Click, View
from schemas.settings.alerts import AlertSettings
from stream.alerting.click_counter import ClickCounter
from stream.alerting.first_clicks import mark_first_clicks
from stream.alerting.history import EventHistory
from stream.alerting.history_rows import ClickRows, SessionPageSequences
from stream.alerting.parameter import Parameter
from stream.alerting.pattern_matcher import SessionPatternMatcher
from stream.alerting.rate_tests import RateTests
from stream.alerting.string_table import NO_CODE, PersistentStringTable
from stream.core.stage import Stage
from stream.core.state import Table
from stream.mining.records import RECORD_END
from stream.sessions.visit_pages import MAX_VISIT_PAGES
from tests.mining import oracle
from tests.support.random_records import PAGES, make_random_click, make_random_session

SEEDS = range(20)


def get_route(page):
    return "/{slug}" if page in PAGES[1:4] else page


def build_click_rows(clicks, strings):
    rows = ClickRows.from_clicks(Clicks.from_records(clicks), strings)
    rows = rows.assign_routes(partial(strings.map_codes, get_route))
    return mark_first_clicks(rows, np.zeros(len(rows), np.int64), 60).rows


def generate_visit_clicks(rng):
    """Yield clicks with each page and link once per visit, and the retractions of some visits."""
    for visit_id in range(1, 60):
        first, clicks, seen = make_random_click(rng, 100), [], set()
        for _ in range(rng.randint(1, 6)):
            page, source = rng.sample(PAGES, 2)
            source = source if rng.random() < 0.8 and (source, page) not in seen else None
            clicks.append(
                Click(100, page, page not in seen, source, first.segment, visit_id=visit_id)
            )
            seen |= {page, (source, page)}
        yield from clicks
        yield from (replace(click, retracted_at=200) for click in clicks if visit_id % 7 == 0)


def generate_link_parameters(rng):
    names = [*PAGES, "/{slug}"]
    sources = rng.sample(names, rng.randrange(len(names)))
    links = [
        (source, target)
        for source in sources
        for target in names
        if get_route(target) == target or (target in sources and source != "/{slug}")
        if rng.random() < 0.6
    ]
    segments = ["", "device=Mac", "browser=other", "browser_version=Safari 26"]
    return [Parameter("page", (source,)) for source in sources] + [
        Parameter("link", link, link[:1], segment)
        for link in links
        for segment in segments[: rng.randint(1, 4)]
    ]


def list_click_names(click):
    """Return each page or route, and each link, that `click` is an occurrence of."""
    targets, source = {click.page, get_route(click.page)}, click.linked_from
    names = {(target,) for target in targets if click.is_first_view}
    if source:
        names |= {(source, target) for target in targets} | {
            (get_route(source), get_route(click.page))
        }
    return names


def count_visits(pages, segment, clicks):
    """Return the number of visits in `segment` with `pages`, without the retracted ones."""
    field, _, value = segment.partition("=")
    visits = {
        (click.visit_id, -1 if click.retracted_at else 1)
        for click in clicks
        if pages in list_click_names(click)
        and (not field or getattr(click.segment, field) == value)
    }
    return sum(sign for _, sign in visits)


@pytest.mark.parametrize("seed", range(8))
def test_click_counter_counts_each_visit_once_and_lists_candidates(seed):
    rng, strings = Random(seed), PersistentStringTable(Table(str))
    rates = RateTests(Stage(), "link", AlertSettings(), 1)
    counter = ClickCounter(strings, rates)
    for parameter in generate_link_parameters(rng):
        rates.add(parameter, 0, 0, 0)
        counter.add(parameter)
        counter.count_clicks(ClickRows().rows)
    removed = [parameter for parameter in rates.slots if parameter.pages[0] == PAGES[0]]
    if removed:
        counter.remove([rates.slots[parameter] for parameter in removed])
        rates.remove(removed)
    clicks = list(generate_visit_clicks(rng))
    counts, candidate_keys = counter.count_clicks(build_click_rows(clicks, strings))

    expected = [[0, 0]] * rates.width
    for parameter, slot in rates.slots.items():
        expected[slot] = [
            count_visits(pages, parameter.segment, clicks)
            for pages in (parameter.pages, parameter.pages[:1])
        ]
    assert counts.T.tolist() == expected
    monitored = {parameter.pages for parameter in rates.slots}
    unretracted = [click for click in clicks if not click.retracted_at]
    expected_candidates = {
        (*("", *pages)[-2:], count_visits(pages, "", unretracted))
        for click in clicks
        for pages in list_click_names(click) - monitored
        if get_route(pages[-1]) == pages[-1] and (len(pages) == 1 or pages[:1] in monitored)
    }
    assert set(counter.decode_keys(candidate_keys)) == expected_candidates


def contains_pattern(kind, visit, pages):
    shape = (tuple(sorted(set(pages))) if kind == "itemset" else pages,)
    return not pages or shape in oracle.enumerate_subpatterns(kind, [visit], len(pages))


@pytest.mark.parametrize("seed", SEEDS)
def test_pattern_counter_matches_the_mining_oracle(seed):
    rng, strings = Random(seed), PersistentStringTable(Table(str))
    sessions = [make_random_session(rng, 100) for _ in range(rng.choice([0, 1, 64, 130]))]
    parameters = {}
    for slot in rng.sample(range(16), 12):
        pages = tuple(rng.choices([*PAGES[:4], "/unseen"], k=rng.randint(1, 3)))
        kind = rng.choice(["itemset", "sequence"])
        parameters[slot] = Parameter(kind, pages, pages[: rng.randrange(len(pages))])
    counter = SessionPatternMatcher(strings, parameters, 16)
    assert not counter.count_sessions(SessionPageSequences()).any()
    sequences = SessionPageSequences.from_sessions(Sessions.from_records(sessions), 0, strings)

    expected = np.zeros((2, 16, len(sessions)), bool)
    for slot, parameter in parameters.items():
        for row, pages in enumerate([parameter.pages, parameter.given]):
            expected[row, slot] = [
                contains_pattern(parameter.kind, oracle.extract_visit(s), pages) for s in sessions
            ]
    assert counter.match_sessions(sequences).tolist() == expected.tolist()
    assert counter.count_sessions(sequences).tolist() == expected.sum(axis=2).tolist()


def test_pattern_matches_in_a_long_session_after_its_pages_are_recoded():
    strings = PersistentStringTable(Table(str))
    pages = ["/a", *(f"/{n}" for n in range(MAX_VISIT_PAGES - 2)), "/b"]
    session = replace(make_random_session(Random(0), 100), views=[View(page, 50) for page in pages])
    orders = [Parameter("sequence", pair) for pair in [("/a", "/b"), ("/b", "/a")]]
    counter = SessionPatternMatcher(strings, dict(enumerate(orders)), 2)
    for _ in range(2):
        sequences = SessionPageSequences.from_sessions(
            Sessions.from_records([session] * 3), 0, strings
        )
        assert counter.count_sessions(sequences).tolist() == [[3, 0], [3, 3]]
        strings.collect_garbage([])


def decode_pages(sequences, strings):
    records = sequences.to_records(strings)
    return [None if token == RECORD_END else records.names[token] for token in records.tokens]


@pytest.mark.parametrize("seed", SEEDS)
def test_micro_batch_closes_at_the_first_slide_with_enough_items(seed):
    rng, strings = Random(seed), PersistentStringTable(Table(str))
    history = EventHistory(Stage(), "some", SessionPageSequences, 100)
    actual = []
    expected = []
    pending = []
    for batch in range(6):
        starts = sorted(rng.sample(range(batch * 1000, (batch + 1) * 1000, 100), 5))
        slides = [
            [make_random_session(rng, start) for _ in range(rng.choice([0, 0, 1, 3, 12]))]
            for start in starts
        ]
        for index, sessions in enumerate(slides):
            pending += sessions
            if len(pending) >= 8:
                pages = [page for each in pending for page in (*oracle.extract_visit(each), None)]
                expected.append((index, pending[0].close_time, starts[index] + 100, pages))
                pending = []
        sequences = SessionPageSequences.from_sessions(
            Sessions.from_records([s for sessions in slides for s in sessions]), 0, strings
        )
        batches = history.assemble_batches(sequences, [*map(len, slides)], starts, 100, 8)
        actual += [(n, t.start, t.end, decode_pages(t.items, strings)) for n, t in batches.items()]
    assert actual == expected


def test_garbage_collection_removes_strings_and_frees_their_codes():
    table = Table(str)
    strings = PersistentStringTable(table)
    _, retained_code, _ = map(strings.intern, ["/a", "/b", "/c"])
    strings.collect_garbage([np.array([retained_code, 0])])
    assert table == {retained_code: "/b"}
    for each in (PersistentStringTable(table), strings):
        assert [each.find_code(text) for text in ("", "/a", "/b")] == [0, NO_CODE, retained_code]
        assert each.intern("/d") in {1, 2, 3} - {retained_code}
