"""The tasks give the embedded driver's results, in any schedule and after any crash."""

import json

import pytest

from clicksift.simulator import START, LogGap
from schemas.hits import LineOutcome
from schemas.kafka.messages import (
    EpochAck,
    EpochStart,
    LineBatch,
    ParsedHits,
    ParseReport,
    RelayedBatch,
    RelayedLine,
    VisitTransfer,
)
from schemas.kafka.wire import MAGIC, PartitionId, Topic, encode_record
from schemas.settings.kafka import KafkaSettings
from schemas.times import HOUR
from stream.distributed import site_coordinator, watermark_aggregator
from stream.distributed.envelopes import extract_line
from stream.parsing.enrichment.hasher import KeyedHasher
from tests.support.kafka.in_memory_broker import InMemoryBroker
from tests.support.traffic import make_line, make_visit, run_pipeline, simulate_log, sort_by_time

GAP = (LogGap(start=START + 8 * HOUR, end=START + 10 * HOUR),)
DRAIN_S = 16


def split_across_servers(log):
    """Split `log` round-robin between two servers. The second starts a little later."""
    lines = log.splitlines(keepends=True)
    return [lines[:200] + lines[200::2], lines[201::2]]


def encode_lines(lines):
    return [log_line.encode() for log_line in lines]


def run_backfill(broker, *logs, **options):
    for partition, lines in enumerate(logs):
        broker.ship_lines(partition, lines, **options)
        broker.send_batch(partition, is_final=True, **options)
    broker.advance_time(DRAIN_S)
    assert broker.status.is_caught_up


def assert_matches_embedded(broker, logs, **settings):
    expected = run_pipeline(*map(b"".join, logs), **settings)
    overview = broker.results.get_overview()
    outcomes = overview.get_line_stats().outcomes
    assert broker.read_sessions() == expected.sessions
    assert broker.results.get_alerts("") == expected.alerts
    assert overview.sites[0].stats == expected.stats
    assert {LineOutcome(k).name.lower(): n for k, n in outcomes.items() if n} == expected.outcomes
    return expected


@pytest.mark.parametrize(("partition_count", "cookies"), [(2, False), (5, False), (4, True)])
def test_crashes_and_schedules_change_nothing(partition_count, cookies, monkeypatch):
    monkeypatch.setattr(site_coordinator, "MAX_EPOCH_HITS", 3000)
    monkeypatch.setattr("schemas.kafka.wire.PART_BYTES", 20_000)
    logs = split_across_servers(simulate_log(hours=14, rate=150, changes=GAP, cookies=cookies))
    broker = InMemoryBroker(partition_count, seed=partition_count, crash_probability=0.02)
    run_backfill(broker, *logs)
    expected = assert_matches_embedded(broker, logs)
    assert broker.crash_count > 5
    assert expected.alerts
    assert expected.stats.has_seen_ids == cookies


def test_profiler_receives_only_its_samples():
    logs = split_across_servers(simulate_log(hours=6, rate=5000))
    broker = InMemoryBroker()
    run_backfill(broker, *logs)
    assert assert_matches_embedded(broker, logs).stats.profile.effective_time
    control = broker.read_messages(Topic.CONTROL, ParseReport | EpochAck)
    acks = [message for message in control if isinstance(message, EpochAck)]
    sampled = sum(len(ack.samples[""].rows) for ack in acks)
    hits = broker.read_messages(Topic.HITS, ParsedHits | EpochStart | VisitTransfer)
    batches = [message for message in hits if isinstance(message, ParsedHits)]
    assert 0 < sampled < sum(len(batch.hits[""].rows) for batch in batches) / 2


def test_visits_that_are_open_when_ids_first_appear_stay_whole():
    early = [
        log_line for n in range(60) for log_line in make_visit(n * 90, ["/", "/a", "/b"], client=n)
    ]
    late = []
    for n in range(100, 112):
        late += make_visit(5500, ["/", "/a"], client=n)
        late.append(make_line(5900, "/b", "/a", client=n, cookie=f"uid=visitor{n}"))
        late.append(make_line(5950, "/c", "/b", client=n + 50, cookie=f"uid=visitor{n}"))
    lines = encode_lines(sort_by_time(early + late))
    broker = InMemoryBroker(4, kafka=KafkaSettings(grace_s=1))
    broker.ship_lines(0, lines[:-24], is_backfill=False)
    broker.advance_time(6)
    broker.ship_lines(0, lines, start=len(lines) - 24)
    broker.send_batch(0, is_final=True)
    broker.advance_time(6)
    assert assert_matches_embedded(broker, [lines]).paths.count("/ /a /b /c") == 12


