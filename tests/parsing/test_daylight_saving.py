"""Timestamps without a zone stay continuous when the clocks change."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from schemas.settings.pipeline import Settings
from schemas.times import HOUR
from stream.parsing.parser import LogParser
from tests.support.traffic import FIREFOX


def parse_times(true_times, zone, lines_per_block, **settings):
    """Return the event times of lines that were logged at `true_times` in the local `zone`."""
    local_times = (datetime.fromtimestamp(time, ZoneInfo(zone)) for time in true_times)
    lines = [
        f'192.0.2.1 - - [{time:%d/%b/%Y:%H:%M:%S}] "GET / HTTP/1.1" 200 1 "-" "{FIREFOX}"\n'
        for time in local_times
    ]
    parser, times = LogParser(Settings(**settings), b"key"), []
    for start in range(0, len(lines), lines_per_block):
        block = "".join(lines[start : start + lines_per_block]).encode()
        times += parser.process("1", "log", block)[""].rows["event_time"].tolist()
    return np.array(times)


def list_times_around(change, interval_s=50):
    """Return six hours of times around the ISO time `change`, up to a minute out of order."""
    time = int(datetime.fromisoformat(change).replace(tzinfo=UTC).timestamp())
    times = np.arange(time - 3 * HOUR, time + 3 * HOUR, interval_s)
    return times + np.random.default_rng(0).integers(-40, 40, len(times))


@pytest.mark.parametrize("lines_per_block", [7, 1000])
@pytest.mark.parametrize("is_zone_set", [False, True])
@pytest.mark.parametrize(
    ("zone", "change"),
    [
        ("Europe/Berlin", "2025-03-30T01:00"),
        ("Europe/Berlin", "2025-10-26T01:00"),
        ("Europe/Lisbon", "2025-10-26T01:00"),
        ("America/Denver", "2026-03-08T09:00"),
        ("America/Denver", "2026-11-01T08:00"),
    ],
)
def test_a_change_neither_repeats_nor_skips_time(zone, change, is_zone_set, lines_per_block):
    true_times = list_times_around(change)
    times = parse_times(true_times, zone, lines_per_block, timezone=zone if is_zone_set else "UTC")
    (error_s,) = set(times - true_times)
    assert not (is_zone_set and error_s)


@pytest.mark.parametrize(
    ("change", "gap_s"), [("2025-03-30T02:00", 2 * HOUR), ("2025-03-29T02:00", HOUR)]
)
def test_other_gaps_in_a_log_that_is_in_utc_are_kept(change, gap_s):
    true_times = np.sort(list_times_around(change))
    true_times[len(true_times) // 2 :] += gap_s
    assert (parse_times(true_times, "UTC", 1000) == true_times).all()
