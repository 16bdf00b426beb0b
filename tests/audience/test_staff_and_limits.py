"""Staff, and the bound on what one address or network contributes."""

import json
from collections import Counter

import pytest

from clicksift.simulator import START
from clicksift.simulator.requests import ORIGIN
from schemas.times import HOUR
from stream.profiling.network_limits import limit_networks
from tests.support.commands import run_clicksift
from tests.support.traffic import (
    FIREFOX,
    START_TIME,
    count_net_clicks,
    filter_audience,
    make_line,
    make_visit,
    parse_hits,
    run_pipeline,
    simulate_log,
    sort_by_time,
)

ADMIN_PATH = ["/wp-login.php", "/wp-admin/", "/wp-admin/edit.php", "/a"]


def make_people(count, get_address=lambda n: f"2001:db8:{n:x}::1"):
    return [
        line
        for n in range(count)
        for line in make_visit(30 * n, ["/", "/a"], address=get_address(n), assets=True)
    ]


def make_stranger(offset_s, count, get_address, pages=("/", "/buy-my-pills")):
    """Return visits that behave as browsers do, each with another user agent."""
    return [
        line
        for n in range(count)
        for line in make_visit(
            offset_s + 9 * n, pages, address=get_address(n), agent=f"{FIREFOX}.{n}", assets=True
        )
    ]


def analyze_lines(tmp_path, lines):
    (tmp_path / "access.log").write_text("".join(sort_by_time(lines)))
    output = run_clicksift("analyze", tmp_path / "access.log", "--out", tmp_path / "out").stdout
    return " ".join(output.split()), json.loads((tmp_path / "out/summary.json").read_text())


def test_staff_are_counted_apart_in_later_visits_too(tmp_path):
    staff = make_visit(60, ADMIN_PATH, assets=True) + make_visit(3 * HOUR, ["/", "/b"], assets=True)
    lines = make_people(20) + staff
    output, summary = analyze_lines(tmp_path, lines)
    audience = summary["sites"][0]["audience"]
    assert (summary["sessions"], audience["staff_sessions"], audience["staff_views"]) == (20, 2, 6)
    assert "Left out 2 sessions of staff" in output
    assert {click.page for click in filter_audience(lines).clicks} == {"/", "/a"}
    assert len(run_pipeline(sort_by_time(lines), keep_staff=True).sessions) == 22


def test_staff_are_kept_where_they_are_most_visitors():
    staff = [line for n in range(12) for line in make_visit(n, ADMIN_PATH, client=n, assets=True)]
    assert len(run_pipeline(sort_by_time(make_people(3) + staff)).sessions) == 15


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("/wp-admin/", 302),
        ("/wp-admin/admin-ajax.php", 200),
        ("/admin/login", 200),
        ("/admin/", 200),
        ("/blog/admin/tips", 200),
    ],
)
def test_a_visitor_who_is_not_let_in_is_not_staff(path, status):
    visitor = [*make_visit(0, ["/"], assets=True), make_line(30, path, "/", status=status)]
    assert len(run_pipeline(sort_by_time(make_people(20) + visitor)).sessions) == 21


@pytest.mark.parametrize("address_count", [1, 250])
def test_a_strangers_visits_are_listed_but_not_analysed(address_count, tmp_path):
    lines = make_people(200) + make_stranger(HOUR, 400, lambda n: f"192.0.2.{n % address_count}")
    assert count_net_clicks(filter_audience(lines)) == {"/": 200, "/a": 200}
    output, summary = analyze_lines(tmp_path, lines)
    sessions = [
        json.loads(line) for line in (tmp_path / "out/sessions.jsonl").read_text().splitlines()
    ]
    over_limit_count = sum(session.get("over_limit", False) for session in sessions)
    assert summary["sessions"] == len(sessions) == 600
    assert summary["sites"][0]["audience"]["over_limit_sessions"] == over_limit_count == 400
    assert "Alerts and findings leave out 400 sessions" in output
    for name in ("summary.json", "patterns.jsonl", "report.html"):
        assert "pills" not in (tmp_path / "out" / name).read_text()


def test_a_stranger_raises_no_alert():
    lines = simulate_log(hours=30).decode().splitlines(keepends=True)
    stranger = make_stranger(START - START_TIME + 26 * HOUR, 400, lambda _: "192.0.2.1")
    stranger = [line.replace("https://shop.example", ORIGIN) for line in stranger]
    lines = sort_by_time(lines + stranger)
    assert run_pipeline(lines, keep_robots=True).alerts
    assert not run_pipeline(lines).alerts


@pytest.mark.parametrize(
    "get_address",
    [
        pytest.param(lambda n: f"198.18.{n // 250}.{n % 250}", id="a few networks"),
        pytest.param(lambda n: f"198.18.{n // 30}.{n % 30}", id="only large networks"),
        pytest.param(
            lambda n: f"10.0.0.{n % 250}" if n % 2 else f"2001:db8:{n:x}::1", id="an intranet"
        ),
    ],
)
def test_a_site_that_serves_few_networks_is_not_bounded(get_address):
    assert not filter_audience(make_people(1200, get_address)).sessions.rows["is_over_limit"].any()


def test_a_stranger_cannot_fill_the_sample_of_the_profile_or_pose_as_a_proxy():
    lines = sort_by_time(make_people(60) + make_stranger(0, 400, lambda _: "192.0.2.1"))
    targets = Counter(limit_networks(parse_hits(lines)).decode_column("target"))
    assert (targets["/a"], targets["/buy-my-pills"]) == (60, 4)
    assert not run_pipeline(lines).stats.profile.is_behind_proxy
