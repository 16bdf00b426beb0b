"""The page types of thesis Table 4.1, by design and by usage."""

from collections.abc import Mapping

from schemas.patterns import PageType
from stream.aggregates.dwell_time import DwellTimeStats
from stream.aggregates.usage import PageUsage
from stream.site.globs import matches_any
from stream.site.site_map_index import SiteMapIndex

MIN_VIEWS = 5


class PageTypeClassifier:
    """Classifies pages from the settings, the site map and the observed dwell times."""

    def __init__(
        self,
        configured_types: Mapping[PageType, tuple[str, ...]],
        site_map_index: SiteMapIndex,
        page_usage: Mapping[str, PageUsage],
        dwell_times: Mapping[str, DwellTimeStats],
    ) -> None:
        self._configured_types = configured_types
        self.site_map_index = site_map_index
        self.dwell_times = dwell_times
        timed_count = sum(page.timed_count for page in dwell_times.values())
        self._mean_s = sum(page.total_s for page in dwell_times.values()) / max(timed_count, 1)
        self._main_entry = min(
            page_usage, key=lambda page: (-page_usage[page].entries, page), default=None
        )

    def get_designed_types(self, page: str) -> tuple[PageType, ...]:
        """Return the types configured for `page`, or else those that the site map implies."""
        configured_types = tuple(
            page_type
            for page_type, globs in self._configured_types.items()
            if matches_any(globs, page)
        )
        return configured_types or self.site_map_index.get_designed_types(page)

    def get_usage_types(self, page: str) -> tuple[PageType, ...]:
        """Return the types that the usage of `page` implies, or none below `MIN_VIEWS` views.

        A page with a short dwell time is look-up if visitors mostly go back from it, and otherwise
        navigation. The last view of a session is a media view (5.2.3), so a page that mostly ends
        sessions is media.
        """
        stats = self.dwell_times.get(page)
        if stats is None or stats.count < MIN_VIEWS:
            return ()
        purpose: PageType = (
            "look-up" if 2 * stats.backtrack_count > stats.timed_count else "navigation"
        )
        if 2 * stats.timed_count < stats.count or stats.total_s > self._mean_s * stats.timed_count:
            purpose = "media"
        return ("head", purpose) if page == self._main_entry else (purpose,)

    def is_media(self, page: str) -> bool:
        """Return whether `page` is a media page by design, or else by usage. A page that is also a
        head or navigation page is auxiliary (5.2.2).
        """
        types = self.get_designed_types(page) or self.get_usage_types(page)
        return "media" in types and {"head", "navigation"}.isdisjoint(types)
