"""Kernels that find and compare the views in the event list of a visit.

The parameters are those of `stream.sessions.clicks`.
"""

from schemas.arrays import RowArray
from schemas.hits import HitFlag
from stream.jit.decorators import jit_inline
from stream.jit.records import KernelRow
from stream.sessions.clicks import record_click
from stream.sessions.dtypes import (
    API,
    CACHED_VIEW_EVENT,
    FETCH_EVENT,
    NONE,
    REQUEST_EVENT,
)

PREFETCH, PAGE_FETCH = int(HitFlag.PREFETCH), int(HitFlag.PAGE_FETCH)
_CALL_BIT_COUNT = 16


@jit_inline
def find_display(events: RowArray, visit: KernelRow) -> tuple[int, int]:
    """Return the event indices of the latest view and the pending fetch. Each may be `NONE`."""
    index, fetch_index = visit.last_event + 0, NONE
    while index and not is_view(events[index]):
        if events[index]["event_type"] == FETCH_EVENT:
            fetch_index = index
        index = events[index]["previous"]
    return index, fetch_index


@jit_inline
def is_view(event: KernelRow) -> bool:
    return bool(event.event_type == REQUEST_EVENT or event.event_type == CACHED_VIEW_EVENT)


@jit_inline
def is_for_page(event: KernelRow, page_key: int, page: int) -> bool:
    """Return whether `event` is for `page`, with or without a trailing slash."""
    return bool(event.page == page or event.page_key == page_key)


@jit_inline
def convert_to_view(visit: KernelRow, event: KernelRow) -> None:
    event.event_type, visit.displayed_page = REQUEST_EVENT, event.page
    visit.request_count += 1


@jit_inline
def confirm_view(
    events: RowArray,
    counters: KernelRow,
    visit: KernelRow,
    event: KernelRow,
    view_time: int,
    hit: KernelRow,
    config: KernelRow,
    clicks: RowArray,
) -> None:
    """Turn `event` into a view that began at `view_time`, and emit its click.

    The click has the time of `hit`, which revealed the view: an earlier slide may be complete.
    """
    event.event_time = event.last_named_time = hit.event_time
    convert_to_view(visit, event)
    record_click(events, counters, visit, event, clicks)
    event.event_time = view_time
    visit.deadline = max(visit.deadline, view_time + config.expiry_delay_s)


@jit_inline
def get_call_bit(hit_info: KernelRow, hit: KernelRow) -> int:
    """Return the bit of `hit` in a view's `call_bits`, or 0 if it is not an API call."""
    return 1 << hit.page_key % _CALL_BIT_COUNT if hit_info.request_type == API else 0
