"""The reorder buffer, which holds hits until the watermark and emits them in a total order."""

import numpy as np

from schemas.hits import EMPTY_HITS, Hits, PackedHits
from schemas.times import MAX_WATERMARK
from stream.core.cipher import KEYLESS_CIPHER, Cipher
from stream.core.stage import Stage
from stream.core.state import Table

MAX_BUFFERED_HITS = 4_000_000
"""Above this many buffered hits, the earliest are emitted ahead of the watermark."""
MAX_UNCHECKED_SORT_HITS = 1000
"""Up to this many hits, sorting is faster than checking whether they are already sorted."""


class ReorderBuffer(Stage):
    """Buffers each batch as a sorted run. A run is checkpointed once, even if released in parts."""

    def __init__(self, cipher: Cipher = KEYLESS_CIPHER) -> None:
        super().__init__()
        self._cipher = cipher
        self._saved_runs: Table[int, PackedHits] = self.declare_table("runs", PackedHits)
        self._released_counts: Table[int, int] = self.declare_table("released", int)
        self._runs: dict[int, Hits] = {}
        self._next_event_times: dict[int, int] = {}
        self._next_key = 0
        self.buffered_count = 0

    def process(self, hits: Hits, watermark: int) -> Hits:
        """Buffer `hits`, and return all hits before `watermark` in the order of `sort_hits`."""
        if len(hits) and not self.buffered_count and hits.rows["event_time"].max() < watermark:
            return sort_hits(hits)
        if len(hits):
            self._add_run(self._next_key, sort_hits(hits), 0)
        if self.buffered_count > MAX_BUFFERED_HITS:
            event_times = np.concatenate(
                [self._get_remaining_hits(key).rows["event_time"] for key in self._runs]
            )
            evicted_count = MAX_BUFFERED_HITS // 4
            last_evicted_time = int(np.partition(event_times, evicted_count)[evicted_count])
            watermark = max(watermark, last_evicted_time + 1)
        parts = [
            self._release_run(key, watermark)
            for key, event_time in [*self._next_event_times.items()]
            if event_time < watermark
        ]
        if len(parts) <= 1:
            return parts[0] if parts else EMPTY_HITS
        return sort_hits(Hits.join(parts))

    def _add_run(self, key: int, run: Hits, released_count: int) -> None:
        """Buffer the sorted `run` under `key`. Its first `released_count` hits were already
        emitted.
        """
        self._runs[key] = run
        self._released_counts.put(key, released_count)
        self._next_event_times[key] = int(run.rows["event_time"][released_count])
        self._next_key = key + 1
        self.buffered_count += len(run) - released_count

    def _get_remaining_hits(self, key: int) -> Hits:
        return self._runs[key][self._released_counts[key] :]

    def _release_run(self, key: int, watermark: int) -> Hits:
        """Remove and return the hits of the run `key` that precede `watermark`."""
        remaining = self._get_remaining_hits(key)
        count = len(remaining) if watermark == MAX_WATERMARK else remaining.count_before(watermark)
        self.buffered_count -= count
        if count < len(remaining):
            self._released_counts.increment(key, count)
            self._next_event_times[key] = int(remaining.rows["event_time"][count])
        else:
            del self._runs[key], self._next_event_times[key]
            self._released_counts.remove(key)
            if key in self._saved_runs:
                self._saved_runs.remove(key)
        return (
            remaining[:count].compact() if count < len(remaining.dictionary) else remaining[:count]
        )

    def before_save(self) -> None:
        for key, run in self._runs.items():
            if key not in self._saved_runs:
                self._runs[key] = (
                    self._get_remaining_hits(key).compact() if self._released_counts[key] else run
                )
                self._released_counts.put(key, 0)
                self._saved_runs.put(key, self._cipher.pack_hits(self._runs[key]))

    def after_restore(self) -> None:
        for key, packed in self._saved_runs.items():
            self._add_run(key, self._cipher.unpack_hits(packed), self._released_counts[key])


def sort_hits(hits: Hits) -> Hits:
    """Return `hits` sorted by event time and sequence number.

    Most input is nearly sorted, which the stable sort exploits.
    """
    event_time, sequence_number = hits.rows["event_time"], hits.rows["sequence_number"]
    if (
        len(event_time) > MAX_UNCHECKED_SORT_HITS
        and (np.diff(event_time) >= (sequence_number[1:] < sequence_number[:-1])).all()
    ):
        return hits
    indices = np.lexsort((sequence_number, event_time))
    return hits[indices] if np.count_nonzero(indices[1:] < indices[:-1]) else hits
