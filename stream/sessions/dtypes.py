"""The row types and constants of the sessionizer's open state.

A *visit* is the activity of one client (address and user agent) or one visitor id, until it times
out. It may turn out to be several people, or a robot. Its *events* form a linked list, newest
first. Strings are stored as codes of a string table.
"""

from typing import Any, NamedTuple

import numpy as np

from schemas.arrays import Int64Array, RowArray
from schemas.hits import HitFlag, LineOutcome
from schemas.segments import DIMENSIONS
from stream.jit.decorators import jitable
from stream.jit.records import KernelRow

REQUEST_TYPE_COUNT = LineOutcome.ERROR + 1
PAGE, ASSET, API = int(LineOutcome.PAGE), int(LineOutcome.ASSET), int(LineOutcome.API)
REDIRECT, ERROR = int(LineOutcome.REDIRECT), int(LineOutcome.ERROR)

PROXIED = int(HitFlag.PROXIED)
COLD_CACHE = 128
"""A flag in addition to `HitFlag`: the request downloads the profile's `cached_asset`."""
BEACON = 1 << 15
"""A flag in addition to `HitFlag`: the request shows that its referrer was just displayed."""

VISITOR_MASK = 2**63 - 1
"""The bits of a visit's key that identify the visitor in results."""

NONE = 0
"""No visit, no event, or the empty string. Row 0 of each array stays zeroed."""
UNKNOWN_PAGE = NONE
"""The referrer code of a request from within the site whose referring page is not logged."""
EXTERNAL = -1
"""The referrer code of a request from another site, or with no referrer. Page codes are > 0."""

REQUEST_EVENT, CLICK_EVENT, CACHED_VIEW_EVENT, BROKEN_LINK_EVENT, ALIAS_EVENT = range(5)
ACTION_OR_ERROR_EVENT, FETCH_EVENT, BACKGROUND_PAGE_EVENT = range(5, 8)
"""The event types.

A request is a page view, with a document request unless it `is_soft`. A cached view is a return to
an earlier page that some request revealed; it belongs to the preceding request. An alias is a
client hash or an additional visitor id that maps to the visit. A fetch may yet become a request,
and a background page was open before the visit began (see `stream.sessions.displays`).
"""

VISIT_EVENT_DTYPE = np.dtype(
    [
        ("event_time", "i8"),
        ("sequence_number", "i8"),  # or the key of an alias
        ("page", "i4"),
        ("referrer", "i4"),
        ("segment", "i4", len(DIMENSIONS)),  # see `stream.sessions.segments`
        ("status", "u2"),
        ("event_type", "u1"),
        ("is_external_return", "?"),  # from another site, but no search engine or social network
        ("is_cold_cache", "?"),  # the profile's cached asset was downloaded for it
        ("is_followed_by_post", "?"),  # a form was posted, and redirected, before the next request
        ("is_first_view", "?"),
        ("has_external_referrer", "?"),
        ("method", "u1"),
        ("request_kind", "u1"),  # a `RequestKind`, or 0 if it is not in the request stream
        ("call_bits", "u2"),  # a Bloom filter of the paths of the API calls that named it
        ("response_time_ms", "i4"),
        ("network_hash", "u4"),
        # The columns from here to `last_named_time` are those of `stream.sessions.displays`.
        ("page_key", "u4"),  # a checksum of `page` without a trailing slash
        ("is_soft", "?"),
        ("is_named", "?"),  # a later request has it as its referrer
        ("sends_origin", "?"),  # its assets name "/" instead
        ("view_likelihood", "u1"),
        ("last_named_time", "u4"),
        ("previous", "i4"),  # the index of the next older event, or of the next free event
    ],
    align=True,
)
"""Columns are copied by name from hits, and to clicks and logged views."""

VISIT_DTYPE = np.dtype(
    [
        ("key", "i8"),
        ("index_key", "i8"),  # its key in `stream.sessions.page_index`, or `NONE`
        ("deadline", "i8"),  # the event time at which it closes, unless a page is requested first
        ("line_counts", "i4", REQUEST_TYPE_COUNT),
        ("visit_id", "i8"),  # unique, unlike `key`; 0 until its first hit
        ("segment", "i4", len(DIMENSIONS)),
        ("event_count", "i4"),
        ("request_count", "i2"),
        ("click_count", "i2"),
        ("earlier_click_count", "i2"),  # at a shared address, the clicks before the latest arrival
        ("flags", "u2"),  # the union of its hits' flags
        ("has_id", "?"),
        # The columns from here to `page_error_count` are those of `stream.sessions.evidence`.
        ("evidence", "i8"),
        ("first_sequence_number", "i8"),
        ("address_hash", "u4"),
        ("network_hash", "u4"),
        ("user_agent_hash", "u4"),
        ("report_number", "i4"),
        ("fast_page_count", "i2"),
        ("page_change_count", "i2"),
        ("pages_since_asset", "i2"),
        ("asset_count", "u1"),
        ("page_error_count", "u1"),
        ("action_count", "u1"),
        ("error_count", "u1"),
        ("sends_origin", "?"),  # some of its calls name "/" on every page
        ("displayed_page", "i4"),  # or the page of its fetch, until it has a view
        ("index_previous", "i4"),  # the links of its list in `stream.sessions.page_index`
        ("index_next", "i4"),
        ("last_event", "i4"),  # the index of its newest event, or the next free slot
        ("is_dirty", "?"),  # changed since the last checkpoint
        ("is_stored", "?"),  # present in the last checkpoint
    ],
    align=True,
)
STRING_COLUMNS = {
    VISIT_EVENT_DTYPE: ("page", "referrer", "segment"),
    VISIT_DTYPE: ("segment", "displayed_page"),
}
"""The columns that hold codes."""

COUNTERS_DTYPE = np.dtype(
    [
        ("visit_count", "i8"),
        ("max_slot", "i8"),  # the highest slot that was ever allocated
        ("free_slot", "i8"),  # the head of the list of free slots
        ("event_count", "i8"),
        ("max_event_index", "i8"),
        ("free_event", "i8"),
        ("alias_count", "i8"),
        ("index_key_count", "i8"),
        ("unseen_page_count", "i8"),  # page hits found to be prefetches, and not yet reported
        ("next_expiry_time", "i8"),  # a lower bound of `expiry_times`
        ("click_count", "i8"),  # the rows written to the current click buffer
        ("request_count", "i8"),  # the rows written to the current request buffer
        ("report_count", "i8"),
    ]
)


class VisitArrays(NamedTuple):
    """The open visits of a site. A visit's *slot* is its row index in `visits`."""

    visits: RowArray
    expiry_times: Int64Array
    """By slot, the event time at which to close the visit. A separate array is faster to scan."""
    events: RowArray
    """The pool of the events of all visits."""
    buckets: RowArray
    """A hash table of slots, by visit key, page index key, and the complement of each alias."""
    counters: RowArray
    """One row of `COUNTERS_DTYPE`."""


@jitable
def is_shared_address(visits: KernelRow) -> Any:
    """Return whether a visit has a proxy's address and no visitor id, so that it may mix people."""
    return (visits["flags"] & PROXIED != 0) & ~visits["has_id"]
