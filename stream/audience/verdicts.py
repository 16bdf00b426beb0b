"""Kernels that give each visit a verdict, and select the activity that counts, slide by slide.

Live activity passes if the verdict at the end of its slide is `PERSON`, so a known swarm never
reaches the counts. A retraction passes if its visit's final verdict is another one, and the row
that it retracts had passed. Activity without a visit id always passes.
"""

import numpy as np

from schemas.arrays import BoolArray, Int64Array, RowArray
from schemas.visit_reports import Evidence
from stream.audience.admission import admit_visit, is_flooding
from stream.audience.cohorts import (
    advance_time,
    apply_report,
    get_visit_cohort,
    is_member,
)
from stream.audience.dtypes import (
    CLIENT,
    MAX_COHORTS_PER_VISIT,
    OVER_LIMIT,
    PERSON,
    ROBOT,
    STAFF,
    AudienceState,
)
from stream.audience.robot_model import score_visit
from stream.audience.row_table import delete_row, get_row, has_capacity
from stream.audience.weights import UNCERTAIN_MARGIN
from stream.jit.decorators import jit_inline, jit_no_alloc
from stream.jit.records import KernelRow, copy_common_columns

MAX_STAFF_SHARE = 0.5
"""Staff count as people on a site where they are more than this share of the clients."""

REPORTS, SESSIONS, CLICKS, REQUESTS = range(4)
"""The rows of `offsets`."""
VERDICT_DTYPE = np.dtype([("verdict", "u1"), ("reason", "u1"), ("is_uncertain", "?")])
ROW_KEY_DTYPE = np.dtype([("visit_id", "i8"), ("event_time", "i8"), ("is_retraction", "?")])
"""The columns of a click or request that decide whether it passes."""
CONFIG_DTYPE = np.dtype(
    [("max_visits", "i8"), ("max_cohorts", "i8"), ("keep_robots", "?"), ("keep_staff", "?")]
)


@jit_no_alloc
def judge_slides(
    state: AudienceState,
    config_array: RowArray,
    start_times: Int64Array,
    offsets: Int64Array,
    first_slide: int,
    reports: RowArray,
    report_verdicts: RowArray,
    session_visit_ids: Int64Array,
    session_verdicts: RowArray,
    live_rows: RowArray,
    is_passed: BoolArray,
) -> int:
    """Judge the slides from `first_slide` on, and return the index of the first that is left.

    A slide is left if the tables of `state` need more capacity for it, or exceed their limits.
    `live_rows` holds the clicks followed by the requests. The `_verdicts` arrays and `is_passed`
    are outputs, parallel to the argument before them.
    """
    config: KernelRow = config_array[0]
    for slide in range(first_slide, len(start_times)):
        start, end = offsets[REPORTS, slide], offsets[REPORTS, slide + 1]
        cohort_count = (MAX_COHORTS_PER_VISIT + 1) * (end - start)
        if not has_capacity(state.visits, end - start, config.max_visits) or not has_capacity(
            state.cohorts, cohort_count, config.max_cohorts
        ):
            return slide
        advance_time(state.site[0], start_times[slide])
        _judge_reports(state, config, reports[start:end], report_verdicts[start:end])
        for index in range(offsets[SESSIONS, slide], offsets[SESSIONS, slide + 1]):
            visit = get_row(state.visits, session_visit_ids[index])
            copy_common_columns(session_verdicts[index], visit)
        for table in range(CLICKS, REQUESTS + 1):
            for index in range(offsets[table, slide], offsets[table, slide + 1]):
                visit = get_row(state.visits, live_rows[index]["visit_id"])
                is_passed[index] = _pass_live_row(visit, live_rows[index])
        for index in range(start, end):
            if reports[index]["is_final"]:
                delete_row(state.visits, reports[index]["visit_id"])
    return len(start_times)


@jit_inline
def _judge_reports(
    state: AudienceState, config: KernelRow, reports: RowArray, verdicts: RowArray
) -> None:
    """Apply the `reports` of one slide, and then write the verdict on each to `verdicts`."""
    for index in range(len(reports)):
        apply_report(state, reports[index])
    for index in range(len(reports)):
        visit = get_row(state.visits, reports[index]["visit_id"])
        if reports[index]["report_number"] == visit.report_number:
            _judge_visit(state, visit, config)
    for index in range(len(reports)):
        visit = get_row(state.visits, reports[index]["visit_id"])
        if visit.verdict == PERSON and visit.has_requested_admission and is_flooding(state, visit):
            visit.verdict, visit.is_over_limit = OVER_LIMIT, True
        visit.is_blocked |= visit.verdict != PERSON and visit.last_passed_time != 0
        copy_common_columns(verdicts[index], visit)


@jit_inline
def _judge_visit(state: AudienceState, visit: KernelRow, config: KernelRow) -> None:
    """Set the verdict of `visit`, from its own evidence and the current state of its cohorts."""
    verdict = PERSON
    if not config.keep_robots:
        score = score_visit(state, visit)
        visit.is_uncertain = abs(score) < UNCERTAIN_MARGIN
        verdict = ROBOT if score > 0 else PERSON
    if verdict == PERSON and visit.evidence & Evidence.HAS_PAGE.value:
        if _is_staff(state, visit) and not config.keep_staff:
            verdict = STAFF
        elif not config.keep_robots:
            if not visit.has_requested_admission:
                visit.has_requested_admission = True
                visit.is_over_limit = not admit_visit(state, visit)
            verdict = OVER_LIMIT if visit.is_over_limit else PERSON
    visit.verdict = verdict


@jit_inline
def _is_staff(state: AudienceState, visit: KernelRow) -> bool:
    """Return whether the client of `visit` has used an admin area, unless most clients have."""
    if visit.evidence & Evidence.SHARED_ADDRESS.value:
        return False
    site: KernelRow = state.site[0]
    is_staff = visit.evidence & Evidence.USED_ADMIN_AREA.value != 0
    if is_member(visit, CLIENT):
        client = get_visit_cohort(state, visit, CLIENT)
        site.client_count += not client.is_person
        site.staff_client_count += is_staff and not client.is_staff
        client.is_person, client.is_staff = True, client.is_staff or is_staff
        is_staff = client.is_staff
    return bool(is_staff and site.staff_client_count <= MAX_STAFF_SHARE * site.client_count)


@jit_inline
def _pass_live_row(visit: KernelRow, row: KernelRow) -> bool:
    """Return whether `row`, a click or a request of `visit`, counts."""
    if not visit.is_live:
        return not (row.is_retraction and row.visit_id)
    if row.is_retraction:
        was_passed = visit.first_passed_time <= row.event_time <= visit.last_passed_time
        return bool(visit.verdict != PERSON and was_passed)
    if visit.verdict != PERSON or visit.is_blocked:
        return False
    visit.first_passed_time = min(visit.first_passed_time or row.event_time, row.event_time)
    visit.last_passed_time, visit.is_dirty = max(visit.last_passed_time, row.event_time), True
    return True
