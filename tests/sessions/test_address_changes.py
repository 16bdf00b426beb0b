"""Visits that continue at another address."""

from random import Random

import pytest

from tests.support.traffic import (
    FIREFOX,
    HOST,
    make_line,
    make_visit,
    run_pipeline,
    simulate_log,
    sort_by_time,
)

GOOGLE = "https://www.google.com/"


def run_lines(lines):
    return run_pipeline(sort_by_time(lines), site=((HOST,),), keep_robots=True)


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("2001:db8:1:1::a", "2001:db8:1:1:5:6:7:8", ["/ /a"]),
        ("2001:db8:1:1::a", "2001:db8:1:2::a", ["/", "/a"]),
        ("64:ff9b::c633:6401", "64:ff9b::c633:6402", ["/", "/a"]),
    ],
)
def test_an_ipv6_client_is_its_subnet(first, second, expected):
    lines = [make_line(0, "/", address=first), make_line(20, "/a", address=second)]
    assert run_lines(lines).paths == expected


def test_the_only_visit_on_the_named_page_continues_at_both_addresses():
    lines = [
        *make_visit(0, ["/", "/a"], client=1, assets=True),
        *make_visit(1, ["/", "/a", "/x"], client=3, assets=True),
        make_line(60, "/b", "/a", client=2),
        make_line(80, "/c", "/b", client=1),
        make_line(99, "/d", "/c", client=2),
    ]
    assert run_lines(lines).paths == ["/ /a /b /c /d", "/ /a /x"]


@pytest.mark.parametrize(
    ("other_lines", "offset_s", "agent"),
    [
        (make_visit(1, ["/", "/a"], client=3, assets=True), 60, FIREFOX),
        ([], 60, FIREFOX.replace("128", "129")),
        ([], 2000, FIREFOX),
    ],
    ids=["two visits on the page", "another user agent", "after the timeout"],
)
def test_ambiguous_evidence_joins_nothing(other_lines, offset_s, agent):
    lines = [*make_visit(0, ["/", "/a"], client=1, assets=True), *other_lines]
    lines.append(make_line(offset_s, "/b", "/a", client=2, agent=agent))
    assert run_lines(lines).paths[-1] == "/b"


@pytest.mark.parametrize("options", [{}, {"cookie": "prefetch;anonymous-client-ip"}])
def test_people_take_over_the_entries_that_one_proxy_prefetched(options):
    lines = make_visit(0, ["/"], client=9, assets=True)
    for client in (1, 2):
        start_s = 100 * client
        lines.append(make_line(start_s, "/", GOOGLE, client=200, **options))
        lines.append(make_line(start_s + 5, "/site.js", "/", client=client))
        lines.append(make_line(start_s + 30, f"/{client}", "/", client=client))
    result = run_lines(lines)
    assert result.paths == ["/", "/ /1", "/ /2"]
    sessions = [session for session in result.sessions if len(session.views) == 2]
    assert [session.segment.channel for session in sessions] == ["search"] * 2
    assert sessions[0].visitor != sessions[1].visitor


def test_an_asset_that_is_logged_before_its_page_joins_no_other_visit():
    lines = [make_line(0, "/", client=1), make_line(0, "/logo.png", "/", client=1)]
    lines += [make_line(60, "/logo.png", "/", client=2), make_line(60, "/", client=2)]
    assert run_lines(lines).paths == ["/", "/"]


def test_the_order_of_lines_within_a_second_hardly_changes_the_session_count():
    lines = simulate_log(1, 4, 600, cookies=False).decode().splitlines(keepends=True)
    shuffled = sort_by_time(Random(0).sample(lines, len(lines)))
    expected, actual = (len(run_pipeline(log).sessions) for log in (lines, shuffled))
    assert actual == pytest.approx(expected, rel=0.01)
