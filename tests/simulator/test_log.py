"""Compares the simulated log with the ground truth."""

import tracemalloc
from collections import Counter, defaultdict
from ipaddress import ip_address, ip_network
from itertools import accumulate, islice
from urllib.parse import urlsplit

import pytest

from clicksift.simulator import START, LogGap, Scenario, SimulatedLog
from clicksift.simulator.addresses import get_cookie, get_home_address
from schemas.times import HOUR
from tests.simulator.parsing import simulate_and_parse

RESERVED = ("192.0.2.0/24", "198.51.100.0/24", "203.0.113.0/24", "198.18.0.0/15", "2001:db8::/32")
SCENARIO = Scenario(seed=5, rate=400, start=START + 9 * HOUR, duration_s=3 * HOUR)


def assert_matches_truth(hits, sessions, summary):
    views = [v for session in sessions for v in session.views if not (v.cached or v.lost)]
    pages = [hit for hit in hits if hit["outcome"] == "page"]
    assert Counter((v.page, v.at) for v in views) == Counter((h["page"], h["at"]) for h in pages)
    assert Counter(summary.outcomes) == Counter(hit["outcome"] for hit in hits)
    assert (summary.lines, summary.sessions) == (len(hits), len(sessions))


@pytest.fixture(scope="module")
def default_simulation():
    return simulate_and_parse(SCENARIO)


def test_the_truth_accounts_for_every_line(default_simulation):
    assert_matches_truth(*default_simulation)
    hits, _, summary = default_simulation
    assert all(summary.outcomes.values())
    disguised = [h for h in hits if h["outcome"] == "robot" and "compatible" not in h["agent"]]
    assert len(disguised) == summary.disguised_robot_lines > 0


def test_traced_views_can_be_derived_from_the_log_alone(default_simulation):
    hits, sessions, _ = default_simulation
    by_address = defaultdict(list)
    for hit in sorted(hits, key=lambda hit: hit["at"]):
        if hit["outcome"] in ("page", "redirect"):
            by_address[hit["address"]].append(hit)
    traced_counts = Counter()
    for session in (s for s in sessions if not s.shared_address):
        person_hits = by_address[get_home_address(session.person)]
        for view in (v for v in session.views if v.cached):
            last = [hit for hit in person_hits if hit["at"] < view.at and hit["outcome"] == "page"][
                -1
            ]
            later = [hit for hit in person_hits if view.at < hit["at"] <= session.views[-1].at]
            referrer = urlsplit(later[0]["referrer"] if later else "")
            is_revealed = referrer.hostname == "www.example.com" and referrer.path != last["page"]
            assert view.traced == is_revealed
            traced_counts[is_revealed] += 1
    assert min(traced_counts[True], traced_counts[False]) > 50


def test_a_few_lines_are_a_little_out_of_order(default_simulation):
    times = [hit["at"].timestamp() for hit in default_simulation[0]]
    lateness = [
        newest - event_time
        for event_time, newest in zip(times, accumulate(times, max), strict=True)
    ]
    assert 0 < max(lateness) <= 5
    assert sum(map(bool, lateness)) < 0.015 * len(times)


def test_addresses_are_reserved_and_some_are_shared(default_simulation):
    hits, sessions, _ = default_simulation
    networks = [ip_network(network) for network in RESERVED]
    for address in {hit["address"] for hit in hits}:
        assert any(ip_address(address) in network for network in networks)
    people = Counter(map(get_home_address, {session.person for session in sessions}))
    shared_sessions = [s for s in sessions if people[get_home_address(s.person)] > 1]
    assert shared_sessions and all(session.shared_address for session in shared_sessions)


def test_site_wide_assets_are_cached(default_simulation):
    hits, sessions, _ = default_simulation
    downloads = sum(hit["page"] == "/static/site.css" for hit in hits)
    assert len({session.person for session in sessions}) < downloads < 0.9 * len(sessions)


def test_a_cookie_follows_its_person_from_their_second_request(default_simulation):
    hits, sessions, _ = simulate_and_parse(SCENARIO, cookies=True, robots=False)
    assert sessions == default_simulation[1]
    people = {session.person for session in sessions}
    assert sum(hit["cookie"] == "-" for hit in hits) == len(people)
    cookie_addresses = {(hit["cookie"], hit["address"]) for hit in hits if hit["cookie"] != "-"}
    assert {uid for uid, _ in cookie_addresses} == set(map(get_cookie, people))
    assert len(cookie_addresses) > len(people)


def test_a_common_log_without_assets_traces_nothing():
    hits, sessions, summary = simulate_and_parse(SCENARIO, common=True, assets=False)
    assert_matches_truth(hits, sessions, summary)
    assert summary.outcomes["asset"] == 0
    assert not any(hit["agent"] for hit in hits)
    assert not any(view.traced for session in sessions for view in session.views)


def test_a_gap_has_no_lines_and_its_views_are_marked_lost():
    gap = LogGap(start=START + 10 * HOUR, end=START + 11 * HOUR)
    hits, sessions, summary = simulate_and_parse(
        Scenario(start=SCENARIO.start, changes=(gap,)), lines=20_000
    )
    assert_matches_truth(hits, sessions, summary)
    assert not any(gap.is_active(hit["at"].timestamp()) for hit in hits)
    assert hits[-1]["at"].timestamp() > gap.end
    assert any(view.lost for session in sessions for view in session.views)


@pytest.mark.parametrize("lines", [1, 11, 40, 5000])
def test_a_line_limit_is_exact_and_truncates_no_session(lines):
    hits, sessions, summary = simulate_and_parse(Scenario(duration_s=None), lines)
    assert len(hits) == lines
    assert_matches_truth(hits, sessions, summary)


def test_memory_does_not_grow_with_the_log():
    blocks = SimulatedLog(Scenario(rate=5, duration_s=None)).generate_blocks()
    next(blocks)
    tracemalloc.start()
    try:
        memory_sizes = [
            tracemalloc.get_traced_memory()[0] - len(block) for block in islice(blocks, 5)
        ]
    finally:
        tracemalloc.stop()
    assert memory_sizes[-1] < memory_sizes[1] + 100_000
