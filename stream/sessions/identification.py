"""Session identification (thesis 5.1.2): assigns the requests of one visit to its sessions.

Each method writes to `ids[i]` the *history* (candidate session) of `requests[i]`, numbered from 0
in order of start. `histories` is scratch space with a `_HISTORY_DTYPE` row for each.
"""

import numpy as np

from schemas.arrays import Int32Array, Int64Array, RowArray
from stream.jit.decorators import jit_inline, jit_no_alloc
from stream.jit.records import KernelRow
from stream.parsing.enrichment.request_kinds import NOT_MODIFIED
from stream.sessions.dtypes import EXTERNAL, NONE, UNKNOWN_PAGE, is_shared_address

MAX_CANDIDATES = 50
"""How many of a client's newest sessions a request may join."""
AUTO, BY_ID, BY_REFERRER, BY_TIMEOUT = range(4)
METHODS = {"auto": AUTO, "id": BY_ID, "referrer": BY_REFERRER, "timeout": BY_TIMEOUT}
_NO_HISTORY = -1

_HISTORY_DTYPE = np.dtype(
    [
        ("first", "i4"),  # the index of its first request
        ("last", "i4"),
        ("is_cold_cache", "?"),
        ("scratch", "i4"),  # temporary, for the current search
        ("session", "i4"),  # the session to which a thread belongs
    ],
    align=True,
)
_VIEWER_DTYPE = np.dtype([("chain", "i4"), ("previous", "i4")])


def identify_sessions(
    visits: RowArray, requests: RowArray, method: str, timeout_s: int
) -> tuple[Int64Array, Int64Array]:
    """Return the session id of each request, and the number of sessions of each visit.

    `requests` holds the request events of all `visits`, visit by visit.
    """
    ids, session_counts = np.zeros(len(requests), np.int64), np.empty(len(visits), np.int64)
    histories = np.empty(2 * len(ids), _HISTORY_DTYPE)
    viewers = np.empty(2 * len(ids) + 1, _VIEWER_DTYPE)
    last_viewers = np.zeros(max(requests["page"].max(), requests["referrer"].max()) + 1, np.int32)
    scratch = histories, viewers, last_viewers
    _assign_session_ids(visits, requests, METHODS[method], timeout_s, *scratch, ids, session_counts)
    return ids, session_counts


@jit_no_alloc
def _assign_session_ids(
    visits: RowArray,
    all_requests: RowArray,
    method: int,
    timeout_s: int,
    histories: RowArray,
    viewers: RowArray,
    last_viewers: Int32Array,
    all_ids: Int64Array,
    session_counts: Int64Array,
) -> None:
    """Fill `all_ids` and `session_counts` for `identify_sessions`.

    `histories`, `viewers` and `last_viewers` are scratch arrays.
    """
    end = session_count = 0
    for row in range(len(visits)):
        visit: KernelRow = visits[row]
        start, end, count = end, end + visit.request_count, 1
        requests, ids = all_requests[start:end], all_ids[start:end]
        if is_shared_address(visit) and method <= BY_ID:
            count = _split_into_unambiguous_chains(
                requests, timeout_s, histories, viewers, last_viewers, ids
            )
        elif method == BY_REFERRER or (
            method == AUTO and not visit.has_id and _count_external_referrers(requests)
        ):
            count = _split_by_referrer(requests, timeout_s, method == AUTO, histories, ids)
            if method == AUTO and count > 1:
                count = _merge_threads(requests, timeout_s, histories, count, ids)
        for index in range(len(ids)):
            ids[index] += session_count
        session_counts[row], session_count = count, session_count + count


@jit_inline
def _count_external_referrers(requests: RowArray) -> int:
    """Return how many of `requests`, apart from the first, have an external referrer."""
    count = 0
    for index in range(1, len(requests)):
        count += requests[index]["referrer"] == EXTERNAL
    return count


