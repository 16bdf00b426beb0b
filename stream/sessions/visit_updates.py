"""Kernels that apply hits to open visits, and report those that close."""

from schemas.arrays import Int64Array, RowArray
from stream.jit.decorators import jit_inline, jit_no_alloc
from stream.jit.hash_table import find_value
from stream.jit.records import KernelRow
from stream.sessions.address_changes import follow_address_change
from stream.sessions.clicks import record_click, record_non_page_hit, retract_clicks
from stream.sessions.displays import track_display
from stream.sessions.dtypes import (
    NONE,
    PAGE,
    REQUEST_EVENT,
    VisitArrays,
)
from stream.sessions.evidence import (
    continue_evidence,
    may_be_excluded,
    record_evidence,
    record_soft_entry,
    report_closed_visit,
)
from stream.sessions.fetches import resolve_last_fetch
from stream.sessions.page_index import update_page_index
from stream.sessions.requests import record_request, retract_requests
from stream.sessions.segments import (
    copy_client_dimensions,
)
from stream.sessions.visit_kernels import append_event, expire_visit, open_visit
from stream.sessions.visitor_ids import find_visit_with_id, find_visit_without_id

MAX_VISITS_PER_HIT, MAX_EVENTS_PER_HIT = 2, 4
"""The most visits and events that one hit can add to the state."""
MAX_CLICKS_PER_HIT, MAX_REPORTS_PER_HIT = 3, 2
EXTRA_EVENTS_PER_REFERRER = 3
"""A hit that names a page may also reveal a view of it, and one of the page before."""
EXTRA_EVENTS_PER_ACTION = 2
"""An action whose response is a page adds the events of both."""


@jit_no_alloc
def update_visits(
    state: VisitArrays,
    hit_infos: RowArray,
    hits: RowArray,
    config_array: RowArray,
    clicks: RowArray,
    requests: RowArray,
    reports: RowArray,
) -> None:
    """Apply `hits` (visit events, in time order) and their `hit_infos` to the visits in `state`.

    The output is appended to `clicks`, `requests` and `reports`. A visit that
    ends is only marked as expired, and the caller closes it.
    """
    events, counters, config = state.events, state.counters[0], config_array[0]
    for row in range(len(hit_infos)):
        hit_info: KernelRow = hit_infos[row]
        hit: KernelRow = hits[row]
        slot = _find_or_open_visit(state, hit_info, hit, config)
        visit: KernelRow = state.visits[slot]
        visit.is_dirty, visit.flags = True, visit.flags | hit_info.flags
        visit.line_counts[hit_info.request_type] += 1
        record_evidence(events, counters, visit, hit_info, hit, config, reports)
        if track_display(events, counters, visit, hit_info, hit, config, clicks):
            append_event(events, counters, visit, hit)
            visit.request_count += 1
            deadline = hit.event_time + config["expiry_delay_s"]
            if deadline > visit.deadline:
                visit.deadline = deadline
            else:
                _restore_time_order(events, visit)
            record_click(events, counters, visit, hit, clicks)
        elif hit_info.request_type != PAGE:
            record_non_page_hit(events, counters, visit, hit_info, hit)
            record_soft_entry(counters, visit, hit.event_time, reports)
        state.expiry_times[slot] = visit.deadline
        update_page_index(state, slot)
        if hit.request_kind:
            record_request(events, counters, visit, hit_info, hit, clicks, requests)


@jit_no_alloc
def report_closed_visits(
    state: VisitArrays, slots: Int64Array, clicks: RowArray, requests: RowArray, reports: RowArray
) -> None:
    """Emit the final report on each visit in `slots`, with the retractions that it may call for.

    The audience filter drops the retractions of the visits that it finds to be people's.
    """
    events, counters = state.events, state.counters[0]
    for slot in slots:
        visit: KernelRow = state.visits[slot]
        resolve_last_fetch(events, counters, visit)
        if visit.visit_id:
            report_closed_visit(counters, visit, reports)
            if may_be_excluded(visit):
                retract_clicks(events, counters, visit, visit.deadline, clicks)
                retract_requests(events, counters, visit, visit.deadline, requests)


@jit_inline
def _find_or_open_visit(
    state: VisitArrays, hit_info: KernelRow, hit: KernelRow, config: KernelRow
) -> int:
    """Return the slot of the visit to which `hit` belongs, opening a new visit if necessary."""
    # Aliases link visits, so first expire every visit past its deadline that this hit can reach.
    identity, client = hit_info.identity_hash, hit_info.client_hash
    keys = ~identity, identity, ~client, client
    has_ids, slot = identity or state.counters[0]["alias_count"], NONE
    for key_index in range(0 if has_ids else 3, 4):
        slot = find_value(state.buckets, keys[key_index])
        if state.expiry_times[slot] <= hit.event_time:
            expire_visit(state, slot)
            slot = NONE
    if identity:
        slot = find_visit_with_id(state, hit_info, hit, config)
    elif has_ids:
        slot = find_visit_without_id(state, hit_info, hit.referrer)
    if hit_info.names_page and not (identity or state.visits[slot]["request_count"]):
        slot = follow_address_change(state, slot, hit_info, hit, config)
    previous: KernelRow = state.visits[slot]
    if slot and (hit_info.request_type != PAGE or previous.request_count < config.max_requests):
        return slot
    key = client
    if slot:
        # The visit has reached its request limit, and continues as a new one.
        key, previous.deadline = previous.key, hit.event_time
        expire_visit(state, slot)
    new_slot = open_visit(state, key, hit.event_time + config.expiry_delay_s)
    visit: KernelRow = state.visits[new_slot]
    visit.has_id = previous.has_id
    continue_evidence(visit, previous)
    if slot:
        copy_client_dimensions(visit, previous)
    else:
        copy_client_dimensions(visit, hit)
    return new_slot


@jit_inline
def _restore_time_order(events: RowArray, visit: KernelRow) -> None:
    """Move the newest event of `visit`, a late request, behind the requests with later times."""
    late: KernelRow = events[visit.last_event]
    index, successor = late.previous, NONE
    while index:
        event: KernelRow = events[index]
        if event.event_type == REQUEST_EVENT:
            if event.event_time < late.event_time or (
                event.event_time == late.event_time
                and event.sequence_number <= late.sequence_number
            ):
                break
            successor = index
        index = event.previous
    if successor:
        late_index, visit.last_event = visit.last_event, late.previous
        late.previous, events[successor]["previous"] = events[successor]["previous"], late_index
