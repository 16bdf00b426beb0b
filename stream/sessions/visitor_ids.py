"""Kernels that find the visit of a hit on a site with visitor ids.

A visit's key is its visitor id, or else its client hash. A client's first request precedes its id,
so that request is moved to the id's visit when the id appears.
"""

from schemas.arrays import RowArray
from stream.jit.decorators import jit_inline
from stream.jit.hash_table import delete_key, find_value, insert_key
from stream.jit.records import KernelRow
from stream.sessions.dtypes import (
    ALIAS_EVENT,
    CACHED_VIEW_EVENT,
    CLICK_EVENT,
    EXTERNAL,
    NONE,
    PAGE,
    REQUEST_EVENT,
    REQUEST_TYPE_COUNT,
    UNKNOWN_PAGE,
    VisitArrays,
)
from stream.sessions.evidence import swap_evidence
from stream.sessions.segments import (
    ENTRY,
    copy_client_dimensions,
    set_arrival,
)
from stream.sessions.visit_kernels import (
    append_event,
    find_latest_event,
    open_visit,
    remove_event,
)

MAX_ALIASES = 100


@jit_inline
def find_visit_without_id(state: VisitArrays, hit_info: KernelRow, referrer: int) -> int:
    """Return the slot of the client's latest id, or of the client if the hit is a new arrival."""
    client_slot = find_value(state.buckets, hit_info.client_hash)
    id_slot = find_value(state.buckets, ~hit_info.client_hash)
    if id_slot and not client_slot and not state.visits[id_slot]["has_id"] and referrer != EXTERNAL:
        return id_slot  # The client is the new address of that visit.
    if not id_slot or _find_last_request(state.events, state.visits[client_slot], referrer):
        return client_slot
    has_referrer = _find_last_request(state.events, state.visits[id_slot], referrer)
    if has_referrer or (hit_info.request_type != PAGE and not client_slot):
        return id_slot
    return client_slot


@jit_inline
def find_visit_with_id(
    state: VisitArrays, hit_info: KernelRow, hit: KernelRow, config: KernelRow
) -> int:
    """Return the slot for a hit with an id, and make its client an alias of that visit."""
    identity = hit_info.identity_hash
    slot = find_value(state.buckets, identity) or find_value(state.buckets, ~identity)
    if not slot:
        slot = _assign_new_id(state, hit_info, hit, config)
    if find_value(state.buckets, ~hit_info.client_hash) != slot:
        set_alias(state, hit_info.client_hash, slot)
    return slot


@jit_inline
def _assign_new_id(
    state: VisitArrays, hit_info: KernelRow, hit: KernelRow, config: KernelRow
) -> int:
    """Return the slot for a new id: the client's current visit after a login, or a new visit."""
    events, referrer = state.events, hit.referrer
    anonymous: KernelRow = state.visits[find_value(state.buckets, hit_info.client_hash)]
    index = _find_last_request(events, anonymous, referrer)
    id_slot = find_value(state.buckets, ~hit_info.client_hash)
    if not index and id_slot and hit_info.request_type == PAGE and config.follow_new_ids:
        # A login gives the browser a new id, and its next referrer is the page that it was on.
        last = find_latest_event(events, state.visits[id_slot]["last_event"], REQUEST_EVENT)
        if last and events[last]["page"] == referrer:
            set_alias(state, hit_info.identity_hash, id_slot)
            return id_slot
    slot = open_visit(state, hit_info.identity_hash, hit.event_time + config.expiry_delay_s)
    visit: KernelRow = state.visits[slot]
    visit.has_id = True
    copy_client_dimensions(visit, hit)
    continues = (
        index or referrer == UNKNOWN_PAGE or (referrer <= NONE and hit_info.request_type != PAGE)
    )
    if continues and anonymous.request_count:
        index = index or find_latest_event(events, anonymous.last_event, REQUEST_EVENT)
        transfer_request_chain(events, anonymous, index, visit)
    return slot


