"""Kernels that decide whether the *fetch* of a page, which may be a prefetch, was a view.

A visit holds its latest fetch as a `FETCH_EVENT` until a request names the page, which confirms it,
or until the visitor does something else, when its `ViewLikelihood` decides. The parameters are
those of `stream.sessions.displays`.
"""

from schemas.arrays import RowArray
from schemas.display_model import ViewLikelihood
from schemas.hits import HttpMethod
from stream.jit.decorators import jit_inline
from stream.jit.records import KernelRow
from stream.profiling.displays import BURST_S, LATE_CALL_S
from stream.profiling.subresources import PAGE_LOAD_S
from stream.sessions.dtypes import (
    API,
    ASSET,
    NONE,
    PAGE,
)
from stream.sessions.view_events import (
    PREFETCH,
    confirm_view,
    convert_to_view,
    find_display,
    is_for_page,
)
from stream.sessions.visit_kernels import remove_event

_GET = int(HttpMethod.GET)
_PREFETCHED, _, _LIKELY_IF_LAST, _LIKELY = map(int, ViewLikelihood)


@jit_inline
def may_be_prefetch(view: KernelRow, visit: KernelRow, hit: KernelRow, config: KernelRow) -> bool:
    """Return whether a script of the page `view` may have sent the document request `hit`."""
    is_link = hit.method == _GET and hit.page != hit.referrer and not view.is_followed_by_post
    return bool(config.prefetches_pages and is_link and view.page and visit.line_counts[ASSET])


@jit_inline
def rate_fetch(view: KernelRow, previous: KernelRow, hit_info: KernelRow, hit: KernelRow) -> None:
    """If the script's fetch `hit` is a prefetch, mark it and the `previous` of its burst."""
    in_burst = hit.event_time - previous.event_time <= BURST_S
    if in_burst and previous.page == hit.page:
        hit.view_likelihood = min(hit.view_likelihood, previous.view_likelihood)
    elif in_burst:
        hit.view_likelihood = _PREFETCHED
        if previous.referrer == hit.referrer and previous.is_soft:
            previous.view_likelihood = _PREFETCHED
    if hit_info.flags & PREFETCH or hit.event_time - view.event_time <= PAGE_LOAD_S:
        hit.view_likelihood = _PREFETCHED


@jit_inline
def is_part_of_fetch(fetch: KernelRow, hit: KernelRow) -> bool:
    """Return whether `hit` may load a subresource of the page of `fetch` before its URL shows."""
    return bool(hit.referrer == fetch.referrer and hit.event_time - fetch.event_time <= LATE_CALL_S)


@jit_inline
def resolve_fetch(
    events: RowArray,
    counters: KernelRow,
    visit: KernelRow,
    index: int,
    hit_info: KernelRow,
    hit: KernelRow,
    config: KernelRow,
    clicks: RowArray,
) -> bool:
    """Confirm or drop the fetch at `index`, given the next `hit`. Return whether it is a view."""
    fetch: KernelRow = events[index]
    is_named = is_for_page(fetch, hit_info.referrer_key, hit.referrer)
    if (
        not (is_named or _is_probable_view(fetch, hit))
        or visit.request_count >= config.max_requests
    ):
        _drop_fetch(events, counters, visit, index)
        return False
    view_time = hit.event_time if fetch.view_likelihood == _PREFETCHED else fetch.event_time
    fetch.is_named = is_named
    confirm_view(events, counters, visit, fetch, view_time, hit, config, clicks)
    return True


@jit_inline
def resolve_last_fetch(events: RowArray, counters: KernelRow, visit: KernelRow) -> None:
    """Decide whether the pending fetch of `visit`, which is closing, was a view.

    It emits no click, because the time of the fetch is long past.
    """
    _, index = find_display(events, visit)
    if index and events[index]["view_likelihood"] >= _LIKELY_IF_LAST and visit.request_count:
        convert_to_view(visit, events[index])
    elif index:
        _drop_fetch(events, counters, visit, index)


@jit_inline
def _is_probable_view(fetch: KernelRow, hit: KernelRow) -> bool:
    """Return whether `fetch` was a view, given the next `hit`, which does not name its page."""
    if hit.page == fetch.page and hit.event_time - fetch.event_time <= LATE_CALL_S:
        return False
    return bool(
        fetch.view_likelihood >= (_LIKELY if hit.referrer == fetch.referrer else _LIKELY_IF_LAST)
    )


@jit_inline
def _drop_fetch(events: RowArray, counters: KernelRow, visit: KernelRow, index: int) -> None:
    """Remove the fetch at `index`. If it was counted as a page, count it as an API call."""
    if not events[index]["is_soft"] and visit.line_counts[PAGE]:
        visit.line_counts[PAGE] -= 1
        visit.line_counts[API] += 1
        counters.unseen_page_count += 1
    if not visit.request_count:
        visit.displayed_page = NONE
    remove_event(events, counters, visit, index)
