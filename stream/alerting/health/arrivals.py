"""Counts the arrivals of a batch by slide and series.

An arrival whose page fails is counted too, so that errors are not reported as a loss of traffic.
"""

from collections import Counter, defaultdict

import numpy as np

from schemas.arrays import Int64Array, RowArray
from schemas.batches import Slides, find_arrivals
from schemas.requests import MIN_ERROR_STATUS, MIN_SERVER_ERROR_STATUS, RequestKind
from stream.alerting.health.traffic_history import TOTAL

_DIMENSIONS = ("channel", "source")

type ArrivalCounts = defaultdict[int, Counter[str]]
"""The arrivals of each series, by slide index."""
type Retractions = defaultdict[int, list[tuple[int, str]]]
"""The event time and the series of each retracted arrival of an earlier slide, by slide index."""


def count_arrivals(slides: Slides) -> tuple[ArrivalCounts, Retractions]:
    """Return the arrivals and retractions of `slides`. Within a slide, they cancel each other."""
    results: tuple[ArrivalCounts, Retractions] = defaultdict(Counter), defaultdict(list)
    clicks, requests = slides.clicks, slides.requests
    sources = (
        (clicks, slides.click_offsets, np.flatnonzero(find_arrivals(clicks.rows))),
        (requests, slides.request_offsets, _find_failed_arrivals(slides)),
    )
    for batch, offsets, indices in sources:
        if len(indices):
            slide_indices = np.searchsorted(offsets, indices, "right") - 1
            _add_rows(batch.rows.take(indices), batch.dictionary, slide_indices, slides, *results)
    return results


def _find_failed_arrivals(slides: Slides) -> Int64Array:
    """Return the index of the first failed page in each slide of each visit without a page view."""
    rows = slides.requests.rows
    indices = np.flatnonzero(rows["status"] >= MIN_ERROR_STATUS)
    rows = rows.take(indices)
    is_arrival = (rows["kind"] == RequestKind.PAGE) & (rows["entry"] == 0)
    is_arrival &= rows["has_referrer"] | (rows["status"] >= MIN_SERVER_ERROR_STATUS)
    is_arrival &= rows["retracted_at"] == 0
    indices, visitors = indices[is_arrival], rows["visitor"][is_arrival]
    slide_indices = np.searchsorted(slides.request_offsets, indices, "right")
    _, first = np.unique(np.stack([slide_indices, visitors]), return_index=True, axis=1)
    first_indices: Int64Array = indices.take(first)
    return first_indices


def _add_rows(
    rows: RowArray,
    dictionary: list[str],
    slide_indices: Int64Array,
    slides: Slides,
    arrivals: ArrivalCounts,
    retractions: Retractions,
) -> None:
    """Add `rows`, which are in `slide_indices` of `slides`, to `arrivals` and `retractions`."""
    is_retraction = rows["retracted_at"] != 0
    is_late = is_retraction & (rows["event_time"] < np.take(slides.start_times, slide_indices))
    weights = np.where(is_retraction, -1, 1) * ~is_late
    for dimension in (TOTAL, *_DIMENSIONS):
        codes = rows[dimension] if dimension else np.zeros(len(rows), np.int64)
        names = {
            code: dimension and f"{dimension}={dictionary[code]}"
            for code in np.unique(codes).tolist()
        }
        keys, inverse = np.unique(slide_indices * len(dictionary) + codes, return_inverse=True)
        counts = np.bincount(inverse, weights, len(keys)).astype(np.int64)
        for key, count in zip(keys.tolist(), counts.tolist(), strict=True):
            index, code = divmod(key, len(dictionary))
            if count > 0 and names[code] != "source=direct":  # It equals the channel.
                arrivals[index][names[code]] += count
        late = slide_indices[is_late], rows["event_time"][is_late], codes[is_late]
        for index, event_time, code in zip(*(column.tolist() for column in late), strict=True):
            retractions[index].append((event_time, names[code]))
