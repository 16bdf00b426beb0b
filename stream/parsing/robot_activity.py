"""Counts what each declared robot fetched, and when, for all sites together.

Pages are tracked in order of first appearance until a limit is reached. Later ones are counted
under their top-level directory, so each count is exact and their sum is the robot's line count.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from msgspec import Struct, field

from schemas.arrays import Int64Array, RowArray
from schemas.hits import HitFlag
from schemas.requests import MIN_ERROR_STATUS
from schemas.strings import StringTable
from schemas.times import DAY, HOUR
from stream.core.stage import Stage
from stream.core.state import Table
from stream.parsing.enrichment.request_kinds import PAGE
from stream.parsing.enrichment.tokens import ENCRYPTED_TOKEN
from stream.parsing.tokenizer.block import EncodedColumn

BUCKET_SIZES_S = (HOUR, DAY)
MAX_BUCKETS = 400
MAX_PAGES_PER_ROBOT, MAX_PAGES = 2_000, 40_000
DIRECTORY_ALLOWANCE = 1.1
"""Directories are tracked up to this multiple of the limits for pages."""
DIRECTORY_SUFFIX = "/…"
OTHER_PAGES, FAILED, ROBOTS_TXT, FILES = "other pages", "failed", "/robots.txt", "other files"
_TARGET_CLASSES = (FAILED, ROBOTS_TXT, FILES, OTHER_PAGES)


class RobotTimeline(Struct, forbid_unknown_fields=True):
    """The line counts of one robot in its latest `MAX_BUCKETS` non-empty buckets of each size."""

    counts: dict[int, dict[int, int]] = field(default_factory=dict)
    """By bucket size in seconds, and then by the start of the bucket."""
    last_time: int = 0
    target_count: int = 0
    """The number of pages and directories that are tracked for it."""


class RobotActivity(NamedTuple):
    """The activity of one robot, summed over parsers."""

    counts: dict[int, Counter[int]]
    last_time: int
    targets: Counter[str]
    """Line counts by page, by directory, or by one of the classes such as `FAILED`."""


class RobotActivityCounter:
    """The part of the parser's state that describes declared robots."""

    def __init__(self, stage: Stage) -> None:
        self.timelines: Table[str, RobotTimeline] = stage.declare_table(
            "robot_timelines", RobotTimeline
        )
        self.targets: Table[str, int] = stage.declare_table("robot_targets", int)
        """Keyed by the robot's name, a newline and the target."""

    def count_lines(
        self,
        names: EncodedColumn[str],
        event_times: Int64Array,
        statuses: Int64Array,
        targets: RowArray,
        strings: StringTable[str],
    ) -> None:
        """Count lines, given as parallel columns. `targets` refers to `strings`."""
        self._count_times(names, event_times)
        class_masks = [
            statuses >= MIN_ERROR_STATUS,
            targets["flags"] & int(HitFlag.ROBOTS_TXT) != 0,
            targets["kind"] != PAGE,
            targets["is_excluded"],
        ]
        class_count = len(_TARGET_CLASSES)
        codes = np.select(class_masks, range(class_count), targets["target"] + class_count)
        keys, first_indices, counts = np.unique(
            codes.astype(np.int64) << 32 | names.codes, return_index=True, return_counts=True
        )
        order = first_indices.argsort()
        for key, count in zip(keys[order].tolist(), counts[order].tolist(), strict=True):
            code, name = (key >> 32) - class_count, names.values[key & 0xFFFFFFFF]
            target = _TARGET_CLASSES[code] if code < 0 else self._admit(name, strings.strings[code])
            self.targets.increment(f"{name}\n{target}", count)

    def _count_times(self, names: EncodedColumn[str], event_times: Int64Array) -> None:
        last_times = np.zeros(len(names.values), np.int64)
        np.maximum.at(last_times, names.codes, event_times)
        timelines = []
        for name, last_time in zip(names.values, last_times.tolist(), strict=True):
            timeline = self.timelines.put(name, self.timelines.get(name) or RobotTimeline())
            timeline.last_time = max(timeline.last_time, last_time)
            timelines.append(timeline)
        keys, counts = np.unique(
            event_times // HOUR * len(timelines) + names.codes, return_counts=True
        )
        for key, count in zip(keys.tolist(), counts.tolist(), strict=True):
            hour, code = divmod(key, len(timelines))
            for bucket_s in BUCKET_SIZES_S:
                buckets = timelines[code].counts.setdefault(bucket_s, {})
                start = hour * HOUR // bucket_s * bucket_s
                buckets[start] = buckets.get(start, 0) + count
                if len(buckets) > MAX_BUCKETS:
                    del buckets[min(buckets)]

    def _admit(self, name: str, page: str) -> str:
        """Return the target under which the robot `name`'s requests for `page` are counted."""
        timeline, page = self.timelines[name], ENCRYPTED_TOKEN.sub("{id}", page)
        load = max(timeline.target_count / MAX_PAGES_PER_ROBOT, len(self.targets) / MAX_PAGES)
        directory = page[: max(page.find("/", 1), 0)] + DIRECTORY_SUFFIX
        for target, max_load in ((page, 1), (directory, DIRECTORY_ALLOWANCE)):
            if f"{name}\n{target}" in self.targets:
                return target
            if load < max_load:
                timeline.target_count += 1
                return target
        return OTHER_PAGES


def sum_robot_activity(counters: Iterable[RobotActivityCounter]) -> dict[str, RobotActivity]:
    """Return the activity in `counters` by robot name."""
    targets: dict[str, Counter[str]] = defaultdict(Counter)
    timelines: dict[str, list[RobotTimeline]] = defaultdict(list)
    for counter in counters:
        for key, count in counter.targets.items():
            name, _, target = key.partition("\n")
            targets[name][target] += count
        for name, timeline in counter.timelines.items():
            timelines[name].append(timeline)
    return {
        name: RobotActivity(
            {
                bucket_s: sum((Counter(part.counts[bucket_s]) for part in parts), Counter[int]())
                for bucket_s in BUCKET_SIZES_S
            },
            max(part.last_time for part in parts),
            targets[name],
        )
        for name, parts in timelines.items()
    }
