"""Renders scrapes, keeping the set of exported series stable from one scrape to the next."""

import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from itertools import chain

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from agents.metrics.families import create_counter, create_scalar_gauge
from agents.metrics.pattern_metrics import PatternMetrics
from agents.metrics.request_metrics import RequestMetrics, build_channel_metric, build_funnel_metric
from agents.metrics.site_metrics import (
    build_alert_metrics,
    build_journey_metrics,
    build_traffic_metrics,
)
from agents.metrics.top_k import select_busiest_sites
from schemas.hits import LineOutcome
from schemas.stats import LineStats, SessionizerStats
from stream.parsing.site_router import UNNAMED_SITE
from stream.pipeline.results import PipelineOverview, SiteOverview
from stream.pipeline.site_analytics import SiteAnalytics

MAX_SITES = 20
MAX_PATTERN_SITES = 5
MAX_TRACKED_COUNTERS = 5_000


class MetricsExporter:
    """Renders the metrics of a pipeline. Call it only on the pipeline's thread."""

    def __init__(
        self, executor: Executor | None = None, clock: Callable[[], float] = time.monotonic
    ) -> None:
        """Measure patterns on `executor`, by default a dedicated thread."""
        self._patterns, self._clock = PatternMetrics(executor or ThreadPoolExecutor(1)), clock
        self._requests = RequestMetrics()
        self._exported_sites: list[str] = []
        self._pattern_sites: list[str] = []
        self._placeholder_sites: dict[str, SiteOverview] = {}
        self._counter_maxima: dict[tuple[str, ...], float] = {}

    def render_metrics(
        self,
        overview: PipelineOverview,
        driver_metrics: Iterable[Metric],
        *,
        include_line_counts: bool = True,
        owns_site: Callable[[str], bool] = lambda key: True,
    ) -> bytes:
        """Return the metrics of `overview` and `driver_metrics` in the Prometheus text format.

        With several processes, only one sets `include_line_counts`, and `owns_site` tells whether a
        site that has no lines yet would be assigned to this one.
        """
        sites_by_name = _index_by_name(
            [*self._iter_placeholder_sites(overview, owns_site), *overview.sites]
        )
        session_counts = {name: _get_session_count(site) for name, site in sites_by_name.items()}
        self._exported_sites = select_busiest_sites(session_counts, MAX_SITES, self._exported_sites)
        exported_counts = {name: session_counts[name] for name in self._exported_sites}
        self._pattern_sites = select_busiest_sites(
            exported_counts, MAX_PATTERN_SITES, self._pattern_sites
        )
        sites, pattern_sites = (
            [sites_by_name[name] for name in names]
            for names in (self._exported_sites, self._pattern_sites)
        )
        omitted_sites = [
            site for name, site in sites_by_name.items() if name not in exported_counts
        ]
        metrics = chain(
            [_build_line_counter(overview.parser_stats)] if include_line_counts else [],
            build_traffic_metrics(sites),
            build_alert_metrics(sites, omitted_sites),
            build_journey_metrics(sites),
            self._requests.collect_metrics(pattern_sites),
            [build_channel_metric(pattern_sites), build_funnel_metric(pattern_sites)],
            self._patterns.collect_metrics(pattern_sites, overview.settings, self._clock()),
            [
                create_scalar_gauge(
                    "omitted_sites", "Sites that have no series of their own.", len(omitted_sites)
                )
            ],
        )
        registry = CollectorRegistry()
        registry.register(
            _StaticCollector([*map(self._enforce_monotonicity, metrics), *driver_metrics])
        )
        ProcessCollector(registry=registry)
        return generate_latest(registry)

    def _iter_placeholder_sites(
        self, overview: PipelineOverview, owns_site: Callable[[str], bool]
    ) -> Iterator[SiteOverview]:
        """Yield an empty overview for each configured site that has no lines yet.

        If there are no sites, configured or present, yield one for the unnamed site.
        """
        settings, present = overview.settings, {site.key for site in overview.sites}
        keys = [hosts[0] for hosts in settings.site] or ([] if present else [UNNAMED_SITE])
        for key in keys:
            if key not in present and owns_site(key):
                if key not in self._placeholder_sites:
                    analysis = SiteAnalytics(settings, mine_windows=True)
                    self._placeholder_sites[key] = SiteOverview.from_analytics(
                        key, SessionizerStats(), analysis
                    )
                yield self._placeholder_sites[key]

    def _enforce_monotonicity(self, metric: Metric) -> Metric:
        """Clamp each sample of a cumulative `metric` to its highest value so far.

        A rebalance rolls counts back to a checkpoint, which PromQL's `rate` would treat as a reset.
        """
        if len(self._counter_maxima) > MAX_TRACKED_COUNTERS:
            self._counter_maxima.clear()
        for index, sample in enumerate(metric.samples if metric.type != "gauge" else ()):
            series = sample.name, *sample.labels.values()
            self._counter_maxima[series] = max(sample.value, self._counter_maxima.get(series, 0))
            metric.samples[index] = sample._replace(value=self._counter_maxima[series])
        return metric


def render_metrics_once(overview: PipelineOverview, driver_metrics: Iterable[Metric]) -> bytes:
    """Render a single scrape, waiting until the patterns have been measured."""
    with ThreadPoolExecutor(1) as executor:
        exporter = MetricsExporter(executor)
        exporter.render_metrics(overview, [])
    return exporter.render_metrics(overview, driver_metrics)


class _StaticCollector(Collector):
    def __init__(self, metrics: list[Metric]) -> None:
        self._metrics = metrics

    def collect(self) -> list[Metric]:
        return self._metrics


def _get_session_count(site: SiteOverview) -> int:
    return site.snapshot.totals.sessions


def _index_by_name(sites: list[SiteOverview]) -> dict[str, SiteOverview]:
    """Key `sites` by name, keeping the busiest of duplicates.

    A log with a host field and one without can belong to the same host.
    """
    return {site.name: site for site in sorted(sites, key=_get_session_count)}


def _build_line_counter(line_stats: LineStats) -> Metric:
    lines = create_counter(
        "lines", "Lines read, by classification before sessionization.", "outcome"
    )
    for outcome in LineOutcome:
        lines.add_metric([outcome.name.lower()], line_stats.outcomes.get(outcome, 0))
    return lines
