import gzip
from contextlib import closing

import pytest

from agents.tail.scheduler import TailScheduler
from agents.tail.tailer import Tailer
from schemas.settings.pipeline import Settings
from stream.parsing.enrichment.hasher import KeyedHasher
from tests.support.traffic import START_TIME, make_line


@pytest.fixture
def scheduler(tmp_path):
    with closing(Tailer([str(tmp_path)], KeyedHasher(b"key"))) as tailer:
        yield TailScheduler(tailer, Settings(), clock=lambda: START_TIME)


def test_files_are_read_in_order_of_their_earliest_line(scheduler, tmp_path):
    for name, offsets in (("100", (300, 310)), ("200", (900, 100)), ("300", (200, 210))):
        lines = "".join(make_line(offset_s, "/") for offset_s in offsets)
        (tmp_path / f"{name}.gz").write_bytes(gzip.compress(lines.encode()))
    scheduler.scan_files()
    (backlog,) = scheduler.list_backlogs()
    assert (backlog.source, backlog.start_time) == (f"{tmp_path}/*", START_TIME + 100)
    blocks = list(iter(lambda: scheduler.read_block(1000), None))
    assert [block.path[-6:] for block in blocks] == ["200.gz", "300.gz", "100.gz"]
    assert not scheduler.is_scan_due(), "a scan after each file would take quadratic time"


def test_long_logs_are_merged_by_event_time(scheduler, tmp_path):
    for name, interval_s in (("dense", 1), ("sparse", 4)):
        lines = [make_line(offset_s, f"/{name}") for offset_s in range(0, 2000, interval_s)]
        (tmp_path / name).write_text("".join(lines))
    scheduler.scan_files()
    scheduler.list_backlogs()
    times = [block.log.start_time for block in iter(lambda: scheduler.read_block(10_000), None)]
    assert times == sorted(times)
    assert times[-1] > START_TIME + 1700
