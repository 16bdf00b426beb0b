"""Monitors arrivals for falls, in all and by channel and main source, and for surges."""

from collections import Counter
from collections.abc import Iterator, Mapping
from zlib import crc32

from msgspec import Struct

from schemas.alerts import Alert, Anomaly, Severity
from schemas.batches import Slides
from schemas.settings.pipeline import Settings
from schemas.times import DAY, HOUR
from stream.alerting.health.arrivals import count_arrivals
from stream.alerting.health.run import TRAFFIC_BUDGET_SHARE, Counts, compute_log_threshold
from stream.alerting.health.traffic_history import BUCKET_S, TOTAL, SeasonalRate, TrafficHistory
from stream.alerting.health.traffic_series import (
    FALL_RATIO,
    MAX_RUN_S,
    MIN_FALL_S,
    SURGE_RATIO,
    TrafficRun,
    TrafficSeries,
    build_hourly_point,
    compute_poisson_evidence,
)
from stream.alerting.phrases import describe_segment, format_onset, format_percent
from stream.core.stage import Stage
from stream.core.state import Table

MAX_SERIES, MIN_SERIES_SHARE, MAX_SERIES_SHARE, MIN_DAILY_ARRIVALS = 10, 0.08, 0.9, 100
SELECTION_INTERVAL_S = 6 * HOUR
MAX_EMPTY_SLIDE_ARRIVALS, MAX_EMPTY_S = 6, DAY
"""A stretch without any activity is a gap in the log if more arrivals were expected in it."""
CRITICAL_LOSS_SHARE = 0.25
MIN_EXPLAINED_SHARE = 0.65
"""A channel or source is named only if it accounts for this share of the total loss."""
CHART_LEAD_S = 3 * HOUR


class _TrafficState(Struct, forbid_unknown_fields=True):
    end_time: int = 0
    """The end of the last slide with activity."""
    next_selection_time: int = 0
    rates_bucket: int = 0
    rates: dict[str, SeasonalRate] = {}
    """The seasonal rate of each series during `rates_bucket`."""
    surge: TrafficRun | None = None


