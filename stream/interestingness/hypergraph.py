"""Hypergraph clustering of frequent itemsets (thesis 6.2.2), with Mt-KaHyPar instead of hMETIS.

Pages are vertices, and each itemset is a hyperedge whose weight is the logarithm of its interest.
Pages and edges are sorted and the partitioner runs in deterministic mode, so equal input gives
equal clusters.
"""

from collections.abc import Iterable, Iterator
from functools import cache
from math import inf, log
from typing import Any, NamedTuple

lazy import mtkahypar
lazy import networkx as nx

from schemas.patterns import Pattern
from schemas.settings.analysis import ClusterSettings

IMBALANCES = (0.1, 0.5, 0.8)
"""Natural clusters differ in size, so each bisection is tried with all of these imbalances."""
WEIGHT_SCALE = 100
"""The partitioner requires integer weights."""
MIN_PAGES_TO_SPLIT = 4

type PageSet = frozenset[str]


class Hyperedge(NamedTuple):
    pages: PageSet
    weight: float


def find_hypergraph_clusters(
    itemsets: Iterable[Pattern], settings: ClusterSettings
) -> list[PageSet]:
    """Return clusters of two or more pages. They may overlap, and need not cover every page."""
    edges = [
        Hyperedge(frozenset(itemset.pages), log(itemset.interest))
        for itemset in sorted(itemsets, key=lambda itemset: itemset.pages)
        if len(itemset.pages) > 1 and itemset.interest > 1
    ]
    pending, parts = list(_find_components(edges)), []
    while pending:
        part = pending.pop()
        inner_edges = _restrict_edges(edges, part)
        splits = [_bisect_part(part, inner_edges, imbalance) for imbalance in IMBALANCES]
        ratio, side = min(splits, key=lambda split: split[0])
        if ratio <= settings.cutoff:
            pending += [
                *_find_components(_restrict_edges(inner_edges, side)),
                *_find_components(_restrict_edges(inner_edges, part - side)),
            ]
        else:
            parts.append(part)
    expanded = (_add_overlapping_edges(part, edges, settings.overlap) for part in parts)
    clusters = (_drop_weak_pages(part, edges, settings.connectivity) for part in expanded)
    return [cluster for cluster in dict.fromkeys(clusters) if len(cluster) > 1]


def compute_cut_weight_ratio(edges: list[Hyperedge], side: PageSet) -> float:
    """Return the weight of the cut edges divided by the weight within `side` (equation 6.4)."""
    cut = sum(edge.weight for edge in edges if edge.pages & side and edge.pages - side)
    remaining = sum(edge.weight for edge in _restrict_edges(edges, side))
    return cut / remaining if remaining else inf


def _restrict_edges(edges: list[Hyperedge], part: PageSet) -> list[Hyperedge]:
    """Return `edges` restricted to `part`, without those that have fewer than two pages left."""
    return [Hyperedge(pages, edge.weight) for edge in edges if len(pages := edge.pages & part) > 1]


def _find_components(edges: list[Hyperedge]) -> Iterator[PageSet]:
    """Yield the pages of each connected component of `edges`."""
    graph: nx.Graph[str] = nx.Graph()
    for edge in edges:
        nx.add_path(graph, sorted(edge.pages))
    return map(frozenset, nx.connected_components(graph))


@cache
def _get_partitioner() -> Any:
    return mtkahypar.initialize(1, False)


def _bisect_part(part: PageSet, edges: list[Hyperedge], imbalance: float) -> tuple[float, PageSet]:
    """Bisect `part`, and return the larger cut-weight ratio of the two sides, and one side."""
    if len(part) < MIN_PAGES_TO_SPLIT:
        return inf, part
    context = _get_partitioner().context_from_preset(mtkahypar.PresetType.DETERMINISTIC)
    context.set_partitioning_parameters(2, imbalance, mtkahypar.Objective.CUT)
    context.logging = False
    mtkahypar.set_seed(0)
    vertex_by_page = {page: vertex for vertex, page in enumerate(sorted(part))}
    pins = [sorted(vertex_by_page[page] for page in edge.pages) for edge in edges]
    weights = [max(round(WEIGHT_SCALE * edge.weight), 1) for edge in edges]
    graph = _get_partitioner().create_hypergraph(
        context, len(part), len(pins), pins, [1] * len(part), weights
    )
    blocks = graph.partition(context).get_partition()
    side = frozenset(page for page, vertex in vertex_by_page.items() if blocks[vertex])
    ratio = max(compute_cut_weight_ratio(edges, side), compute_cut_weight_ratio(edges, part - side))
    return ratio, side


def _add_overlapping_edges(part: PageSet, edges: list[Hyperedge], overlap: float) -> PageSet:
    """Return `part` plus each edge that has at least the fraction `overlap` of its pages in it."""
    return part.union(*(e.pages for e in edges if len(e.pages & part) / len(e.pages) >= overlap))


def _drop_weak_pages(part: PageSet, edges: list[Hyperedge], connectivity: float) -> PageSet:
    """Return the pages with at least `connectivity` of the weight in `part` (equation 6.5)."""
    inner_edges = _restrict_edges(edges, part)
    min_weight = connectivity * sum(edge.weight for edge in inner_edges)
    return frozenset(
        p for p in part if sum(e.weight for e in inner_edges if p in e.pages) >= min_weight
    )
