"""Finds the paths that an open page requests on a timer."""

from collections import Counter, defaultdict
from statistics import median_low

import numpy as np

from stream.profiling.hits_by_client import NO_HIT, HitsByClient
from stream.profiling.serving import get_path_shape

MIN_INTERVAL_S = 3
MAX_RELATIVE_JITTER = 0.1
MIN_PERIODIC_REQUESTS, MIN_PERIODIC_SHARE = 5, 0.1
MAX_POLLED_SHAPES = 100


def find_poll_intervals(hits: HitsByClient, previous: dict[str, int]) -> dict[str, int]:
    """Return the period of each polled path shape, together with those in `previous`.

    A request is periodic if it is the third of its path at equal intervals, while the client names
    no other page. A visitor who keeps returning to a page names others in between.
    """
    is_call = hits.is_from_page & (hits.referrer != hits.target)
    is_move = is_call & (hits.referrer[hits.find_previous(is_call)] != hits.referrer)
    last = hits.find_previous_match(is_call, hits.target, hits.target)
    intervals_s = hits.compute_elapsed_s(last)
    is_repeat = is_call & ~is_move & (last != NO_HIT) & (last >= hits.find_previous(is_move))
    jitter_s = np.abs(intervals_s - intervals_s[last])
    is_periodic = is_repeat & is_repeat[last] & (intervals_s >= MIN_INTERVAL_S)
    is_periodic &= jitter_s <= np.maximum(1, MAX_RELATIVE_JITTER * intervals_s)
    if np.count_nonzero(is_periodic) < MIN_PERIODIC_REQUESTS:
        return previous

    intervals_by_shape = defaultdict(list)
    for path, interval_s in zip(
        hits.decode_strings(hits.target[is_periodic]),
        intervals_s[is_periodic].tolist(),
        strict=True,
    ):
        intervals_by_shape[get_path_shape(path)].append(interval_s)
    call_counts: Counter[str] = Counter()
    for code, count in Counter(hits.target[is_call].tolist()).items():
        call_counts[get_path_shape(hits.dictionary[code])] += count
    detected = {
        shape: median_low(intervals)
        for shape, intervals in sorted(intervals_by_shape.items())
        if len(intervals) >= max(MIN_PERIODIC_REQUESTS, MIN_PERIODIC_SHARE * call_counts[shape])
    }
    return dict(list((detected | previous | detected).items())[:MAX_POLLED_SHAPES])
