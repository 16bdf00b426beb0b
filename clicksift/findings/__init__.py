"""Selects the findings for a site's owner, in plain language. docs/findings.md explains each.

A finding that compares rates is significant after the number of candidates, and has a minimum
effect. Each states its supporting counts.
"""

from collections.abc import Iterator
from itertools import chain, islice
from typing import NamedTuple

from clicksift.findings import (
    content,
    entries,
    errors,
    funnels,
    monitored,
    paths,
    site_map,
    structure,
)
from clicksift.findings.finding import Finding, format_percent
from schemas.alerts import Alert
from schemas.patterns import DiscoveredFunnel, Funnel, PageCluster, QueryResult
from stream.aggregates.page_types import PageTypeClassifier
from stream.insights.breakdowns import ErrorGroup
from stream.insights.session_table import SessionTable
from stream.interestingness.levels import TwoLevelRanking

__all__ = ["Finding", "FindingInputs", "PairFindings", "build_findings", "format_percent"]

MAX_DISCOVERED_FINDINGS = 10
MAX_PAIR_FINDINGS = 8


class PairFindings(NamedTuple):
    """The pairs of pages whose use conflicts with their links, the most surprising first."""

    unlinked: list[Finding]
    unused: list[Finding]

    @classmethod
    def from_levels(
        cls, table: SessionTable, levels: TwoLevelRanking, page_types: PageTypeClassifier
    ) -> PairFindings:
        pages = levels.page
        unlinked = list(islice(structure.find_unlinked_pairs(table, pages), MAX_PAIR_FINDINGS))
        if levels.route is not pages:
            known = {frozenset(map(table.router.routes.__getitem__, f.pages)) for f in unlinked}
            route_pairs = structure.find_unlinked_pairs(table, levels.route)
            unlinked += (f for f in route_pairs if frozenset(f.pages) not in known)
        unused = chain(
            site_map.find_unused_links(
                pages.ranking, pages.usage, pages.graph, page_types.site_map_index
            ),
            structure.find_pairs_used_apart(table, pages),
        )
        return cls(unlinked[:MAX_PAIR_FINDINGS], list(islice(unused, MAX_PAIR_FINDINGS)))


class FindingInputs(NamedTuple):
    alerts: list[Alert]
    journeys: list[Funnel]
    query_results: list[QueryResult]
    clusters: list[PageCluster]
    table: SessionTable
    funnels: list[DiscoveredFunnel]
    errors: list[ErrorGroup]
    levels: TwoLevelRanking
    pairs: PairFindings
    page_types: PageTypeClassifier
    has_cut_paths: bool
    """Whether a proxy hides visitors, so that many sessions end early and look like bounces."""


def build_findings(inputs: FindingInputs) -> list[Finding]:
    """Return incidents, then what the settings ask for, then the rest by sessions at stake."""
    discovered = _discover_findings(inputs) if len(inputs.table) else ()
    return [
        *monitored.describe_alerts(inputs.alerts),
        *map(monitored.describe_journey, inputs.journeys),
        *map(monitored.describe_query, inputs.query_results),
        *sorted(discovered, key=lambda finding: -finding.sessions)[:MAX_DISCOVERED_FINDINGS],
    ]


def _discover_findings(inputs: FindingInputs) -> Iterator[Finding]:
    """Yield the strongest few findings of each type."""
    table, usage = inputs.table, inputs.levels.page.usage
    yield from map(funnels.describe_funnel, filter(funnels.loses_sessions, inputs.funnels[:2]))
    if inputs.funnels:
        yield from islice(funnels.find_conversion_gaps(table, inputs.funnels[0]), 2)
    else:
        yield from paths.find_main_path(table, inputs.levels.route)
    yield from islice(errors.find_errors(table, inputs.errors), 3)
    if not inputs.has_cut_paths:
        yield from entries.find_entries(table)
    yield from islice(paths.find_backtracks(table), 1)
    yield from inputs.pairs.unlinked[:2]
    yield from inputs.pairs.unused[:1]
    pages = [page for page, page_usage in usage.pages.items() if page_usage.has_min_visitors()]
    yield from islice(content.find_pass_through_pages(pages, inputs.page_types), 1)
    yield from islice(content.find_cross_category_clusters(inputs.clusters), 1)
