"""Cuts a log into the deliveries that servers, load balancers and CDNs make of it."""

import gzip
import random
from collections import defaultdict
from datetime import datetime
from functools import cache
from typing import NamedTuple

from schemas.times import MINUTE, to_datetime

_TIME_FORMAT = "%d/%b/%Y:%H:%M:%S %z"


class Delivery(NamedTuple):
    """Lines that are appended to the file `name` at the wall-clock `time`."""

    time: int
    name: str
    lines: list[bytes]

    def write_to(self, directory):
        data = b"".join(self.lines)
        (path := directory / self.name).parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            file.write(gzip.compress(data, 1) if self.name.endswith(".gz") else data)
        return path


def get_line_time(line):
    return _parse_time(line.split(b"[", 1)[1][:26])


@cache
def _parse_time(text):
    return int(datetime.strptime(text.decode(), _TIME_FORMAT).timestamp())


def shift_line(line, offset_s):
    """Return the combined-format `line` with `offset_s` added to its timestamp."""
    start, rest = line.split(b"[", 1)
    time = to_datetime(get_line_time(line) + offset_s).strftime(_TIME_FORMAT)
    return b"%s[%s%s" % (start, time.encode(), rest[26:])


def deliver_periodically(lines, interval_s, name="access.log"):
    """Return deliveries that append the lines of each `interval_s` to `name` when it ends."""
    lines_by_end = defaultdict(list)
    for line in lines:
        lines_by_end[int((get_line_time(line) // interval_s + 1) * interval_s)].append(line)
    return [Delivery(end, name, part) for end, part in sorted(lines_by_end.items())]


def deliver_as_files(lines, interval_s, late_share, seed=0):
    """Return a shuffled gzip file for each `interval_s`. A `late_share` is 20 minutes late."""
    rng, deliveries = random.Random(seed), []
    for end, _, part in deliver_periodically(lines, interval_s):
        name = f"cdn/{to_datetime(end):%Y/%m/%d/E2K2LNL5N3.%H}.{rng.randbytes(4).hex()}.gz"
        delay_s = 20 * MINUTE if rng.random() < late_share else rng.randrange(2 * MINUTE)
        deliveries.append(Delivery(end + delay_s, name, rng.sample(part, len(part))))
    return sorted(deliveries)
