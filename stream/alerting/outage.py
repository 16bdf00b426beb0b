"""Detects outages: a time without page views that is too long to be random.

Visits are modelled as a Poisson process with a conservative rate, taken from the lowest
comparable hours. A gap in which that rate predicts E visits has probability exp(-E). A gap can
start in any slide, so each slide gets a share of the false-alarm budget. Time advances in whole
slides. The requests that fail meanwhile tell a server that answers only errors from a stopped log.

Robots with a browser's user agent count as visits here, because they too show that the site and its
log work. They are left out of the reported number of sessions, unless the hour has no history.
"""

from itertools import islice
from math import exp, log
from statistics import median

from msgspec import Struct, field, structs

from schemas.alerts import Alert, Anomaly
from schemas.batches import Slides
from schemas.requests import MIN_ERROR_STATUS, RequestKind
from schemas.settings.pipeline import Settings
from schemas.times import HOUR, MINUTE, WEEK
from stream.alerting.health.failure_run import SITE
from stream.alerting.health.run import Counts, Run
from stream.alerting.health.traffic_series import build_hourly_point
from stream.alerting.phrases import format_onset
from stream.alerting.statistics.scores import OUTAGE_BUDGET_SHARE, compute_false_alarm_budget
from stream.core.stage import Stage
from stream.core.state import Table

MIN_OUTAGE_S = 15 * MINUTE
RETENTION_HOURS = 4 * WEEK // HOUR + 1
RATE_SAFETY_FACTOR = 0.5
"""A normal hour may have as little as this fraction of the quietest comparable hour's visits."""
RATE_DECAY_S = 20 * MINUTE
"""In an hour with no history, traffic is assumed to decay with this time constant."""
UNSEEN_WEEKDAY_LIMIT_S = 3 * HOUR
"""The site may be closed on a weekday with no history, so only this much of a gap counts."""
MAX_GAP_S = 4 * WEEK
"""A longer gap is counted as this long."""
MIN_FAILED_REQUESTS, CHART_LEAD_HOURS, CHART_VARIANCE = 3, 6, 0.05


class _OutageState(Struct, forbid_unknown_fields=True):
    event_time: int = 0
    last_activity_time: int = 0
    """The end of the last slide with a click."""
    visit_rate: float = 0.0
    """Visits per second, averaged over about `RATE_DECAY_S` before `last_activity_time`."""
    expected_visits: float = 0.0
    """A conservative estimate of the visits expected in the current gap."""
    recovery_time: int = 0
    """When traffic resumed after the last outage."""
    firing: Alert | None = None
    usual_visits: float = 0.0
    """The most likely number of visits that the current gap lacks."""
    failure_counts: dict[int, int] = {}
    """The failed page requests of the current gap, by status."""
    chart: Run = field(default_factory=Run)


