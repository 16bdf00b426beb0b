"""Kernels that open, look up, copy and free visits, and maintain their event lists.

The caller must first reserve capacity in the arrays.
"""

from schemas.arrays import Int64Array, RowArray
from schemas.times import MAX_WATERMARK, MIN_WATERMARK
from stream.jit.decorators import jit_inline, jit_no_alloc
from stream.jit.hash_table import delete_key, insert_key
from stream.jit.records import KernelRow
from stream.sessions.dtypes import ALIAS_EVENT, NONE, VisitArrays
from stream.sessions.page_index import remove_from_page_index, update_page_index

FREE_SLOT_EXPIRY = MAX_WATERMARK + 1
"""The expiry time of a free slot, later than any watermark."""


@jit_inline
def open_visit(state: VisitArrays, key: int, deadline: int) -> int:
    """Allocate an empty visit with `key` that expires at `deadline`, and return its slot."""
    counters: KernelRow = state.counters[0]
    slot = counters.free_slot
    if slot:
        counters.free_slot = state.visits[slot]["last_event"]
    else:
        slot = counters.max_slot = counters.max_slot + 1
    state.visits[slot] = state.visits[NONE]
    visit: KernelRow = state.visits[slot]
    visit.key, visit.deadline, state.expiry_times[slot] = key, deadline, deadline
    counters.visit_count += 1
    counters.next_expiry_time = min(counters.next_expiry_time, deadline)
    insert_key(state.buckets, key, slot)
    return int(slot)


@jit_inline
def append_event(
    events: RowArray, counters: KernelRow, visit: KernelRow, template: KernelRow
) -> KernelRow:
    """Append a copy of `template` to `visit` as its newest event, and return the copy."""
    index = counters.free_event
    if index:
        counters.free_event = events[index]["previous"]
    else:
        index = counters.max_event_index = counters.max_event_index + 1
    events[index] = template
    events[index]["previous"], visit.last_event = visit.last_event, index
    counters.event_count, visit.event_count = counters.event_count + 1, visit.event_count + 1
    return events[index]


@jit_inline
def remove_event(events: RowArray, counters: KernelRow, visit: KernelRow, index: int) -> None:
    """Unlink `events[index]` from `visit` and put it on the free list."""
    if visit.last_event == index:
        visit.last_event = events[index]["previous"]
    else:
        newer = visit.last_event
        while events[newer]["previous"] != index:
            newer = events[newer]["previous"]
        events[newer]["previous"] = events[index]["previous"]
    events[index]["previous"], counters.free_event = counters.free_event, index
    counters.event_count, visit.event_count = counters.event_count - 1, visit.event_count - 1


@jit_inline
def find_latest_event(events: RowArray, index: int, event_type: int) -> int:
    """Return the index of the first `event_type` event in the list at `index`, or `NONE`."""
    while index and events[index]["event_type"] != event_type:
        index = events[index]["previous"]
    return index


@jit_inline
def expire_visit(state: VisitArrays, slot: int) -> None:
    """Make the visit in `slot` expire now, and remove its key and aliases from the hash table."""
    if state.expiry_times[slot] == MIN_WATERMARK:
        return
    counters: KernelRow = state.counters[0]
    state.expiry_times[slot] = counters.next_expiry_time = MIN_WATERMARK
    delete_key(state.buckets, state.visits[slot]["key"])
    remove_from_page_index(state, slot)
    index = state.visits[slot]["last_event"]
    while index and counters.alias_count:
        if state.events[index]["event_type"] == ALIAS_EVENT:
            delete_key(state.buckets, ~state.events[index]["sequence_number"])
            counters.alias_count -= 1
        index = state.events[index]["previous"]


@jit_no_alloc
def copy_out_events(
    state: VisitArrays, slots: Int64Array, events: RowArray, should_free: bool
) -> None:
    """Copy the events of the visits in `slots` to `events`, visit by visit and oldest first.

    If `should_free` is true, also free the visits and their events.
    """
    counters: KernelRow = state.counters[0]
    end = 0
    for slot in slots:
        visit: KernelRow = state.visits[slot]
        if should_free:
            expire_visit(state, slot)
        end, index = end + visit.event_count, visit.last_event
        for row in range(end - 1, end - 1 - visit.event_count, -1):
            events[row] = state.events[index]
            if should_free:
                state.events[index]["previous"], counters.free_event = counters.free_event, index
            index = events[row]["previous"]
        if should_free:
            visit.last_event = counters.free_slot
            counters.free_slot = slot
            state.expiry_times[slot] = FREE_SLOT_EXPIRY
            counters.visit_count -= 1
            counters.event_count -= visit.event_count
            visit.is_dirty = False


@jit_no_alloc
def insert_visits(state: VisitArrays, visits: RowArray, events: RowArray) -> None:
    """Open `visits`, whose `events` are in the order that `copy_out_events` produces."""
    counters: KernelRow = state.counters[0]
    row = 0
    for visit_index in range(len(visits)):
        slot = open_visit(state, visits[visit_index]["key"], visits[visit_index]["deadline"])
        state.visits[slot] = visits[visit_index]
        visit: KernelRow = state.visits[slot]
        visit.last_event = visit.event_count = visit.index_key = 0
        update_page_index(state, slot)
        for _ in range(visits[visit_index]["event_count"]):
            event, row = append_event(state.events, counters, visit, events[row]), row + 1
            if event.event_type == ALIAS_EVENT:
                insert_key(state.buckets, ~event.sequence_number, slot)
                counters.alias_count += 1
