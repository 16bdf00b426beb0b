"""Kernels that collect the `Evidence` of each visit, and report it to the audience filter.

The parameters are those of `stream.sessions.clicks`. `reports` is the output buffer
(`VISIT_REPORT_DTYPE`).
"""

from schemas.arrays import RowArray
from schemas.hits import HitFlag
from schemas.visit_reports import ROBOT_EVIDENCE, Evidence
from stream.jit.decorators import jit_inline
from stream.jit.records import KernelRow, copy_common_columns
from stream.parsing.enrichment.request_kinds import NOT_MODIFIED
from stream.sessions.clicks import FORBIDDEN, UNAUTHORIZED
from stream.sessions.dtypes import (
    API,
    ASSET,
    ERROR,
    EXTERNAL,
    PAGE,
    PROXIED,
    REDIRECT,
    REQUEST_EVENT,
    REQUEST_TYPE_COUNT,
    UNKNOWN_PAGE,
    is_shared_address,
)
from stream.sessions.hit_signs import (
    IS_ADMIN_PATH,
    IS_ICON,
    IS_LOGIN,
    IS_PROBED_LOGIN,
    IS_SCANNED,
    IS_SELF_REFERRED,
)
from stream.sessions.visit_kernels import find_latest_event

MIN_DWELL_S = 3
"""A person seldom follows a link, or sends a form, sooner than this after a page."""
MANY_ASSETS, MANY_ERRORS, MANY_PAGES = 3, 5, 250
PAGE_RUN = 5
"""The number of pages in a row that is evidence if none has a referrer, or none loads an asset."""
FAST_PAGES, MACHINE_SPEED_PAGES, MIN_FAST_SHARE = 9, 100, 0.75

_POST, _PAGE_PATH, _PROBE = int(HitFlag.POST), int(HitFlag.PAGE_PATH), int(HitFlag.PROBE)
_ID_MULTIPLIER = 0x2545F4914F6CDD1D
_DIRECT_EVIDENCE = int(
    Evidence.PRIVATE_ADDRESS
    | Evidence.SENT_REFERRER
    | Evidence.READ_ROBOTS_TXT
    | Evidence.PROBED
    | Evidence.IMPLAUSIBLE_USER_AGENT
    | Evidence.HTTP_1_0
)
"""The signs of any hit that are evidence as they are."""
_ENTRY_EVIDENCE = int(
    Evidence.HOME_ENTRY | Evidence.HTTP_1 | Evidence.OBSOLETE_BROWSER | Evidence.OUTDATED_BROWSER
)
"""The same, for the first page only."""
_DERIVED_EVIDENCE = int(
    Evidence.SELF_REQUEST
    | Evidence.NO_REFERRERS
    | Evidence.UNLINKED_PAGES
    | Evidence.TOO_FAST
    | Evidence.SHARED_ADDRESS
    | Evidence.FEW_ASSETS
)
"""Evidence that later hits can disprove."""
_LOGIN_EVIDENCE = int(Evidence.ONLY_LOGINS | Evidence.ONLY_PROBED_LOGINS)
_VOLUME_EVIDENCE = int(Evidence.MACHINE_SPEED | Evidence.MANY_PAGES)
"""Also applies to the visit that continues one which has reached its request limit."""


@jit_inline
def record_evidence(
    events: RowArray,
    counters: KernelRow,
    visit: KernelRow,
    hit_info: KernelRow,
    hit: KernelRow,
    config: KernelRow,
    reports: RowArray,
) -> None:
    """Update `visit` for `hit`, which it does not contain yet, and report changed evidence."""
    if not visit.visit_id:
        position = (hit.event_time * _ID_MULTIPLIER + hit.sequence_number) * _ID_MULTIPLIER
        visit.visit_id, visit.first_sequence_number = position ^ visit.key or 1, hit.sequence_number
        _set_client(visit, hit_info, hit)
    evidence = visit.evidence | hit_info.signs & _DIRECT_EVIDENCE | Evidence.HAS_HIT.value
    if hit_info.flags & PROXIED:
        evidence |= Evidence.PROXY_ADDRESS.value
    is_unlinked = not hit_info.signs & Evidence.SENT_REFERRER.value or hit.referrer == hit.page
    if hit_info.signs & IS_SCANNED and is_unlinked:
        evidence |= Evidence.PROBED.value
    if hit_info.request_type == PAGE or hit_info.flags & _POST:
        previous = events[find_latest_event(events, visit.last_event, REQUEST_EVENT)]
        is_instant = hit.event_time - previous["event_time"] < MIN_DWELL_S
        if not hit_info.flags & _POST:
            evidence = _observe_page(evidence, events, visit, hit_info, hit, previous, config)
        elif hit_info.flags & _PAGE_PATH and is_instant:
            evidence |= Evidence.INSTANT_FORM.value
    if hit_info.request_type == PAGE:
        evidence |= Evidence.HAS_PAGE.value
    else:
        evidence = _observe_other_hit(evidence, visit, hit_info, hit, config)
    is_admin_request = hit_info.signs & IS_ADMIN_PATH and hit.referrer != EXTERNAL
    if is_admin_request and hit.status < 300 and hit_info.request_type != ASSET:
        evidence |= Evidence.USED_ADMIN_AREA.value
    evidence = _derive_evidence(evidence, visit, config)
    if evidence & ~visit.evidence & Evidence.LOADED_ASSET.value:
        # A prefetch proxy may have requested the page, but this client rendered it.
        _set_client(visit, hit_info, hit)
    if evidence != visit.evidence:
        visit.evidence = evidence
        _emit_report(counters, visit, hit.event_time, reports)


