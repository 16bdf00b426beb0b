"""Robots that only their cohort reveals, and the people who must survive beside them."""

from collections import Counter
from random import Random

import pytest

from clicksift.simulator import START, RobotTraffic
from schemas.times import DAY, HOUR
from tests.support.traffic import (
    FIREFOX,
    count_net_clicks,
    filter_audience,
    make_line,
    make_visit,
    run_pipeline,
    simulate_log,
    sort_by_time,
)

PATH = ["/", "/shop", "/shop/lamp"]
CHROME = (
    "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/{} Safari/537.36"
)
SEARCH = "https://www.google.com/"


def make_people(count=40, start_s=0, *, assets=True, **options):
    return [
        line
        for n in range(count)
        for line in make_visit(start_s + 20 * n, PATH, client=n, assets=assets, **options)
    ]


def make_swarm(choose_agent, start_s=0, count=400, **options):
    """Return one request from each of `count` networks, two seconds apart."""
    return [
        make_line(
            start_s + 2 * n,
            f"/file/{n}",
            address=f"2001:db8:{n:x}::1",
            agent=choose_agent(n),
            **options,
        )
        for n in range(count)
    ]


def count_paths(lines):
    return Counter(run_pipeline(sort_by_time(lines)).paths)


@pytest.mark.parametrize(
    "choose_agent",
    [
        pytest.param(lambda _: CHROME.format("118.0.0.0"), id="one agent"),
        pytest.param(lambda _: FIREFOX, id="the people's agent"),
        pytest.param(lambda n: CHROME.format(f"118.0.{5000 + n}.1"), id="an agent each"),
    ],
)
def test_a_swarm_is_removed_and_never_reaches_the_live_counts(choose_agent):
    lines = make_people() + make_swarm(choose_agent, start_s=HOUR)
    assert count_paths(lines) == {" ".join(PATH): 40}
    slides = filter_audience(lines)
    assert {click.page for click in slides.clicks} == set(PATH)
    assert not [
        path for path in slides.requests.rows["path"] if "file" in slides.requests.dictionary[path]
    ]


def test_the_first_members_of_a_slow_swarm_are_retracted():
    swarm = [make_line(400 * (n > 1) + n, "/file", address=f"2001:db8:{n:x}::1") for n in range(90)]
    slides = filter_audience(make_people() + swarm)
    assert [bool(click.retracted_at) for click in slides.clicks if click.page == "/file"] == [
        False,
        False,
        True,
        True,
    ]
    assert count_net_clicks(slides) == dict.fromkeys(PATH, 40)


def test_people_with_a_full_cache_survive_a_swarm_with_their_agent():
    returning = [make_line(2 * HOUR + n, "/shop", client=n) for n in range(5)]
    follower = make_visit(2 * HOUR, ["/shop", "/shop/lamp"], client=77)
    referred = [make_line(2 * HOUR, "/shop/lamp", SEARCH, client=78)]
    lines = (
        make_people()
        + make_swarm(lambda _: FIREFOX, start_s=2 * HOUR)
        + returning
        + follower
        + referred
    )
    assert count_paths(lines) == {
        " ".join(PATH): 40,
        "/shop": 5,
        "/shop /shop/lamp": 1,
        "/shop/lamp": 1,
    }


def test_a_swarm_is_removed_from_a_log_without_assets():
    people = [
        line
        for n in range(60)
        for line in [
            make_line(20 * n, "/a", SEARCH, client=n),
            make_line(20 * n + 30, "/b", "/a", client=n),
        ][: 1 + n % 2]
    ]
    assert count_paths(people + make_swarm(lambda _: FIREFOX)) == {"/a": 30, "/a /b": 30}


def test_a_crowd_that_bounces_is_kept_in_a_log_without_assets():
    rng = Random(1)
    agents = [FIREFOX, CHROME.format("118.0.0.0"), CHROME.format("119.0.0.0")]
    crowd = make_swarm(lambda _: rng.choice(agents), referrer="https://news.example/")
    assert count_paths(make_people(assets=False) + crowd).total() == 440


def test_a_monitor_is_removed_from_its_first_visit_if_browsers_use_http_2():
    monitor = [make_line(6 * HOUR * n, "/", address="192.0.2.1") for n in range(40)]
    assert count_paths(make_people(protocol="HTTP/2.0") + monitor) == {" ".join(PATH): 40}


def test_a_monitor_that_matches_the_browsers_is_removed_once_it_keeps_returning():
    monitor = [make_line(6 * HOUR * n, "/", address="192.0.2.1") for n in range(40)]
    assert count_paths(make_people() + monitor)["/"] <= 5


def test_a_fleet_that_is_spread_over_weeks_is_removed():
    agent = CHROME.format("118.0.0.0")
    fleet = [
        make_line(DAY // 8 * n, "/shop", address=f"2001:db8:{n:x}::1", agent=agent)
        for n in range(120)
    ]
    assert count_paths(make_people() + fleet)["/shop"] <= 6


def test_a_rendering_service_with_obsolete_browsers_is_removed():
    lines = make_people(200)
    for n in range(30):
        options = {"address": f"192.0.2.{n}", "agent": CHROME.format("70.0.3538.77")}
        lines += [
            make_line(HOUR + n, "/shop", **options),
            *(make_line(HOUR + n, f"/{i}.js", "/shop", **options) for i in range(5)),
        ]
    assert count_paths(lines) == {" ".join(PATH): 200}


@pytest.mark.parametrize(
    "robot_type", ["swarm-popular", "swarm-random", "fleet", "form-spam", "exploit-query", "probe"]
)
def test_people_are_counted_among_ten_times_as_many_robots(robot_type):
    def count_sessions(*changes):
        sessions = run_pipeline(simulate_log(hours=4, changes=changes)).sessions
        return Counter((session.visitor, session.start_time) for session in sessions)

    expected, actual = (
        count_sessions(),
        count_sessions(RobotTraffic(robot_type, 10, start=START + 2 * HOUR, end=START + 3 * HOUR)),
    )
    assert (actual - expected).total() <= 0.03 * expected.total()
    assert (expected - actual).total() <= 0.02 * expected.total()
