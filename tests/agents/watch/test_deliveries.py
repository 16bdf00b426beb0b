"""However a log is delivered, `watch` and the Kafka tasks give the results of `analyze`."""

import random
from collections import Counter
from functools import cache
from itertools import groupby
from operator import attrgetter

import pytest

from clicksift.simulator import START
from schemas.hits import LineOutcome
from schemas.kafka.messages import LineBatch, LineChunk, LogStatus
from schemas.settings.pipeline import Settings
from schemas.source_names import derive_source_name
from schemas.times import DAY, HOUR, MINUTE
from tests.support.deliveries import (
    Delivery,
    deliver_as_files,
    deliver_periodically,
    get_line_time,
    shift_line,
)
from tests.support.kafka.in_memory_broker import InMemoryBroker
from tests.support.traffic import run_pipeline, simulate_log
from tests.support.watch import open_harness

HOURS = 4
PROMPT_INTERVAL_S = 55


@cache
def list_lines():
    return simulate_log(1, HOURS, 600, cookies=False).splitlines(keepends=True)


class WatchRun:
    def __init__(self, directory, deliveries):
        with open_harness(directory, Settings(), ["."], deliveries[0].time - 1) as harness:
            harness.advance_clock(0)
            harness.play_deliveries(deliveries)
            self.delay_s = harness.now - harness.driver.watermark
            self.notices = harness.get_notices()
            self.sessions, self.alerts = harness.finish_and_get_output()
            self.overview = harness.driver.pipeline.get_overview()


class KafkaRun:
    """One shipper, whose workers tick once a minute."""

    def __init__(self, _, deliveries):
        broker, line_counts = InMemoryBroker(1), Counter()
        broker.now = deliveries[0].time

        def send_batch(statuses=(), chunk=None, **fields):
            broker.write(0, LineBatch("shipper", (), bool(fields), list(statuses), chunk, **fields))

        for time, group in groupby(deliveries, key=attrgetter("time")):
            while broker.now < time:
                broker.now = min(broker.now + MINUTE, time) - 2
                broker.advance_time(2, send_batch)
            unread = [(d, derive_source_name("", d.name)) for d in group]
            while unread:
                (_, name, lines), source = unread.pop(0)
                statuses = [
                    LogStatus(d.name, True, s, get_line_time(d.lines[0])) for d, s in unread
                ]
                send_batch(
                    statuses, LineChunk(name, name, line_counts[name], b"".join(lines), source)
                )
                line_counts[name] += len(lines)
        broker.advance_time(4)
        (site,) = (site for task in broker.results.tasks for site in task.sites.values())
        self.delay_s = broker.now - site.watermark
        self.notices = {str(n.kind): n.text for n in broker.status.input_status.notices}
        send_batch(is_final=True)
        broker.advance_time(16)
        self.sessions, self.alerts = broker.read_sessions(), broker.results.get_alerts("")
        self.overview = broker.results.get_overview()


@pytest.fixture(params=[WatchRun, KafkaRun], ids=["watch", "kafka"])
def run_deliveries(request, tmp_path, monkeypatch):
    monkeypatch.setattr("stream.distributed.producer_liveness.MAX_STEP_S", MINUTE)
    return lambda deliveries: request.param(tmp_path, sorted(deliveries, key=attrgetter("time")))


def assert_matches_analyze(run, tolerance=0.0, files=None):
    """Compare `run` with `analyze` of `files`, by default the original log."""

    def count(sessions):
        return len(sessions), sum(len(session.views) for session in sessions)

    expected = run_pipeline(*map(b"".join, files or [list_lines()]))
    assert count(run.sessions) == pytest.approx(count(expected.sessions), rel=tolerance)
    assert not run.alerts
    assert not run.overview.get_line_stats().outcomes[LineOutcome.LATE]


def test_shuffled_and_late_files(run_deliveries):
    deliveries = deliver_as_files(list_lines(), 2 * MINUTE, late_share=0.1)
    run = run_deliveries(deliveries)
    assert_matches_analyze(run, 0.01, [delivery.lines for delivery in deliveries])
    assert "out of order, so results and alerts lag by up to" in run.notices["lag"]


