"""Path completion (thesis 5.1.4): infers the views that the browser served from its cache.

A request whose referrer is not displayed shows that the visitor went back. The intermediate views
are taken from the back stack, or else from the session's history. Times never decrease.
"""

from typing import NamedTuple

import numpy as np

from schemas.arrays import Int64Array, RowArray
from stream.jit.decorators import jit_inline, jit_no_alloc
from stream.jit.records import KernelRow, clear_row, copy_common_columns
from stream.parsing.enrichment.request_kinds import NOT_MODIFIED
from stream.profiling.navigation import QUICK_CLICK_S
from stream.sessions.dtypes import (
    CACHED_VIEW_EVENT,
    EXTERNAL,
    NONE,
    REQUEST_EVENT,
    UNKNOWN_PAGE,
)

INFERRED_VIEW_S = 2
NOT_FOUND = -1

DISPLAY_DTYPE = np.dtype(
    [
        (name, "i4")
        for name in ("page", "files", "referrers_start", "referrers_end", "request_count")
    ]
)
"""What an event displays, and how many requests load it: 0 while its frames are unresolved."""
CURSOR_DTYPE = np.dtype(
    [
        ("session", "i8"),  # the current session
        ("request", "i8"),  # the position of its first request among all requests
        ("view_count", "i8"),  # the views written so far
        ("first_view_index", "i8"),  # the current session's first view
        ("index", "i8"),  # the position of the current request in its session
        ("depth", "i8"),  # the size of the back stack
        ("history_length", "i8"),
        ("max_backtrack_depth", "i8"),
        ("link", "i8"),  # the page whose link led to the current request, or `NONE`
        ("is_refetch", "i8"),  # it is a reload or the back button, and pushes nothing
        ("is_waiting", "i8"),  # its frames are unresolved
    ]
)
"""The position of `build_page_views`, from which it resumes after frames have been resolved."""


class NavigationState(NamedTuple):
    """The simulated browser of the current session."""

    events: RowArray
    displays: RowArray
    """A row of `DISPLAY_DTYPE` for each of `events`."""
    referrers: Int64Array
    """The files that can be referrers. Each framed display has a range of them."""
    stack: Int64Array
    """The back stack, as indices into `events`."""
    history: Int64Array
    """Everything that was pushed onto the stack, in order."""
    views: RowArray


@jit_no_alloc
def build_page_views(
    navigation: NavigationState,
    requests: Int64Array,
    sizes: Int64Array,
    is_sole_session: Int64Array,
    config_array: RowArray,
    popular_links: Int64Array,
    cursor_array: RowArray,
    view_counts: Int64Array,
) -> int:
    """Write views to `navigation.views`, and their number by session to `view_counts`.

    This is Table 5.3. `requests` holds event indices, session by session, and `sizes` their number
    for each session. Beacon views are used only if `is_sole_session`: the visit has no other.

    Return `NOT_FOUND` when done. At a request whose frames are unresolved, return its index in its
    session: the caller resolves it and calls again with the same `cursor_array`.
    """
    cursor: KernelRow = cursor_array[0]
    while cursor.session < len(sizes):
        session_requests = requests[cursor.request : cursor.request + sizes[cursor.session]]
        if not cursor.is_waiting:
            cursor.first_view_index = cursor.view_count
            cursor.index = 0
            cursor.depth = 0
            cursor.history_length = 0
            cursor.max_backtrack_depth = config_array[0]["max_backtrack_depth"]
        _build_session_views(
            navigation,
            session_requests,
            is_sole_session[cursor.session],
            config_array[0],
            popular_links,
            cursor,
        )
        if cursor.is_waiting:
            return int(cursor.index)
        view_counts[cursor.session] = cursor.view_count - cursor.first_view_index
        cursor.session, cursor.request = cursor.session + 1, cursor.request + len(session_requests)
    return NOT_FOUND


