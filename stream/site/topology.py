"""Network topologies (MiDAS 2.2.3): the part of a site that a query includes or excludes.

A topology of pages includes or excludes those pages. A topology with links also constrains each
step of a pattern within a visit: the step must be a link of the included topology, and must not be
a link of the excluded one.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from itertools import combinations

lazy import networkx as nx

from schemas.sessions import Session
from schemas.settings.queries import Query, TopologyFilter
from schemas.sitemap import SiteMap
from stream.site.globs import matches_any, matches_item

type SessionLoader = Callable[[], Iterable[Session]]


class TopologyGraph:
    """The pages and links of one topology, from the settings, the site map or the referrers."""

    def __init__(
        self, topology: TopologyFilter, site_map: SiteMap, load_sessions: SessionLoader
    ) -> None:
        self._topology = topology
        self.has_links = topology.has_links
        links: Iterable[tuple[str, str]] = ()
        if topology.source == "site-map":
            links = list_site_map_links(site_map)
        elif topology.source == "referrers":
            links = find_followed_links(load_sessions(), topology.min_visitors)
        self._links = {link for link in links if all(map(self._matches_page_filter, link))}
        self._nodes = {page for link in self._links for page in link}
        configured_links = topology.links
        self._configured_globs = {
            glob for page in configured_links for glob in (page, *configured_links[page])
        }

    def _matches_page_filter(self, page: str) -> bool:
        return not self._topology.pages or matches_any(self._topology.pages, page)

    def has_page(self, page: str) -> bool:
        """Return whether `page` matches the page globs and, if there are links, is on one."""
        is_linked = page in self._nodes or matches_any(self._configured_globs, page)
        return self._matches_page_filter(page) and (is_linked or not self.has_links)

    def generalise_links(self, concept_of: Mapping[str, str]) -> None:
        """Replace pages by their concepts in `concept_of`. Two concepts are linked if any of their
        pages are.
        """
        self._links = {(concept_of.get(a, a), concept_of.get(b, b)) for a, b in self._links}

    def has_link(self, page: str, target: str) -> bool:
        if configured_links := self._topology.links:
            is_listed = any(
                matches_item(glob, page) and matches_any(configured_links[glob], target)
                for glob in configured_links
            )
            return (
                is_listed and self._matches_page_filter(page) and self._matches_page_filter(target)
            )
        return (page, target) in self._links


class TopologyConstraints:
    """The included and the excluded topology of a query."""

    def __init__(self, query: Query, site_map: SiteMap, load_sessions: SessionLoader) -> None:
        self._included = TopologyGraph(query.include, site_map, load_sessions)
        self._excluded = TopologyGraph(query.exclude, site_map, load_sessions)
        self._removes_pages = bool(query.exclude.pages) and not self._excluded.has_links
        self.has_links = self._included.has_links or self._excluded.has_links

    def allows_page(self, page: str) -> bool:
        return self._included.has_page(page) and not (
            self._removes_pages and self._excluded.has_page(page)
        )

    def generalise_links(self, concept_of: Mapping[str, str]) -> None:
        self._included.generalise_links(concept_of)
        self._excluded.generalise_links(concept_of)

    def allows_step(self, page: str, target: str) -> bool:
        """Return whether `target` may directly follow `page` in a pattern."""
        is_included = not self._included.has_links or self._included.has_link(page, target)
        return is_included and not self._excluded.has_link(page, target)

    def allows_itemset(self, pages: list[str]) -> bool:
        """Return whether included links connect `pages`, and no excluded link joins two of them."""
        graph: nx.Graph[str] = nx.Graph()
        graph.add_nodes_from(pages)
        for page, other in combinations(pages, 2):
            if self._excluded.has_link(page, other) or self._excluded.has_link(other, page):
                return False
            if self.allows_step(page, other) or self.allows_step(other, page):
                graph.add_edge(page, other)
        return len(pages) < 2 or nx.is_connected(graph)


def list_site_map_links(site_map: SiteMap) -> list[tuple[str, str]]:
    """Return the source and target of every link in `site_map`."""
    return [
        (file, target)
        for file, links in site_map.items()
        for link in links
        for target in link.loads.values()
    ]


def find_followed_links(sessions: Iterable[Session], min_visitors: int) -> list[tuple[str, str]]:
    """Return the source and target of each link that at least `min_visitors` visitors clicked."""
    visitors: dict[tuple[str, str], set[int]] = defaultdict(set)
    for session in sessions:
        for view in session.views:
            if (
                view.linked_from
                and len(link_visitors := visitors[view.linked_from, view.page]) < min_visitors
            ):
                link_visitors.add(session.visitor)
    return [link for link, link_visitors in visitors.items() if len(link_visitors) == min_visitors]
