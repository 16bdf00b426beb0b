"""Findings that compare usage with the site's content (thesis Table 7.1)."""

from collections.abc import Iterable, Iterator

from clicksift.findings.finding import MIN_COUNT, Finding, format_percent
from schemas.patterns import PageCluster
from stream.aggregates.dwell_time import SHORT_VIEW_S
from stream.aggregates.page_types import PageTypeClassifier
from stream.interestingness.surprise import is_significant_excess

MIN_PASS_THROUGH_RATE = 0.5
"""The minimum fraction of a page's views that end quickly with a click to another page."""
MIN_CROSS_CATEGORY_RATE = 0.2
"""The minimum fraction of a cluster's sessions that see two of its categories."""
MAX_LISTED_CATEGORIES, MAX_LISTED_PAGES = 3, 2


def find_pass_through_pages(
    pages: Iterable[str], page_types: PageTypeClassifier
) -> Iterator[Finding]:
    """Yield the content pages that visitors pass through far more often than the other ones."""
    media = {
        page: page_types.dwell_times[page]
        for page in pages
        if page in page_types.dwell_times
        and page_types.get_designed_types(page)
        and page_types.is_media(page)
    }
    total_views = sum(stats.count for stats in media.values())
    total_passes = sum(stats.pass_through_count for stats in media.values())
    for page in sorted(media, key=lambda page: (-media[page].pass_through_count, page)):
        view_count, pass_count = media[page].count, media[page].pass_through_count
        if pass_count < max(MIN_COUNT, MIN_PASS_THROUGH_RATE * view_count):
            continue
        baseline_rate = (total_passes - pass_count) / max(total_views - view_count, 1)
        if is_significant_excess(pass_count, baseline_rate * view_count):
            words = page_types.site_map_index.get_words(page)
            description = "is mostly text" if words else "is meant to be read"
            comparison = f", against {format_percent(baseline_rate)} on other content pages"
            yield Finding(
                "A content page used as a corridor",
                f"{page} {description}, but {format_percent(pass_count, view_count)} of its "
                f"{view_count:,} views end within {SHORT_VIEW_S} seconds in a move onward"
                f"{comparison if len(media) > 1 else ''}.",
                (page,),
                "Link directly to where its visitors go next.",
                round(pass_count - baseline_rate * view_count),
            )


def find_cross_category_clusters(clusters: list[PageCluster]) -> Iterator[Finding]:
    """Yield the clusters whose sessions cross categories more often than expected by chance."""
    for cluster in clusters:
        is_frequent = cluster.crossing >= max(MIN_COUNT, MIN_CROSS_CATEGORY_RATE * cluster.sessions)
        if is_frequent and is_significant_excess(cluster.crossing, cluster.by_chance):
            parts = [
                f"{_join_truncated(pages, MAX_LISTED_PAGES)} in “{name}”"
                for name, pages in cluster.categories.items()
            ]
            yield Finding(
                "Used together, across categories",
                f"{cluster.crossing:,} sessions see pages from more than one category of this "
                f"cluster: {_join_truncated(parts, MAX_LISTED_CATEGORIES, '; ')}.",
                cluster.pages,
                "Offer a page that lists them together.",
                round(cluster.crossing - cluster.by_chance),
            )


def _join_truncated(names: Iterable[str], max_count: int, separator: str = ", ") -> str:
    listed = list(names)
    suffix = f" and {len(listed) - max_count} more" * (len(listed) > max_count)
    return separator.join(listed[:max_count]) + suffix