@jit_inline
def _build_session_views(
    navigation: NavigationState,
    requests: Int64Array,
    is_sole_session: int,
    config: KernelRow,
    popular_links: Int64Array,
    cursor: KernelRow,
) -> None:
    """Add the views of one session's `requests` from `cursor`, until frames are unresolved."""
    events = navigation.events
    while cursor.index < len(requests):
        event_index = requests[cursor.index]
        request: KernelRow = events[event_index]
        if not cursor.is_waiting:
            cursor.link, cursor.is_refetch = max(request.referrer, NONE), False
        if cursor.depth and not cursor.is_waiting:
            current = navigation.stack[cursor.depth - 1]
            if cursor.link != request.page and _displays_file(navigation, current, cursor.link):
                cursor.link = navigation.displays[current]["page"]
            elif _is_refetch(
                events, navigation.stack, requests, cursor.index, config, popular_links, cursor
            ):
                cursor.link, cursor.is_refetch = NONE, True
            elif cursor.link and not _is_other_tab(events[current], request, config):
                cursor.link = _complete_path(navigation, cursor.link, request.event_time, cursor)
        cursor.is_waiting = not navigation.displays[event_index]["request_count"]
        if cursor.is_waiting:
            return
        cursor.index += navigation.displays[event_index]["request_count"]
        if not cursor.is_refetch:
            _push_event(navigation.stack, navigation.history, event_index, cursor)
        display = navigation.displays[navigation.stack[cursor.depth - 1]]
        view = _append_view(navigation.views, display, request.event_time, cursor)
        copy_common_columns(view, request)
        view.page, view.is_inferred = display["page"], False
        view.linked_from = NONE if cursor.link == request.page else cursor.link
        event_index = requests[cursor.index - 1]
        view.load_time_s = events[event_index]["event_time"] - request.event_time
        for later in range(event_index + 1, len(events) * is_sole_session):
            if events[later]["event_type"] == REQUEST_EVENT:
                break
            if events[later]["event_type"] == CACHED_VIEW_EVENT:
                _append_beacon_view(navigation, later, cursor)


@jit_inline
def _push_event(
    stack: Int64Array, history: Int64Array, event_index: int, cursor: KernelRow
) -> None:
    stack[cursor.depth] = history[cursor.history_length] = event_index
    cursor.depth, cursor.history_length = cursor.depth + 1, cursor.history_length + 1


@jit_inline
def _append_view(
    views: RowArray, display: KernelRow, event_time: int, cursor: KernelRow
) -> KernelRow:
    """Append an inferred view of `display` to `views`, and return it for the caller to amend."""
    clear_row(views[cursor.view_count])
    view: KernelRow = views[cursor.view_count]
    cursor.view_count += 1
    view.page = display.page
    view.files = display.files
    view.event_time = event_time
    view.is_inferred = True
    return view


@jit_inline
def _append_beacon_view(navigation: NavigationState, event_index: int, cursor: KernelRow) -> None:
    """Append the cached view that the beacon at `event_index` shows, and update the back stack."""
    stack = navigation.stack
    beacon: KernelRow = navigation.events[event_index]
    depth = _find_last_display(navigation, stack, beacon.page, cursor.depth)
    if depth == cursor.depth - 1:
        return
    if depth == NOT_FOUND:
        beacon.referrer = navigation.displays[stack[cursor.depth - 1]]["page"]
        _push_event(stack, navigation.history, event_index, cursor)
    elif depth == cursor.depth - 2:
        # This browser sends a beacon at each step back, so a backtrack without any is a jump.
        cursor.depth, cursor.max_backtrack_depth = cursor.depth - 1, 1
    else:
        stack[cursor.depth], cursor.depth = stack[depth], cursor.depth + 1
    event_time = max(beacon.event_time, navigation.views[cursor.view_count - 1]["event_time"])
    _append_view(navigation.views, navigation.displays[stack[cursor.depth - 1]], event_time, cursor)


@jit_inline
def _is_refetch(
    events: RowArray,
    stack: Int64Array,
    requests: Int64Array,
    index: int,
    config: KernelRow,
    popular_links: Int64Array,
    cursor: KernelRow,
) -> bool:
    """Return whether `requests[index]` is a reload, or the back button on an uncacheable page.

    Both repeat the request that first loaded the page, including its referrer. So does going back
    and clicking the same link, which is assumed where the navigation model says so. For the back
    button, this also pops the stack.
    """
    request: KernelRow = events[requests[index]]
    current: KernelRow = events[stack[cursor.depth - 1]]
    page, referrer = request.page, request.referrer
    if page == current.page and referrer in (page + 0, EXTERNAL):
        return bool(referrer == page or current.referrer == EXTERNAL)
    if referrer > NONE and events[requests[index - 1]]["is_followed_by_post"]:
        return False
    if page == current.page:
        follows_form = index > 1 and events[requests[index - 2]]["is_followed_by_post"]
        is_repeat = referrer == current.referrer
        return bool(
            is_repeat and (follows_form or not _is_repeated_click(request, config, popular_links))
        )
    if cursor.depth < 2:
        return False
    earlier: KernelRow = events[stack[cursor.depth - 2]]
    # The back button uses a cached page without revalidating it.
    is_click = referrer > NONE and (
        config.earlier_repeat_is_click or request.status == NOT_MODIFIED
    )
    if page != earlier.page or referrer != earlier.referrer or referrer == UNKNOWN_PAGE or is_click:
        return False
    cursor.depth -= 1
    return True