def test_visits_follow_an_address_change_across_partitions():
    lines = []
    for n in range(20):
        lines += make_visit(100 * n, ["/", f"/{n}"], client=n, assets=True)
        lines.append(make_line(100 * n + 60, "/end", f"/{n}", client=1000 + n))
    logs, broker = [encode_lines(lines)], InMemoryBroker(4)
    run_backfill(broker, *logs)
    assert assert_matches_embedded(broker, logs).paths == [f"/ /{n} /end" for n in range(20)]


def test_restarted_shipper_may_use_different_chunks():
    (lines,) = logs = [simulate_log().splitlines(keepends=True)]
    broker = InMemoryBroker()
    broker.ship_lines(0, lines, stop=2100, chunk_size=700)
    broker.ship_lines(0, lines, start=500, chunk_size=333)
    broker.send_batch(0, is_final=True)
    broker.advance_time(DRAIN_S)
    assert_matches_embedded(broker, logs)


def test_a_backfill_that_starts_within_the_grace_period_is_merged():
    logs = split_across_servers(simulate_log())
    broker = InMemoryBroker()
    broker.ship_lines(0, logs[0])
    broker.send_batch(0, is_final=True)
    broker.advance_time(8)
    assert not broker.read_sessions()
    run_backfill(broker, [], logs[1])
    assert_matches_embedded(broker, logs)


def test_unread_partition_blocks_the_watermark():
    logs = split_across_servers(simulate_log())
    broker = InMemoryBroker()
    broker.advance_time(4)
    broker.paused.add(PartitionId(Topic.LINES, 1))
    for partition, lines in enumerate(logs):
        broker.ship_lines(partition, lines)
        broker.send_batch(partition, is_final=True)
    broker.advance_time(200)
    assert not broker.read_sessions()
    broker.paused.clear()
    broker.advance_time(4)
    assert_matches_embedded(broker, logs)


def test_a_large_backfill_does_not_wait_for_the_grace_period(monkeypatch):
    monkeypatch.setattr(watermark_aggregator, "MAX_PENDING_HITS", 500)
    logs = split_across_servers(simulate_log())
    broker = InMemoryBroker()
    for partition, lines in enumerate(logs):
        broker.ship_lines(partition, lines, stop=100)
    broker.advance_time(2)
    for partition, lines in enumerate(logs):
        broker.ship_lines(partition, lines, start=100)
    broker.advance_time(2)
    assert broker.read_sessions()
    run_backfill(broker, [], [])
    assert_matches_embedded(broker, logs)


def test_pipeline_resumes_after_end_of_input():
    days = [
        encode_lines(make_visit(day * 24 * HOUR, ["/", "/a", "/b"], interval_s=100))
        for day in range(2)
    ]
    broker = InMemoryBroker()
    for day, lines in enumerate(days):
        run_backfill(broker, lines, shipper_id=f"day {day}")
    assert [len(session.views) for session in broker.read_sessions()] == [3, 3]


@pytest.mark.parametrize("is_idle", [True, False], ids=["idle", "dead"])
def test_idle_or_dead_shipper_does_not_keep_sessions_open(is_idle):
    lines = simulate_log().splitlines(keepends=True)
    broker = InMemoryBroker()
    broker.send_batch(1, is_backfill=False, has_backlog=not is_idle)
    if is_idle:
        # A single line could be an outlier timestamp, so it would not block the watermark.
        broker.ship_lines(
            1, encode_lines(make_visit(0, ["/"] * 20, interval_s=1)), is_backfill=False
        )
    broker.ship_lines(0, lines, is_backfill=False)

    def send_heartbeats():
        broker.send_batch(0, is_backfill=False)
        if is_idle:
            broker.send_batch(1, is_backfill=False)

    broker.advance_time(40, send_heartbeats)
    assert not broker.read_sessions()
    broker.advance_time(30, send_heartbeats)
    assert len(broker.read_sessions()) > len(run_pipeline(b"".join(lines)).sessions) / 2
    assert broker.status.error_counts.get("given_up_shippers", 0) == (not is_idle)


def test_broker_outage_does_not_count_towards_shipper_timeout():
    broker = InMemoryBroker()
    broker.send_batch(0, has_backlog=True)
    broker.advance_time(4)
    broker.now += HOUR
    broker.advance_time(10)
    assert "given_up_shippers" not in broker.status.error_counts


