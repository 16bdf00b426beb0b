"""The evidence that a site's link structure gives for pages being related (thesis 7.3.2)."""

from collections.abc import Collection
from functools import lru_cache

lazy import networkx as nx

from stream.interestingness.belief import Belief, soften_belief


def compute_structure_evidence(
    pages: Collection[str], links: Collection[tuple[str, str]]
) -> Belief:
    """Return the belief that `pages` (two or more) are related, given the `links` among them.

    This is equation 7.31. Necessary support grows with the edge connectivity, and possible support
    falls with the number of connected components. Direction is ignored, and a two-way link counts
    twice.
    """
    page_indices = {page: index for index, page in enumerate(pages)}
    edges = sorted((page_indices[page], page_indices[target]) for page, target in links)
    return _compute_connectivity_belief(len(pages), tuple(edges))


@lru_cache(maxsize=10_000)
def _compute_connectivity_belief(page_count: int, edges: tuple[tuple[int, int], ...]) -> Belief:
    """Return the belief for `edges` between the vertices `range(page_count)`.

    Pages are reduced to indices so that itemsets with the same link structure share a cache entry.
    """
    graph: nx.Graph[int] = nx.Graph()
    graph.add_nodes_from(range(page_count))
    for edge in edges:
        graph.add_edge(*edge, weight=1 + graph.has_edge(*edge))
    missing_link_count = nx.number_connected_components(graph) - 1
    min_cut = 0 if missing_link_count else nx.stoer_wagner(graph)[0]
    spanning_link_count = page_count - 1
    return soften_belief(
        Belief(min_cut / (2 * spanning_link_count), 1 - missing_link_count / spanning_link_count)
    )