@jit_inline
def record_soft_entry(
    counters: KernelRow, visit: KernelRow, event_time: int, reports: RowArray
) -> None:
    """Report that `visit` has a page, if its only views are without a document request."""
    if visit.request_count and not visit.evidence & Evidence.HAS_PAGE.value:
        visit.evidence |= Evidence.HAS_PAGE.value
        _emit_report(counters, visit, event_time, reports)


@jit_inline
def report_closed_visit(counters: KernelRow, visit: KernelRow, reports: RowArray) -> None:
    _emit_report(counters, visit, visit.deadline, reports).is_final = True


@jit_inline
def may_be_excluded(visit: KernelRow) -> bool:
    """Return whether the final verdict on `visit` may differ from an earlier one of person."""
    suspicious_evidence = ROBOT_EVIDENCE & ~Evidence.HTTP_1.value | Evidence.USED_ADMIN_AREA.value
    is_browser = visit.evidence & Evidence.LOADED_MANY_ASSETS.value
    return bool(visit.evidence & suspicious_evidence or not is_browser)


@jit_inline
def continue_evidence(visit: KernelRow, previous: KernelRow) -> None:
    """Give the new `visit` the lasting evidence of `previous`, which reached its request limit."""
    visit.evidence = previous.evidence & _VOLUME_EVIDENCE


@jit_inline
def swap_evidence(first: KernelRow, second: KernelRow) -> None:
    """Exchange the identity and the evidence of two visits, whose requests were exchanged."""
    first.visit_id, second.visit_id = second.visit_id, first.visit_id
    first.evidence, second.evidence = second.evidence, first.evidence
    first.report_number, second.report_number = second.report_number, first.report_number
    first.address_hash, second.address_hash = second.address_hash, first.address_hash
    first.network_hash, second.network_hash = second.network_hash, first.network_hash
    first.user_agent_hash, second.user_agent_hash = second.user_agent_hash, first.user_agent_hash
    first.first_sequence_number = second.first_sequence_number


@jit_inline
def _set_client(visit: KernelRow, hit_info: KernelRow, hit: KernelRow) -> None:
    visit.address_hash, visit.user_agent_hash = hit_info.address_hash, hit_info.user_agent_hash
    visit.network_hash = hit.network_hash


@jit_inline
def _observe_page(
    evidence: int,
    events: RowArray,
    visit: KernelRow,
    hit_info: KernelRow,
    hit: KernelRow,
    previous: KernelRow,
    config: KernelRow,
) -> int:
    """Return `evidence` updated for the page `hit`. `previous` is the page before, or zeroed."""
    signs, is_internal = hit_info.signs, hit.referrer != EXTERNAL
    evidence |= signs & Evidence.REPEATING_URL.value
    if not evidence & Evidence.HAS_PAGE.value:
        evidence |= signs & _ENTRY_EVIDENCE | _LOGIN_EVIDENCE
        if is_internal:
            evidence |= Evidence.INTERNAL_ENTRY.value
            evidence |= Evidence.SELF_REFERRER.value * (hit.referrer == hit.page)
        elif signs & Evidence.SENT_REFERRER.value:
            evidence |= Evidence.EXTERNAL_ENTRY.value | signs & Evidence.ADDRESS_REFERRER.value
        elif not signs & IS_PROBED_LOGIN:
            evidence |= signs & Evidence.SCRIPT_ENTRY.value
    if not signs & IS_LOGIN:
        evidence &= ~Evidence.ONLY_LOGINS.value
    if not signs & IS_PROBED_LOGIN:
        evidence &= ~Evidence.ONLY_PROBED_LOGINS.value
    if hit.status == NOT_MODIFIED:
        evidence |= Evidence.REVALIDATED.value
    is_instant = hit.event_time - previous.event_time < MIN_DWELL_S
    visit.fast_page_count += is_instant
    if hit.page != previous.page:
        visit.page_change_count += 1
        visit.pages_since_asset += 1
        evidence |= Evidence.PAGE_WITHOUT_ASSETS.value * (visit.pages_since_asset > 1)
        has_dwelled = not is_instant or is_shared_address(visit)
        is_first_click = previous.page and not evidence & Evidence.FOLLOWED_LINK.value
        # A crawler that changes its address at each request sends true referrers too.
        is_same_client = visit.has_id or hit_info.address_hash == visit.address_hash
        is_click = is_first_click and has_dwelled and is_same_client
        if is_click and _has_link_source(events, visit, hit, config):
            evidence |= Evidence.FOLLOWED_LINK.value
            evidence |= Evidence.WARM_ENTRY.value * (not evidence & Evidence.LOADED_ASSET.value)
    return int(evidence)


