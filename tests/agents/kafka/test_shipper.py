"""The shipper's block selection and sizing, against a fake client."""

import os
import random
import subprocess
import sys
from itertools import accumulate

import pytest

from agents.kafka import shipper
from agents.tail.event_time_probe import EventTimeProbe
from agents.tail.scheduler import TailScheduler
from tests.support.kafka.cluster import ROOT
from tests.support.kafka.shipping import FakeKafkaClient, run_shipper, ship_chunks
from tests.support.traffic import START_TIME, make_visit, simulate_log


def test_the_log_that_is_furthest_behind_goes_first(tmp_path, monkeypatch):
    monkeypatch.setattr(shipper, "MAX_BLOCK_BYTES", 20_000)
    lines = simulate_log().splitlines(keepends=True)
    (later := tmp_path / "a.log").write_bytes(b"".join(lines[len(lines) // 2 :]))
    (earlier := tmp_path / "b.log").write_bytes(b"".join(lines[: len(lines) // 2]))
    names = [chunk.file_name for chunk in ship_chunks(tmp_path, later, earlier)]
    assert names == sorted(names, reverse=True)
    assert set(names) == {str(later), str(earlier)}


@pytest.mark.parametrize("backfill", [False, True])
def test_rotated_log_with_unread_lines_has_a_backlog(tmp_path, monkeypatch, backfill):
    class RotatingClient(FakeKafkaClient):
        async def write(self, records):
            await super().write(records)
            if len(self) == 1:
                with log.open("a") as file:
                    file.writelines(lines[10:40])
                os.utime(log.rename(tmp_path / "access.log.1"), (START_TIME, START_TIME))
                log.write_text("".join(lines[40:]))
            elif self[-1].chunk and self[-1].chunk.log_id != self[0].chunk.log_id:
                raise EOFError

    monkeypatch.setattr(TailScheduler, "is_scan_due", lambda _: True)
    # The new log is read first.
    monkeypatch.setattr(EventTimeProbe, "find_start_time", lambda *_: -1)
    lines = make_visit(0, [f"/{n}" for n in range(60)])
    (log := tmp_path / "access.log").write_text("".join(lines[:10]))
    with pytest.raises(EOFError):
        run_shipper(client := RotatingClient(), tmp_path, log, backfill=backfill)
    (rotated,) = (
        status for status in client[-1].log_statuses if status.log_id == client[0].chunk.log_id
    )
    assert rotated.has_backlog


def test_blocks_grow_to_fill_a_record_and_their_lines_are_numbered(tmp_path, monkeypatch):
    monkeypatch.setattr(shipper, "MAX_RECORD_BYTES", 20_000)
    noise = b"".join(random.Random(n).randbytes(50).hex().encode() + b"\n" for n in range(3000))
    (log := tmp_path / "access.log").write_bytes(text := simulate_log() + noise)
    chunks = ship_chunks(tmp_path, log)
    assert b"".join(chunk.lines for chunk in chunks) == text
    counts = [chunk.lines.count(b"\n") for chunk in chunks]
    assert [chunk.first_line_index for chunk in chunks] == [0, *accumulate(counts[:-1])]
    assert max(len(chunk.lines) for chunk in chunks) > 100_000


def test_shipping_one_log_imports_neither_numba_nor_aiohttp(tmp_path):
    (log := tmp_path / "access.log").write_bytes(simulate_log())
    program = f"""if True:
        import asyncio, pathlib, sys, unittest.mock
        import clicksift.cli, agents.kafka.topics
        from agents.kafka.shipper import Settings, Shipper
        from agents.state.store import open_store
        client = unittest.mock.Mock(write=unittest.mock.AsyncMock())
        with open_store(pathlib.Path({str(tmp_path / "state")!r}), write=True) as store:
            shipper = Shipper([{str(log)!r}], Settings(), store, is_backfill=True)
            asyncio.run(shipper.run(client, 1))
        assert shipper.shipped_line_count
        assert not sys.modules.keys() & {{"numba", "aiohttp"}}
    """
    subprocess.run([sys.executable, "-c", program], cwd=ROOT, check=True)