@jit_inline
def set_alias(state: VisitArrays, alias: int, slot: int) -> None:
    """Map `alias` to `slot`. Above `MAX_ALIASES`, that visit's oldest alias is removed."""
    events, counters, visit = state.events, state.counters[0], state.visits[slot]
    previous_slot = find_value(state.buckets, ~alias)
    if previous_slot:
        index = state.visits[previous_slot]["last_event"]
        while (
            events[index]["event_type"] != ALIAS_EVENT or events[index]["sequence_number"] != alias
        ):
            index = events[index]["previous"]
        remove_event(events, counters, state.visits[previous_slot], index)
        state.visits[previous_slot]["is_dirty"] = True
    counters["alias_count"] += not previous_slot
    insert_key(state.buckets, ~alias, slot)
    event = append_event(events, counters, visit, events[NONE])
    event.event_type, event.sequence_number = ALIAS_EVENT, alias
    index = visit["last_event"]
    for _ in range(MAX_ALIASES):
        index = find_latest_event(events, events[index]["previous"], ALIAS_EVENT)
    if index:
        delete_key(state.buckets, ~events[index]["sequence_number"])
        remove_event(events, counters, visit, index)
        counters["alias_count"] -= 1


@jit_inline
def _find_last_request(events: RowArray, visit: KernelRow, page: int) -> int:
    """Return the event index of the last request of `visit` for `page`, or `NONE`."""
    index = visit.last_event if page > NONE else NONE
    while index and (events[index]["event_type"] != REQUEST_EVENT or events[index]["page"] != page):
        index = events[index]["previous"]
    return int(index)


@jit_inline
def transfer_request_chain(
    events: RowArray, source: KernelRow, index: int, target: KernelRow
) -> None:
    """Move the request at `index`, and those that led to it, from visit `source` to `target`."""
    source.displayed_page, target.displayed_page = NONE, events[index]["page"]
    while True:
        request: KernelRow = events[index]
        _transfer_request(events, source, index, target)
        set_arrival(target, request)
        index = _find_last_request(events, source, request.referrer)
        if not index or events[index]["event_time"] > request.event_time:
            break
    source.is_dirty = True
    if source.request_count:
        source.line_counts[PAGE] -= target.request_count
        target.line_counts[PAGE] = target.request_count
    else:
        source.segment[ENTRY] = NONE
        swap_evidence(target, source)
        for request_type in range(REQUEST_TYPE_COUNT):
            target.line_counts[request_type] = source.line_counts[request_type]
            source.line_counts[request_type] = 0


@jit_inline
def _transfer_request(
    events: RowArray, source: KernelRow, request_index: int, target: KernelRow
) -> None:
    """Move a request, its beacon views and its click from `source` to the start of `target`."""
    oldest = target.last_event
    while events[oldest]["previous"]:
        oldest = events[oldest]["previous"]
    request: KernelRow = events[request_index]
    following, index = NONE, source.last_event
    while index != request_index:
        following = index if events[index]["event_type"] == REQUEST_EVENT else following
        index = events[index]["previous"]
    newer, index, is_in_view = NONE, source.last_event, not following
    while index:
        event: KernelRow = events[index]
        previous = event.previous
        is_its_click = (
            event.event_type == CLICK_EVENT
            and event.event_time == request.event_time
            and event.page == request.page
        )
        if (
            index == request_index
            or is_its_click
            or (is_in_view and event.event_type == CACHED_VIEW_EVENT)
        ):
            if newer:
                events[newer]["previous"] = previous
            else:
                source.last_event = previous
            if oldest:
                events[oldest]["previous"] = index
            else:
                target.last_event = index
            event.previous, oldest = NONE, index
            source.event_count, target.event_count = source.event_count - 1, target.event_count + 1
            source.click_count -= is_its_click
            target.click_count += is_its_click
        else:
            newer = index
        is_in_view = index == following if event.event_type == REQUEST_EVENT else is_in_view
        index = previous
    source.request_count, target.request_count = source.request_count - 1, target.request_count + 1
