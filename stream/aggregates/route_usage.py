"""A site's usage by route instead of by page."""

from collections import defaultdict
from collections.abc import Iterable
from heapq import nsmallest
from itertools import chain

from msgspec import structs

from schemas.routes import RouteSummary
from schemas.sitemap import SiteMap, SiteMapLink
from stream.aggregates.usage import MIN_VISITORS, UsageCount, UsageTables, generalize_key
from stream.routes.router import Router

MAX_EXAMPLES = 3


def generalize_usage(usage: UsageTables, router: Router) -> UsageTables:
    """Return `usage` with each page replaced by its route, including the evicted pages.

    A move between two pages of one route is a transition from that route to itself.
    """
    return UsageTables(
        _merge_by_route([*usage.pages.items(), *usage.evicted_pages.items()], router),
        _merge_by_route([*usage.steps.items(), *usage.evicted_steps.items()], router),
        _merge_by_route(usage.broken_links.items(), router),
    )


def _merge_by_route[T: UsageCount](counts: Iterable[tuple[str, T]], router: Router) -> dict[str, T]:
    groups = defaultdict(list)
    for key, count in counts:
        groups[generalize_key(key, router)].append(count)
    return {key: _sum_counts(groups[key]) for key in sorted(groups)}


def _sum_counts[T: UsageCount](counts: list[T]) -> T:
    """Return what merging `counts` one by one would give. Summing by column is faster."""
    if len(counts) == 1:
        return counts[0]
    totals, visitors, *others = zip(*map(structs.astuple, counts), strict=True)
    first_visitors = tuple(dict.fromkeys(chain.from_iterable(visitors)))[:MIN_VISITORS]
    return type(counts[0])(sum(totals), first_visitors, *map(sum, others))


def generalize_site_map(site_map: SiteMap, router: Router) -> SiteMap:
    """Return `site_map` with each file replaced by its route."""
    routes = router.routes
    links_by_route: SiteMap = defaultdict(list)
    for file, links in site_map.items():
        links_by_route[routes[file]] += [
            SiteMapLink({area: routes[target] for area, target in link.loads.items()}, link.type)
            for link in links
        ]
    return dict(links_by_route)


def summarize_routes(
    usage: UsageTables, router: Router, *, needs_visitors: bool
) -> list[RouteSummary]:
    """Return the routes in descending order of views.

    If `needs_visitors`, a route or an example is listed only if several visitors saw it.
    """
    pages_by_route = defaultdict(list)
    for page in usage.pages:
        pages_by_route[router.routes[page]].append(page)
    route_usage = _merge_by_route([*usage.pages.items(), *usage.evicted_pages.items()], router)
    summaries = []
    for route, counts in route_usage.items():
        if counts.has_min_visitors() or not needs_visitors:
            pages = pages_by_route[route]
            candidates = (
                (-usage.pages[page].count, page)
                for page in pages
                if page != route and (usage.pages[page].has_min_visitors() or not needs_visitors)
            )
            examples = tuple(page for _, page in nsmallest(MAX_EXAMPLES, candidates))
            summaries.append(RouteSummary(route, max(len(pages), 1), counts.count, examples))
    return sorted(summaries, key=lambda summary: -summary.views)
