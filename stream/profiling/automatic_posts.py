"""Finds the paths to which pages post without a person's doing: on load, or on a timer."""

import numpy as np

from schemas.hits import HitFlag
from stream.profiling.hits_by_client import NO_HIT, HitsByClient
from stream.profiling.serving import API, MIN_CLIENTS, get_path_shape
from stream.profiling.subresources import MAX_PATHS, PAGE_LOAD_S

MIN_AUTOMATIC_SHARE = 0.5
MAX_TIMER_JITTER_S = 1


def find_automatic_post_shapes(hits: HitsByClient, previous: tuple[str, ...]) -> tuple[str, ...]:
    """Return the shapes of the paths whose posts mostly come during a page load, or periodically.

    A post that redirects is a form's. Shapes in `previous` are retained, so that a step of a
    funnel does not come and go with the sample.
    """
    is_post = (hits.kind == API) & (hits.flags & HitFlag.POST != 0) & hits.is_referred
    if not is_post.any():
        return previous
    last_post = hits.find_previous_match(is_post, hits.target, hits.target)
    intervals_s = hits.compute_elapsed_s(last_post)
    is_periodic = (last_post != NO_HIT) & (last_post[last_post] != NO_HIT)
    is_periodic &= np.abs(intervals_s - intervals_s[last_post]) <= MAX_TIMER_JITTER_S
    is_load = hits.is_page | hits.is_asset
    is_during_load = hits.compute_elapsed_s(hits.find_previous(is_load)) <= PAGE_LOAD_S
    post_counts = hits.count_codes(hits.target[is_post])
    automatic_counts = hits.count_codes(hits.target[is_post & (is_periodic | is_during_load)])
    counts: dict[str, list[int]] = {}
    for code in np.flatnonzero(post_counts).tolist():
        shape_counts = counts.setdefault(get_path_shape(hits.dictionary[code]), [0, 0])
        shape_counts[0] += automatic_counts[code]
        shape_counts[1] += post_counts[code]
    detected = [
        shape
        for shape, (automatic_count, post_count) in sorted(counts.items())
        if post_count >= 2 * MIN_CLIENTS and automatic_count >= MIN_AUTOMATIC_SHARE * post_count
    ]
    return tuple(dict.fromkeys([*previous, *detected]))[:MAX_PATHS]