@jit_inline
def _split_by_referrer(
    requests: RowArray, timeout_s: int, is_auto: bool, histories: RowArray, ids: Int64Array
) -> int:
    """Assign `ids` by the heuristic of Table 5.1, and return the number of histories.

    A referrer that no open history contains starts a new one. If `is_auto`, only an external
    referrer starts a history (a *thread*), and every other request joins one.
    """
    count = 0
    for index in range(len(requests)):
        request: KernelRow = requests[index]
        min_time, history_id = request.event_time - timeout_s, _NO_HISTORY
        if request.referrer > NONE:
            history_id = _find_closest_history(requests, index, min_time, histories[:count], ids)
        elif is_auto and request.referrer == EXTERNAL and request.status == NOT_MODIFIED:
            history_id = _find_history_with_page(requests, index, min_time, histories[:count], ids)
        joins_latest = request.referrer == UNKNOWN_PAGE or (
            is_auto and request.referrer != EXTERNAL
        )
        if history_id == _NO_HISTORY and joins_latest:
            history_id = _find_latest_history(requests, min_time, histories[:count], _NO_HISTORY)
        if history_id == _NO_HISTORY:
            history_id, count = count, count + 1
            histories[history_id]["first"] = index
            histories[history_id]["is_cold_cache"] = False
        history: KernelRow = histories[history_id]
        ids[index] = history_id
        history.last = index
        history.is_cold_cache = history.is_cold_cache | request.is_cold_cache
    return count


@jit_inline
def _is_open(requests: RowArray, min_time: int, histories: RowArray, history_id: int) -> bool:
    """Return whether a history is among the newest candidates, and active since `min_time`."""
    is_recent = history_id >= len(histories) - MAX_CANDIDATES
    return bool(is_recent and requests[histories[history_id]["last"]]["event_time"] >= min_time)


@jit_inline
def _find_latest_history(
    requests: RowArray, min_time: int, histories: RowArray, excluded: int
) -> int:
    """Return the most recently active open history whose scratch value is not `excluded`."""
    best = _NO_HISTORY
    for history_id in range(max(len(histories) - MAX_CANDIDATES, 0), len(histories)):
        history: KernelRow = histories[history_id]
        is_allowed = excluded == _NO_HISTORY or history.scratch != excluded
        is_later = best == _NO_HISTORY or history.last > histories[best]["last"]
        if is_allowed and is_later and _is_open(requests, min_time, histories, history_id):
            best = history_id
    return best


@jit_inline
def _find_closest_history(
    requests: RowArray, index: int, min_time: int, histories: RowArray, ids: Int64Array
) -> int:
    """Return the open history with the fewest requests since the referrer of `requests[index]`.

    Ties go to the latest access of that referrer (Table 5.2).
    """
    for history_id in range(max(len(histories) - MAX_CANDIDATES, 0), len(histories)):
        histories[history_id]["scratch"] = 0
    best, min_distance, best_time = _NO_HISTORY, index, 0
    for earlier in range(index - 1, -1, -1):
        history_id, event_time = ids[earlier], requests[earlier]["event_time"]
        distance = histories[history_id]["scratch"]
        histories[history_id]["scratch"] += 1
        is_closer = distance < min_distance or (
            distance == min_distance and event_time == best_time and history_id < best
        )
        is_match = is_closer and requests[earlier]["page"] == requests[index]["referrer"]
        if is_match and _is_open(requests, min_time, histories, history_id):
            best, min_distance, best_time = history_id, distance, event_time
        if not min_distance and event_time < best_time:
            break
    return best


@jit_inline
def _find_history_with_page(
    requests: RowArray, index: int, min_time: int, histories: RowArray, ids: Int64Array
) -> int:
    """Return the latest open history with the page of `requests[index]`, a 304 response."""
    best = _NO_HISTORY
    for earlier in range(index):
        history_id = ids[earlier]
        is_later = best == _NO_HISTORY or histories[history_id]["last"] > histories[best]["last"]
        is_match = is_later and requests[earlier]["page"] == requests[index]["page"]
        if is_match and _is_open(requests, min_time, histories, history_id):
            best = history_id
    return best


