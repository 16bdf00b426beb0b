"""Kernels that emit and retract clicks, and record what non-page hits show about a visit.

In all of them `events` is the pool of visit events, `counters` the row of `COUNTERS_DTYPE`, `hit`
the current hit as a visit event, and `clicks` the output buffer (`CLICK_DTYPE`, with its segment
columns grouped).
"""

from schemas.arrays import RowArray
from schemas.hits import HitFlag
from stream.jit.decorators import jit_inline
from stream.jit.records import KernelRow, copy_common_columns
from stream.sessions.dtypes import (
    BROKEN_LINK_EVENT,
    CLICK_EVENT,
    COLD_CACHE,
    ERROR,
    EXTERNAL,
    NONE,
    REDIRECT,
    REQUEST_EVENT,
    is_shared_address,
)
from stream.sessions.segments import (
    CHANNEL,
    ENTRY,
    copy_arrival_dimensions,
    copy_client_dimensions,
    set_arrival,
)
from stream.sessions.visit_kernels import append_event, find_latest_event

MAX_BROKEN_LINKS = 20
UNAUTHORIZED, FORBIDDEN = 401, 403
TIMED_OUT, CLIENT_CLOSED = 408, 499
PAGE_PATH, POST = int(HitFlag.PAGE_PATH), int(HitFlag.POST)


@jit_inline
def record_click(
    events: RowArray, counters: KernelRow, visit: KernelRow, hit: KernelRow, clicks: RowArray
) -> None:
    """Emit a click for `hit`, and record it in `visit`, if its page or link is new to the visit.

    At a shared address, each request with an external referrer is treated as another person.
    """
    if visit.segment[ENTRY] and hit.referrer == EXTERNAL and is_shared_address(visit):
        visit.segment[ENTRY] = visit.segment[CHANNEL] = NONE
        visit.earlier_click_count = visit.click_count
    if not visit.segment[ENTRY]:
        set_arrival(visit, hit)
    is_first_view, link = True, NONE if hit.referrer == hit.page else max(hit.referrer, NONE)
    index, remaining = visit.last_event, visit.click_count - visit.earlier_click_count
    while remaining > 0:
        earlier: KernelRow = events[index]
        index = earlier.previous
        remaining -= earlier.event_type == CLICK_EVENT
        if earlier.event_type == CLICK_EVENT and earlier.page == hit.page:
            is_first_view, link = False, NONE if earlier.referrer == link else link
    if is_first_view or link:
        click = append_event(events, counters, visit, hit)
        click.event_type, click.is_first_view, click.referrer = CLICK_EVENT, is_first_view, link
        copy_arrival_dimensions(click, visit)
        visit.click_count += 1
        _emit_click(counters, visit, click, clicks)


@jit_inline
def retract_clicks(
    events: RowArray, counters: KernelRow, visit: KernelRow, event_time: int, clicks: RowArray
) -> None:
    """Emit a retraction at `event_time` for each click of `visit`."""
    index = visit.last_event
    while index:
        if events[index]["event_type"] == CLICK_EVENT:
            _emit_click(counters, visit, events[index], clicks).retracted_at = event_time
        index = events[index]["previous"]


@jit_inline
def _emit_click(
    counters: KernelRow, visit: KernelRow, event: KernelRow, clicks: RowArray
) -> KernelRow:
    """Append the click event `event` of `visit` to `clicks`, and return the new row."""
    click: KernelRow = clicks[counters.click_count]
    counters.click_count += 1
    copy_common_columns(click, event)
    click.linked_from, click.retracted_at, click.visit_id = event.referrer, 0, visit.visit_id
    click.route = click.linked_from_route = 0
    copy_client_dimensions(click, visit)
    copy_arrival_dimensions(click, event)
    return click


@jit_inline
def record_non_page_hit(
    events: RowArray, counters: KernelRow, visit: KernelRow, hit_info: KernelRow, hit: KernelRow
) -> None:
    """Update `visit` for a cached asset, form redirect or error."""
    if hit_info.flags & COLD_CACHE:
        _flag_cold_cache(events, visit, hit.referrer)
    elif hit_info.request_type == REDIRECT and hit_info.flags & POST and visit.request_count:
        request = events[find_latest_event(events, visit.last_event, REQUEST_EVENT)]
        request["is_followed_by_post"] = True
    elif hit_info.request_type == REDIRECT and hit_info.has_tags and not visit.segment[CHANNEL]:
        copy_arrival_dimensions(visit, hit)
    elif hit_info.request_type == ERROR and hit_info.flags & PAGE_PATH:
        is_denied = hit.status == UNAUTHORIZED or hit.status == FORBIDDEN
        if not is_denied and _is_new_broken_link(events, visit, hit):
            append_event(events, counters, visit, hit).event_type = BROKEN_LINK_EVENT


@jit_inline
def _flag_cold_cache(events: RowArray, visit: KernelRow, referrer: int) -> None:
    """Set `is_cold_cache` on the latest request for `referrer`, or for any page if unknown."""
    index = visit.last_event
    while index:
        event: KernelRow = events[index]
        if event.event_type == REQUEST_EVENT and (referrer <= NONE or event.page == referrer):
            event.is_cold_cache = True
            return
        index = event.previous


@jit_inline
def _is_new_broken_link(events: RowArray, visit: KernelRow, error: KernelRow) -> bool:
    """Return whether `error` is a broken link that is new to `visit`, and within its limit."""
    was_aborted = error.status == TIMED_OUT or error.status == CLIENT_CLOSED
    if was_aborted or error.referrer <= NONE or error.referrer == error.page:
        return False
    index, link_count = visit.last_event, 0
    while index:
        event: KernelRow = events[index]
        if event.event_type == BROKEN_LINK_EVENT:
            is_same_link = event.page == error.page and event.referrer == error.referrer
            if is_same_link and event.status == error.status:
                return False
            link_count += 1
        index = event.previous
    return link_count < MAX_BROKEN_LINKS
