"""The report's JSON document. docs/report.md lists its fields, which must not be renamed.

Its size is bounded by `MAX_BYTES`. The datasets are fitted first, then the lists, then the samples.
"""

from collections.abc import Callable, Sequence
from functools import partial
from heapq import nlargest
from typing import Any

from msgspec import json, structs

from clicksift.findings import monitored
from clicksift.report import sample
from clicksift.report.dataset import Dataset, build_dataset
from clicksift.report.incidents import build_incidents
from clicksift.report.packing import pack_json
from clicksift.report.response_times import build_response_times
from clicksift.report.robots import build_robots
from clicksift.results.collection import PipelineResults, SiteResults
from schemas.patterns import FrequentPatterns, Pattern
from schemas.times import format_rfc3339
from stream.aggregates.timeline import MAX_BUCKETS
from stream.aggregates.usage import PageUsage
from stream.parsing.enrichment.traffic_sources import DIRECT

VERSION = 1
MAX_BYTES = 3_500_000
MAX_DATASET_BYTES, MIN_SAMPLE_BYTES, TYPICAL_SAMPLE_BYTES = 2_800_000, 50_000, 800_000
MIN_SCALE = 1e-5
MAX_PATTERNS, MAX_PACKED_PATTERNS = 500, 10_000
MAX_DETAILED_ROBOTS = 100
MAX_ROWS = 200
MAX_ITEMS = 50
"""The maximum length of lists whose entries are large or contain lists."""
MAX_FULL_SIZE_SITES = 4
"""With more sites than this, their lists are truncated to share the size budget."""


def encode_document(results: PipelineResults) -> bytes:
    """Return the JSON of `results`, with every ``<`` escaped for use inside a script element."""
    datasets, packed_datasets = _fit_datasets(results.sites)
    session_count = sum(site.totals.sessions for site in results.sites) or 1
    shares = [
        (site.totals.sessions / session_count + 1 / len(results.sites)) / 2
        for site in results.sites
    ]

    def build_document(scale: float) -> dict[str, Any]:
        sites = [
            _build_site(site, dataset, scale * share) | {"dataset": packed}
            for site, share, dataset, packed in zip(
                results.sites, shares, datasets, packed_datasets, strict=True
            )
        ]
        return _build_overall_fields(results, scale) | {"sites": sites}

    document = _fit_size(build_document, MAX_BYTES - MIN_SAMPLE_BYTES)
    free_bytes = MAX_BYTES - len(_encode_json(document))
    for site, share, dataset in zip(document["sites"], shares, datasets, strict=True):
        max_fraction = share * min(1, free_bytes / TYPICAL_SAMPLE_BYTES)
        build_sample = partial(sample.build_sample, dataset)
        site["sample"] = _fit_size(build_sample, share * free_bytes, max_fraction)
    return _encode_json(document)


def _encode_json(value: object) -> bytes:
    return json.encode(value).replace(b"<", b"\\u003c")


def _fit_size[T](build_value: Callable[[float], T], max_bytes: float, scale: float = 1) -> T:
    """Return `build_value(scale)`, with `scale` reduced until its JSON has at most `max_bytes`."""
    while (
        size := len(_encode_json(value := build_value(scale)))
    ) > max_bytes and scale > MIN_SCALE:
        scale *= min(0.75, max_bytes / size)
    return value


def _fit_datasets(sites: Sequence[SiteResults]) -> tuple[list[Dataset], list[dict[str, Any]]]:
    """Return the dataset of each of `sites`, and its packed form. The largest are sampled first."""
    datasets: list[Dataset] = []

    def pack_datasets(scale: float) -> list[dict[str, Any]]:
        datasets[:] = [build_dataset(site, scale) for site in sites]
        return [dataset.pack() for dataset in datasets]

    return datasets, _fit_size(pack_datasets, MAX_DATASET_BYTES)


def _build_overall_fields(results: PipelineResults, scale: float) -> dict[str, Any]:
    robots = build_robots(results, MAX_ROWS, round(MAX_DETAILED_ROBOTS * scale))
    timelines = [
        (robot["name"], [sorted(counts.items()) for counts in activity.counts.values()])
        for robot in robots
        if "routes" in robot and (activity := results.robot_activity[robot["name"]])
    ]
    status = results.input_status
    return {
        "version": VERSION,
        "lines": results.line_count,
        "outcomes": results.outcome_counts,
        "robots": robots,
        "packed_robot_timelines": pack_json(timelines),
        "unparsed": [structs.asdict(line) for line in results.unparsed_lines[:MAX_ITEMS]],
        "notes": results.notes,
        "input": {
            "backlog_bytes": status.backlog_bytes,
            "gaps": status.gap_count,
            "sources": [
                {
                    "name": source.name,
                    "event_time": format_rfc3339(source.event_time) if source.event_time else None,
                    "lag_s": source.lag_s,
                }
                for source in status.sources
            ],
        },
    }


