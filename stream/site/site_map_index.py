"""Per-page look-ups in a site map: a page's own links, its text and its designed type.

A link or form that most pages have is part of the site's menus, and does not characterize a page.
"""

from collections import Counter

from schemas.patterns import PageType
from schemas.sitemap import POST_LINK_TYPE, SiteMap, get_words

MIN_PAGES_WITH_MENUS = 10
MEDIA_WORDS, MEDIA_WORDS_PER_LINK = 50, 12
LOOK_UP_IN_LINKS = 5


class SiteMapIndex:
    """A site map, indexed by link source and link target."""

    def __init__(self, site_map: SiteMap) -> None:
        self._site_map = site_map
        self._targets = {
            file: {target for link in links for target in link.loads.values()} - {file}
            for file, links in site_map.items()
        }
        self._in_link_counts = Counter(
            target for targets in self._targets.values() for target in targets
        )
        menu_threshold = max(len(site_map), MIN_PAGES_WITH_MENUS) / 2
        self.menu_pages = {
            page for page, links in self._in_link_counts.items() if links > menu_threshold
        }
        """The pages that most pages link to."""
        directories = (file for file in site_map if file.endswith("/"))
        self.head_page = min(directories, key=lambda file: (len(file), file), default="/")

    def get_own_links(self, page: str) -> set[str]:
        """Return the link targets of `page` that are not menu pages."""
        return self._targets.get(page, set()) - self.menu_pages

    def get_words(self, page: str) -> list[str] | None:
        """Return the words of `page`, or None if the site map has no text for it."""
        return get_words(self._site_map.get(page, ()))

    def get_designed_types(self, page: str) -> tuple[PageType, ...]:
        """Return the types of `page` by the physical characteristics of thesis Table 4.1.

        A page with links but no recorded text is not classified as media, navigation or look-up.
        """
        if page not in self._site_map:
            return ()
        forms = (link for link in self._site_map[page] if link.type == POST_LINK_TYPE)
        has_form = any(self.menu_pages.isdisjoint(form.loads.values()) for form in forms)
        types: list[PageType | None] = [
            "head" if page == self.head_page else None,
            self._classify_purpose(page, has_form),
            "data-entry" if has_form else None,
        ]
        return tuple(filter(None, types))

    def _classify_purpose(self, page: str, has_form: bool) -> PageType | None:
        """Classify `page` as media, navigation or look-up from its word and link counts."""
        link_count, words = len(self.get_own_links(page)), self.get_words(page)
        if words is None:
            return None if self._targets[page] else "media"
        if len(words) >= max(MEDIA_WORDS, MEDIA_WORDS_PER_LINK * link_count):
            return "media"
        if link_count > 1:
            return "navigation"
        if has_form:
            return None
        if self._in_link_counts[page] >= LOOK_UP_IN_LINKS:
            return "look-up"
        return "navigation" if link_count else "media"
