"""The stage that removes robots and staff from slides, and bounds each network's share."""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
from msgspec import structs

from schemas.arrays import BoolArray, Int64Array, RowArray
from schemas.batches import Sessions, Slides
from schemas.hits import LineOutcome
from schemas.settings.pipeline import Settings
from schemas.stats import AudienceStats, LineStats, sum_line_stats
from schemas.visit_reports import Evidence, VisitReports
from stream.audience.dtypes import (
    COHORT_DTYPE,
    MAX_COHORTS_PER_VISIT,
    OPEN_VISIT_DTYPE,
    OVER_LIMIT,
    PERSON,
    ROBOT,
    SITE_DTYPE,
    STAFF,
    AudienceState,
)
from stream.audience.row_table import RowTable
from stream.audience.verdicts import (
    CLICKS,
    CONFIG_DTYPE,
    REPORTS,
    REQUESTS,
    ROW_KEY_DTYPE,
    SESSIONS,
    VERDICT_DTYPE,
    judge_slides,
)
from stream.audience.weights import REASONS
from stream.core.stage import Stage

MAX_OPEN_VISITS, MAX_COHORTS = 1_500_000, 250_000
"""Above these counts, the rows that were updated longest ago are evicted."""
REASON_PREFIX = "posing as a browser: "


class AudienceFilter(Stage):
    """Judges each reported visit, and passes on only the activity of the people who count."""

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        limits = MAX_OPEN_VISITS, MAX_COHORTS
        self._config = np.array(
            [(*limits, settings.keep_robots, settings.keep_staff)], CONFIG_DTYPE
        )
        self._visits = self._register_table("visits", RowTable(OPEN_VISIT_DTYPE))
        self._cohorts = self._register_table("cohorts", RowTable(COHORT_DTYPE))
        self._site = np.zeros(1, SITE_DTYPE)
        self._site_data = self.declare_value("site", self._site.tobytes())
        self._stats = self.declare_value("stats", AudienceStats())

    def before_save(self) -> None:
        if (data := self._site.tobytes()) != self._site_data.value:
            self._site_data.set(data)

    def after_restore(self) -> None:
        self._site = np.frombuffer(bytearray(self._site_data.value), SITE_DTYPE)

    def get_stats(self) -> AudienceStats:
        return structs.replace(self._stats.value, logs_assets=bool(self._site["logs_assets"][0]))

    def process(self, slides: Slides) -> Slides:
        """Return `slides` without their reports, and without the activity that does not count.

        Sessions beyond the limit of their network remain, with `is_over_limit` set.
        """
        if not slides:
            return slides
        reports, sessions, click_count = slides.reports.rows, slides.sessions, len(slides.clicks)
        no_offsets = [0] * (len(slides) + 1)
        offsets = np.array(
            [
                slides.report_offsets or no_offsets,
                slides.session_offsets,
                slides.click_offsets,
                slides.request_offsets or no_offsets,
            ]
        )
        offsets[REQUESTS] += click_count
        live_rows = _collect_row_keys(slides.clicks.rows, slides.requests.rows)
        is_passed = np.empty(len(live_rows), np.bool_)
        report_verdicts = np.zeros(len(reports), VERDICT_DTYPE)
        session_verdicts = np.zeros(len(sessions), VERDICT_DTYPE)
        self._judge_slides(
            np.array(slides.start_times),
            offsets,
            (reports, report_verdicts, sessions.rows["visit_id"].copy(), session_verdicts),
            (live_rows, is_passed),
        )
        self._count_verdicts(reports, report_verdicts, sessions.rows, session_verdicts)
        if (is_over_limit := session_verdicts["verdict"] == OVER_LIMIT).any():
            rows = sessions.rows.copy()
            rows["is_over_limit"] = is_over_limit
            slides = replace(slides, sessions=structs.replace(sessions, data=rows.tobytes()))
        is_person = is_over_limit | (session_verdicts["verdict"] == PERSON)
        return _select_activity(slides, offsets, is_person, is_passed)

    def _judge_slides(
        self,
        start_times: Int64Array,
        offsets: Int64Array,
        visit_arrays: tuple[Any, Any, Any, Any],
        live_arrays: tuple[RowArray, BoolArray],
    ) -> None:
        """Run `judge_slides` on all slides, and resize the tables whenever it stops."""
        slide = 0
        while slide < len(start_times):
            report_count = int(offsets[REPORTS, slide + 1] - offsets[REPORTS, slide])
            self._visits.evict_oldest(MAX_OPEN_VISITS)
            self._cohorts.evict_oldest(MAX_COHORTS)
            self._visits.reserve(report_count)
            self._cohorts.reserve((MAX_COHORTS_PER_VISIT + 1) * report_count)
            state = AudienceState(self._visits.arrays, self._cohorts.arrays, self._site)
            slide = judge_slides(
                state, self._config, start_times, offsets, slide, *visit_arrays, *live_arrays
            )

    def _count_verdicts(
        self, reports: RowArray, verdicts: RowArray, sessions: RowArray, session_verdicts: RowArray
    ) -> None:
        """Add the closed visits among `reports`, and the `sessions`, to the statistics."""
        if not (is_final := reports["is_final"]).any():
            return
        stats, is_robot = self._stats.value, verdicts["verdict"] == ROBOT
        robots = np.flatnonzero(is_final & is_robot)
        lines = _count_robot_lines(reports["line_counts"][robots], verdicts["reason"][robots])
        is_shared = (
            is_final & ~is_robot & (reports["evidence"] & Evidence.SHARED_ADDRESS.value != 0)
        )
        proxied_count = reports["line_counts"][:, LineOutcome.PAGE][is_shared].sum()
        verdict, is_uncertain = session_verdicts["verdict"], session_verdicts["is_uncertain"]
        increments = {
            "proxied_request_count": proxied_count,
            "robot_session_count": np.count_nonzero(verdict == ROBOT),
            "staff_session_count": np.count_nonzero(verdict == STAFF),
            "staff_view_count": sessions["view_count"][verdict == STAFF].sum(),
            "over_limit_session_count": np.count_nonzero(verdict == OVER_LIMIT),
            "uncertain_person_count": np.count_nonzero(is_uncertain & (verdict == PERSON)),
            "uncertain_robot_count": np.count_nonzero(is_uncertain & (verdict == ROBOT)),
        }
        totals = {name: getattr(stats, name) + int(count) for name, count in increments.items()}
        lines = sum_line_stats([stats.lines, lines])
        self._stats.set(structs.replace(stats, lines=lines, **totals))


