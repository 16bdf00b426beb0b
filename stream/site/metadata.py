"""What the settings and the site map declare about a site, computed lazily."""

from functools import cached_property

from schemas.errors import UserError
from schemas.settings.pipeline import Settings
from stream.site.content_groups import assign_labels, compute_content_groups, get_page_words
from stream.site.hierarchy import build_configured_lineage, get_path_lineage
from stream.site.site_map_index import SiteMapIndex

_SITE_MAP_HINT = "write one with `clicksift crawl`, and give it with --site-map"


class SiteMetadata:
    """The site map index, content groups and content hierarchy of a site."""

    def __init__(self, settings: Settings) -> None:
        self._site_map, self._analysis = settings.site_map, settings.analysis
        concepts = settings.analysis.concepts.get("page")
        self._configured_lineage = build_configured_lineage(concepts) if concepts else None

    @cached_property
    def site_map_index(self) -> SiteMapIndex:
        return SiteMapIndex(self._site_map)

    @cached_property
    def content_groups(self) -> dict[str, str]:
        """The content group of each page that has one."""
        content = self._analysis.content
        return compute_content_groups(self._site_map, content) if content.is_enabled else {}

    def get_lineage(self, page: str) -> tuple[str, ...]:
        """Return the ancestors of `page`: its configured concepts, else its content group, else its
        directories.
        """
        if self._configured_lineage:
            return self._configured_lineage(page)
        if self._analysis.content.is_enabled:
            return (self.content_groups[page],) if page in self.content_groups else ()
        return get_path_lineage(page)


def validate_analysis_settings(settings: Settings) -> None:
    """Raise `UserError` if the ``[analysis]`` table needs something that the other
    settings lack.
    """
    analysis, site_map = settings.analysis, settings.site_map
    for query in analysis.queries:
        sources = query.include.source, query.exclude.source
        if not site_map and (query.frame or query.unit != "page" or "site-map" in sources):
            raise UserError(f"query {query.name!r} needs a site map; {_SITE_MAP_HINT}")
        link_frames = (link.loads for links in site_map.values() for link in links)
        if query.frame and not any(query.frame.lower() in loads for loads in link_frames):
            raise UserError(f"query {query.name!r}: the site map has no frame {query.frame!r}")
    if analysis.content.is_enabled:
        if not (page_words := get_page_words(site_map)):
            raise UserError(f"content groups need a site map with text; {_SITE_MAP_HINT}")
        assign_labels(list(page_words), analysis.content)
