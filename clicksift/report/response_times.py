"""Encodes the response time histograms of a site's busiest routes, by day."""

from collections import Counter, defaultdict

from clicksift.results.collection import SiteResults
from schemas.times import DAY

type DailyHistograms = list[tuple[int, list[tuple[int, int]]]]
"""The start of each day, with pairs of a bucket and its request count."""


def build_response_times(site: SiteResults, max_routes: int) -> list[tuple[str, DailyHistograms]]:
    """Return the histograms of the `max_routes` current routes with the most requests."""
    histograms: dict[str, dict[int, Counter[int]]] = defaultdict(lambda: defaultdict(Counter))
    visitors: dict[str, set[int]] = defaultdict(set)
    for day, name, histogram in site.response_times:
        if name and site.totals.start - DAY < day <= site.totals.end:
            route = site.table.router.routes[name]
            histograms[route][day].update(histogram.counts)
            visitors[route].update(histogram.visitors)
    routes = [route for route in histograms if len(visitors[route]) >= site.min_visitors]
    routes.sort(key=lambda route: (-sum(map(Counter.total, histograms[route].values())), route))
    return [
        (
            route,
            [(day, sorted((+counts).items())) for day, counts in sorted(histograms[route].items())],
        )
        for route in routes[:max_routes]
    ]
