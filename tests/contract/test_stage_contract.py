"""Checks every stage in the registry against the `Stage` contract, through the code that runs it.

Each test of restarts also asserts which stages it has restored from non-empty state, so a stage
that is added to `StageId`, or that the traffic leaves idle, fails here.
"""

import random
import zlib
from collections import defaultdict
from contextlib import closing
from dataclasses import fields
from itertools import accumulate

import numpy as np
import pytest
from msgspec import structs

from agents.state.store import open_store
from agents.watch.driver import WatchDriver
from clicksift.simulator import START, LogGap, LostClicks
from schemas.settings.analysis import AnalysisSettings
from schemas.settings.pipeline import Settings
from schemas.stage_ids import DRIVER_STAGE_IDS, NO_SITE, StageId
from schemas.times import DAY, HOUR, MAX_WATERMARK
from stream.aggregates import usage
from stream.alerting.outbox import Outbox
from stream.core.reorder import ReorderBuffer
from stream.parsing.parser import LogParser
from stream.parsing.robot_activity import sum_robot_activity
from stream.pipeline.embedded import EmbeddedPipeline
from stream.pipeline.session_pipeline import SessionPipeline
from stream.profiling.profiler import SiteProfiler
from tests.support.kafka.in_memory_broker import InMemoryBroker
from tests.support.kafka.shipping import ship_chunks
from tests.support.state_store import InMemoryStateStore
from tests.support.traffic import CollectingSink, make_visit, simulate_log

FAULTS = (
    LostClicks("/cart", "/checkout", 0.95, start=START + 14 * HOUR, end=START + 17 * HOUR),
    LogGap(start=START + 20 * HOUR, end=START + 22 * HOUR),
)
TOKEN = b"/aB3dE5fG7hJ9"
ANALYSIS = AnalysisSettings(
    journeys={"Buy": "* ; /cart ; * ; /checkout ; *"}, page_types={"media": ("/product/*",)}
)
"""Without these settings, the funnel and dwell-time stages are idle."""


class PipelineRun:
    """A live pipeline and an outbox, whose stages can be saved and restarted."""

    def __init__(self, secret=b"key", **settings):
        self.settings, self.secret = Settings(analysis=ANALYSIS, **settings), secret
        self.output = CollectingSink()
        self.stores = defaultdict(InMemoryStateStore)
        self.restored_ids = set()
        self._create_stages()

    def _create_stages(self):
        self.pipeline = EmbeddedPipeline(self.settings, self.secret, self, live=True)
        self.outbox = Outbox(["webhook"])

    def add(self, site, output):
        self.output.add(site, output)
        self.outbox.add(site, output.alerts)

    def get_stages(self):
        return [*self.pipeline.get_stages(), (NO_SITE, StageId.OUTBOX, self.outbox)]

    def process_lines(self, lines):
        parser = self.pipeline.parser
        hits = parser.process("1", "access.log", b"".join(lines))
        self.pipeline.process(hits, parser.confirmed_event_time - 60)

    def save_state(self):
        for site, stage_id, stage in self.get_stages():
            self.stores[site, stage_id].checkpoint(stage)

    def restart_from_state(self):
        self.save_state()
        site_keys = list(self.pipeline.sites)
        self._create_stages()
        for key in site_keys:
            self.pipeline.get_or_create_site(key)
        for site, stage_id, stage in self.get_stages():
            entries = self.stores[site, stage_id].entries
            stage.restore([(*key, value) for key, value in reversed(entries.items())])
            if entries:
                self.restored_ids.add(stage_id)

    def finish_and_get_results(self):
        """Return the output and the aggregates of every stage, by name."""
        self.pipeline.finish_input()
        self.outbox.release_held(0, 0, after_backlog=False)
        overview = self.pipeline.get_overview()
        (site,) = overview.sites
        return {
            "sessions": self.output.sessions,
            "alerts": self.output.alerts,
            "outbox": self.outbox.get_pending("webhook"),
            "lines": {key: n for key, n in overview.get_line_stats().outcomes.items() if n},
            "robots": sum_robot_activity(overview.robot_counters),
            "response times": {
                (day, route): histogram.counts
                for day, route, histogram in site.analytics.response_times.iter_histograms()
            },
            "profile": site.stats.profile,
            "patterns": site.analytics.miner.mine_patterns(),
            **{field.name: getattr(site.snapshot, field.name) for field in fields(site.snapshot)},
        }


def run_single_batch(lines, **options):
    run = PipelineRun(**options)
    run.process_lines(lines)
    return run.finish_and_get_results()


@pytest.mark.parametrize(("seed", "cookies"), [(1, False), (2, True)])
def test_neither_batching_nor_restarts_change_the_results(seed, cookies, monkeypatch):
    monkeypatch.setattr("stream.sessions.visit_store.MAX_UNUSED_STRINGS", 0)
    log = simulate_log(seed, 24, 200, FAULTS, cookies=cookies, response_times=True)
    log = log.replace(b"/returns", TOKEN)
    lines = log.splitlines(keepends=True)
    rng, run, line_offset = random.Random(seed), PipelineRun(), 100
    run.process_lines(lines[:line_offset])
    run.restart_from_state()  # Hits wait for the site's first profile only at the start.
    while line_offset < len(lines):
        size = rng.choice([1, 2, 30, 400, 3000])
        run.process_lines(lines[line_offset : line_offset + size])
        line_offset += size
        rng.choice([run.restart_from_state, run.save_state, bool, bool])()
    assert run.restored_ids == {stage_id for _, stage_id, _ in run.get_stages()}
    expected = run_single_batch(lines)
    assert expected["funnels"][0].completed
    for name, result in run.finish_and_get_results().items():
        assert result, name
        assert result == expected[name], name


