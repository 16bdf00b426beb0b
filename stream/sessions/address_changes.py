"""Kernels that continue a visit at a new address.

A new client that names a page of the site has been on that page. If exactly one open visit with its
user agent displays the page, they are the same browser. All such visits are in one sessionizer,
because hits are partitioned by device and browser.
"""

from schemas.arrays import RowArray
from stream.jit.decorators import jit_inline
from stream.jit.hash_table import find_value
from stream.jit.records import KernelRow
from stream.sessions.dtypes import API, ASSET, EXTERNAL, NONE, PAGE, PROXIED, VisitArrays
from stream.sessions.page_index import get_index_key, remove_from_page_index
from stream.sessions.segments import copy_client_dimensions
from stream.sessions.view_events import PAGE_FETCH, find_display
from stream.sessions.visit_kernels import append_event, expire_visit, open_visit, remove_event
from stream.sessions.visitor_ids import set_alias, transfer_request_chain

MAX_CANDIDATES = 64
"""With more open visits on a page, none of them is continued."""
PREFETCH_LIFETIME_S = 300
"""Chrome discards a prefetched page after this long."""


@jit_inline
def follow_address_change(
    state: VisitArrays, slot: int, hit_info: KernelRow, hit: KernelRow, config: KernelRow
) -> int:
    """Return the slot of the visit that `hit` continues from another address, or else `slot`.

    `slot` is the visit of the client of `hit`, which has no views, or `NONE`.
    """
    is_link = hit_info.request_type == PAGE or hit_info.flags & PAGE_FETCH != 0
    is_new = is_link or not state.visits[slot]["event_count"]
    if not is_new or hit.referrer == hit.page or hit_info.poll_interval_s:
        return slot
    if hit_info.flags & PROXIED or state.visits[slot]["has_id"]:
        return slot
    only_slot, prefetch_slot = _find_candidates(state, hit_info, hit)
    # A subresource may belong to a new visitor, whose document is cached or is logged later.
    is_call = hit_info.request_type == API and config.has_soft_navigation
    may_be_load = not (is_link or (is_call and not config.has_cached_entries))
    if prefetch_slot and (not is_link or prefetch_slot == only_slot):
        source_slot = prefetch_slot
    elif only_slot and not may_be_load and state.visits[only_slot]["request_count"]:
        source_slot = only_slot
    else:
        return slot
    if source_slot == slot or state.visits[source_slot]["has_id"]:
        return slot
    if slot:
        expire_visit(state, slot)
    if source_slot == prefetch_slot:
        return _take_over_entry(state, source_slot, hit_info, hit, config)
    set_alias(state, hit_info.client_hash, source_slot)
    return source_slot


@jit_inline
def _find_candidates(state: VisitArrays, hit_info: KernelRow, hit: KernelRow) -> tuple[int, int]:
    """Return the only visit on the page that `hit` names, and the only one that may be a prefetch.

    Each is `NONE` if there are none or several.
    """
    key = get_index_key(hit_info.user_agent_hash, hit.referrer)
    slot = find_value(state.buckets, key) if key else NONE
    count = prefetch_count = last_slot = prefetch_slot = 0
    while slot:
        visit: KernelRow = state.visits[slot]
        next_slot = visit.index_next
        if state.expiry_times[slot] <= hit.event_time or visit.displayed_page != hit.referrer:
            remove_from_page_index(state, slot)
        elif count == MAX_CANDIDATES:
            return NONE, NONE
        else:
            count, last_slot = count + 1, slot
            if _may_be_prefetch(state.events, visit, hit.event_time):
                prefetch_count, prefetch_slot = prefetch_count + 1, slot
        slot = next_slot
    return last_slot * (count == 1), prefetch_slot * (prefetch_count == 1)


@jit_inline
def _may_be_prefetch(events: RowArray, visit: KernelRow, event_time: int) -> bool:
    """Return whether `visit` recently arrived from a search engine, and has loaded nothing."""
    view_index, fetch_index = find_display(events, visit)
    entry: KernelRow = events[view_index or fetch_index]
    is_recent = event_time - entry.event_time <= PREFETCH_LIFETIME_S
    is_arrival = entry.referrer == EXTERNAL and entry.has_external_referrer
    is_arrival = is_arrival and not entry.is_external_return
    return bool(is_recent and is_arrival and not entry.is_named and not visit.line_counts[ASSET])


@jit_inline
def _take_over_entry(
    state: VisitArrays, source_slot: int, hit_info: KernelRow, hit: KernelRow, config: KernelRow
) -> int:
    """Move the latest entry of the visit in `source_slot` to a new visit, and return its slot.

    The source's address may be a prefetch proxy's, which goes on to serve other people.
    """
    events, counters = state.events, state.counters[0]
    slot = open_visit(state, hit_info.client_hash, hit.event_time + config.expiry_delay_s)
    source: KernelRow = state.visits[source_slot]
    target: KernelRow = state.visits[slot]
    copy_client_dimensions(target, hit)
    view_index, fetch_index = find_display(events, source)
    if view_index:
        transfer_request_chain(events, source, view_index, target)
    else:
        append_event(events, counters, target, events[fetch_index])
        remove_event(events, counters, source, fetch_index)
        source.displayed_page, source.is_dirty = NONE, True
    return slot
