"""Collects a pipeline's results once, for the terminal, the output directory and the report."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from heapq import nsmallest

from clicksift.findings import Finding, FindingInputs, PairFindings, build_findings
from clicksift.results.audience import AudienceSummary, build_audience_notes, summarize_audience
from clicksift.results.notes import (
    build_host_notes,
    build_input_notes,
    build_log_notes,
    build_site_notes,
    build_site_warning,
)
from clicksift.results.source import ResultSource
from schemas.alerts import Alert, AlertStatus, ChartPoint, Deploy, ExampleSession
from schemas.hits import LineOutcome
from schemas.input_status import InputStatus
from schemas.patterns import (
    DiscoveredFunnel,
    Funnel,
    PageCluster,
    PageSummary,
    PageTransition,
    Pattern,
    QueryResult,
    WindowPatterns,
)
from schemas.requests import split_action
from schemas.routes import RouteSummary
from schemas.stats import UnparsedLine
from schemas.times import format_time
from stream.aggregates.page_types import PageTypeClassifier
from stream.aggregates.response_times import ResponseTimeHistogram
from stream.aggregates.route_usage import summarize_routes
from stream.aggregates.timeline import BucketCounts
from stream.aggregates.usage import MIN_VISITORS, UsageTables, UsageTotals
from stream.insights.breakdowns import ErrorGroup, group_errors
from stream.insights.funnels import discover_funnels, recount_funnels
from stream.insights.session_table import SessionTable, collect_table
from stream.interestingness.clusters import find_usage_clusters
from stream.interestingness.levels import TwoLevelRanking
from stream.mining.batch import mine_batch
from stream.mining.queries import run_query
from stream.mining.session_records import SessionSource
from stream.parsing.enrichment.pages import PageRules
from stream.parsing.robot_activity import RobotActivity, sum_robot_activity
from stream.pipeline.results import SiteOverview
from stream.site.globs import matches_any

MAX_PAGES = MAX_TRANSITIONS = 200
MAX_ROUTES = 1_000
MAX_ERRORS = 100
SMALL_SITE_SESSIONS = 1_000
"""Up to this session count few pages have several visitors, so every page is publishable."""


@dataclass(frozen=True)
class SiteResults:
    """Everything that is shown about one site."""

    key: str
    name: str
    totals: UsageTotals
    audience: AudienceSummary
    patterns: WindowPatterns
    ranked_patterns: list[Pattern]
    """Of both levels."""
    levels: TwoLevelRanking
    routes: list[RouteSummary]
    alerts: list[Alert]
    findings: list[Finding]
    warning: str
    """The first of `notes` if it must be shown before the findings, or else ""."""
    notes: list[str]
    log_notes: list[str]
    """The subset of `notes` that concerns the log, not the mining."""
    alert_status: AlertStatus
    funnels: list[Funnel]
    query_results: list[QueryResult]
    clusters: list[PageCluster]
    """The most surprising first."""
    content_groups: dict[str, list[str]]
    """The pages of each content group."""
    pages: list[PageSummary]
    """The most viewed of the publishable pages."""
    transitions: list[PageTransition]
    """The most frequent transitions between those pages."""
    is_publishable: Callable[[str], bool]
    """Whether several visitors saw a page. A path that only one person saw may be personal."""
    bounce_count: int
    has_site_map: bool
    """Whether its links come from a site map."""
    unlinked_pairs: list[Finding]
    unused_links: list[Finding]
    table: SessionTable
    discovered_funnels: list[DiscoveredFunnel]
    """With exact counts even if `table` is a sample, except in a live report."""
    errors: list[ErrorGroup]
    charts: dict[str, list[ChartPoint]]
    timeline: dict[int, BucketCounts]
    examples: dict[str, list[ExampleSession]]
    """By alert id, like `charts`."""
    deploys: list[Deploy]
    response_times: list[tuple[int, str, ResponseTimeHistogram]]
    """The start of a day, a route and its histogram."""
    min_visitors: int
    """The number of visitors that a route or a segment value needs to be named."""

    @property
    def summary_text(self) -> str:
        totals = self.totals
        if not totals.sessions:
            return "No sessions yet."
        return (
            f"{totals.sessions:,} session{'s' * (totals.sessions != 1)} and {totals.views:,} page "
            f"view{'s' * (totals.views != 1)} ({totals.inferred:,} from the browser's cache), "
            f"{format_time(totals.start).removesuffix(' UTC')} to {format_time(totals.end)}"
        )


@dataclass(frozen=True)
class PipelineResults:
    outcome_counts: dict[str, int]
    robot_counts: list[tuple[str, int]]
    """Line counts by robot name or detection reason, in descending order."""
    unparsed_lines: list[UnparsedLine]
    sites: list[SiteResults]
    """In descending order of session count."""
    notes: list[str]
    robot_activity: dict[str, RobotActivity]
    input_status: InputStatus

    @property
    def line_count(self) -> int:
        return sum(self.outcome_counts.values())


def collect_results(source: ResultSource) -> PipelineResults:
    """Compute the results of every site of `source`."""
    overview = source.overview
    line_stats = overview.get_line_stats()
    outcomes = {outcome: line_stats.outcomes.get(outcome, 0) for outcome in LineOutcome}
    sites = [_collect_site_results(site, source) for site in source.list_sites()]
    return PipelineResults(
        outcome_counts={outcome.name.lower(): count for outcome, count in outcomes.items()},
        robot_counts=sorted(line_stats.robots.items(), key=lambda entry: (-entry[1], entry[0])),
        unparsed_lines=line_stats.unparsed,
        robot_activity=sum_robot_activity(overview.robot_counters),
        input_status=overview.input_status,
        sites=sorted(sites, key=lambda site: -site.totals.sessions),
        notes=[notice.text for notice in overview.input_status.notices]
        + build_input_notes(outcomes)
        + build_host_notes(line_stats, len(overview.sites) - len(sites), overview.settings),
    )


def _collect_site_results(site: SiteOverview, result_source: ResultSource) -> SiteResults:
    analytics, metadata = site.analytics, site.analytics.metadata
    settings, alerts = result_source.overview.settings, result_source.get_current_alerts(site)
    analysis_settings = settings.analysis
    read_batches = partial(result_source.read_sessions, site.key)
    if result_source.uses_window:
        mine, source = partial(analytics.miner.mine_patterns), analytics.miner.get_session_source()
    else:
        mine = partial(mine_batch, read_batches, settings)
        source = SessionSource.from_batches(read_batches)
    mined, usage, router = mine(), site.snapshot.usage, site.snapshot.router
    route_patterns = mine(router) if router.has_templates else None
    levels = TwoLevelRanking(mined, route_patterns, usage, settings.site_map, router)
    page_types = PageTypeClassifier(
        analysis_settings.page_types,
        metadata.site_map_index,
        usage.pages,
        site.snapshot.dwell_times,
    )
    funnels = list(site.snapshot.funnels)
    query_results = [
        run_query(query, source, settings, page_types.is_media, router)
        for query in analysis_settings.queries
    ]
    clusters = []
    if analysis_settings.clusters.methods:
        globs = analysis_settings.clusters.pages
        is_clustered = partial(matches_any, globs) if globs else page_types.is_media
        clusters = find_usage_clusters(
            source.read_sessions(), is_clustered, metadata.get_lineage, settings
        )
    groups: dict[str, list[str]] = {}
    for page, group in sorted(metadata.content_groups.items()):
        groups.setdefault(group, []).append(page)
    unfiltered = site.unfiltered or site.snapshot
    is_publishable = partial(_is_publishable, unfiltered.usage, unfiltered.totals)
    pages = _summarize_top_pages(usage, is_publishable, page_types, metadata.content_groups)
    is_excluded = PageRules((), settings.exclude).is_excluded
    collector = result_source.collectors.get(site.key)
    table = collector.build_table(router) if collector else collect_table(read_batches(), router)
    discovered_funnels, errors = discover_funnels(table), group_errors(table, MAX_ERRORS)
    if collector:
        discovered_funnels = [
            DiscoveredFunnel(funnel.steps, tuple(count * table.stride for count in funnel.sessions))
            for funnel in discovered_funnels
        ]
    elif table.stride > 1:
        discovered_funnels = recount_funnels(discovered_funnels, table, read_batches())
    pairs = PairFindings.from_levels(table, levels, page_types)
    inputs = FindingInputs(
        *(alerts, funnels, query_results, clusters, table),
        *(discovered_funnels, errors, levels, pairs, page_types),
        has_cut_paths=bool(build_site_warning(site, settings)),
    )
    audience = summarize_audience(site, result_source)
    audience_notes = build_audience_notes(audience)
    return SiteResults(
        key=site.key,
        name=site.name,
        totals=site.snapshot.totals,
        audience=audience,
        patterns=mined,
        ranked_patterns=levels.patterns,
        levels=levels,
        routes=summarize_routes(
            usage, router, needs_visitors=site.snapshot.totals.sessions > SMALL_SITE_SESSIONS
        )[:MAX_ROUTES],
        alerts=alerts,
        findings=build_findings(inputs),
        warning=build_site_warning(site, settings),
        notes=build_site_notes(site, mined, settings) + audience_notes,
        log_notes=build_log_notes(site, settings) + audience_notes,
        alert_status=site.snapshot.alert_status,
        funnels=funnels,
        query_results=query_results,
        clusters=clusters,
        content_groups=groups,
        pages=pages,
        transitions=_find_top_transitions(usage, {summary.page for summary in pages}),
        is_publishable=is_publishable,
        bounce_count=sum(page_usage.bounces for page_usage in usage.pages.values()),
        has_site_map=levels.page.graph.has_site_map,
        unlinked_pairs=pairs.unlinked,
        unused_links=pairs.unused,
        table=table,
        discovered_funnels=discovered_funnels,
        errors=errors,
        charts=analytics.detector.build_charts(),
        timeline=dict(site.snapshot.timeline),
        examples=analytics.detector.get_examples(),
        deploys=analytics.detector.get_deploys(),
        response_times=[
            (day, route, histogram)
            for day, route, histogram in analytics.response_times.iter_histograms()
            if not is_excluded(split_action(route)[1])
        ],
        min_visitors=MIN_VISITORS if unfiltered.totals.sessions > SMALL_SITE_SESSIONS else 1,
    )


def _is_publishable(usage: UsageTables, totals: UsageTotals, page: str) -> bool:
    page_usage = usage.pages.get(page)
    return totals.sessions <= SMALL_SITE_SESSIONS or (
        page_usage is not None and page_usage.has_min_visitors()
    )


def _summarize_top_pages(
    usage: UsageTables,
    is_publishable: Callable[[str], bool],
    page_types: PageTypeClassifier,
    groups: dict[str, str],
) -> list[PageSummary]:
    candidates = (
        (-page_usage.count, page, page_usage)
        for page, page_usage in usage.pages.items()
        if is_publishable(page)
    )
    return [
        PageSummary(
            page=page,
            views=page_usage.count,
            entries=page_usage.entries,
            bounces=page_usage.bounces,
            exits=max(page_usage.exits, 0),
            mean_s=page_types.dwell_times[page].mean_s if page in page_types.dwell_times else None,
            designed=page_types.get_designed_types(page),
            used=page_types.get_usage_types(page),
            group=groups.get(page),
        )
        for _, page, page_usage in nsmallest(MAX_PAGES, candidates)
    ]


def _find_top_transitions(usage: UsageTables, pages: set[str]) -> list[PageTransition]:
    transitions = []
    for key, step in usage.steps.items():
        page, _, target = key.partition(" ")
        if page in pages and target in pages:
            transitions.append(PageTransition(page, target, step.count, step.clicks))
    return nsmallest(
        MAX_TRANSITIONS,
        transitions,
        key=lambda transition: (-transition.count, transition.page, transition.target),
    )
