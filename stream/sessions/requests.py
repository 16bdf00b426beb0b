"""Kernels that emit and retract the rows of `schemas.requests`, and record actions and errors.

The parameters are those of `stream.sessions.clicks`. `requests` is the output buffer
(`REQUEST_DTYPE`, with its segment columns grouped).
"""

from schemas.arrays import RowArray
from schemas.requests import MIN_ERROR_STATUS, RequestKind
from stream.jit.decorators import jit_inline
from stream.jit.records import KernelRow, copy_common_columns
from stream.profiling.serving import HTTP_OK
from stream.sessions.clicks import record_click
from stream.sessions.dtypes import (
    ACTION_OR_ERROR_EVENT,
    ASSET,
    EXTERNAL,
    NONE,
    PAGE,
    REQUEST_EVENT,
    VISITOR_MASK,
)
from stream.sessions.segments import ENTRY, copy_arrival_dimensions, copy_client_dimensions
from stream.sessions.visit_kernels import append_event, find_latest_event

PAGE_KIND, ACTION_KIND = int(RequestKind.PAGE), int(RequestKind.ACTION)
CALL_KIND, SCRIPT_KIND = int(RequestKind.CALL), int(RequestKind.SCRIPT)
MAX_ACTIONS, MAX_ERRORS = 100, 20
"""A visit's further actions and errors are neither recorded nor emitted."""
LEADING_ASSETS, SCRIPT_SAMPLE_STRIDE = 4, 16
"""A downloaded script is emitted if it is among a visit's leading assets, or else once a stride."""


@jit_inline
def record_request(
    events: RowArray,
    counters: KernelRow,
    visit: KernelRow,
    hit_info: KernelRow,
    hit: KernelRow,
    clicks: RowArray,
    requests: RowArray,
) -> None:
    """Emit `hit`, which has a `request_kind`. An action or an error is also added to `visit`."""
    is_failed = hit.status >= MIN_ERROR_STATUS
    if is_failed or hit.request_kind == ACTION_KIND:
        if visit.error_count >= MAX_ERRORS if is_failed else visit.action_count >= MAX_ACTIONS:
            return
        visit.error_count += is_failed
        visit.action_count += not is_failed
        append_event(events, counters, visit, hit).event_type = ACTION_OR_ERROR_EVENT
        if not is_failed and visit.request_count:
            _record_action_click(events, counters, visit, hit_info, hit, clicks)
    elif hit.request_kind == SCRIPT_KIND:
        asset_count = visit.line_counts[ASSET]
        is_skipped = (asset_count + hit.event_time) % SCRIPT_SAMPLE_STRIDE
        if hit.status != HTTP_OK or (asset_count > LEADING_ASSETS and is_skipped):
            return
    _emit_request(counters, visit, hit, requests)


@jit_inline
def retract_requests(
    events: RowArray, counters: KernelRow, visit: KernelRow, event_time: int, requests: RowArray
) -> None:
    """Emit a retraction at `event_time` for each recorded request of `visit`."""
    index = visit.last_event
    while index:
        event: KernelRow = events[index]
        is_page = event.event_type == REQUEST_EVENT and event.request_kind == PAGE_KIND
        if is_page or event.event_type == ACTION_OR_ERROR_EVENT:
            _emit_request(counters, visit, event, requests).retracted_at = event_time
        index = event.previous


@jit_inline
def _record_action_click(
    events: RowArray,
    counters: KernelRow,
    visit: KernelRow,
    hit_info: KernelRow,
    hit: KernelRow,
    clicks: RowArray,
) -> None:
    """Record the successful action `hit` as a click on the page that sent it."""
    path, referrer = hit.page, hit.referrer
    hit.page = hit_info.action
    if referrer <= NONE:
        index = find_latest_event(events, visit.last_event, REQUEST_EVENT)
        if hit_info.request_type == PAGE:  # The latest request is the action's own response.
            index = find_latest_event(events, events[index]["previous"], REQUEST_EVENT)
        hit.referrer = events[index]["page"]
    record_click(events, counters, visit, hit, clicks)
    hit.page, hit.referrer = path, referrer


@jit_inline
def _emit_request(
    counters: KernelRow, visit: KernelRow, event: KernelRow, requests: RowArray
) -> KernelRow:
    """Append `event` of `visit` to `requests`, and return the new row."""
    request: KernelRow = requests[counters.request_count]
    counters.request_count += 1
    copy_common_columns(request, event)
    request.path = request.route = event.page
    request.linked_from, request.retracted_at = max(event.referrer, NONE), 0
    request.linked_from_route = request.linked_from
    request.visitor, request.kind = visit.key & VISITOR_MASK, event.request_kind
    request.has_referrer = event.referrer != EXTERNAL or event.has_external_referrer
    request.has_loaded_assets = visit.asset_count > 0
    request.visit_id = visit.visit_id
    copy_client_dimensions(request, visit)
    if visit.segment[ENTRY]:
        copy_arrival_dimensions(request, visit)
    else:
        copy_arrival_dimensions(request, event)
    return request
