import random
from collections import Counter

import pytest

from schemas.settings.pipeline import Settings
from schemas.times import DAY, HOUR
from stream.parsing import robot_activity
from stream.parsing.parser import LogParser
from tests.support.traffic import START_TIME, make_line

AGENT = "Mozilla/5.0 (compatible; GPTBot/1.2; +https://openai.com/gptbot)"


def count_activity(lines, batch_size):
    parser = LogParser(Settings(), b"key")
    for start in range(0, len(lines), batch_size):
        parser.process("0", "log", "".join(lines[start : start + batch_size]).encode())
    return robot_activity.sum_robot_activity([parser.robot_activity])["GPTBot"]


@pytest.mark.parametrize("batch_size", [1, 3, 100])
def test_pages_beyond_the_limit_are_counted_by_directory(batch_size, monkeypatch):
    monkeypatch.setattr(robot_activity, "MAX_PAGES_PER_ROBOT", 2)
    paths = ["/a?x=1", "/robots.txt", "/b/1", "/app.js", "/b/2", "/a", "/b/3", "/c/1"]
    lines = [make_line(n, path, agent=AGENT) for n, path in enumerate(paths)]
    lines.append(make_line(9, "/a", agent=AGENT, status=404))
    assert count_activity(lines, batch_size).targets == {
        **{"/a": 2, "/b/1": 1, "/b/…": 2, "other pages": 1},
        **{"/robots.txt": 1, "other files": 1, "failed": 1},
    }


def test_the_latest_buckets_are_exact_in_any_order(monkeypatch):
    monkeypatch.setattr(robot_activity, "MAX_BUCKETS", 5)
    offsets = random.Random(1).choices(range(8 * DAY), k=300)
    activity = count_activity([make_line(offset, "/", agent=AGENT) for offset in offsets], 7)
    assert activity.last_time == START_TIME + max(offsets)
    for size in (HOUR, DAY):
        expected = Counter((START_TIME + offset) // size * size for offset in offsets)
        assert activity.counts[size] == dict(sorted(expected.items())[-5:])
