"""Views without a document request, and document requests without a view."""

import json
from itertools import pairwise
from random import Random

import pytest

from schemas.display_model import DisplayModel, ViewLikelihood
from schemas.settings.pipeline import Settings
from schemas.site_profile import SiteProfile
from schemas.times import MAX_WATERMARK
from stream.sessions.sessionizer import Sessionizer
from tests.support.traffic import (
    FIREFOX,
    HOST,
    START_TIME,
    make_line,
    make_visit,
    parse_hits,
    run_pipeline,
    sort_by_time,
)

CLASSIC = DisplayModel()
APPLICATION = DisplayModel(
    has_soft_navigation=True,
    poll_intervals_s={"/api/poll": 10},
    view_likelihoods={"/p/*": ViewLikelihood.LIKELY},
)


def parse_script(script, **options):
    """Return a line for each ``offset target [referrer] [status] [method]`` between commas."""
    lines = []
    for offset_s, target, *rest in map(str.split, script.split(",")):
        referrer, status, method = *rest, *("-", 200, "GET")[len(rest) :]
        offset_s = int(offset_s) + options.get("client", 0)
        lines.append(make_line(offset_s, target, referrer, status=status, method=method, **options))
    return lines


def format_path(session):
    """Return the pages of `session`, with ``~`` after a soft view and ``*`` after a cached one."""
    return " ".join(v.page + "~" * v.is_soft + "*" * v.is_inferred for v in session.views)


def sessionize(lines, display):
    profile = SiteProfile(hosts=(HOST,), referrers_logged=True, display=display)
    return Sessionizer(Settings()).process(parse_hits(lines), [profile], MAX_WATERMARK)


def run_visitors(script, count=40):
    """Return the result of `count` visitors who follow `script`, with an inferred profile."""
    lines = [line for client in range(count) for line in parse_script(script, client=client)]
    return run_pipeline(sort_by_time(lines))