def test_a_single_hourly_log_is_no_outage(run_deliveries):
    run = run_deliveries(deliver_periodically(list_lines(), HOUR))
    assert_matches_analyze(run)
    assert "access.log arrives about every 60 minutes" in run.notices["lag"]


def test_an_hourly_log_that_stops_is_an_outage(tmp_path):
    deliveries = deliver_periodically(list_lines(), HOUR)[:HOURS]
    run = WatchRun(tmp_path, [*deliveries, Delivery(START + 7 * HOUR, "access.log", [])])
    assert [alert.kind for alert in run.alerts] == ["pipeline"]


def test_a_prompt_log_waits_for_an_hourly_one(run_deliveries):
    files = list_lines()[:200] + list_lines()[200::2], list_lines()[201::2]
    hourly = deliver_periodically(files[0], HOUR, "a.log")
    prompt = deliver_periodically(files[1], 5 * MINUTE, "b.log")
    run = run_deliveries(hourly + [d._replace(time=max(d.time, hourly[0].time)) for d in prompt])
    assert_matches_analyze(run, files=files)
    assert "duplicate" not in run.notices


def test_slow_requests_count_and_do_not_delay_a_prompt_log(run_deliveries):
    """Apache logs a download when it ends, with the time at which it began."""
    rng, deliveries = random.Random(0), deliver_periodically(list_lines(), PROMPT_INTERVAL_S)
    for delivery, later in zip(deliveries, deliveries[10:], strict=False):
        if images := [line for line in delivery.lines if b".jpg " in line or b".css " in line]:
            delivery.lines.remove(line := rng.choice(images))
            later.lines.append(line)
    run = run_deliveries(deliveries)
    assert_matches_analyze(run, 0.01)
    assert sum(run.overview.get_line_stats().outcomes.values()) == len(list_lines())
    assert run.delay_s < 3 * MINUTE
    assert not run.notices


def test_a_proxy_and_its_server_count_once(run_deliveries):
    """The server sees only the proxy's address, and logs a second later."""
    server_lines = [b"10.0.0.2 " + shift_line(line, 1).split(b" ", 1)[1] for line in list_lines()]
    server = deliver_periodically(server_lines, 10 * MINUTE, "server.log")
    run = run_deliveries(server + deliver_periodically(list_lines(), 10 * MINUTE, "proxy.log"))
    assert_matches_analyze(run, 0.01)
    duplicate_count = run.overview.get_line_stats().outcomes[LineOutcome.DUPLICATE]
    assert duplicate_count > 0.9 * len(server_lines)
    assert "server.log holds the same requests as" in run.notices["duplicate"]


@pytest.mark.parametrize(("start", "stop", "offset_s"), [(0, 1, 20 * DAY), (12, 24, 2 * HOUR)])
def test_a_clock_that_is_ahead_for_a_while_loses_no_time(run_deliveries, start, stop, offset_s):
    deliveries = deliver_periodically(list_lines(), 5 * MINUTE)
    for delivery in deliveries[start:stop]:
        delivery.lines[:] = [shift_line(line, offset_s) for line in delivery.lines]
    run = run_deliveries(deliveries)
    assert_matches_analyze(run, 0.01)
    assert 0 < run.delay_s < 10 * MINUTE
    assert "timestamps in the future" in run.notices["clock"]


@pytest.mark.parametrize("index", [0, 2000])
def test_a_few_lines_ahead_in_an_old_log_hide_no_later_outage(tmp_path, index):
    """The wrong timestamps are in the past too, so the wall clock is no evidence."""
    lines = [line for line in list_lines() if get_line_time(line) // HOUR != START // HOUR + 2]
    lines[index:index] = [shift_line(line, 20 * DAY) for line in lines[index : index + 3]]
    parts = [lines[: index + 5], *(lines[n : n + 500] for n in range(index + 5, len(lines), 500))]
    if index:
        parts[:1] = lines[:index], lines[index : index + 3], lines[index + 3 : index + 5]
    run = WatchRun(
        tmp_path, [Delivery(START + 90 * DAY + n, "log", part) for n, part in enumerate(parts)]
    )
    for alerts in (run.alerts, run_pipeline(b"".join(lines)).alerts):
        assert [(a.state, (a.at - START) // HOUR) for a in alerts] == [
            ("firing", 2),
            ("resolved", 3),
        ]
