import tracemalloc

from schemas.settings.pipeline import Settings
from schemas.site_profile import SiteProfile
from stream.sessions.sessionizer import Sessionizer
from tests.support.state_store import InMemoryStateStore
from tests.support.traffic import HOST, START_TIME, make_line, parse_hits

VISIT_COUNT = 10_000


def make_arrivals(offset_s, count):
    lines = [
        make_line(offset_s, f"/{n % 50}", "https://www.google.com/", client=n) for n in range(count)
    ]
    return parse_hits(lines)


def open_visits(hits):
    stage = Sessionizer(Settings())
    stage.process(hits, [SiteProfile(hosts=(HOST,))], START_TIME + 1)
    return stage


def measure_bytes_per_visit(build):
    build()  # Kernels are compiled on first use.
    tracemalloc.start()
    try:
        stage = build()
        return tracemalloc.get_traced_memory()[0] / stage.get_stats().open_visit_count
    finally:
        tracemalloc.stop()


def test_an_open_visit_takes_under_a_kilobyte_also_after_a_restart():
    hits, store = make_arrivals(0, VISIT_COUNT), InMemoryStateStore()
    assert measure_bytes_per_visit(lambda: open_visits(hits)) < 1000
    store.checkpoint(stage := open_visits(hits))
    assert (
        measure_bytes_per_visit(lambda: store.restart_stage(stage, Sessionizer(Settings()))) < 1000
    )


def test_a_checkpoint_holds_only_the_visits_that_changed():
    stage = open_visits(make_arrivals(0, VISIT_COUNT))
    assert len(stage.take_changes()) >= VISIT_COUNT
    assert stage.take_changes() == []
    stage.process(make_arrivals(5, 3), [], START_TIME + 6)
    assert [table for table, _, _ in stage.take_changes()] == ["visits"] * 3


def test_memory_is_released_after_a_traffic_spike(monkeypatch):
    monkeypatch.setattr("stream.sessions.visit_store.MAX_UNUSED_EVENTS", 100)
    spike, later_hits = make_arrivals(0, VISIT_COUNT), make_arrivals(1000, 100)

    def run_past_spike():
        stage = open_visits(spike)
        assert len(stage.process(later_hits, [], START_TIME + 2000).sessions) == VISIT_COUNT - 100
        return stage

    assert measure_bytes_per_visit(run_past_spike) < 2000


def test_exported_visits_continue_in_another_sessionizer():
    source, target = open_visits(make_arrivals(0, 5)), open_visits(make_arrivals(0, 5)[:0])
    (visits,) = source.export_visits(lambda routing_key: 1, local_partition=0).values()
    target.import_visits(visits)
    moved_hit = parse_hits([make_line(30, "/next", "/3", client=99)])
    sessions = target.process(moved_hit, [], START_TIME + 9000).sessions
    assert source.get_stats().open_visit_count == 0
    assert sorted(len(session.views) for session in sessions) == [1, 1, 1, 1, 2]
