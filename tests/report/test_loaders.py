import json
from contextlib import ExitStack, closing

import pytest

from agents.kafka.results import close_visits
from agents.state.store import StateStore, open_store
from agents.watch.driver import WatchDriver
from clicksift.report.document import encode_document
from clicksift.report.live import StateDirectorySource
from clicksift.report.loaders import StateDirectoryLoader
from clicksift.results.collection import collect_results
from schemas.kafka.wire import Topic
from schemas.settings.kafka import KafkaSettings
from schemas.settings.pipeline import Settings
from schemas.times import HOUR
from tests.support.kafka.in_memory_broker import InMemoryBroker
from tests.support.traffic import CollectingSink, make_visit


def load_site(loader):
    with ExitStack() as stack:
        results = collect_results(loader.load_source(stack))
    return results.sites[0], json.loads(encode_document(results))["sites"][0]["dataset"]


def test_a_refresh_counts_open_visits_and_reads_each_stored_session_once(tmp_path, monkeypatch):
    source, settings = StateDirectorySource(bytes(tmp_path)), Settings(retention_s=8 * HOUR)
    loader, log, first_reads = StateDirectoryLoader(source), tmp_path / "log", []
    read_sessions = StateStore.read_sessions

    def record_read(store, site, **options):
        if options:
            first_reads.append(options["after"] is None)
        return read_sessions(store, site, **options)

    for visit_count in range(300, 1201, 300):
        with log.open("a") as file:
            for client in range(visit_count - 300, visit_count):
                file.writelines(make_visit(60 * client, ["/", "/a"], client=client, assets=True))
        with open_store(tmp_path, write=True) as store:
            driver = WatchDriver([str(log)], settings, store, [])
            with closing(driver.tailer):
                driver.read_to_end()
        with monkeypatch.context() as patch:
            patch.setattr(StateStore, "read_sessions", record_read)
            site, dataset = load_site(loader)
        assert site.totals.sessions == visit_count
        assert dataset == load_site(StateDirectoryLoader(source))[1]
    assert len(site.table) < visit_count, "some sessions have expired"
    assert first_reads == [True, False, False, False]


@pytest.mark.parametrize("is_checkpoint_older", [False, True])
def test_on_kafka_an_open_visit_counts_once(is_checkpoint_older):
    visits = (make_visit(60 * n, ["/", "/a"], client=n, assets=True) for n in range(200))
    lines, broker = (
        [line.encode() for visit in visits for line in visit],
        InMemoryBroker(2, kafka=KafkaSettings(grace_s=1)),
    )
    partitions = [partition for partition in broker.tasks if partition.topic is Topic.HITS]
    for stop in (len(lines) - 20, len(lines)):
        if is_checkpoint_older:
            for partition in partitions:
                broker.save_snapshot(partition)
        broker.ship_lines(0, lines[:stop], is_backfill=False)
        broker.advance_time(30, lambda: broker.send_batch(0, is_backfill=False))
    for partition in partitions if is_checkpoint_older else ():
        broker.restart_task(partition)
    output, closed = CollectingSink(), broker.read_sessions()
    open_visits = close_visits([broker.tasks[partition] for partition in partitions])
    broker.results.flush_sessions(output, open_visits)
    starts = sorted(session.start_time for session in closed + output.sessions)
    assert starts == list(range(starts[0], starts[-1] + 1, 60))
    assert len(closed) < 175 < 190 < len(starts)