def list_paths(result):
    return list(map(format_path, result.sessions))


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("0 /, 20 /api/a /a, 40 /b.png /b", "/ /a~ /b~"),
        ("0 /, 20 /api/a /a, 40 /b.png /b, 60 /api/a /a, 80 /c.png /c", "/ /a~ /b~ /a* /c~"),
        ("0 /a, 20 /b.png /b, 40 /c.png /c, 60 /api/a /a", "/a /b~ /c~ /a~"),
        ("0 /a, 20 /c /b", "/a /b~ /c"),
        # The router corrects a trailing slash, and the server logs a page after its asset.
        ("0 /a/, 1 /x.js /a, 20 /b.png /b", "/a/ /b~"),
        ("0 /a, 20 /b.png /b, 20 /b /a", "/a /b"),
        # Calls from the page that was left are late, unless the page repeats one.
        ("0 /a, 0 /api/a /a, 20 /b.png /b, 22 /api/a /a, 30 /api/slow /a", "/a /b~"),
        ("0 /a, 0 /api/a /a, 20 /b.png /b, 26 /api/a /a", "/a /b~ /a*"),
        ("0 /a, 20 /b.png /b, 60 /film.mp4 /a 206, 70 /api/track /a 200 POST", "/a /b~"),
        ("0 /a, 20 /b /a, 90 /a.js /a 304", "/a /b"),
        # A background tab polls on schedule, or once a minute. A return restarts the poll.
        ("0 /a, 9 /api/poll /a, 10 /b /a, 19 /api/poll /a, 30 /api/poll /a", "/a /b"),
        ("0 /a, 9 /api/poll /a, 10 /b /a, 69 /api/poll /a, 189 /api/poll /a", "/a /b"),
        ("0 /a, 9 /api/poll /a, 10 /b.png /b, 45 /api/poll /a", "/a /b~ /a*"),
        ("0 /api/poll /old, 5 /a, 10 /api/poll /old, 20 /api/poll /old", "/a"),
        # An error page loads assets too.
        ("0 /a, 20 /gone /a 404, 20 /sad.png /gone", "/a"),
        # A script fetches pages in bursts to prefetch them, and singly to display them.
        ("0 /a, 1 /p/1?_rsc=1 /a, 30 /p/2?_rsc=1 /a, 30 /p/3?_rsc=1 /a", "/a"),
        ("0 /a, 20 /p/1?_rsc=1 /a, 20 /1.png /a", "/a /p/1~"),
        ("0 /a, 20 /p/1?_rsc=1 /a, 40 /p/2?_rsc=1 /a", "/a /p/1~ /a* /p/2~"),
        ("0 /a, 20 /p/1?_rsc=1 /a, 40 /api/poll /b", "/a /p/1~ /b~"),
        ("0 /a, 20 /p/1?_rsc=1 /a, 40 /p/1?_rsc=1 /a", "/a /p/1~ /a* /p/1~"),
        ("0 /a, 20 /p/1?_rsc=1 /a, 21 /p/1 /a", "/a /p/1"),
        ("0 /a, 20 /b?_rsc=1 /a, 40 /c?_rsc=1 /a, 60 /d?_rsc=1 /c", "/a /c~"),
        ("0 /a, 20 /p/1/__data.json /a, 40 /_next/data/x/p/2.json /p/1", "/a /p/1~ /p/2~"),
        ("0 /a, 20 /p/1.data /a, 40 /p/2/_payload.json /p/1", "/a /p/1~ /p/2~"),
        # A tab that was left open has a view only once the visitor navigates.
        ("0 /x.js /a 304, 30 /lazy.png /a", ""),
        ("0 /api/poll /a, 30 /b.png /b", "/b~"),
        ("0 /x.js /a, 30 /b.png /b", "/a~ /b~"),
    ],
)
def test_views_of_an_application(script, expected):
    assert " | ".join(list_paths(sessionize(parse_script(script), APPLICATION))) == expected


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("0 /a, 20 /b.png /b, 40 /c /b", "/a /b~ /c"),
        ("0 /x.js /a, 20 /b /a", "/a~ /b"),
        ("0 /a, 20 /b /a, 60 /lazy.png /a", "/a /b"),
        ("0 /a, 20 /lazy.png /", "/a"),
        ("0 /a, 1 /late.js /old 304, 20 /icon.png /manifest.json", "/a"),
        (
            "0 /edit, 20 /a /edit, 40 /b /a, 60 /edit /edit 302 POST, 60 /edit /edit",
            "/edit /a /b /edit",
        ),
        ("0 /, 20 /a /, 40 /b /a, 41 /b.png /, 60 /c /", "/ /a /b /c"),
        ("0 /, 20 /a /, 20 /late.png /, 21 /a.png /a, 60 /c /", "/ /a /* /c"),
        ("0 /1, 20 /1/edit /1, 40 /1 /1/edit 200 POST, 60 /2 /1", "/1 /1/edit /1 /2"),
        ("0 /a, 20 /font?id=1 /site.css, 30 /b.jpg!small /a, 40 /c.woff2-v3 /a", "/a"),
    ],
)
def test_views_of_a_site_with_documents(script, expected):
    assert list_paths(sessionize(parse_script(script), CLASSIC)) == [expected]


def test_soft_views_are_live_clicks_and_keep_the_visit_open():
    script = "0 /, 1500 /a.png /a, 3000 /p/1?_rsc=1 /a, 3020 /b.png /b"
    activity = sessionize(parse_script(script), APPLICATION)
    clicks = [(c.event_time - START_TIME, c.linked_from, c.page) for c in activity.clicks]
    assert clicks == [(0, None, "/"), (1500, "/", "/a"), (3020, "/a", "/p/1"), (3020, "/p/1", "/b")]
    (session,) = activity.sessions
    assert [view.event_time - START_TIME for view in session.views] == [0, 1500, 3000, 3020]