class OutageDetector:
    """Learns the hourly visit counts of one site, and tests each gap against them."""

    def __init__(self, stage: Stage, settings: Settings) -> None:
        self._slide_s = settings.slide_s
        self._slide_weight = 1 - exp(-settings.slide_s / RATE_DECAY_S)
        self._lateness_s, self._timezone = settings.lateness_s, settings.timezone
        budget = compute_false_alarm_budget(
            settings.alerts.false_alarms_per_month, settings.slide_s
        )
        self._max_expected_visits = -log(OUTAGE_BUDGET_SHARE * budget)
        self._hourly_visits: Table[int, int] = stage.declare_table("hourly_visits", int)
        self._hourly_robots: Table[int, int] = stage.declare_table("hourly_robots", int)
        self._state = stage.declare_value("outage_state", _OutageState())
        self._cached_baseline: tuple[int, float | None, bool] = (0, None, False)
        """An hour, followed by the result of `_estimate_baseline_rate` for it."""

    @property
    def is_gap_significant(self) -> bool:
        """Whether the current gap is statistically significant, even if too short for an alert."""
        return self._state.value.expected_visits > self._max_expected_visits

    def advance_time(self, until_event_time: int) -> list[Anomaly]:
        """Advance to `until_event_time` with no clicks, and return the updates of an outage.

        It is updated in each slide of its first hour, and then hourly.
        """
        state, anomalies = self._state.value, []
        until_event_time = min(until_event_time, state.last_activity_time + MAX_GAP_S)
        while state.last_activity_time and state.event_time + self._slide_s <= until_event_time:
            state, start = self._state.edit(), state.event_time
            state.expected_visits += self._estimate_min_rate(state) * self._slide_s
            state.event_time += self._slide_s
            gap_s = state.event_time - state.last_activity_time
            if self.is_gap_significant:
                self._count_usual_visits(state)
                if gap_s >= MIN_OUTAGE_S and (
                    not state.firing or gap_s <= HOUR or start // HOUR != state.event_time // HOUR
                ):
                    anomalies.append(self._update_outage(state))
            elif self._cached_baseline[1:] == (0, True):
                # No visits are expected in the rest of this hour either.
                remaining_s = (
                    min((self._cached_baseline[0] + 1) * HOUR, until_event_time) - state.event_time
                )
                state.event_time += max(remaining_s, 0) // self._slide_s * self._slide_s
        return anomalies

    def process_slides(self, slides: Slides) -> tuple[list[Anomaly], list[int]]:
        """Process the complete `slides`. Return the updates of outages, and each slide's uptime.

        Uptime is the seconds from the end of the last outage to the start of the slide. It is 0 for
        an incomplete slide and for a slide in an outage.
        """
        anomalies, uptimes_s = [], [0] * len(slides)
        if not (slides.complete_count or slides.unfiltered_counts):
            return [], uptimes_s
        state, person_counts = self._state.edit(), slides.count_clicks()
        indices = {start: index for index, (start, _, _) in enumerate(person_counts)}
        for start, click_count, visit_count in slides.unfiltered_counts or person_counts:
            index = indices.get(start)
            if state.event_time < start:
                anomalies += self.advance_time(start)
            if click_count:
                person_count = 0 if index is None else person_counts[index][2]
                anomalies += self._record_activity(state, start, visit_count, person_count)
            else:
                for status in () if index is None else _list_failed_statuses(slides, index):
                    state.failure_counts[status] = state.failure_counts.get(status, 0) + 1
                anomalies += self.advance_time(start + slides.slide_s)
            if index is not None and (click_count or not self.is_gap_significant):
                uptimes_s[index] = start - state.recovery_time
        return anomalies, uptimes_s

    def _count_usual_visits(self, state: _OutageState) -> None:
        """Bring `usual_visits` and the chart of a significant gap up to `state.event_time`."""
        points = state.chart.points
        if not points:
            first_hour = state.last_activity_time // HOUR
            for hour in range(first_hour - CHART_LEAD_HOURS, first_hour):
                if (count := self._get_human_visit_count(hour)) is not None:
                    usual_count = self._estimate_usual_rate(hour, state) * HOUR
                    points.append(Counts(hour * HOUR, (hour + 1) * HOUR, count, usual_count))
        counted_until = max(points[-1].end if points else 0, state.last_activity_time)
        for start in range(counted_until, state.event_time, self._slide_s):
            usual_count = self._estimate_usual_rate(start // HOUR, state) * self._slide_s
            state.usual_visits += usual_count
            state.chart.add_point(Counts(start, start + self._slide_s, 0, usual_count))

    def _update_outage(self, state: _OutageState) -> Anomaly:
        """Set `state.firing` to the current state of the gap, and return that as an anomaly."""
        onset, event_time = state.last_activity_time, state.event_time + self._lateness_s
        since, failures = format_onset(onset, event_time, self._timezone), state.failure_counts
        if sum(failures.values()) >= max(MIN_FAILED_REQUESTS, state.expected_visits / 4):
            status = max(sorted(failures), key=failures.__getitem__)
            text = f"The server has answered only errors since {since}, mostly {status}."
        else:
            text = f"No page views since {since}: the site is down, or its log has stopped."
        state.firing = Alert(
            id=f"pipeline-{onset}",
            state="firing",
            kind="pipeline",
            at=event_time,
            pages=(),
            parameter="visits",
            baseline=round(state.usual_visits),
            observed=0,
            segment=None,
            onset=onset,
            sessions=round(state.usual_visits),
            text=text,
            severity="critical",
        )
        return _build_anomaly(state.firing, state)

    def _record_activity(
        self, state: _OutageState, start: int, visit_count: int, person_count: int
    ) -> list[Anomaly]:
        """Record a slide with clicks at `start`. Return the end of an outage, if any."""
        end, anomalies = start + self._slide_s, []
        if state.firing:
            event_time, usual_count = end + self._lateness_s, round(state.usual_visits)
            since = format_onset(start, event_time, self._timezone)
            alert = structs.replace(
                state.firing,
                state="resolved",
                at=event_time,
                baseline=usual_count,
                observed=person_count,
                sessions=usual_count,
                text=f"Page views are back since {since}.",
            )
            anomalies.append(_build_anomaly(alert, state))
        if state.expected_visits > self._max_expected_visits:
            state.recovery_time = end
        self._add_hourly_visits(start // HOUR, visit_count, state)
        if robot_count := visit_count - person_count:
            self._hourly_robots.increment(start // HOUR, robot_count)
        state.visit_rate *= exp((state.last_activity_time - end) / RATE_DECAY_S)
        state.visit_rate += visit_count / self._slide_s * self._slide_weight
        state.event_time = state.last_activity_time = end
        state.expected_visits = state.usual_visits = 0.0
        state.firing, state.failure_counts, state.chart.points = None, {}, []
        return anomalies

    def _add_hourly_visits(self, hour: int, visit_count: int, state: _OutageState) -> None:
        """Add `visit_count` to `hour`. Skipped hours count as zero, except those of an outage."""
        hours = self._hourly_visits
        if hour not in hours:
            if state.last_activity_time and not self.is_gap_significant:
                for empty_hour in range(
                    max((state.last_activity_time - 1) // HOUR + 1, hour - RETENTION_HOURS), hour
                ):
                    hours.put(empty_hour, 0)
            while hours and (oldest := next(iter(hours))) < hour - RETENTION_HOURS:
                hours.remove(oldest)
                if oldest in self._hourly_robots:
                    self._hourly_robots.remove(oldest)
        hours.increment(hour, visit_count)

    def _estimate_min_rate(self, state: _OutageState) -> float:
        """Return a lower bound on the visits per second at `state.event_time`."""
        hour, gap_s = state.event_time // HOUR, state.event_time - state.last_activity_time
        if self._cached_baseline[0] != hour:
            self._cached_baseline = (hour, *self._estimate_baseline_rate(hour))
        _, baseline, has_weekday_history = self._cached_baseline
        if baseline is None or (not has_weekday_history and gap_s >= UNSEEN_WEEKDAY_LIMIT_S):
            return (
                RATE_SAFETY_FACTOR * state.visit_rate * exp(-(gap_s + self._slide_s) / RATE_DECAY_S)
            )
        return RATE_SAFETY_FACTOR * baseline

    def _get_human_visit_count(self, hour: int) -> int | None:
        visit_count = self._hourly_visits.get(hour)
        return visit_count and visit_count - self._hourly_robots.get(hour, 0)

    def _estimate_usual_rate(self, hour: int, state: _OutageState) -> float:
        """Return the median rate of people in `hour` on earlier days, or else the last rate."""
        counts = map(self._get_human_visit_count, range(hour - 24, hour - 2 * RETENTION_HOURS, -24))
        known = list(islice((count for count in counts if count is not None), 7))
        return median(known) / HOUR if known else state.visit_rate

    def _estimate_baseline_rate(self, hour: int) -> tuple[float | None, bool]:
        """Return the visits per second around `hour`, and whether its weekday has history.

        The rate is the median over earlier days, or that of the same weekday if lower. It is None
        if no earlier day has this hour.
        """
        get, min_rates = self._hourly_visits.get, {}
        if get(hour - WEEK // HOUR) == 0:
            return 0, True
        for day in range(1, RETENTION_HOURS // 24 + 1):
            past_hour = hour - 24 * day
            if (visit_count := get(past_hour)) is not None:
                neighbours = get(past_hour - 1, visit_count), get(past_hour + 1, visit_count)
                min_rates[day] = min(visit_count, *neighbours) / HOUR
        if not min_rates:
            return None, False
        weekly = [min_rate for day, min_rate in min_rates.items() if day % 7 == 0]
        return min([median(min_rates.values()), *weekly]), bool(weekly)


def _build_anomaly(alert: Alert, state: _OutageState) -> Anomaly:
    chart = tuple(build_hourly_point(point, CHART_VARIANCE) for point in state.chart.points)
    return Anomaly(alert=alert, related_routes=(SITE,), is_site_wide=True, chart=chart)


def _list_failed_statuses(slides: Slides, index: int) -> list[int]:
    """Return the status of each failed page request in slide `index`."""
    if not slides.requests:
        return []
    rows = slides.requests.rows[slides.request_offsets[index] : slides.request_offsets[index + 1]]
    is_failed = (rows["kind"] == RequestKind.PAGE) & (rows["status"] >= MIN_ERROR_STATUS)
    statuses: list[int] = rows["status"][is_failed & (rows["retracted_at"] == 0)].tolist()
    return statuses
