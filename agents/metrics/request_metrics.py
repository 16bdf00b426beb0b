"""Metrics of the busiest sites: requests, response times, channels and discovered funnels."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, chain, zip_longest

from prometheus_client.core import HistogramMetricFamily, Metric

from agents.metrics.families import create_counter, create_histogram, truncate_label
from agents.metrics.top_k import StableTopK
from schemas.requests import split_action
from stream.aggregates.traffic_counts import DURATION_BOUNDS_MS, STATUS_CLASSES, RequestCounts
from stream.parsing.enrichment.traffic_sources import CHANNELS
from stream.pipeline.results import SiteOverview

MAX_ROUTES = 20
"""For all sites together."""
MAX_FUNNEL_SERIES = 48


class RequestMetrics:
    """Exports the request counts of several sites, with a stable selection of their routes."""

    def __init__(self) -> None:
        self._top_routes: dict[str, StableTopK] = {}

    def collect_metrics(self, sites: Sequence[SiteOverview]) -> Iterator[Metric]:
        previous = self._top_routes
        self._top_routes = {site.key: previous.get(site.key) or StableTopK() for site in sites}
        totals: dict[tuple[str, ...], RequestCounts] = {}
        routes: dict[tuple[str, ...], RequestCounts] = {}
        for site in sites:
            traffic = site.snapshot.traffic
            totals[site.name,] = traffic.requests
            selected = self._top_routes[site.key].select_top_k(
                _rank_routes(traffic.requests_by_route),
                MAX_ROUTES // len(sites),
                site.snapshot.totals.end,
            )
            for route in filter(traffic.requests_by_route.__contains__, selected):
                routes[site.name, truncate_label(route)] = traffic.requests_by_route[route]
        yield from _build_request_metrics("", ("site",), totals)
        yield from _build_request_metrics("route_", ("site", "route"), routes)


def build_channel_metric(sites: Sequence[SiteOverview]) -> Metric:
    sessions = create_counter("channel_sessions", "Closed sessions, by channel.", "site", "channel")
    for site in sites:
        for channel in CHANNELS:
            count = site.snapshot.traffic.sessions_by_channel.get(channel, 0)
            sessions.add_metric([site.name, channel], count)
    return sessions


def build_funnel_metric(sites: Sequence[SiteOverview]) -> Metric:
    """Export each site's first funnel, then each site's second, up to `MAX_FUNNEL_SERIES`."""
    labels = "site", "funnel", "step", "item"
    sessions = create_counter("funnel_sessions", "Sessions that reach a step in order.", *labels)
    funnels_by_site = (
        [(site.name, funnel) for funnel in site.snapshot.discovered_funnels] for site in sites
    )
    for name, funnel in filter(None, chain.from_iterable(zip_longest(*funnels_by_site))):
        if len(sessions.samples) + len(funnel.steps) <= MAX_FUNNEL_SERIES:
            goal = truncate_label(funnel.steps[-1])
            for index, step in enumerate(funnel.steps):
                values = [name, goal, str(index + 1), truncate_label(step)]
                sessions.add_metric(values, funnel.sessions[index])
    return sessions


def _rank_routes(routes: Mapping[str, RequestCounts]) -> list[str]:
    """Alternate between the busiest routes, the busiest actions and the most server errors."""
    busiest = sorted(routes, key=lambda route: (-routes[route].recent_count, route))
    actions = [route for route in busiest if split_action(route)[0]]
    failing = [route for route in busiest if routes[route].by_status[-1]]
    failing.sort(key=lambda route: -routes[route].by_status[-1])
    ranked = chain.from_iterable(zip_longest(busiest, actions, failing))
    return list(dict.fromkeys(filter(None, ranked)))


def _build_request_metrics(
    prefix: str, labels: tuple[str, ...], counts_by_labels: Mapping[tuple[str, ...], RequestCounts]
) -> tuple[Metric, HistogramMetricFamily]:
    """Return the counter and the histogram. The latter omits what has no response times."""
    requests = create_counter(
        f"{prefix}requests", "Page requests, actions and API calls of people.", *labels, "status"
    )
    durations = create_histogram(
        f"{prefix}request_duration_seconds", "Response times, as the log records them.", *labels
    )
    bounds = [*(str(bound_ms / 1000) for bound_ms in DURATION_BOUNDS_MS), "+Inf"]
    for values, counts in counts_by_labels.items():
        for status, count in zip(STATUS_CLASSES, counts.by_status, strict=True):
            requests.add_metric([*values, status], count)
        if any(counts.by_duration):
            buckets = list(zip(bounds, accumulate(counts.by_duration), strict=True))
            durations.add_metric(values, buckets, counts.duration_sum_ms / 1000)
    return requests, durations
