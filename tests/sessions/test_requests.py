"""The request stream, each session's actions and errors, and actions as clicks."""

from collections import Counter
from random import Random

import numpy as np
import pytest

from schemas.batches import Sessions
from schemas.hits import HttpMethod
from schemas.requests import RequestKind
from stream.sessions.requests import MAX_ACTIONS, MAX_ERRORS
from tests.support.traffic import (
    filter_audience,
    make_line,
    make_visit,
    make_visits,
)

ARRIVAL = make_visit(0, ["/product"], assets=True)


def sessionize(lines):
    return filter_audience(make_visits() + lines)


def count_requests(activity):
    """Return the net count of each (kind, method, path, status), apart from the background's."""
    counts, requests = Counter(), activity.requests
    for row in requests.rows:
        path = requests.dictionary[row["path"]]
        if path not in ("/", "/a", "/b", "/product"):
            key = RequestKind(row["kind"]).name, HttpMethod(row["method"]).name, path, row["status"]
            counts[key] += -1 if row["retracted_at"] else 1
    return counts


def list_action_clicks(activity):
    return [(click.linked_from, click.page) for click in activity.clicks if " " in click.page]


@pytest.mark.parametrize(
    ("method", "path", "status", "kind"),
    [
        ("POST", "/cart/add", 303, "ACTION"),
        ("POST", "/api/cart", 502, "ACTION"),
        ("DELETE", "/api/cart/7", 204, "ACTION"),
        ("POST", "/api/shipping", 200, "ACTION"),
        ("GET", "/gone", 404, "PAGE"),
        ("GET", "/api/stock", 200, "CALL"),
        ("GET", "/api/stock", 500, "CALL"),
        ("GET", "/static/app.js", 200, "SCRIPT"),
        ("GET", "/static/site.css", 404, "SCRIPT"),
        ("GET", "/static/app.js", 304, None),
        ("GET", "/photo.jpg", 404, None),
        ("GET", "/moved", 301, None),
        ("GET", "/slow", 499, None),
        ("HEAD", "/gone", 404, None),
        ("POST", "/cdn-cgi/rum", 204, None),
        ("POST", "/api/analytics/event", 500, None),
    ],
)
def test_request_kinds(method, path, status, kind):
    activity = sessionize([*ARRIVAL, make_line(30, path, "/product", method=method, status=status)])
    assert count_requests(activity) == ({(kind, method, path, status): 1} if kind else {})
    is_click = kind == "ACTION" and status < 400
    assert list_action_clicks(activity) == [("/product", f"{method} {path}")] * is_click
    recorded = [(r.path, r.status) for session in activity.sessions for r in session.requests]
    assert recorded == [(path, status)] * bool(kind == "ACTION" or (kind and status >= 400))


def test_a_post_from_another_site_is_not_an_action():
    assert not count_requests(sessionize([*ARRIVAL, make_line(30, "/hook", method="POST")]))


def test_posts_on_load_or_on_a_timer_are_not_actions():
    lines, rng = [], Random(1)
    for client in range(2, 14):
        lines += make_visit(0, ["/product"], client=client, assets=True)
        posts = [(1, "/api/session"), (rng.randrange(5, 200), "/api/cart")]
        posts += [(time_s, "/api/inbox") for time_s in range(30, 240, 30)]
        lines += [make_line(*post, "/product", client=client, method="POST") for post in posts]
    assert set(list_action_clicks(sessionize(lines))) == {("/product", "POST /api/cart")}


def test_the_requests_of_a_robot_do_not_count():
    lines = make_visit(1, [f"/r{n}" for n in range(25)], interval_s=1)
    lines += [make_line(2, "/r/gone", status=500), make_line(3, "/r/form", "/r1", method="POST")]
    counts = count_requests(sessionize(lines))
    assert not any(counts.values())


def test_a_visit_records_a_bounded_number_of_actions_and_errors():
    lines = [
        make_line(10 + n * n // 50, f"/item-{n:x}", "/product", method="PUT", status=status)
        for n in range(150)
        for status in (200, 500)
    ]
    assert len(sessionize(ARRIVAL + lines).sessions.requests) == MAX_ACTIONS + MAX_ERRORS


def test_selecting_and_joining_sessions_keeps_their_requests():
    lines = []
    for client in range(2, 9):
        lines += make_visit(client, ["/product"], client=client, assets=True)
        for n in range(client % 3):
            lines.append(
                make_line(40, f"/gone/{client}/{n}", "/product", client=client, status=404)
            )
    batch = sessionize(lines).sessions
    sessions, order = list(batch), np.random.default_rng(1).permutation(len(batch))
    assert sum(len(session.requests) for session in sessions) == 8
    joined = Sessions.join([batch[order[:20]].compact(), batch[3:9], batch[order[20:]].compact()])
    assert list(joined) == [sessions[i] for i in (*order[:20], *range(3, 9), *order[20:])]
