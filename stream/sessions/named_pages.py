"""Kernels that infer a view from a request that names a page other than the displayed one.

A page that the visit has not viewed was reached by a soft navigation. An earlier page was returned
to, unless the request is late or a poll. The parameters are those of `stream.sessions.displays`.
"""

from schemas.arrays import RowArray
from schemas.display_model import ViewLikelihood
from schemas.hits import HttpMethod
from schemas.requests import MIN_ERROR_STATUS
from stream.jit.decorators import jit_inline
from stream.jit.records import KernelRow
from stream.profiling.displays import LATE_CALL_S
from stream.profiling.polls import MAX_RELATIVE_JITTER
from stream.profiling.serving import HTTP_OK
from stream.profiling.subresources import PAGE_LOAD_S
from stream.sessions.display_classifier import HOME_KEY
from stream.sessions.dtypes import (
    ACTION_OR_ERROR_EVENT,
    BACKGROUND_PAGE_EVENT,
    BEACON,
    CACHED_VIEW_EVENT,
    EXTERNAL,
    NONE,
    PAGE,
    REQUEST_EVENT,
)
from stream.sessions.requests import SCRIPT_KIND
from stream.sessions.view_events import (
    PAGE_FETCH,
    confirm_view,
    find_display,
    get_call_bit,
    is_for_page,
    is_view,
)
from stream.sessions.visit_kernels import append_event, find_latest_event

MAX_CACHED_VIEWS = 20
"""The most cached views that are recorded between two other views."""
MAX_BACKGROUND_EVENTS = 20
MAX_LATE_CALL_S = 15
"""Until this long into a view, only a call that an earlier page repeats shows a return to it."""
THROTTLED_TIMER_S, TIMER_JITTER_S = 60, 2
"""Browsers run the timers of a background tab once a minute."""
PARTIAL_CONTENT = 206
_GET, _POST = int(HttpMethod.GET), int(HttpMethod.POST)
_LIKELY = int(ViewLikelihood.LIKELY)


@jit_inline
def absorb_scheduled_poll(
    events: RowArray, visit: KernelRow, hit_info: KernelRow, hit: KernelRow
) -> bool:
    """Record `hit` and return true if it is a poll that a page has kept sending on schedule.

    Its tab may be in the background. A poll that resumes off schedule was restarted by its page.
    """
    if not hit_info.poll_interval_s:
        return False
    index, _ = _find_page_event(events, visit, hit_info.referrer_key, hit.referrer)
    silence_s = hit.event_time - events[index]["last_named_time"]
    is_due = silence_s <= (1 + MAX_RELATIVE_JITTER) * hit_info.poll_interval_s + TIMER_JITTER_S
    is_throttled = (silence_s + TIMER_JITTER_S) % THROTTLED_TIMER_S <= 2 * TIMER_JITTER_S
    if not index or not (is_due or is_throttled):
        return False
    events[index]["last_named_time"] = hit.event_time
    events[index]["call_bits"] |= get_call_bit(hit_info, hit)
    return True