@jit_inline
def _has_link_source(events: RowArray, visit: KernelRow, hit: KernelRow, config: KernelRow) -> bool:
    """Return whether the referrer of `hit` is a page of `visit`, as far as the log can show it."""
    if hit.referrer <= UNKNOWN_PAGE:
        return bool(hit.referrer == UNKNOWN_PAGE or not config.referrers_logged)
    index = visit.last_event
    while index and (
        events[index]["event_type"] != REQUEST_EVENT or events[index]["page"] != hit.referrer
    ):
        index = events[index]["previous"]
    return bool(index)


@jit_inline
def _observe_other_hit(
    evidence: int, visit: KernelRow, hit_info: KernelRow, hit: KernelRow, config: KernelRow
) -> int:
    """Return `evidence` updated for `hit`, which is an asset, API call, redirect or error."""
    request_type, flags, signs = hit_info.request_type, hit_info.flags, hit_info.signs
    has_referrer = signs & Evidence.SENT_REFERRER.value
    if request_type == ERROR and (flags & _PAGE_PATH or not has_referrer) and not signs & IS_ICON:
        visit.page_error_count = min(visit.page_error_count + 1, MANY_ERRORS)
        if hit.status == UNAUTHORIZED or hit.status == FORBIDDEN:
            evidence |= Evidence.DENIED.value
        return evidence
    if request_type == REDIRECT:
        # A browser keeps its referrer when it follows a redirect. Some libraries send the old URL.
        is_self_referred = hit.referrer == hit.page or signs & IS_SELF_REFERRED
        is_forged = is_self_referred and not flags & _POST and not visit.request_count
        return int(evidence | Evidence.SELF_REFERRED_REDIRECT.value * bool(is_forged))
    # A script's call or a missing image shows a browser too, but a form's response does not.
    is_call = request_type != ASSET and hit.referrer != EXTERNAL and not flags & _PAGE_PATH
    is_call = is_call or (request_type == API and has_referrer and not flags & _PAGE_PATH)
    is_asset = request_type == ASSET and (has_referrer or not config.referrers_logged)
    is_other_file = (
        signs & (IS_ICON | Evidence.READ_ROBOTS_TXT.value)
        or flags & _PROBE
        or hit.referrer == hit.page
    )
    if (is_asset or is_call) and not is_other_file:
        visit.asset_count = min(visit.asset_count + 1, MANY_ASSETS)
        visit.pages_since_asset = 0
        evidence |= Evidence.LOADED_ASSET.value
        evidence |= Evidence.LOADED_MANY_ASSETS.value * (visit.asset_count == MANY_ASSETS)
    return evidence


@jit_inline
def _derive_evidence(evidence: int, visit: KernelRow, config: KernelRow) -> int:
    """Return `evidence` with what follows from the counts of `visit`."""
    evidence &= ~_DERIVED_EVIDENCE
    if not evidence & Evidence.SENT_REFERRER.value:
        if (
            evidence & Evidence.PRIVATE_ADDRESS.value
            and not evidence & Evidence.PROXY_ADDRESS.value
        ):
            evidence |= Evidence.SELF_REQUEST.value
        if config.referrers_logged and visit.line_counts[PAGE] >= PAGE_RUN:
            evidence |= Evidence.NO_REFERRERS.value
        elif config.referrers_logged and visit.page_change_count > 1:
            evidence |= Evidence.UNLINKED_PAGES.value
    evidence |= Evidence.FEW_ASSETS.value * (0 < visit.asset_count < MANY_ASSETS)
    if is_shared_address(visit):
        # The counts are those of several clients together.
        return int(evidence | Evidence.SHARED_ADDRESS.value)
    if visit.fast_page_count >= max(FAST_PAGES, MIN_FAST_SHARE * visit.line_counts[PAGE]):
        evidence |= Evidence.TOO_FAST.value
        evidence |= Evidence.MACHINE_SPEED.value * (visit.fast_page_count >= MACHINE_SPEED_PAGES)
    evidence |= Evidence.MANY_PAGES.value * (visit.page_change_count >= MANY_PAGES)
    evidence |= Evidence.PAGES_WITHOUT_ASSETS.value * (visit.pages_since_asset >= PAGE_RUN)
    return int(evidence | Evidence.MANY_ERRORS.value * (visit.page_error_count == MANY_ERRORS))


@jit_inline
def _emit_report(
    counters: KernelRow, visit: KernelRow, event_time: int, reports: RowArray
) -> KernelRow:
    """Append a report on `visit` to `reports`, and return the new row."""
    report: KernelRow = reports[counters.report_count]
    counters.report_count += 1
    visit.report_number += 1
    copy_common_columns(report, visit)
    report.event_time, report.sequence_number = event_time, visit.first_sequence_number
    report.is_final = False
    for request_type in range(REQUEST_TYPE_COUNT):
        report.line_counts[request_type] = visit.line_counts[request_type]
    return report