def restore_over_limit(analysed: Sessions, all_sessions: Sessions) -> Sessions:
    """Return `all_sessions`, with those that were analysed replaced by the ones in `analysed`."""
    if len(analysed) == len(all_sessions):
        return analysed
    order = all_sessions.rows["is_over_limit"].argsort(kind="stable")
    return Sessions.join([analysed, all_sessions[order[len(analysed) :]]])[order.argsort()]


def _collect_row_keys(clicks: RowArray, requests: RowArray) -> RowArray:
    """Return a `ROW_KEY_DTYPE` row for each of `clicks`, followed by one for each of `requests`."""
    keys = np.empty(len(clicks) + len(requests), ROW_KEY_DTYPE)
    for part, rows in ((keys[: len(clicks)], clicks), (keys[len(clicks) :], requests)):
        part["visit_id"], part["event_time"] = rows["visit_id"], rows["event_time"]
        part["is_retraction"] = rows["retracted_at"]
    return keys


def _count_robot_lines(line_counts: Int64Array, reasons: Int64Array) -> LineStats:
    """Return the corrections that reclassify as robots' the `line_counts` of each visit."""
    counts_by_type = line_counts.sum(axis=0).tolist()
    outcomes = {outcome: -count for outcome, count in enumerate(counts_by_type) if count}
    if outcomes:
        outcomes[int(LineOutcome.ROBOT)] = sum(counts_by_type)
    robots: Counter[str] = Counter()
    for reason, count in enumerate(np.bincount(reasons, line_counts.sum(axis=1)).tolist()):
        if count:
            robots[REASON_PREFIX + REASONS[reason]] += int(count)
    return LineStats(outcomes, robots)


def _select_activity(
    slides: Slides, offsets: Int64Array, is_kept_session: BoolArray, is_passed: BoolArray
) -> Slides:
    """Return `slides` with only the selected rows, and without those that are then empty."""
    sessions, live_rows = np.flatnonzero(is_kept_session), np.flatnonzero(is_passed)
    bounds = np.vstack(
        [sessions.searchsorted(offsets[SESSIONS]), live_rows.searchsorted(offsets[CLICKS:])]
    )
    click_count = bounds[-1, 0]
    bounds[-1] -= click_count
    kept_slides = np.flatnonzero((bounds[:, 1:] != bounds[:, :-1]).any(axis=0))
    session_offsets, click_offsets, request_offsets = bounds[:, [0, *(kept_slides + 1)]].tolist()
    return replace(
        slides,
        start_times=[slides.start_times[index] for index in kept_slides.tolist()],
        complete_count=int(kept_slides.searchsorted(slides.complete_count)),
        sessions=slides.sessions if is_kept_session.all() else slides.sessions[sessions],
        session_offsets=session_offsets,
        clicks=slides.clicks[live_rows[:click_count]],
        click_offsets=click_offsets,
        requests=slides.requests[live_rows[click_count:] - len(slides.clicks)],
        request_offsets=request_offsets,
        reports=VisitReports(),
        report_offsets=(),
        unfiltered_counts=slides.count_clicks(),
    )
