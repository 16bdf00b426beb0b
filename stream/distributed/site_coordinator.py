"""The coordinator's state for one site: it plans the release of hits, and runs the profiler.

The profiler counts every hit, but reads only the sample that precedes its next update. The
coordinator therefore gives it only the event times of the other hits, and fetches the sample from
the session tasks' reorder buffers. The resulting profiles equal those computed from all hits.
"""

import numpy as np
from msgspec import Struct

from schemas.arrays import Int64Array
from schemas.hits import EMPTY_HITS, Hits
from schemas.kafka.messages import AdvanceCommand, HitCounts
from schemas.settings.pipeline import Settings
from schemas.site_profile import SiteProfile
from schemas.stage_ids import StageId
from schemas.times import MIN_WATERMARK
from stream.core.cipher import Cipher
from stream.core.reorder import MAX_BUFFERED_HITS, sort_hits
from stream.core.stage import Stage, StageGroup
from stream.core.state import AppendLog
from stream.profiling.profiler import SAMPLE_HITS, SiteProfiler

MAX_EPOCH_HITS = 250_000
"""The approximate limit on the hits released in one epoch, which bounds the size of its output."""


class ReleaseState(Struct, forbid_unknown_fields=True):
    """How far a site's hits are released, and the profiler's output since the last command."""

    released_before: int = MIN_WATERMARK
    profiles: list[SiteProfile] = []
    watermark: int = MIN_WATERMARK
    """The profiler's watermark. The next command carries it and `profiles`."""


class PendingHitHistogram(Stage):
    """The number of unreleased hits in each second of event time, stored as sorted runs."""

    def __init__(self) -> None:
        super().__init__()
        self._runs: AppendLog[bytes] = self.declare_log("runs", bytes)
        self.release_state = self.declare_value("release_state", ReleaseState())
        self.after_restore()

    def after_restore(self) -> None:
        self._pairs = {key: _decode_run(run) for key, run in self._runs.items()}
        self.hit_count = sum(int(pairs[:, 1].sum()) for pairs in self._pairs.values())

    def add_run(self, run: bytes) -> None:
        """Add `run`, which has the format of `HitCounts.histogram`."""
        key = self._runs.append(run)
        self._pairs[key] = _decode_run(run)
        self.hit_count += int(self._pairs[key][:, 1].sum())

    def get_counts_before(self, event_time: int) -> tuple[Int64Array, Int64Array]:
        """Return the sorted seconds before `event_time` that have hits, and their hit counts."""
        prefixes = [
            run[: run[:, 0].searchsorted(event_time)]
            for run in self._pairs.values()
            if run[0, 0] < event_time
        ]
        pairs = np.concatenate([_decode_run(b""), *prefixes])
        seconds, inverse = np.unique(pairs[:, 0], return_inverse=True)
        return seconds, np.bincount(inverse, pairs[:, 1], len(seconds)).astype(np.int64)

    def remove_before(self, event_time: int) -> None:
        """Remove the hits before `event_time`."""
        for key, run in [(key, run) for key, run in self._pairs.items() if run[0, 0] < event_time]:
            count = run[:, 0].searchsorted(event_time)
            self.hit_count -= int(run[:count, 1].sum())
            if count < len(run):
                self._pairs[key] = _decode_run(self._runs.put(key, run[count:].tobytes()))
            else:
                del self._pairs[key]
                self._runs.remove(key)


def _decode_run(run: bytes) -> Int64Array:
    """Return the rows (event time, hit count) of `run`."""
    return np.frombuffer(run, "<i8").reshape(-1, 2)


class SiteCoordinator(StageGroup):
    """Plans the `AdvanceCommand` of each epoch for one site."""

    def __init__(self, settings: Settings, site: str, cipher: Cipher) -> None:
        self.histogram = PendingHitHistogram()
        self.profiler = SiteProfiler(settings, site, cipher)

    def get_stages(self) -> dict[StageId, Stage]:
        return {StageId.PENDING_HIT_HISTOGRAM: self.histogram, StageId.SITE_PROFILER: self.profiler}

    def add_hit_counts(self, counts: HitCounts) -> None:
        self.histogram.add_run(counts.histogram)

    def plan_command(self, target_watermark: int | None) -> AdvanceCommand | None:
        """Return the next command towards `target_watermark`, or None if there is nothing to do.

        Without a target, the command carries only the profiler's pending output.
        """
        state = self.histogram.release_state.edit()
        command = AdvanceCommand(state.profiles, state.watermark, partition_by_platform=True)
        state.profiles, state.watermark = [], MIN_WATERMARK
        if target_watermark:
            self._plan_release(command, target_watermark)
        return command if command.profiles or command.watermark or command.release_before else None

    def get_overflow_watermark(self, partition_count: int) -> int | None:
        """Return the watermark that drains the reorder buffers to 3/4 full, if they are fuller."""
        capacity = MAX_BUFFERED_HITS * partition_count * 3 // 4
        if self.histogram.hit_count <= capacity:
            return None
        seconds, counts = self.histogram.get_counts_before(np.iinfo(np.int64).max)
        return int(seconds[np.cumsum(counts).searchsorted(self.histogram.hit_count - capacity)]) + 1

    def process_samples(self, samples: list[Hits], command: AdvanceCommand) -> None:
        """Profile `samples`, the hits that `command` requested from the session tasks."""
        hits = sort_hits(Hits.join(samples)) if samples else EMPTY_HITS
        self._queue_profiles(self.profiler.process(hits, command.release_before))

    def _plan_release(self, command: AdvanceCommand, target_watermark: int) -> None:
        """Set `release_before` and `sample_from` in `command`, and skip the unsampled hits."""
        state = self.histogram.release_state.edit()
        seconds, counts = self.histogram.get_counts_before(target_watermark)
        if target_watermark == state.released_before and not len(seconds):
            return
        cumulative_counts, skippable_count = np.cumsum(counts), self.profiler.skippable_hit_count
        # `seconds[:release_end]` are released, and the profiler skips `seconds[:skip_end]`.
        skip_end = int(cumulative_counts.searchsorted(skippable_count, "right"))
        release_end = int(cumulative_counts.searchsorted(MAX_EPOCH_HITS)) + 1
        if skip_end < min(release_end, len(seconds)):
            command.sample_from = int(seconds[skip_end])
            release_end = int(cumulative_counts.searchsorted(skippable_count + SAMPLE_HITS)) + 1
        skip_end = min(skip_end, release_end)
        command.release_before = state.released_before = (
            int(seconds[release_end]) if release_end < len(seconds) else target_watermark
        )
        self.histogram.remove_before(command.release_before)
        skipped_times = np.repeat(seconds[:skip_end], counts[:skip_end])
        watermark = command.sample_from or command.release_before
        self._queue_profiles(self.profiler.skip_hits(skipped_times, watermark))

    def _queue_profiles(self, profiles: list[SiteProfile]) -> None:
        """Store `profiles` and the profiler's watermark for the next command."""
        state = self.histogram.release_state.edit()
        state.profiles += profiles
        state.watermark = self.profiler.watermark
