"""Restores the order of requests within a second, for a download that lists the newest first."""

import numpy as np

from schemas.hits import Hits
from stream.parsing.parser import LINE_INDEX_BITS

MIN_BACKWARD_SHARE = 0.9
MIN_BACKWARD_STEPS = 10


def is_newest_first(batches: list[Hits]) -> bool:
    """Return whether time nearly always decreases in `batches`, each of which is in line order."""
    steps = np.concatenate([np.diff(hits.rows["event_time"]) for hits in batches])
    backward_count, step_count = np.count_nonzero(steps < 0), np.count_nonzero(steps)
    return bool(backward_count >= max(MIN_BACKWARD_STEPS, MIN_BACKWARD_SHARE * step_count))


def reverse_line_order(hits: Hits) -> Hits:
    """Return `hits` in reverse, numbered as if their file were read from its end."""
    reversed_hits = hits[np.arange(len(hits))[::-1]]
    reversed_hits.rows["sequence_number"] ^= (1 << LINE_INDEX_BITS) - 1
    return reversed_hits