def test_restarts_do_not_change_the_results_of_the_kafka_tasks():
    """It covers the ids that neither the pipeline nor a driver has."""
    lines = simulate_log(hours=4).replace(b"/returns", TOKEN).splitlines(keepends=True)
    restored_ids = set()

    def restart_tasks(broker):
        broker.run_tasks()
        for partition_id in list(broker.tasks):
            broker.save_snapshot(partition_id)
            broker.restart_task(partition_id)
            restored_ids.update(list_stored_ids(broker.tasks[partition_id]))

    def run_backfill(interrupt):
        broker = InMemoryBroker(2, analysis=ANALYSIS)
        broker.write(0, b"not a record")
        for start in range(0, len(lines), 2000):
            broker.ship_lines(0, lines, start=start, stop=min(start + 2000, len(lines)))
            interrupt(broker)
        broker.send_batch(0, is_final=True)
        broker.advance_time(20, lambda: interrupt(broker))
        overview = broker.results.get_overview()
        return broker.read_sessions(), overview.get_line_stats(), overview.sites[0].snapshot

    expected = run_backfill(InMemoryBroker.run_tasks)
    assert expected[0]
    assert run_backfill(restart_tasks) == expected
    (run := PipelineRun()).pipeline.get_or_create_site("")
    pipeline_ids = {stage_id for _, stage_id, _ in run.get_stages()}
    assert restored_ids >= set(StageId) - pipeline_ids - DRIVER_STAGE_IDS


def list_stored_ids(task):
    return {stage_id for _, stage_id, *_ in task.take_changes(full=True)}


def test_restarted_drivers_read_each_line_once(tmp_path):
    lines = simulate_log(hours=2).splitlines(keepends=True)
    logs = {tmp_path / f"{index}.log": lines[index::2] for index in range(2)}
    chunks = []
    for line_count in (500, len(lines)):
        for path, log_lines in logs.items():
            path.write_bytes(b"".join(log_lines[:line_count]))
        chunks += ship_chunks(tmp_path, *logs)
        with open_store(tmp_path / "watch", write=True) as store:
            driver = WatchDriver(list(map(str, logs)), Settings(), store, ["webhook"])
            with closing(driver.tailer):
                driver.read_to_end()
    assert sum(driver.pipeline.parser.outcomes.values()) == len(lines)
    for path, log_lines in logs.items():
        shipped = [chunk for chunk in chunks if chunk.file_name == str(path)]
        assert b"".join(chunk.lines for chunk in shipped) == b"".join(log_lines)
        end_indices = accumulate(chunk.lines.count(b"\n") for chunk in shipped[:-1])
        assert [chunk.first_line_index for chunk in shipped] == [0, *end_indices]
    stored_ids = set()
    for name in ("state", "watch"):
        with open_store(tmp_path / name, write=False) as store:
            stored_ids.update(row[0] for row in store._database.execute("SELECT stage FROM state"))
    assert stored_ids >= DRIVER_STAGE_IDS - {StageId.OUTBOX}


def test_the_visitor_key_changes_only_the_visitors():
    def strip_visitors(results):
        pages = results["usage"].pages.items()
        return results | {
            "sessions": [structs.replace(session, visitor=0) for session in results["sessions"]],
            "usage": {page: structs.replace(counts, visitors=()) for page, counts in pages},
        }

    lines = simulate_log(1, 24, 200, FAULTS, cookies=False).splitlines(keepends=True)
    first, second = run_single_batch(lines), run_single_batch(lines, secret=b"another")
    assert first["sessions"][0].visitor != second["sessions"][0].visitor
    assert strip_visitors(first) == strip_visitors(second)


@pytest.mark.parametrize("cookies", [False, True])
def test_sessions_are_the_same_when_the_hits_are_partitioned(cookies):
    settings = Settings()
    (hits,) = (
        LogParser(settings, b"key").process("1", "log", simulate_log(3, cookies=cookies)).values()
    )
    hits = ReorderBuffer().process(hits, MAX_WATERMARK)
    profile = SiteProfiler(settings, "").process(hits, MAX_WATERMARK)
    platforms = np.array([zlib.crc32(text.encode()) for text in hits.decode_column("device")])

    def sessionize_parts(*parts):
        closed_sessions = [
            s
            for part in parts
            for s in SessionPipeline(settings).process(part, profile, MAX_WATERMARK).sessions
        ]
        return sorted(closed_sessions, key=lambda session: session.sequence_number)

    assert sessionize_parts(
        *(hits[np.flatnonzero(platforms % 3 == n)] for n in range(3))
    ) == sessionize_parts(hits)


def test_state_is_bounded_although_pages_and_visitors_are_always_new(monkeypatch):
    monkeypatch.setattr(usage, "MAX_KEYS", 200)
    monkeypatch.setattr(usage, "TRIM_INTERVAL_VIEWS", 50)
    monkeypatch.setattr("stream.profiling.profiler.SAMPLE_HITS", 200)
    monkeypatch.setattr("stream.audience.filter.MAX_COHORTS", 400)
    run, sizes = PipelineRun(history_s=DAY, min_sessions=50), []
    for day in range(24):
        lines = []
        for visitor in range(day * 200, day * 200 + 200):
            pages = ["/", f"/{visitor}/a", f"/{visitor}/b"]
            lines += make_visit(
                visitor * DAY // 200, pages, client=visitor, cookie=f"uid={visitor}"
            )
        run.process_lines([text.encode() for text in lines])
        run.save_state()
        sizes.append(sum(store.count_bytes() for store in run.stores.values()))
    assert max(sizes[16:]) < 1.2 * max(sizes[8:16])
