"""Ranks the patterns of pages and those of routes together, with each fact once.

Routes lead on a site with a long tail, where many views go to pages that are too rare to be in any
pattern. Elsewhere pages lead.
"""

from collections.abc import Iterable
from typing import NamedTuple, Self

from msgspec import structs

from schemas.patterns import Pattern, PatternLevel, WindowPatterns
from schemas.sitemap import SiteMap
from stream.aggregates.link_graph import LinkGraph
from stream.aggregates.route_usage import generalize_site_map, generalize_usage
from stream.aggregates.usage import MIN_VISITORS, UsageTables
from stream.interestingness.surprise import SurpriseRanking
from stream.mining.levels import generalize_pattern, get_pattern_key, select_new_route_patterns
from stream.routes.router import Router

MAX_TAIL_PAGE_SUPPORT = 0.01
"""A page is in the long tail if it has a template and fewer views than this per session."""
MIN_TAIL_VIEW_FRACTION = 0.1
"""Routes lead if the long tail has this fraction of all views."""


class LevelAnalysis(NamedTuple):
    """The patterns, usage and links of a site, in terms of pages or of routes."""

    level: PatternLevel
    patterns: WindowPatterns
    usage: UsageTables
    graph: LinkGraph
    ranking: SurpriseRanking

    @classmethod
    def from_patterns(
        cls, level: PatternLevel, patterns: WindowPatterns, usage: UsageTables, site_map: SiteMap
    ) -> Self:
        graph = LinkGraph(usage, site_map)
        return cls(level, patterns, usage, graph, SurpriseRanking(patterns, graph))


class TwoLevelRanking:
    """Scores each level's patterns against that level's links, and merges the two rankings."""

    def __init__(
        self,
        page_patterns: WindowPatterns,
        route_patterns: WindowPatterns | None,
        usage: UsageTables,
        site_map: SiteMap,
        router: Router,
    ) -> None:
        """`route_patterns` is None if `router` has no templates."""
        self._router = router
        self.page = LevelAnalysis.from_patterns("page", page_patterns, usage, site_map)
        self.route = self.leading = self.page
        self.patterns = self.page.ranking.patterns
        """In descending order of surprise, and then those of the `leading` level first."""
        if route_patterns:
            route_usage = generalize_usage(usage, router)
            self.route = LevelAnalysis.from_patterns(
                "route", route_patterns, route_usage, generalize_site_map(site_map, router)
            )
            if _has_long_tail(usage, router):
                self.leading = self.route
            self.patterns = sorted(self._merge_levels(), key=lambda p: -round(p.surprise, 6))

    def _merge_levels(self) -> Iterable[Pattern]:
        """Return the patterns of the leading level, and then the other level's new ones.

        A fact that both levels have is a pattern of pages, with the leading level's surprise.
        """
        pages, routes = self.page.ranking.patterns, self.route.ranking.patterns
        if self.leading is self.page:
            return pages + select_new_route_patterns(pages, routes, self._router)
        equivalents = {(generalize_pattern(p, self._router), p.count): p for p in pages}
        leading = [
            structs.replace(page_pattern, surprise=pattern.surprise)
            if (page_pattern := equivalents.get((get_pattern_key(pattern), pattern.count)))
            else pattern
            for pattern in routes
        ]
        listed_keys = set(map(get_pattern_key, leading))
        return leading + [p for p in pages if get_pattern_key(p) not in listed_keys]


def _has_long_tail(usage: UsageTables, router: Router) -> bool:
    pages = [*usage.pages.values(), *usage.evicted_pages.values()]
    max_count = MAX_TAIL_PAGE_SUPPORT * sum(page_usage.entries for page_usage in pages)
    tail_view_count = sum(page_usage.count for page_usage in usage.evicted_pages.values()) + sum(
        page_usage.count
        for page, page_usage in usage.pages.items()
        if page_usage.count < max(max_count, MIN_VISITORS) and router.routes[page] != page
    )
    return tail_view_count >= MIN_TAIL_VIEW_FRACTION * sum(p.count for p in pages)