@pytest.mark.parametrize("seed", range(30))
def test_any_walk_of_an_application_is_recovered(seed):
    rng = Random(seed)
    steps = list(pairwise(rng.sample("abcdefg", 7) + rng.sample("hijk", 4) + ["a", "k", "b"]))
    lines, time_s = [make_line(0, f"/{steps[0][0]}"), make_line(0, "/api/me", f"/{steps[0][0]}")], 0
    for left, page in steps:
        time_s += rng.randint(8, 60)
        lines.append(make_line(time_s, "/api/me", f"/{page}"))
        lines.append(make_line(time_s + rng.randint(0, 3), "/api/late", f"/{left}"))
    (session,) = sessionize(lines, APPLICATION).sessions
    assert [view.page[1:] for view in session.views] == [steps[0][0], *(p for _, p in steps)]


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("0 /, 0 /x.js /, 20 /api/a /a, 50 /api/b /b, 80 /api/a /a", "/ /a~ /b~ /a*"),
        ("0 /x.js /, 1 /h.png /, 20 /a.png /a, 50 /b.png /b", "/~ /a~ /b~"),
        ("0 /, 0 /x.js /, 20 /p/1?_rsc=1 /, 21 /1.png /p/1, 50 /p/2?_rsc=1 /p/1", "/ /p/1~ /p/2~"),
        (
            "0 /, 0 /x.js /, 20 /a /, 20 /a.png /a, 35 /unread /a, 50 /unread /a, 65 /unread /a",
            "/ /a",
        ),
        # Only "/b" has Referrer-Policy: origin, and its image is cached on the second view.
        (
            "0 /, 0 /x.js /, 9 /a /, 9 /a.png /a, 20 /b /a, 21 /.png /, 40 /c /, 60 /b /c, 80 /d /",
            "/ /a /b /c /b /d",
        ),
        # Text pages load nothing, and visitors go on from them as often as they go back.
        (
            "0 /, 0 /x.js /, 9 /a /, 9 /a.png /a, 20 /t1 /a, 40 /t2 /t1, 60 /t3 /t2, 80 /t4 /t2",
            "/ /a /t1 /t2 /t3 /t2* /t4",
        ),
    ],
)
def test_the_site_profile_is_inferred(script, expected):
    assert list_paths(run_visitors(script)) == [expected] * 40


def test_hovered_links_are_neither_views_nor_clicks_nor_page_lines():
    script = (
        "0 /, 0 /x.js /, 9 /i/1 /, 15 /i/2 /, 30 /a /, 31 /a.png /a, 60 /i/3 /a, 61 /3.png /i/3"
    )
    result = run_visitors(script)
    assert list_paths(result) == ["/ /a /i/3"] * 40
    assert result.outcomes == {"page": 120, "asset": 120, "api": 80}
    clicks = sessionize(parse_script(script), result.stats.profile.display).clicks
    assert [click.page for click in clicks] == ["/", "/a", "/i/3"]


def test_clients_that_only_request_assets_do_not_make_entries_cached():
    scrapers = [make_line(n, "/photo.jpg", "/", client=n) for n in range(100, 300)]
    people = [
        line for n in range(20) for line in make_visit(15 * n, ["/", "/a"], client=n, assets=True)
    ]
    assert list_paths(run_pipeline(sort_by_time(scrapers + people))) == ["/ /a"] * 20


@pytest.mark.parametrize("header", ["Sec-Purpose", "X-Sec-Purpose"])
@pytest.mark.parametrize(("is_opened", "expected"), [(False, "/"), (True, "/ /a~ /b")])
def test_a_prerendered_page_is_a_view_only_once_it_is_opened(header, is_opened, expected):
    steps = [(0, "/", "", ""), (9, "/a", "/", "prefetch"), (9, "/a.png", "/a", "prefetch")]
    steps += [(30, "/b", "/a", "")] * is_opened
    lines = []
    for offset_s, uri, referrer, purpose in steps:
        headers = {"User-Agent": [FIREFOX], header: [purpose]}
        headers["Referer"] = [referrer and f"https://{HOST}{referrer}"]
        request = {"remote_ip": "198.18.0.1", "method": "GET", "uri": uri, "headers": headers}
        record = {"ts": START_TIME + offset_s, "request": request, "status": 200}
        lines.append(json.dumps(record) + "\n")
    assert list_paths(sessionize(lines, CLASSIC)) == [expected]
