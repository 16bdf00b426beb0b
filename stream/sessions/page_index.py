"""Kernels that index the open visits by their user agent and the page that they display.

The visits with one key form a doubly linked list, whose head is in the hash table of visits. The
index is not stored: it is rebuilt from each visit's `displayed_page`.
"""

import numpy as np

from stream.jit.decorators import jit_inline
from stream.jit.hash_table import delete_key, find_value, insert_key
from stream.jit.records import KernelRow
from stream.sessions.dtypes import NONE, VisitArrays

_PAGE_CODE_BITS = 31


@jit_inline
def get_index_key(user_agent_hash: int, page: int) -> int:
    """Return the key for visits with `user_agent_hash` that display `page`, or `NONE`."""
    key = int(np.int64(user_agent_hash) << _PAGE_CODE_BITS) + page
    return key if user_agent_hash and page else NONE


@jit_inline
def update_page_index(state: VisitArrays, slot: int) -> None:
    """Move the visit in `slot` to the list of its displayed page, if it is not there."""
    visit: KernelRow = state.visits[slot]
    key = get_index_key(visit.user_agent_hash, visit.displayed_page)
    if key == visit.index_key:
        return
    remove_from_page_index(state, slot)
    if key:
        head = find_value(state.buckets, key)
        visit.index_key, visit.index_previous, visit.index_next = key, NONE, head
        if head:
            state.visits[head]["index_previous"] = slot
        else:
            state.counters[0]["index_key_count"] += 1
        insert_key(state.buckets, key, slot)


@jit_inline
def remove_from_page_index(state: VisitArrays, slot: int) -> None:
    visit: KernelRow = state.visits[slot]
    if not visit.index_key:
        return
    if visit.index_next:
        state.visits[visit.index_next]["index_previous"] = visit.index_previous
    if visit.index_previous:
        state.visits[visit.index_previous]["index_next"] = visit.index_next
    elif visit.index_next:
        insert_key(state.buckets, visit.index_key, visit.index_next)
    else:
        delete_key(state.buckets, visit.index_key)
        state.counters[0]["index_key_count"] -= 1
    visit.index_key = NONE