def _build_site(site: SiteResults, dataset: Dataset, site_scale: float) -> dict[str, Any]:
    """Return the document of `site`, which gets the fraction `site_scale` of the size budget."""
    scale = min(1.0, MAX_FULL_SIZE_SITES * site_scale)

    def truncate_list[T](items: Sequence[T], max_count: int) -> Sequence[T]:
        return items[: round(max_count * scale)]

    totals, status, mined = site.totals, site.alert_status, site.patterns
    alert_findings = set(monitored.describe_alerts(site.alerts))
    incidents = build_incidents(site, set(dataset.names))
    multi_page_patterns = {k: _get_multi_page_patterns(site, k) for k in ("itemset", "sequence")}
    findings = [finding._asdict() for finding in site.findings if finding not in alert_findings]
    return {
        "site": site.name,
        "start": format_rfc3339(totals.start) if totals.sessions else None,
        "end": format_rfc3339(totals.end) if totals.sessions else None,
        "sessions": totals.sessions,
        "page_views": totals.views,
        "inferred_views": totals.inferred,
        "bounces": site.bounce_count,
        "has_referrers": _has_referrers(site),
        "level": site.levels.leading.level,
        "warning": site.warning or None,
        "notes": site.log_notes[bool(site.warning) :],
        "findings": truncate_list(findings, MAX_ROWS),
        "alerting": {
            "warming_up": status.warming_up,
            "waiting_for": status.waiting_for,
            "watched": status.watched,
            "incidents": len(incidents),
        },
        "incidents": truncate_list(incidents, MAX_ITEMS),
        "deploys": [
            {"onset": format_rfc3339(deploy.onset), "text": deploy.text}
            for deploy in truncate_list(site.deploys[::-1], MAX_ROWS)
        ],
        "timeline": [
            {
                "step_s": step,
                "points": _format_points(truncate_list(sorted(counts.items())[::-1], MAX_BUCKETS)),
            }
            for step, counts in site.timeline.items()
        ],
        "funnels": site.discovered_funnels,
        "journeys": truncate_list(site.funnels, MAX_ROWS),
        "patterns": {
            "start": format_rfc3339(mined.start) if mined.itemsets.records else None,
            "end": format_rfc3339(mined.end) if mined.itemsets.records else None,
            "itemsets": _build_pattern_list(mined.itemsets, multi_page_patterns["itemset"], scale),
            "sequences": _build_pattern_list(
                mined.sequences, multi_page_patterns["sequence"], scale
            ),
            "queries": [
                {
                    "query": result.query,
                    "unit": result.unit,
                    **_build_pattern_list(result.mined, result.mined.patterns, scale / 4),
                }
                for result in truncate_list(site.query_results, MAX_ROWS)
            ],
        },
        "clusters": [
            {
                **structs.asdict(cluster),
                **_summarize_pages(cluster.pages),
                "categories": [*cluster.categories],
            }
            for cluster in truncate_list(site.clusters, MAX_ITEMS)
        ],
        "content_groups": [
            {"group": group, **_summarize_pages(pages)}
            for group, pages in truncate_list([*site.content_groups.items()], MAX_ITEMS)
        ],
        "pages": truncate_list(site.pages, MAX_ROWS),
        "routes": [
            _summarize_route(site, row.route) for row in truncate_list(site.routes, MAX_ROWS)
        ],
        "moves": truncate_list(site.transitions, MAX_ROWS),
        "mapped": site.has_site_map,
        "unlinked": [pair._asdict() for pair in truncate_list(site.unlinked_pairs, MAX_ITEMS)],
        "unused": [pair._asdict() for pair in truncate_list(site.unused_links, MAX_ITEMS)],
        "packed_patterns": pack_json(
            {
                kind: _list_pattern_rows(truncate_list(patterns, MAX_PACKED_PATTERNS))
                for kind, patterns in multi_page_patterns.items()
            }
        ),
        "packed_response_times": pack_json(build_response_times(site, round(MAX_ROWS * scale))),
    }


def _has_referrers(site: SiteResults) -> bool:
    sessions = site.table.sessions
    is_referred = sessions.rows["source"] != site.table.strings.get(DIRECT, 0)
    return bool(is_referred.any() or sessions.views["linked_from"].any())


def _summarize_route(site: SiteResults, route: str) -> dict[str, Any]:
    usage = site.levels.route.usage.pages.get(route, PageUsage())
    counts = {"entries": usage.entries, "bounces": usage.bounces, "exits": max(usage.exits, 0)}
    return {"route": route, "views": usage.count, **counts}


def _list_pattern_rows(patterns: Sequence[Pattern]) -> list[tuple[Any, ...]]:
    return [
        (
            *(pattern.visits or [pattern.pages], pattern.level, pattern.count),
            *(
                round(value, 4)
                for value in (pattern.confidence, pattern.interest, pattern.surprise)
            ),
        )
        for pattern in patterns
    ]


def _format_points(
    newest_first: Sequence[tuple[int, tuple[int, int]]],
) -> list[tuple[str, int, int]]:
    return [(format_rfc3339(start), *counts) for start, counts in reversed(newest_first)]


def _summarize_pages(pages: Sequence[str]) -> dict[str, Any]:
    return {"pages": pages[:MAX_ITEMS], "size": len(pages)}


def _get_multi_page_patterns(site: SiteResults, kind: str) -> list[Pattern]:
    return [
        pattern
        for pattern in site.ranked_patterns
        if pattern.kind == kind and len(pattern.pages) > 1
    ]


def _build_pattern_list(
    mined: FrequentPatterns, patterns: list[Pattern], scale: float
) -> dict[str, Any]:
    """List the first of `patterns`; fill the last quarter with the most frequent of the rest."""
    max_count = round(MAX_PATTERNS * scale)
    ranked_count = max_count - max_count // 4
    most_frequent = nlargest(
        max_count - ranked_count, patterns[ranked_count:], key=lambda pattern: pattern.count
    )
    return {
        "records": mined.records,
        "min_count": mined.min_count,
        "budget_reached": mined.budget_reached,
        "found": len(patterns),
        "patterns": patterns[:ranked_count] + most_frequent,
    }