@jit_inline
def observe_other_page(
    events: RowArray,
    counters: KernelRow,
    visit: KernelRow,
    hit_info: KernelRow,
    hit: KernelRow,
    is_click: bool,
    config: KernelRow,
    clicks: RowArray,
) -> None:
    """Handle `hit`, which names a page that is not displayed. Path completion handles a click."""
    view_index, _ = find_display(events, visit)
    index, is_after_view = _find_page_event(events, visit, hit_info.referrer_key, hit.referrer)
    known: KernelRow = events[index]
    is_cached, is_soft = False, True
    if known.event_type == ACTION_OR_ERROR_EVENT:
        # The response to a form is displayed under the form's target. So is an error page.
        is_new_view, is_soft = is_after_view and known.status < MIN_ERROR_STATUS, False
    elif not view_index:
        view_index, is_new_view = _observe_entry(
            events, counters, visit, index, hit_info, hit, config, clicks
        )
    elif index:
        is_new_view = not is_click and _is_return(events[view_index], known, hit_info, hit, config)
        is_cached = not config.has_soft_navigation or _is_previous_page(events, view_index, known)
        hit.referrer, known.last_named_time = known.page, hit.event_time
    elif config.has_soft_navigation:
        is_new_view = True
    else:
        # A link or a late asset may be from an earlier visit, and "/" may be only the origin.
        is_cached = hit_info.flags & BEACON != 0
        is_loading = hit.event_time - events[view_index]["event_time"] <= PAGE_LOAD_S
        is_doubtful = is_click or hit_info.referrer_key == HOME_KEY
        is_new_view = not is_loading and (is_cached or not is_doubtful)
    if is_new_view:
        previous = events[view_index]
        _append_view(
            events, counters, visit, hit_info, hit, previous, is_cached, is_soft, config, clicks
        )


@jit_inline
def _observe_entry(
    events: RowArray,
    counters: KernelRow,
    visit: KernelRow,
    index: int,
    hit_info: KernelRow,
    hit: KernelRow,
    config: KernelRow,
    clicks: RowArray,
) -> tuple[int, bool]:
    """Handle `hit` in a visit without views. `index` is the event of the page it names, or `NONE`.

    Unless the site's entries are cached, such a hit is usually from a tab that was left open, or
    from a robot. Its page becomes a view only if it loaded a script and the visitor then moves on.
    Return the event index of the page that was left, and whether the named page is a new view.
    """
    if config.has_cached_entries and not (
        hit_info.poll_interval_s or hit.status >= MIN_ERROR_STATUS
    ):
        return NONE, True
    left_index = index
    has_moved = hit_info.request_type == PAGE
    if not (index or has_moved):
        left_index = find_latest_event(events, visit.last_event, BACKGROUND_PAGE_EVENT)
        elapsed_s = hit.event_time - events[left_index]["event_time"]
        has_moved = (
            left_index != NONE and elapsed_s > LATE_CALL_S and config.has_soft_navigation != 0
        )
        has_moved = has_moved and not hit_info.poll_interval_s
    if not has_moved:
        _record_background_page(events, counters, visit, index, hit_info, hit)
        return NONE, False
    left: KernelRow = events[left_index]
    if left.view_likelihood == _LIKELY:
        left.referrer, left.is_soft = EXTERNAL, True
        confirm_view(events, counters, visit, left, left.event_time, hit, config, clicks)
    return left_index, hit_info.request_type != PAGE


@jit_inline
def _record_background_page(
    events: RowArray,
    counters: KernelRow,
    visit: KernelRow,
    index: int,
    hit_info: KernelRow,
    hit: KernelRow,
) -> None:
    """Record the page that `hit` names, or update its event at `index`."""
    if not index:
        if visit.event_count >= MAX_BACKGROUND_EVENTS:
            return
        _append_named_page(events, counters, visit, hit_info, hit, BACKGROUND_PAGE_EVENT)
    page: KernelRow = events[index or visit.last_event]
    page.last_named_time = hit.event_time
    if hit.request_kind == SCRIPT_KIND and hit.status == HTTP_OK:
        page.view_likelihood = _LIKELY


@jit_inline
def _append_view(
    events: RowArray,
    counters: KernelRow,
    visit: KernelRow,
    hit_info: KernelRow,
    hit: KernelRow,
    view: KernelRow,
    is_cached: bool,
    is_soft: bool,
    config: KernelRow,
    clicks: RowArray,
) -> None:
    """Append a view of the page that `hit` names. Unless `is_cached`, it is a click from `view`."""
    if is_cached:
        if _count_cached_views(events, visit) < MAX_CACHED_VIEWS:
            _append_named_page(events, counters, visit, hit_info, hit, CACHED_VIEW_EVENT)
            visit.displayed_page = hit.referrer
    elif visit.request_count < config.max_requests:
        event = _append_named_page(events, counters, visit, hit_info, hit, REQUEST_EVENT)
        event.referrer, event.is_soft = view.page or EXTERNAL, is_soft
        confirm_view(events, counters, visit, event, hit.event_time, hit, config, clicks)


