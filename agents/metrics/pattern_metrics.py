"""Metrics of the top pages and patterns, from their latest measurement.

If a window has advanced, a scrape submits a snapshot to a background thread and exports the
previous measurement. A cooldown limits that thread's duty cycle.
"""

import logging
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, Future

from prometheus_client.core import Metric

from agents.metrics.families import create_gauge, truncate_label
from agents.metrics.top_patterns import EMPTY_MEASUREMENT, PatternMeasurement, TopPatternSelector
from agents.pacing import MAINTENANCE_DUTY_CYCLE
from schemas.settings.pipeline import Settings
from stream.pipeline.results import SiteOverview

log = logging.getLogger("clicksift")


class _MeasurementScheduler:
    """Schedules the background measurements of one site, and holds the latest result."""

    def __init__(self, settings: Settings) -> None:
        self.measurement = EMPTY_MEASUREMENT
        self._selector = TopPatternSelector(settings)
        self._pending: Future[PatternMeasurement] | None = None
        self._start_time = self._cooldown_s = 0.0

    def refresh_measurement(
        self, site: SiteOverview, site_count: int, executor: Executor, now: float
    ) -> None:
        """Start a measurement if the window has moved, unless running or in cooldown."""
        self._collect_result()
        cooldown_elapsed = now >= self._start_time + site_count * self._cooldown_s
        if (
            not self._pending
            and cooldown_elapsed
            and (snapshot := self._selector.take_snapshot(site))
        ):
            self._pending = executor.submit(self._selector.measure_patterns, snapshot, site_count)
            self._start_time = now
            self._collect_result()

    def _collect_result(self) -> None:
        if not (pending := self._pending) or not pending.done():
            return
        self._pending = None
        if error := pending.exception():
            log.error("The patterns for /metrics could not be measured.", exc_info=error)
            return
        # Use the cheaper of the last two measurements: one may have compiled a kernel.
        cpu_s = min(self.measurement.cpu_s, pending.result().cpu_s)
        self._cooldown_s = cpu_s / MAINTENANCE_DUTY_CYCLE
        self.measurement = pending.result()


class PatternMetrics:
    """Exports the top patterns of several sites, measuring them on `executor`."""

    def __init__(self, executor: Executor) -> None:
        self._executor = executor
        self._schedulers: dict[str, _MeasurementScheduler] = {}

    def collect_metrics(
        self, sites: Sequence[SiteOverview], settings: Settings, now: float
    ) -> Iterator[Metric]:
        """Start any due measurements, and yield the metrics of the latest completed ones."""
        previous = self._schedulers
        self._schedulers = {
            site.key: previous.get(site.key) or _MeasurementScheduler(settings) for site in sites
        }
        for site in sites:
            self._schedulers[site.key].refresh_measurement(site, len(sites), self._executor, now)
        measurements = [(site, self._schedulers[site.key].measurement) for site in sites]
        yield from _build_window_metrics(measurements)
        yield from _build_pattern_metrics(measurements)


def _build_window_metrics(
    measurements: list[tuple[SiteOverview, PatternMeasurement]],
) -> Iterator[Metric]:
    records = create_gauge("window_records", "Sessions or visitors in the window.", "site", "kind")
    end = create_gauge(
        "window_end_timestamp_seconds", "The end of the window that was measured.", "site"
    )
    for site, measurement in measurements:
        end.add_metric([site.name], measurement.end)
        for kind, count in measurement.records.items():
            records.add_metric([site.name, kind], count)
    yield from (records, end)


def _build_pattern_metrics(
    measurements: list[tuple[SiteOverview, PatternMeasurement]],
) -> Iterator[Metric]:
    labels = "site", "kind", "pattern"
    pages = create_gauge(
        "page_support_ratio", "The share of sessions that see a page.", "site", "page"
    )
    support = create_gauge(
        "pattern_support_ratio", "A top pattern's support in the window.", *labels
    )
    confidence = create_gauge("pattern_confidence_ratio", "A top pattern's confidence.", *labels)
    baseline = create_gauge(
        "pattern_baseline_support_ratio", "A top itemset's baseline support.", *labels
    )
    surprise = create_gauge("pattern_surprise", "A top pattern's conflict with the links.", *labels)
    for site, measurement in measurements:
        for pattern in measurement.patterns:
            if len(pattern.pages) == 1:
                pages.add_metric([site.name, truncate_label(pattern.pages[0])], pattern.support)
                continue
            values = [site.name, pattern.kind, truncate_label(pattern.format_notation())]
            support.add_metric(values, pattern.support)
            confidence.add_metric(values, pattern.confidence)
            surprise.add_metric(values, pattern.surprise)
            # A baseline is a share of sessions, but a sequence's support is a share of visitors.
            get_baseline = site.analytics.detector.get_baseline_support
            if (
                pattern.kind == "itemset"
                and (baseline_support := get_baseline(pattern)) is not None
            ):
                baseline.add_metric(values, baseline_support)
    yield from (pages, support, confidence, baseline, surprise)
