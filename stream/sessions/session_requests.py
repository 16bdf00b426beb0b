"""Assigns the actions and failed requests of closed visits to their sessions."""

import numpy as np

from schemas.arrays import Int64Array, RowArray
from schemas.requests import SESSION_REQUEST_DTYPE
from stream.sessions.dtypes import ACTION_OR_ERROR_EVENT, NONE

MAX_LOOKBACK_REQUESTS = 8


def collect_session_requests(
    visits: RowArray, events: RowArray, request_indices: Int64Array, session_ids: Int64Array
) -> RowArray:
    """Return a `SESSION_REQUEST_DTYPE` row for each action and error in `events`.

    `request_indices` are the page requests in `events`, and `session_ids` their sessions. A row
    belongs to the session that recently requested its referrer, or else to that of the preceding
    page request of its visit, or else to its visit's first.
    """
    indices = np.flatnonzero(events["event_type"] == ACTION_OR_ERROR_EVENT)
    rows = np.empty(len(indices), SESSION_REQUEST_DTYPE)
    if not len(indices):
        return rows
    selected, pages = events.take(indices), events["page"][request_indices]
    owners = visits["event_count"].cumsum().searchsorted(indices, "right")
    first = (visits["request_count"].cumsum() - visits["request_count"])[owners]
    senders = latest = np.maximum(request_indices.searchsorted(indices) - 1, first)
    for distance in reversed(range(MAX_LOOKBACK_REQUESTS)):
        candidates = np.maximum(latest - distance, first)
        senders = np.where(pages[candidates] == selected["referrer"], candidates, senders)
    for name in ("event_time", "status", "method"):
        rows[name] = selected[name]
    rows["session_index"], rows["kind"] = session_ids[senders], selected["request_kind"]
    rows["path"] = rows["route"] = selected["page"]
    rows["linked_from"] = np.maximum(selected["referrer"], NONE)
    return rows.take(np.lexsort((rows["event_time"], rows["session_index"])))
