"""What a single line shows about its client."""

from datetime import UTC, datetime

import pytest

from schemas.hits import HitFlag
from schemas.times import DAY
from stream.parsing.enrichment.browser_releases import estimate_release_time, is_implausible_agent
from tests.support.traffic import (
    FIREFOX,
    make_line,
    make_visit,
    make_visits,
    parse_hits,
    run_pipeline,
    sort_by_time,
)

WEBKIT = "AppleWebKit/537.36 (KHTML, like Gecko)"


@pytest.mark.parametrize(
    ("query", "is_exploit"),
    [
        ("id=1%27%20UNION%20SELECT%20NULL--", True),
        ("a=b&name=1'+OR+1=1", True),
        ("file=../../../etc/passwd", True),
        ("file=..%2F..%2Fwin.ini", True),
        ("q=%3Cscript%3Ealert%281%29", True),
        ("x=${jndi:ldap://a}", True),
        ("XDEBUG_SESSION_START=phpstorm", True),
        ("q=rock%20%27n%27%20roll", False),
        ("q=women%27s+order", False),
        ("q=union+jack&range=1..5", False),
        ("utm_source=news&next=../cart", False),
    ],
)
def test_an_exploit_query_is_a_probe(query, is_exploit):
    (flags,) = parse_hits([make_line(0, f"/search?{query}")]).rows["flags"]
    assert bool(flags & HitFlag.PROBE) == is_exploit


@pytest.mark.parametrize(
    ("agent", "expected"),
    [
        ("Mozilla/5.0", True),
        ("Mozilla/5.0 (Windows NT 10.0; Win64; x64)", True),
        ("Chrome", True),
        (f"Mozilla/5.0 (Windows NT 5.1) {WEBKIT} Chrome/133.0.0.0 Safari/537.36", True),
        (f"Mozilla/5.0 (Linux; Android 8.0) {WEBKIT} Chrome/52.0.4873.1038 Safari/537.36", True),
        ("-1' OR 2+692-692-1=0+0+0+1", True),
        (FIREFOX, False),
        (f"Mozilla/5.0 (Windows NT 5.1) {WEBKIT} Chrome/49.0.2623.112 Safari/537.36", False),
        ("Mozilla/5.0 (compatible; MSIE 10.0; Windows NT 6.1; Trident/6.0)", False),
        (
            "Mozilla/5.0 (iPhone; CPU iPhone OS 18_6 like Mac OS X) "
            "AppleWebKit/605.1.15 (KHTML, like Gecko) Mobile/15E148 Instagram 400.0",
            False,
        ),
        ("", False),
        ("-", False),
    ],
)
def test_implausible_user_agents(agent, expected):
    assert is_implausible_agent(agent.encode()) == expected


@pytest.mark.parametrize(
    ("version", "date"),
    [
        ("Chrome 65", (2018, 3, 6)),
        ("Chrome 120", (2023, 12, 5)),
        ("Firefox 115", (2023, 7, 4)),
        ("Safari 13", (2019, 9, 19)),
    ],
)
def test_release_times_are_right_within_three_months(version, date):
    assert estimate_release_time(version) == pytest.approx(
        datetime(*date, tzinfo=UTC).timestamp(), abs=92 * DAY
    )


@pytest.mark.parametrize(
    ("reason", "robot"),
    [
        ("probed for weak spots", [make_line(0, "/actuator/health")]),
        ("probed for weak spots", [make_line(0, "/shell.php")]),
        ("an address as referrer", [make_line(0, "/", "http://192.0.2.80:80/")]),
        ("a user agent that no browser sends", [make_line(0, "/", agent="Mozilla/5.0")]),
        (
            "no assets, and a long-obsolete browser",
            [make_line(0, "/", agent=FIREFOX.replace("128", "52"))],
        ),
        (
            "sent a form without time to fill it in",
            [make_line(0, "/contact"), make_line(1, "/contact", "/contact", method="POST")],
        ),
        (
            "a referrer that no browser sends",
            [make_line(0, "/a", "/a", status=301), make_line(0, "/a/", "/a")],
        ),
        ("followed URLs that grow without end", make_visit(0, ["/more" * n for n in range(1, 6)])),
        (
            "a hundred pages at machine speed",
            make_visit(0, [f"/{n}" for n in range(120)], interval_s=1, assets=True),
        ),
    ],
)
def test_a_lone_robot_is_removed_with_its_strongest_reason(reason, robot):
    result = run_pipeline(sort_by_time(make_visits() + robot))
    assert result.robots == {f"posing as a browser: {reason}": len(robot)}


@pytest.mark.parametrize(
    "options",
    [{"protocol": "HTTP/1.0"}, {"agent": FIREFOX.replace("128", "52")}, {"agent": "Mozilla/5.0"}],
)
def test_evidence_that_all_browsers_have_weighs_nothing(options):
    lines = make_visits(**options) + make_visit(0, ["/"], **options)
    assert len(run_pipeline(sort_by_time(lines)).sessions) == 31


def test_the_constant_version_of_android_browsers_has_no_release_time():
    assert estimate_release_time("Safari 4") is None