@jit_inline
def _find_page_event(
    events: RowArray, visit: KernelRow, page_key: int, page: int
) -> tuple[int, bool]:
    """Return the latest event that shows `page` to be open, and whether no view followed it.

    That is a view, a background page, an error page, or a posted form that was not redirected.
    """
    index, is_after_view = visit.last_event + 0, True
    while index:
        event: KernelRow = events[index]
        if is_for_page(event, page_key, page):
            if is_view(event) or event.event_type == BACKGROUND_PAGE_EVENT:
                break
            is_form = is_after_view and event.method == _POST and event.status == HTTP_OK
            is_error = event.method == _GET and event.status >= MIN_ERROR_STATUS
            if event.event_type == ACTION_OR_ERROR_EVENT and (is_form or is_error):
                break
        is_after_view &= not is_view(event)
        index = event.previous
    return index, is_after_view


@jit_inline
def _is_return(
    view: KernelRow, known: KernelRow, hit_info: KernelRow, hit: KernelRow, config: KernelRow
) -> bool:
    """Return whether `hit` shows that its referrer, the page of `known`, replaced `view`."""
    elapsed_s = hit.event_time - view.event_time
    if hit_info.flags & BEACON:
        return bool(elapsed_s > PAGE_LOAD_S or view.event_type == CACHED_VIEW_EVENT)
    is_link = hit_info.request_type == PAGE or hit_info.flags & PAGE_FETCH != 0
    is_repeat = known.call_bits & get_call_bit(hit_info, hit) != 0
    late_call_s = LATE_CALL_S if is_link or is_repeat else MAX_LATE_CALL_S
    if elapsed_s - max(hit.response_time_ms, 0) // 1000 <= late_call_s:
        return False
    if is_link:
        return True
    # Media keep loading in the background, and browsers revalidate scripts long after using them.
    is_background = hit.status == PARTIAL_CONTENT or hit.request_kind == SCRIPT_KIND
    if not config.has_soft_navigation or is_background:
        return False
    # Telemetry, which has no request kind, is also sent when a background tab closes.
    return bool(hit.method == _GET or hit.request_kind)


@jit_inline
def _is_previous_page(events: RowArray, view_index: int, known: KernelRow) -> bool:
    """Return whether the back button leads from the view at `view_index` to the page of `known`."""
    index, page = view_index, events[view_index]["page"]
    while index and (events[index]["event_type"] != REQUEST_EVENT or events[index]["page"] != page):
        index = events[index]["previous"]
    return bool(events[index]["referrer"] == known.page)


@jit_inline
def _count_cached_views(events: RowArray, visit: KernelRow) -> int:
    """Return the number of cached views since the last other view of `visit`."""
    index, count = visit.last_event, 0
    while index and events[index]["event_type"] != REQUEST_EVENT:
        count += events[index]["event_type"] == CACHED_VIEW_EVENT
        index = events[index]["previous"]
    return count


@jit_inline
def _append_named_page(
    events: RowArray,
    counters: KernelRow,
    visit: KernelRow,
    hit_info: KernelRow,
    hit: KernelRow,
    event_type: int,
) -> KernelRow:
    """Append an event of `event_type` for the page that `hit` names, and return it."""
    event = append_event(events, counters, visit, hit)
    event.event_type, event.page, event.page_key = event_type, hit.referrer, hit_info.referrer_key
    event.status, event.method, event.request_kind = HTTP_OK, _GET, NONE
    event.sends_origin, event.view_likelihood, event.last_named_time = False, NONE, hit.event_time
    event.is_named, event.call_bits = True, get_call_bit(hit_info, hit)
    return event