@jit_inline
def _merge_threads(
    requests: RowArray, timeout_s: int, histories: RowArray, thread_count: int, ids: Int64Array
) -> int:
    """Merge threads into sessions, rewrite `ids`, and return the number of sessions.

    A thread continues an earlier session unless both had a cold cache or they overlap in time,
    which shows two people. Such a session is excluded by setting its scratch value to the thread's
    id.
    """
    sessions, count = histories[thread_count:], 0
    for thread_id in range(thread_count):
        thread: KernelRow = histories[thread_id]
        start, end = requests[thread.first]["event_time"], requests[thread.last]["event_time"]
        for other in range(max(count - MAX_CANDIDATES, 0), count):
            is_second_cache = (
                requests[thread.first]["is_cold_cache"] and sessions[other]["is_cold_cache"]
            )
            sessions[other]["scratch"] = thread_id if is_second_cache else _NO_HISTORY
        for index in range(thread.first, thread.last):
            if ids[index] < thread_id and start < requests[index]["event_time"] < end:
                sessions[histories[ids[index]]["session"]]["scratch"] = thread_id
        thread.session = _find_latest_history(
            requests, start - timeout_s, sessions[:count], thread_id
        )
        if thread.session == _NO_HISTORY:
            sessions[count], thread.session, count = thread, count, count + 1
        session: KernelRow = sessions[thread.session]
        session.last = max(session.last, thread.last)
        session.is_cold_cache = session.is_cold_cache | thread.is_cold_cache
    for index in range(len(ids)):
        ids[index] = histories[ids[index]]["session"]
    return count


@jit_inline
def _split_into_unambiguous_chains(
    requests: RowArray,
    timeout_s: int,
    chains: RowArray,
    viewers: RowArray,
    last_viewers: Int32Array,
    ids: Int64Array,
) -> int:
    """Assign `ids` for an address that many people share, and return the number of chains.

    A request continues a chain only if no other open chain has seen its referrer, so paths are
    truncated rather than mixed. `viewers` holds a linked list for each page of the chains that saw
    it. `last_viewers` holds the heads of those lists, and is all 0 before and after.
    """
    count = viewer_count = 0
    for index in range(len(requests)):
        request: KernelRow = requests[index]
        viewer, match_count, chain = last_viewers[max(request.referrer, NONE)], 0, count
        for _ in range(MAX_CANDIDATES):
            if not viewer or match_count > 1:
                break
            candidate = viewers[viewer]["chain"]
            if request.event_time - requests[chains[candidate]["last"]]["event_time"] <= timeout_s:
                match_count, chain = match_count + 1, candidate
            viewer = viewers[viewer]["previous"]
        if match_count != 1:
            chain, count = count, count + 1
        ids[index], chains[chain]["last"] = chain, index
        for page in (request.page, request.referrer):
            if page > NONE and not _contains_chain(viewers, last_viewers[page], chain):
                viewer_count += 1
                viewers[viewer_count]["chain"] = chain
                viewers[viewer_count]["previous"] = last_viewers[page]
                last_viewers[page] = viewer_count
    for index in range(len(requests)):
        last_viewers[requests[index]["page"]] = 0
        last_viewers[max(requests[index]["referrer"], NONE)] = 0
    return count


@jit_inline
def _contains_chain(viewers: RowArray, viewer: int, chain: int) -> bool:
    """Return whether `chain` is in the first `MAX_CANDIDATES` entries of the list at `viewer`."""
    for _ in range(MAX_CANDIDATES):
        if not viewer or viewers[viewer]["chain"] == chain:
            return viewer != 0
        viewer = viewers[viewer]["previous"]
    return False
