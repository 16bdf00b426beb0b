"""Kernels that track which page a visit displays, where that differs from its document requests.

A request *names* the page that is its referrer, and so shows that this page is open. That reveals
views without a document request (`named_pages`), and document requests without a view (`fetches`).

The parameters are those of `stream.sessions.clicks`. `view` is the event of the displayed page, or
the zeroed row `events[NONE]`, which must not be written.
"""

from schemas.arrays import RowArray
from schemas.hits import HttpMethod
from stream.jit.decorators import jit_inline
from stream.jit.records import KernelRow
from stream.profiling.subresources import PAGE_LOAD_S
from stream.sessions.clicks import PAGE_PATH
from stream.sessions.display_classifier import HOME_KEY
from stream.sessions.dtypes import (
    API,
    ASSET,
    FETCH_EVENT,
    NONE,
    PAGE,
    is_shared_address,
)
from stream.sessions.fetches import is_part_of_fetch, may_be_prefetch, rate_fetch, resolve_fetch
from stream.sessions.named_pages import absorb_scheduled_poll, observe_other_page
from stream.sessions.segments import ENTRY
from stream.sessions.view_events import (
    PAGE_FETCH,
    find_display,
    get_call_bit,
    is_for_page,
)
from stream.sessions.visit_kernels import append_event, remove_event

_GET = int(HttpMethod.GET)


@jit_inline
def track_display(
    events: RowArray,
    counters: KernelRow,
    visit: KernelRow,
    hit_info: KernelRow,
    hit: KernelRow,
    config: KernelRow,
    clicks: RowArray,
) -> bool:
    """Record the views that `hit` reveals. Return whether it is itself a view, yet to be added.

    The referrer of `hit` is corrected to the page that it stands for.
    """
    is_page = hit_info.request_type == PAGE
    is_fetch = hit_info.flags & PAGE_FETCH != 0 and hit_info.request_type == API
    names_page = hit_info.names_page
    if not (is_page or is_fetch or names_page) or is_shared_address(visit):
        return bool(is_page)
    view_index, fetch_index = find_display(events, visit)
    if names_page:
        names_page = _correct_referrer(events[view_index], visit, hit_info, hit)
        names_page = names_page and not absorb_scheduled_poll(events, visit, hit_info, hit)
    if is_page:
        is_fetch = names_page and may_be_prefetch(events[view_index], visit, hit, config)
    elif is_fetch := is_fetch and hit.page_key != hit_info.referrer_key:
        rate_fetch(events[view_index], events[fetch_index], hit_info, hit)
    elif not names_page or is_part_of_fetch(events[fetch_index], hit):
        return False

    if fetch_index and resolve_fetch(
        events, counters, visit, fetch_index, hit_info, hit, config, clicks
    ):
        view_index = fetch_index
    if names_page and not (is_page and hit.referrer == hit.page):
        view: KernelRow = events[view_index]
        if is_for_page(view, hit_info.referrer_key, hit.referrer):
            hit.referrer, view.is_named, view.last_named_time = view.page, True, hit.event_time
            view.call_bits |= get_call_bit(hit_info, hit)
        else:
            is_click = not is_fetch and _is_click(hit_info, hit, config)
            observe_other_page(events, counters, visit, hit_info, hit, is_click, config, clicks)
    if is_fetch:
        fetch = append_event(events, counters, visit, hit)
        fetch.event_type, fetch.is_soft = FETCH_EVENT, not is_page
        visit.displayed_page = visit.displayed_page or hit.page
        visit.deadline = max(visit.deadline, is_page * (hit.event_time + config.expiry_delay_s))
    elif is_page:
        _remove_premature_view(events, counters, visit, hit)
        visit.displayed_page, hit.last_named_time = hit.page, hit.event_time
    return bool(is_page and not is_fetch)


@jit_inline
def _is_click(hit_info: KernelRow, hit: KernelRow, config: KernelRow) -> bool:
    """Return whether `hit` requests a document, whatever the response, and not a subresource."""
    is_document = hit_info.flags & PAGE_PATH != 0 and hit_info.request_type != ASSET
    is_scripted = hit.method != _GET and config.has_soft_navigation
    return bool(hit_info.request_type == PAGE or (is_document and not is_scripted))


@jit_inline
def _correct_referrer(
    view: KernelRow, visit: KernelRow, hit_info: KernelRow, hit: KernelRow
) -> bool:
    """Resolve a referrer ``/`` that may be only the origin. Return whether `hit` names a page.

    If the assets of a page name ``/`` and nothing names the page, its Referrer-Policy cuts every
    referrer. If others do name it, only some requests are cut, such as those to another host.
    """
    if hit_info.referrer_key != HOME_KEY or not view.page or view.page_key == HOME_KEY:
        return True
    is_call = hit_info.request_type != PAGE and not hit_info.flags & PAGE_FETCH
    if is_call and hit.event_time - view.event_time <= PAGE_LOAD_S:
        view.sends_origin |= hit_info.request_type == ASSET and not view.is_soft
        # A page that was reached from "/" may be followed by its late requests.
        visit.sends_origin |= view.referrer != hit.referrer and hit.method == _GET
        return False
    if view.sends_origin and not view.is_named:
        hit.referrer, hit_info.referrer_key = view.page, view.page_key
        return False
    return not (is_call and visit.sends_origin)


@jit_inline
def _remove_premature_view(
    events: RowArray, counters: KernelRow, visit: KernelRow, hit: KernelRow
) -> None:
    """Remove a soft view of the page `hit` that was inferred just before its request was logged."""
    index, _ = find_display(events, visit)
    view: KernelRow = events[index]
    if view.is_soft and view.page == hit.page and hit.event_time - view.event_time <= PAGE_LOAD_S:
        remove_event(events, counters, visit, index)
        visit.request_count -= 1
        if not visit.request_count:
            visit.segment[ENTRY] = NONE
