import random
from collections import Counter

import pytest

from agents.metrics import render_metrics_once
from agents.metrics.request_metrics import MAX_ROUTES
from clicksift.simulator import START, Deploy
from schemas.settings.pipeline import Settings
from schemas.times import DAY, HOUR, MINUTE
from stream.aggregates import traffic_counts
from stream.pipeline.embedded import EmbeddedPipeline
from tests.agents.metrics.test_metrics import lint_metrics, parse_series
from tests.support.traffic import HOST, CollectingSink, make_line, simulate_log


def run_live_pipeline(chunks):
    pipeline = EmbeddedPipeline(Settings(site=((HOST,),)), b"key", CollectingSink(), live=True)
    for chunk in chunks:
        hits = pipeline.parser.process("0", "access.log", chunk)
        pipeline.process(hits, pipeline.parser.confirmed_event_time - MINUTE)
    pipeline.finish_input()
    return pipeline.get_overview()


def make_request(offset_s, client, page, status=200, time_ms=10):
    """Return a page request from a network of its own, and the request of an image."""
    address = f"198.{18 + client // 250}.{client % 250}.1"
    line = make_line(offset_s, page, "https://www.google.com/", address=address, status=status)
    image = make_line(offset_s, "/logo.png", page, address=address)
    return f"{line.rstrip()} rt={time_ms / 1000:.3f}\n{image.rstrip()} rt=0.001\n".encode()


def test_request_metrics_equal_the_counts_of_the_lines():
    rng = random.Random(1)
    requests = [
        (
            rng.choice(["/", "/cart", "/help"]),
            rng.choice([200] * 8 + [404, 502]),
            rng.choice([5, 25, 26, 700, 20_000]),
        )
        for _ in range(400)
    ]
    lines = [make_request(60 * index, index, *request) for index, request in enumerate(requests)]
    lines.append(make_request(DAY, 400, "/private-page"))
    text = render_metrics_once(run_live_pipeline([b"".join(lines)]), [])
    lint_metrics(text)
    assert +Counter(parse_series(text, "route_requests_total")) == Counter(
        (page, HOST, f"{status // 100}xx") for page, status, _ in requests
    )
    assert sum(parse_series(text, "requests_total").values()) == len(lines)
    times_ms = [time_ms for page, _, time_ms in requests if page == "/cart"]
    for (bound, route, _), count in parse_series(
        text, "route_request_duration_seconds_bucket"
    ).items():
        if route == "/cart":
            assert count == sum(time_ms / 1000 <= float(bound) for time_ms in times_ms)
    sums = parse_series(text, "route_request_duration_seconds_sum")
    assert sums["/cart", HOST] == pytest.approx(sum(times_ms) / 1000)
    channels = +Counter(parse_series(text, "channel_sessions_total"))
    assert channels == {("search", HOST): parse_series(text, "sessions_total")[HOST,]}


def test_a_full_route_table_makes_room_for_new_routes_however_lines_are_batched(monkeypatch):
    monkeypatch.setattr(traffic_counts, "MAX_ROUTES", 4)
    pages = ["/", "/", "/cart", "/help", "/about", "/contact"] * 5 + ["/blog"] * 5
    lines = [
        make_request(index * 10 * MINUTE + (page == "/blog") * 2 * DAY, index, page)
        for index, page in enumerate(pages)
    ]
    whole, split = (
        run_live_pipeline(chunks).sites[0].snapshot.traffic for chunks in ([b"".join(lines)], lines)
    )
    assert whole == split
    assert sum(whole.requests.by_status) == len(pages)
    assert {"/", "/blog"} <= whole.requests_by_route.keys() and len(whole.requests_by_route) <= 4


def test_a_shop_exports_its_funnel_and_its_deploy():
    deploy_time = START + 20 * HOUR
    deploys = Deploy(start=START, end=deploy_time), Deploy(start=deploy_time)
    log = simulate_log(hours=24, rate=300, changes=deploys)
    log = log.replace(b"www.example.com", HOST.encode())
    text = render_metrics_once(run_live_pipeline([log]), [])
    steps = {
        item: count
        for (goal, item, _, _), count in parse_series(text, "funnel_sessions_total").items()
        if goal == "/thanks"
    }
    assert list(steps)[-4:] == ["/cart", "/checkout", "POST /checkout/pay", "/thanks"]
    assert steps["/cart"] > steps["/checkout"] > steps["/thanks"] > 50
    assert 0 <= parse_series(text, "deploy_timestamp_seconds")[HOST,] - deploy_time < 10 * MINUTE
    assert len(parse_series(text, "route_requests_total")) <= 4 * MAX_ROUTES
    assert not parse_series(text, "request_duration_seconds_count")
    assert list(parse_series(text, "incidents_firing").values()) == [0, 0, 0]
