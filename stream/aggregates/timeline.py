"""The stage that counts sessions and their views by start time, at three resolutions.

Counts are exact. Each resolution retains its latest `MAX_BUCKETS` non-empty buckets.
"""

from collections.abc import Mapping

import numpy as np

from schemas.batches import Slides
from schemas.times import DAY, HOUR, MINUTE
from stream.core.stage import Stage

BUCKET_SIZES_S = (5 * MINUTE, HOUR, DAY)
MAX_BUCKETS = 750

type BucketCounts = Mapping[int, tuple[int, int]]
"""Session and view counts, by the start time of a bucket."""


class TimelineAggregator(Stage):
    """Maintains one table of `BucketCounts` for each of `BUCKET_SIZES_S`."""

    def __init__(self) -> None:
        super().__init__()
        self._counts = {
            bucket_s: self.declare_table(f"by_{bucket_s}s", tuple[int, int])
            for bucket_s in BUCKET_SIZES_S
        }

    def copy_counts(self) -> dict[int, BucketCounts]:
        """Return a copy of the counts of each resolution, by bucket size in seconds."""
        return {bucket_s: counts.copy() for bucket_s, counts in self._counts.items()}

    def process(self, slides: Slides, watermark: int) -> None:
        starts, view_counts = slides.sessions.start_times, slides.sessions.rows["view_count"]
        for bucket_s, counts in self._counts.items():
            bucket_starts, bucket_indices, sessions = np.unique(
                starts // bucket_s * bucket_s, return_inverse=True, return_counts=True
            )
            views = np.bincount(bucket_indices, view_counts).astype(np.int64)
            latest = (column[-MAX_BUCKETS:].tolist() for column in (bucket_starts, sessions, views))
            for start, new_sessions, new_views in zip(*latest, strict=True):
                previous = counts.get(start, (0, 0))
                counts.put(start, (previous[0] + new_sessions, previous[1] + new_views))
            if len(counts) > MAX_BUCKETS:
                for start in sorted(counts)[:-MAX_BUCKETS]:
                    counts.remove(start)
