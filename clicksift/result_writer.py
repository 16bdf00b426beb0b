"""Writes the output directory. Files appear once all are complete; other files are untouched."""

import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import starmap
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from msgspec import json, structs

from clicksift.report import document, html
from clicksift.results import parquet
from clicksift.results.collection import PipelineResults, SiteResults, collect_results
from clicksift.results.session_encoder import encode_session_lines
from clicksift.results.source import ResultSource
from schemas.alerts import build_alert_record
from schemas.batches import Sessions, coalesce_batches
from schemas.errors import UserError
from schemas.patterns import FrequentPatterns, Pattern
from schemas.segments import DIMENSIONS
from schemas.times import to_datetime
from stream.insights.breakdowns import count_segment_values

MAX_SEGMENT_VALUES = 20
SUMMARY_DIMENSIONS = [dimension for dimension in DIMENSIONS if dimension != "entry"]
"""Entries are in ``pages``, which omits the pages that too few visitors saw."""

_encoder = json.Encoder()
type _FileContents = dict[str, Iterable[bytes | memoryview]]


def check_writable(output_directory: Path, *, with_parquet: bool) -> None:
    """Raise `UserError` unless `output_directory` can be written. Call it before the analysis."""
    if with_parquet:
        parquet.check_available()
    existing = next(path for path in (output_directory, *output_directory.parents) if path.exists())
    if not existing.is_dir():
        raise UserError(
            f"cannot write results to {output_directory}: {existing} is not a directory"
        )
    if not os.access(existing, os.W_OK | os.X_OK):
        raise UserError(
            f"cannot write results to {output_directory}: permission denied; choose another --out"
        )


def write_results(
    output_directory: Path, source: ResultSource, *, with_parquet: bool, concurrent: bool = False
) -> PipelineResults:
    """Collect the results of `source`, write them to `output_directory`, and return them.

    If `concurrent`, a thread writes the sessions meanwhile, which needs a thread-safe `source`.
    Both run mostly in kernels, so they overlap.
    """
    with _stage_files(output_directory) as staging_directory, ThreadPoolExecutor(1) as executor:
        lines = starmap(encode_session_lines, _iter_batches(source))
        sessions_future = executor.submit(
            _write_files, staging_directory, {"sessions.jsonl": lines}
        )
        if not concurrent:
            sessions_future.result()
        results = collect_results(source)
        _write_files(staging_directory, _encode_results(results))
        sessions_future.result()
        if with_parquet:
            parquet.write_tables(staging_directory, _iter_batches(source))
    return results


@contextmanager
def _stage_files(output_directory: Path) -> Iterator[Path]:
    """Yield a temporary directory whose files are moved to `output_directory` on success."""
    output_directory.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".", dir=output_directory) as staging_directory:
        # The name is absolute, but error messages show the path as the user gave it.
        yield output_directory / Path(staging_directory).name
        for path in list(Path(staging_directory).iterdir()):
            path.replace(output_directory / path.name)


def _iter_batches(source: ResultSource) -> Iterator[tuple[str, Sessions]]:
    """Yield the site name and the sessions of each nonempty batch of `source`."""
    for site in sorted(source.list_sites(), key=lambda site: site.key):
        for batch in coalesce_batches(source.read_all_sessions(site.key)):
            yield site.name, batch


def _write_files(staging_directory: Path, contents: _FileContents) -> None:
    for name, chunks in contents.items():
        try:
            with (staging_directory / name).open("wb") as file:
                file.writelines(chunks)
        except OSError as error:
            raise UserError(
                f"cannot write {staging_directory.parent / name}: {error.strerror}"
            ) from error


def _encode_results(results: PipelineResults) -> _FileContents:
    sites = results.sites
    patterns = (
        [structs.replace(p, site=site.name) for p in _list_patterns(site)] for site in sites
    )
    alerts = ([build_alert_record(site.name, alert) for alert in site.alerts] for site in sites)
    unparsed = (
        f"{u.file}:{u.line}: {u.reason}: {u.shape}\n".encode() for u in results.unparsed_lines
    )
    return {
        "patterns.jsonl": map(_encoder.encode_lines, patterns),
        "alerts.jsonl": map(_encoder.encode_lines, alerts),
        "unparsed.log": unparsed,
        "report.html": [html.render_html(document.encode_document(results), live=False)],
        "summary.json": [json.format(json.encode(_build_summary(results))), b"\n"],
    }


def _list_patterns(site: SiteResults) -> list[Pattern]:
    return site.ranked_patterns + [
        pattern for result in site.query_results for pattern in result.mined.patterns
    ]


def _build_summary(results: PipelineResults) -> dict[str, Any]:
    sites = results.sites
    return {
        "site": sites[0].name if sites else None,
        "lines": results.line_count,
        **_sum_counts(sites),
        "outcomes": results.outcome_counts,
        "robots": dict(results.robot_counts),
        "notes": [*dict.fromkeys(site.warning for site in sites if site.warning), *results.notes],
        "sites": [_build_site_summary(site) for site in sites],
    }


def _sum_counts(sites: list[SiteResults]) -> dict[str, int]:
    return {
        "sessions": sum(site.totals.sessions + site.audience.over_limit_sessions for site in sites),
        "page_views": sum(site.totals.views + site.audience.over_limit_views for site in sites),
        "inferred_views": sum(
            site.totals.inferred + site.audience.over_limit_inferred_views for site in sites
        ),
        "alerts": sum(alert.state == "firing" for site in sites for alert in site.alerts),
    }


def _build_site_summary(site: SiteResults) -> dict[str, Any]:
    return {
        "site": site.name,
        "start": to_datetime(site.totals.start) if site.totals.sessions else None,
        "end": to_datetime(site.totals.end) if site.totals.sessions else None,
        **_sum_counts([site]),
        "audience": site.audience,
        "itemsets": _summarize_mining(site.patterns.itemsets),
        "sequences": _summarize_mining(site.patterns.sequences),
        "findings": [finding._asdict() for finding in site.findings],
        "notes": site.notes,
        "funnels": site.discovered_funnels,
        "segments": {
            dimension: _summarize_segment(site, dimension) for dimension in SUMMARY_DIMENSIONS
        },
        "errors": [
            {
                "route": group.item,
                "status": group.status,
                "sessions": len(group.sessions) * site.table.stride,
            }
            for group in site.errors
        ],
        "journeys": site.funnels,
        "queries": [
            {"query": a.query, "unit": a.unit, **_summarize_mining(a.mined)}
            for a in site.query_results
        ],
        "clusters": site.clusters,
        "content_groups": site.content_groups,
        "routes": site.routes,
        "pages": site.pages,
    }


def _summarize_segment(site: SiteResults, dimension: str) -> dict[str, int]:
    values = count_segment_values(site.table, dimension)[:MAX_SEGMENT_VALUES]
    return {value: count * site.table.stride for value, count in values}


def _summarize_mining(mined: FrequentPatterns) -> dict[str, Any]:
    return {**structs.asdict(mined), "patterns": len(mined.patterns)}
