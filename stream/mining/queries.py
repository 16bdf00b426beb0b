"""Runs a query in the three phases of MiDAS Figure 5. Counts are exact.

1. Drop the pages outside the topology, and replace values with their routes and concepts.
2. Search for frequent patterns.
3. Drop the patterns below the minimum length or confidence, and only then prune the rest.
"""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from msgspec import structs

from schemas.arrays import Int64Array
from schemas.patterns import FrequentPatterns, QueryResult
from schemas.settings.analysis import AnalysisSettings
from schemas.settings.pipeline import Settings
from schemas.settings.queries import Query
from schemas.settings.templates import get_item_field, is_action
from stream.core.cache import MemoCache
from stream.mining.constrained_search import ANY_GAP, SearchConstraints, discover_constrained
from stream.mining.measures import filter_patterns, iter_node_visits
from stream.mining.pruning import iter_maximal_patterns
from stream.mining.query_records import QueryRecordEncoder
from stream.mining.records import EncodedRecords, rename_pages
from stream.mining.session_records import SessionSource, compute_min_count
from stream.mining.templates import TemplateMatcher
from stream.mining.tree import MiningResult, discover_patterns
from stream.routes.router import Router
from stream.site.hierarchy import generalise_values, select_lineage
from stream.site.topology import TopologyConstraints

_LINK_CACHE_SIZE = 100_000


def run_query(
    query: Query,
    source: SessionSource,
    settings: Settings,
    is_media: Callable[[str], bool],
    router: Router,
) -> QueryResult:
    """Return the patterns that `query` finds in the sessions of `source`, most frequent first."""
    matcher = TemplateMatcher(settings.analysis.parse_templates(query.templates), router)
    encoder = QueryRecordEncoder(
        query, settings, MemoCache(is_media).__getitem__, matcher.names_item
    )
    is_sequence_query = query.kind == "sequences"
    records, times = (
        encoder.encode_sequences(source)
        if is_sequence_query
        else (encoder.encode_itemsets(source), None)
    )
    topology = TopologyConstraints(query, settings.site_map, source.read_sessions)
    records = rename_pages(
        records,
        lambda name: (
            name if get_item_field(name) or is_action(name) or topology.allows_page(name) else None
        ),
    )
    route_by_item = {name: router.routes[name] for name in records.names if query.level == "route"}
    records = rename_pages(records, lambda name: route_by_item.get(name, name))
    concept_by_item = _map_items_to_concepts(records, query, settings.analysis)
    routed_concepts = {item: concept_by_item.get(r, r) for item, r in route_by_item.items()}
    topology.generalise_links(routed_concepts or concept_by_item)
    records = rename_pages(records, lambda name: concept_by_item.get(name, name))

    result = _search_patterns(records, times, query, topology, matcher, settings)
    blocks = iter_maximal_patterns(
        filter_patterns(result, query.min_length, query.min_confidence), query.prune
    )
    patterns = [
        structs.replace(pattern, query=query.name, level=query.level)
        for block in blocks
        for pattern in block
    ]
    patterns.sort(
        key=lambda pattern: (-pattern.count, -len(pattern.pages), pattern.format_notation())
    )
    mined = FrequentPatterns(
        records.record_count, result.min_count, result.budget_reached, patterns
    )
    if is_sequence_query:
        return QueryResult(query.name, "visitors", mined)
    return QueryResult(
        query.name, "sessions" if query.episodes.method == "none" else "episodes", mined
    )


def _map_items_to_concepts(
    records: EncodedRecords, query: Query, analysis: AnalysisSettings
) -> dict[str, str]:
    """Return the concept that replaces each item of the fields that `query` generalises."""
    counts = np.bincount(records.tokens[records.tokens >= 0], minlength=len(records.names))
    concept_by_item: dict[str, str] = {}
    for cut_off in query.generalise:
        field = cut_off.field
        prefix = "" if field == "page" else f"{field}="
        occurrences = {
            name.removeprefix(prefix): count
            for name, count in zip(records.names, counts.tolist(), strict=True)
            if (get_item_field(name) or "page") == field
        }
        concept_by_value = generalise_values(
            occurrences, select_lineage(field, analysis.concepts.get(field)), cut_off
        )
        concept_by_item |= {
            prefix + value: prefix + concept for value, concept in concept_by_value.items()
        }
    return concept_by_item


def _search_patterns(
    records: EncodedRecords,
    times: Int64Array | None,
    query: Query,
    topology: TopologyConstraints,
    matcher: TemplateMatcher,
    settings: Settings,
) -> MiningResult:
    """Mine `records` under the thresholds, templates, time gaps and links of `query`."""
    query_settings = structs.replace(
        settings, min_support=query.min_support or settings.min_support
    )
    limits = (
        compute_min_count(records.record_count, query_settings),
        settings.pattern_budget,
        query.max_length,
    )
    if records.kind == "sequence" and (query.templates or query.has_gaps or topology.has_links):
        constraints = SearchConstraints(
            matcher,
            lru_cache(_LINK_CACHE_SIZE)(topology.allows_step) if topology.has_links else None,
            (query.min_gap_s, query.max_gap_s) if query.has_gaps else ANY_GAP,
            times,
        )
        return discover_constrained(records, *limits, constraints)
    result = discover_patterns(records, *limits)
    if not topology.has_links:
        return result
    report_mask = np.zeros(len(result.counts), bool)
    for node, (items,) in iter_node_visits(result.tree):
        report_mask[node] = topology.allows_itemset(
            [item for item in items if not get_item_field(item)]
        )
    return result._replace(report_mask=report_mask)