def test_watermark_advances_without_active_shippers():
    broker = InMemoryBroker(1, timeout_s=60, lateness_s=10, slide_s=10, site=(("shop.example",),))
    lines = encode_lines(
        sort_by_time(
            [*make_visit(0, ["/", "/a"]), *make_visit(HOUR, ["/", "/b"], client=2, interval_s=1)]
        )
    )
    broker.ship_lines(0, [*lines, lines[-1]], is_backfill=False)
    broker.advance_time(120)
    assert len(broker.read_sessions("shop.example")) == 2


def test_sites_are_mined_separately_by_shipper_site_flag():
    logs = {f"site{n}.example": simulate_log(seed=n).splitlines(keepends=True) for n in (1, 2)}
    broker = InMemoryBroker()
    for site, lines in logs.items():
        options = {"sites": ((site, "www.example.com"),), "shipper_id": site}
        broker.ship_lines(0, lines, **options)
        broker.send_batch(0, is_final=True, **options)
    broker.advance_time(DRAIN_S)
    for site, lines in logs.items():
        expected = run_pipeline(b"".join(lines), site=((site, "www.example.com"),))
        assert broker.read_sessions(site) == expected.sessions
    windows = [
        records
        for partition_id, records in broker.topics.items()
        if partition_id.topic == "patterns"
    ]
    assert {json.loads(value)["site"] for records in windows for _, value in records} == set(logs)


def test_invalid_records_are_counted_and_sampled():
    invalid_records = [
        None,
        b"",
        b"\xff" * 50,
        MAGIC + b"\x01junk",
        encode_record([LineBatch.__struct_config__.tag, 1]),
        encode_record(7),
    ]
    broker = InMemoryBroker(site=(("a.example",), ("b.example",)))
    for value in invalid_records:
        broker.write(0, value)
    broker.topics[PartitionId(Topic.HITS, 0)].append((broker.now, b"junk"))
    run_backfill(broker, encode_lines(make_visit(0, ["/", "/a"])))
    line_stats = broker.status.line_stats
    assert (
        sum(line_stats.outcomes.values())
        == line_stats.outcomes[LineOutcome.UNPARSED]
        == len(invalid_records) + 2
    )
    assert [(item.file, item.line) for item in line_stats.unparsed[:2]] == [
        ("lines/0", 0),
        ("lines/0", 1),
    ]
    assert broker.status.error_counts["set_aside_records"] == len(invalid_records) + 1


def test_unparseable_log_warns_once():
    broker, warnings = InMemoryBroker(1), []
    broker.ship_lines(0, [b"not a request\n"] * 4, chunk_size=2)
    task = broker.tasks[PartitionId(Topic.LINES, 0)]
    for offset, record in enumerate(broker.topics[task.partition_id]):
        task.process_record(offset, *record)
        warnings += task.warnings
    (warning,) = warnings
    assert "access.log" in warning


def test_relayed_lines_are_deduplicated_by_offset_and_hash():
    log_lines = simulate_log().decode().splitlines()
    envelopes = [
        json.dumps({"message": log_line, "file": "/log", "offset": 200 * n, "host": "web"}).encode()
        for n, log_line in enumerate(log_lines)
    ]
    resent = envelopes[:1000] + envelopes[900:] + [None]
    lines = [
        extract_line(offset, value, KeyedHasher(b"key")) for offset, value in enumerate(resent)
    ]
    broker = InMemoryBroker()
    broker.write(0, RelayedBatch("logs/0", False, lines[:1500]))
    broker.write(0, RelayedBatch("logs/0", False, lines[1200:]))
    broker.write(0, RelayedBatch("logs/0", False, [RelayedLine(3, "", "", 0, b"old")]))
    broker.advance_time(80)
    outcomes = broker.status.line_stats.outcomes
    assert (outcomes[LineOutcome.DUPLICATE], outcomes[LineOutcome.UNPARSED]) == (100, 1)
    assert sum(outcomes.values()) == len(resent)
    closed, expected = broker.read_sessions(), run_pipeline(simulate_log()).sessions
    assert len(closed) > len(expected) / 2
    assert closed == expected[: len(closed)]


def test_watermark_record_count_is_linear_in_partition_count():
    def count_records(partition_count):
        broker = InMemoryBroker(partition_count)
        run_backfill(broker, encode_lines(make_visit(0, ["/", "/a"])))
        return sum(map(len, broker.topics.values()))

    assert count_records(32) < 4.5 * count_records(8)