@jit_inline
def _is_repeated_click(request: KernelRow, config: KernelRow, popular_links: Int64Array) -> bool:
    """Return whether a repeated `request` is a second click on its link rather than a reload.

    `popular_links` has a (page, target) row for each popular link, and (page, 0) for each such
    page.
    """
    is_revalidated = request.status == NOT_MODIFIED
    is_usual = config.revalidation_is_click if is_revalidated else config.repeat_is_click
    if not is_usual or request.referrer <= NONE:
        return False
    has_popular_links = False
    for row in range(len(popular_links)):
        if popular_links[row, 0] == request.referrer:
            if popular_links[row, 1] == request.page:
                return True
            has_popular_links = True
    return not has_popular_links


@jit_inline
def _is_other_tab(previous: KernelRow, request: KernelRow, config: KernelRow) -> bool:
    """Return whether `request` is made in another tab than `previous`, with no step back.

    That tab saved its form or refreshed itself, or both follow links of one page at once.
    """
    is_quick = config.has_dwell_time and request.event_time - previous.event_time <= QUICK_CLICK_S
    return bool(
        request.referrer == request.page or (is_quick and request.referrer == previous.referrer)
    )


@jit_inline
def _complete_path(
    navigation: NavigationState, referrer: int, end_time: int, cursor: KernelRow
) -> int:
    """Append the cached views that lead to `referrer`, and return the last one's page (Table 5.5).

    A path longer than the maximum backtrack depth is a jump, to another tab or through the history
    list, and only its last view is added.
    """
    stack, history, top = navigation.stack, navigation.history, cursor.depth
    target, history_end, forward = referrer, cursor.history_length, 0
    # The forward path is found in reverse, and is buffered after the end of the history.
    while target > NONE and forward <= cursor.max_backtrack_depth:
        depth = _find_last_display(navigation, stack, target, top)
        if depth != NOT_FOUND:
            cursor.depth = depth + 1
            break
        history_end = _find_last_display(navigation, history, target, history_end)
        if history_end == NOT_FOUND:
            break
        history[cursor.history_length + forward], forward = history[history_end], forward + 1
        target = navigation.events[history[history_end]]["referrer"]
    back, earliest = top - cursor.depth, navigation.views[cursor.view_count - 1]["event_time"]
    steps = back + forward
    for step in range(steps):
        if step < back:
            event_index = stack[top - 2 - step]
        else:
            event_index = stack[cursor.depth] = history[cursor.history_length + steps - 1 - step]
            cursor.depth += 1
        if steps <= cursor.max_backtrack_depth or step == steps - 1:
            event_time = max(end_time - (steps - step) * INFERRED_VIEW_S, earliest)
            display = navigation.displays[event_index]
            referrer = _append_view(navigation.views, display, event_time, cursor).page
    return referrer


@jit_inline
def _displays_file(navigation: NavigationState, event_index: int, file: int) -> bool:
    """Return whether `file` is the page, a frame or a frameset of the display at `event_index`."""
    display: KernelRow = navigation.displays[event_index]
    is_displayed = display.page == file
    for row in range(display.referrers_start, display.referrers_end):
        is_displayed |= navigation.referrers[row] == file
    return bool(is_displayed)


@jit_inline
def _find_last_display(
    navigation: NavigationState, event_indices: Int64Array, file: int, end: int
) -> int:
    """Return the last position in `event_indices[:end]` that displays `file`, or `NOT_FOUND`."""
    for index in range(end - 1, -1, -1):
        if _displays_file(navigation, event_indices[index], file):
            return index
    return NOT_FOUND