class TrafficMonitor:
    """Reports at most one fall at a time: that of the series which explains the loss best."""

    def __init__(self, stage: Stage, settings: Settings) -> None:
        self._settings = settings
        self._log_threshold = compute_log_threshold(settings, TRAFFIC_BUDGET_SHARE)
        self._history = TrafficHistory(stage)
        self._series: Table[str, TrafficSeries] = stage.declare_table("series", TrafficSeries)
        self._state = stage.declare_value("traffic", _TrafficState())

    def process_slides(self, slides: Slides) -> Iterator[Anomaly]:
        """Yield the updates of the anomalies in the complete `slides`."""
        arrivals, retractions = count_arrivals(slides)
        state, slide_s = self._state.edit(), slides.slide_s
        offsets = slides.click_offsets, slides.request_offsets or [0] * (len(slides) + 1)
        for index, start in enumerate(slides.start_times[: slides.complete_count]):
            for event_time, series in retractions.get(index, ()):
                self._history.retract_arrival(event_time, series)
            is_active = any(bounds[index] < bounds[index + 1] for bounds in offsets)
            if not is_active or start < state.end_time:
                continue
            if state.end_time and start > state.end_time:
                if self._is_gap(state.end_time, start):
                    self._skip_gap(state)
                else:
                    for empty_start in range(state.end_time, start, slide_s):
                        yield from self._process_slide(empty_start, {}, start)
            yield from self._process_slide(start, arrivals.get(index, {}), start)
            state.end_time = start + slide_s

    def reset_levels(self) -> None:
        """Learn the level of each series again, because other visits are counted from now on."""
        for name, series in self._series.items():
            run = series.run if series.run and series.run.fired_at else None
            self._series.put(name, TrafficSeries(run=run))

    def _is_gap(self, start: int, end: int) -> bool:
        """Return whether the absence of all activity from `start` to `end` is unusual."""
        if end - start > MAX_EMPTY_S:
            return True
        if end - start < BUCKET_S and (rate := self._state.value.rates.get(TOTAL)):
            return rate.low * (end - start) > MAX_EMPTY_SLIDE_ARRIVALS
        expected_count = sum(
            rate.low * min(BUCKET_S, end - time)
            for time in range(start, end, BUCKET_S)
            for rate in self._history.estimate_rates([TOTAL], time).values()
        )
        return expected_count > MAX_EMPTY_SLIDE_ARRIVALS

    def _skip_gap(self, state: _TrafficState) -> None:
        """Discard the evidence that the start of a gap has left."""
        self._history.discard_bucket(state.end_time - 1)
        for name, series in self._series.items():
            if series.run and not series.run.fired_at:
                series.run = None
                self._series.mark_dirty(name)

    def _process_slide(
        self, start: int, arrivals: Mapping[str, int], current_start: int
    ) -> Iterator[Anomaly]:
        """Test the slide at `start`, which is known to be complete at the slide `current_start`."""
        state, slide_s = self._state.value, self._settings.slide_s
        if start >= state.next_selection_time:
            self._select_series(start)
        if state.rates_bucket != start // BUCKET_S:
            state.rates_bucket = start // BUCKET_S
            state.rates = self._history.estimate_rates(sorted(self._series), start)
        self._history.add_arrivals(start, arrivals)
        event_time = current_start + slide_s + self._settings.lateness_s
        runs = {}
        for name, rate in state.rates.items():
            series = self._series.put(name, self._series[name])
            expected_count = series.predict_rate(rate) * slide_s
            counts = Counts(start, start + slide_s, arrivals.get(name, 0), expected_count)
            if run := _update_series(series, counts, rate.low * slide_s):
                runs[name] = run
        if runs and (anomaly := self._report_fall(runs, event_time)):
            yield anomaly
        if TOTAL in state.rates and (anomaly := self._test_surge(start, arrivals, event_time)):
            yield anomaly

    def _select_series(self, event_time: int) -> None:
        """Monitor the series that had a large share of the last day's arrivals."""
        state, sums = self._state.value, self._history.sum_last_day(event_time)
        state.next_selection_time, state.rates_bucket = event_time + SELECTION_INTERVAL_S, 0
        total = sums.get(TOTAL, 0)
        minimum = max(MIN_SERIES_SHARE * total, MIN_DAILY_ARRIVALS)
        segments = [
            name
            for name in sorted(sorted(sums), key=sums.__getitem__, reverse=True)
            if minimum / (1 + (name in self._series)) <= sums[name] <= MAX_SERIES_SHARE * total
        ]
        names = [TOTAL, *segments[:MAX_SERIES]]
        for name, series in list(self._series.items()):
            if name not in names and not series.run:
                self._series.remove(name)
        for name in names:
            if name not in self._series:
                self._series.put(name, TrafficSeries())

    def _report_fall(self, runs: dict[str, TrafficRun], event_time: int) -> Anomaly | None:
        """Return the update of the firing run among `runs`, or fire the best one if significant."""
        name = next((name for name, run in runs.items() if run.fired_at), None)
        if name is None:
            evidence = max(run.measure_evidence() for run in runs.values())
            if evidence < self._log_threshold or self._settings.alerts.direction == "up":
                return None
            run = runs[name := _select_fall(runs)]
            min_loss_rate = CRITICAL_LOSS_SHARE * self._state.value.rates[TOTAL].low
            run.is_critical = name == TOTAL or run.loss_rate >= min_loss_rate
            self._fire_run(name, run, event_time)
        anomaly = self._build_anomaly(name, runs[name], event_time)
        if anomaly.alert.state == "resolved":
            for other_name, run in runs.items():
                series = self._series[other_name]
                series.run = None
                if not runs[name].has_recovered:
                    series.arrivals *= run.counts.ratio
        return anomaly

    def _test_surge(
        self, start: int, arrivals: Mapping[str, int], event_time: int
    ) -> Anomaly | None:
        state, slide_s = self._state.value, self._settings.slide_s
        expected_count = max(state.rates[TOTAL].high, 1 / HOUR) * slide_s
        counts = Counts(start, start + slide_s, arrivals.get(TOTAL, 0), expected_count)
        if not (run := state.surge):
            if compute_poisson_evidence(counts, SURGE_RATIO) <= 0:
                return None
            run = state.surge = TrafficRun(is_surge=True, variance=0.03, level=1)
        run.add_slide(counts)
        sources = Counter(run.sources)
        sources.update({name: n for name, n in sorted(arrivals.items()) if "source=" in name})
        run.sources = dict(sources.most_common(MAX_SERIES))
        if not run.fired_at:
            is_ignored = self._settings.alerts.direction == "down"
            if is_ignored or run.measure_evidence() < self._log_threshold:
                if run.cusum <= 0 or counts.end - run.counts.start > MAX_RUN_S:
                    state.surge = None
                return None
            self._fire_run(TOTAL, run, event_time)
        anomaly = self._build_anomaly(TOTAL, run, event_time)
        if anomaly.alert.state == "resolved":
            state.surge = None
        return anomaly

    def _fire_run(self, name: str, run: TrafficRun, event_time: int) -> None:
        """Mark `run` as firing, and extend its chart to before its onset."""
        run.fired_at, earlier_points = event_time, []
        end = run.counts.start - run.counts.start % BUCKET_S
        for start in range(end - CHART_LEAD_S, end, BUCKET_S):
            count = self._history.get_count(name, start)
            if count is not None and (
                rate := self._history.estimate_rates([name], start).get(name)
            ):
                expected_rate = rate.high if run.is_surge else rate.low * run.level
                earlier_points.append(
                    Counts(start, start + BUCKET_S, count, expected_rate * BUCKET_S)
                )
        points, run.points = run.points, earlier_points
        for point in points:
            run.add_point(point)

    def _build_anomaly(self, name: str, run: TrafficRun, event_time: int) -> Anomaly:
        settings, counts = self._settings, run.counts
        is_ended = run.has_recovered or event_time >= run.fired_at + settings.alerts.accept_after_s
        subject = f"Sessions {describe_segment(name)}" if name else "Sessions"
        shown = run.recovery if run.has_recovered else run.changed_counts
        hours = (shown.end - shown.start) / HOUR
        observed, expected = shown.observed / hours, shown.exposure / hours
        since_time = shown.start if run.has_recovered else counts.start
        since = format_onset(since_time, event_time, settings.timezone)
        rates = f"{observed:,.0f} an hour where {expected:,.0f} are expected"
        if run.has_recovered:
            text = f"{subject} are back at {observed:,.0f} an hour since {since}."
        elif is_ended:
            text = f"{subject} have stayed at {rates}, which is their baseline from now on."
        elif run.is_surge:
            text = f"{subject} rose {shown.ratio:.0f}-fold since {since}, to {rates}"
            source, count = next(iter(run.sources.items()), ("", 0))
            is_main_source = count >= (counts.observed + run.recovery.observed) / 2
            text += f", mostly {describe_segment(source)}." if is_main_source else "."
        else:
            text = f"{subject} fell {format_percent(1 - shown.ratio)} since {since}, to {rates}."
        severity: Severity = (
            "info" if run.is_surge else "critical" if run.is_critical else "warning"
        )
        alert = Alert(
            id=f"drift-{run.fired_at}-{crc32(f'traffic {run.is_surge} {name}'.encode()):08x}",
            state="resolved" if is_ended else "firing",
            kind="drift",
            at=event_time,
            pages=(),
            parameter="traffic",
            baseline=round(expected, 1),
            observed=round(observed, 1),
            segment=name or None,
            text=text,
            onset=counts.start,
            sessions=run.session_count,
            severity=severity,
        )
        chart = tuple(build_hourly_point(point, run.variance) for point in run.points)
        return Anomaly(alert=alert, is_site_wide=True, chart=chart)


def _select_fall(runs: dict[str, TrafficRun]) -> str:
    """Return the series whose fall explains the loss best, by its likelihood ratio."""
    large_falls = [name for name, run in runs.items() if run.measure_evidence()]
    name = max(large_falls, key=lambda name: runs[name].g_statistic)
    total = runs.get(TOTAL)
    if total and total.supporting_s >= MIN_FALL_S:
        return name if runs[name].loss_rate >= MIN_EXPLAINED_SHARE * total.loss_rate else TOTAL
    return name


def _update_series(series: TrafficSeries, counts: Counts, seasonal: float) -> TrafficRun | None:
    """Add a slide's `counts` to `series`, and return its run, whose slides are not learned."""
    if not (run := series.run):
        if compute_poisson_evidence(counts, FALL_RATIO) <= 0:
            series.learn_arrivals(counts, seasonal)
            return None
        run = series.run = TrafficRun(is_surge=False, variance=series.variance, level=series.level)
    run.add_slide(counts)
    if not run.fired_at and (run.cusum <= 0 or counts.end - run.counts.start > MAX_RUN_S):
        series.run = None
        series.learn_arrivals(run.counts, run.counts.exposure / run.level)
    return series.run
