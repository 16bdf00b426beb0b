"""Usage clusters (thesis 9.3), ranked against a content hierarchy (7.3.3).

Only the selected pages are clustered, because menus and carts would connect all clusters.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from statistics import fmean

import numpy as np
from msgspec import structs

from schemas.patterns import ClusterMethod, PageCluster
from schemas.sessions import Session
from schemas.settings.analysis import ClusterSettings
from schemas.settings.pipeline import Settings
from stream.core.cache import MemoCache
from stream.interestingness.belief import SOFT_HIGH, Belief, compute_interestingness, soften_belief
from stream.interestingness.hypergraph import PageSet, find_hypergraph_clusters
from stream.mining.pruning import iter_maximal_patterns
from stream.mining.records import encode_itemsets
from stream.mining.session_records import get_itemset_pages, mine_frequent_patterns
from stream.site.content_groups import build_count_matrix, cluster_rows, compute_tfidf
from stream.site.hierarchy import Lineage

USAGE_BELIEF = Belief(SOFT_HIGH, SOFT_HIGH)
"""The evidence that every usage cluster provides."""
MAX_DISTINCT_ITEMSETS = 20_000
MIN_SESSIONS = 3
SMOOTHING_SESSIONS = 20
MIN_CONCEPT_FRACTION = 0.2
"""A page belongs to a concept if it is in this fraction of the concept's sessions, and in
`MIN_CONCEPT_LIFT` times its overall fraction.
"""
MIN_CONCEPT_LIFT = 1.5

type ItemsetCounts = Mapping[tuple[str, ...], int]
"""The number of sessions that viewed exactly each subset of the selected pages."""


def find_usage_clusters(
    sessions: Iterable[Session],
    page_filter: Callable[[str], bool],
    lineage: Lineage,
    settings: Settings,
) -> list[PageCluster]:
    """Return the clusters of the pages that `page_filter` accepts, by descending surprise."""
    is_selected = MemoCache(page_filter).__getitem__
    itemset_counts = Counter(
        tuple(sorted(set(filter(is_selected, get_itemset_pages(session))))) for session in sessions
    )
    session_count = itemset_counts.total()
    del itemset_counts[()]
    clusters = []
    for method in dict.fromkeys(settings.analysis.clusters.methods):
        if method == "hypergraph":
            cluster_settings = structs.replace(
                settings, min_support=settings.analysis.clusters.min_support
            )
            records = encode_itemsets(itemset_counts.elements())
            result = mine_frequent_patterns(records, cluster_settings)
            blocks = iter_maximal_patterns(result, "associative")
            itemsets = (itemset for block in blocks for itemset in block)
            page_sets = find_hypergraph_clusters(itemsets, settings.analysis.clusters)
        else:
            page_sets = find_concept_clusters(itemset_counts, settings.analysis.clusters)
        for pages, evidence in zip(
            page_sets, compute_content_evidence(page_sets, lineage), strict=True
        ):
            clusters.append(
                _build_cluster(method, pages, evidence, itemset_counts, session_count, lineage)
            )
    return sorted(clusters, key=_get_sort_key)


def _get_sort_key(cluster: PageCluster) -> tuple[object, ...]:
    """Order by descending surprise, and break the many ties by the smoothed rate at which sessions
    cross categories more often than chance.
    """
    excess_crossing_rate = max(cluster.crossing - cluster.by_chance, 0) / (
        cluster.sessions + SMOOTHING_SESSIONS
    )
    return (
        -round(cluster.surprise, 6),
        -excess_crossing_rate,
        -cluster.sessions,
        cluster.pages,
        cluster.method,
    )


def find_concept_clusters(
    itemset_counts: ItemsetCounts, settings: ClusterSettings
) -> list[PageSet]:
    """Cluster the sessions with k-means, and return each centroid's main pages (section 9.3.2).

    Centroids that share most of their pages are merged: they are one concept that k-means split.
    """
    multi_page_itemsets = sorted(
        (-size, pages) for pages, size in itemset_counts.items() if len(pages) > 1
    )
    if not (multi_page_itemsets := multi_page_itemsets[:MAX_DISTINCT_ITEMSETS]):
        return []
    sizes = np.array([-size for size, _ in multi_page_itemsets])
    incidence, names = build_count_matrix(
        [dict.fromkeys(pages, 1) for _, pages in multi_page_itemsets]
    )
    labels = cluster_rows(compute_tfidf(incidence), settings.count, sizes.tolist())
    overall_fractions = incidence.T @ sizes / sizes.sum()
    clusters: list[PageSet] = []
    for label in np.unique(labels):
        members = sizes * (labels == label)
        counts = incidence.T @ members
        min_counts = (
            np.maximum(MIN_CONCEPT_FRACTION, np.minimum(MIN_CONCEPT_LIFT * overall_fractions, 1))
            * members.sum()
        )
        significant_pages = np.flatnonzero(counts >= np.maximum(min_counts, MIN_SESSIONS))
        if len(pages := frozenset(names[page] for page in significant_pages)) > 1:
            overlapping = [
                c for c in clusters if len(c & pages) >= settings.overlap * min(len(c), len(pages))
            ]
            clusters = [*(c for c in clusters if c not in overlapping), pages.union(*overlapping)]
    return clusters


def compute_content_evidence(clusters: Sequence[Collection[str]], lineage: Lineage) -> list[Belief]:
    """Return each cluster's belief from equation 7.33 and the multi-set factor (Figure 7.10).

    With r the mean height of a cluster's local root over its pages, and h that of the site's root,
    the pair is [(1/r - 1/h) / (1 - 1/h), (h - r) / (h - 1)]. The thesis divides the second value by
    h. A page that has no category is ignored.
    """
    lineages = [list(filter(None, map(lineage, sorted(pages)))) for pages in clusters]
    # Pages have equal lineages if and only if they are in the same leaf category.
    clusters_per_category = Counter(
        page_lineages[0]
        for page_lineages in lineages
        if len(page_lineages) > 1 and len(set(page_lineages)) == 1
    )
    beliefs = []
    for page_lineages in lineages:
        if len(set(page_lineages)) <= 1:
            factor = 1 / clusters_per_category[page_lineages[0]] if len(page_lineages) > 1 else 1.0
            beliefs.append(soften_belief(Belief(factor, factor)))
            continue
        shared_ancestor_count = len(set.intersection(*map(set, page_lineages)))
        height = fmean(len(concepts) + 1 for concepts in page_lineages)
        possible = shared_ancestor_count / (height - 1)
        beliefs.append(soften_belief(Belief(possible / (height - shared_ancestor_count), possible)))
    return beliefs


def _build_cluster(
    method: ClusterMethod,
    pages: PageSet,
    evidence: Belief,
    itemset_counts: ItemsetCounts,
    session_count: int,
    lineage: Lineage,
) -> PageCluster:
    """Return the `PageCluster` of `pages`, with its categories, session counts and surprise."""
    category = {page: ancestors[0] for page in sorted(pages) if (ancestors := lineage(page))}
    sessions = crossing = 0
    crossings_by_page: Counter[str] = Counter()
    sessions_by_category: Counter[str] = Counter()
    for itemset, size in itemset_counts.items():
        if viewed_pages := pages.intersection(itemset):
            categories = {category[page] for page in viewed_pages if page in category}
            sessions_by_category.update(dict.fromkeys(categories, size))
            sessions += size * (len(viewed_pages) > 1)
            if len(categories) > 1:
                crossing += size
                crossings_by_page.update(dict.fromkeys(viewed_pages, size))
    members: dict[str, tuple[str, ...]] = defaultdict(tuple)
    for page in sorted(category, key=lambda page: -crossings_by_page[page]):
        members[category[page]] += (page,)
    category_fractions = (size / session_count for size in sorted(sessions_by_category.values()))
    return PageCluster(
        method=method,
        pages=tuple(sorted(pages)),
        categories=dict(members),
        sessions=sessions,
        crossing=crossing,
        surprise=compute_interestingness(evidence, USAGE_BELIEF),
        by_chance=session_count * _compute_probability_of_multiple(category_fractions),
    )


def _compute_probability_of_multiple(probabilities: Iterable[float]) -> float:
    """Return the probability that at least two independent events with `probabilities` occur."""
    none, one, more = 1.0, 0.0, 0.0
    for p in probabilities:
        none, one, more = none * (1 - p), one * (1 - p) + none * p, more + one * p
    return more
