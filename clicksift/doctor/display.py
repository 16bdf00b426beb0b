"""Print a `DiagnosticReport`. It shows only hosts, routes, pages, robot names and masked lines."""

from collections import Counter
from collections.abc import Mapping

import click

from clicksift.doctor.advice import collect_advice
from clicksift.doctor.diagnostics import DiagnosticReport
from clicksift.results.terminal import print_wrapped
from schemas.hits import LineOutcome
from schemas.stats import LineStats
from schemas.times import format_time
from stream.aggregates.route_usage import summarize_routes
from stream.parsing.enrichment.user_agents import get_ai_crawlers
from stream.parsing.source import OPTIONAL_FIELDS, LogSource
from stream.pipeline.results import SiteOverview

MAX_ROWS = 10
MAX_ROUTES, MAX_ROUTE_EXAMPLES = 20, 2
MAX_MASKED_SAMPLES = 3
INDENT = "  "

_OUTCOME_LABELS = {
    LineOutcome.PAGE: "pages",
    LineOutcome.ASSET: "assets, such as images, styles and downloads",
    LineOutcome.API: "API calls, posts and prefetches",
    LineOutcome.REDIRECT: "redirects",
    LineOutcome.ERROR: "errors",
    LineOutcome.ROBOT: "robots",
    LineOutcome.DUPLICATE: "duplicates of requests in another log",
    LineOutcome.IGNORED: "ignored",
    LineOutcome.UNPARSED: "unparsed",
}


def print_diagnostics(report: DiagnosticReport) -> None:
    _print_files(report)
    if not report.parsed_files:
        return
    stats = report.overview.get_line_stats()
    total = sum(stats.outcomes.values())
    _print_sites(report.overview.sites)
    _print_routes(report.overview.sites)
    _print_table(
        "Lines",
        {label: stats.outcomes.get(outcome, 0) for outcome, label in _OUTCOME_LABELS.items()},
        total,
    )
    _print_rejected_lines(stats, total)
    _print_robots(stats.robots, total)
    _print_advice(report)


def _print_heading(text: str) -> None:
    click.secho(f"\n{text}", bold=True)


def _format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _print_files(report: DiagnosticReport) -> None:
    """Print each file, or each format if it has over `MAX_ROWS` files, and then the errors."""
    click.secho("Files", bold=True)
    files_by_format: dict[str, dict[str, LogSource]] = {}
    for name, source in report.parsed_files.items():
        files_by_format.setdefault(source.format_description, {})[name] = source
    for files in files_by_format.values():
        if len(files) > MAX_ROWS:
            _print_sources(_format_count(len(files), "file"), list(files.values()))
        else:
            for name, source in files.items():
                _print_sources(_format_text(name), [source])
    for message in report.errors.values():
        print_wrapped(_format_text(message), INDENT)
    empty_names = sorted(report.files.keys() - report.parsed_files.keys() - report.errors.keys())
    if len(empty_names) > MAX_ROWS:
        empty_names = [_format_count(len(empty_names), "file")]
    for name in empty_names:
        print_wrapped(f"{_format_text(name)}: no requests", INDENT)


def _format_text(text: str) -> str:
    """Return `text`, which has a file name, without control characters."""
    return "".join(filter(str.isprintable, click.format_filename(text)))


def _print_sources(display_name: str, sources: list[LogSource]) -> None:
    line_count = _format_count(sum(source.line_count for source in sources), "line")
    start = format_time(min(source.earliest_time for source in sources))
    end = format_time(max(source.latest_time for source in sources))
    observed = {name for source in sources for name in source.observed_fields}
    fields = ", ".join(name for name in OPTIONAL_FIELDS if name in observed)
    print_wrapped(f"{display_name}: {sources[0].format_description}, {line_count}", INDENT)
    print_wrapped(f"{start} to {end}", 2 * INDENT)
    print_wrapped(f"Has: {fields or 'no optional field'}", 2 * INDENT)


def _print_sites(sites: list[SiteOverview]) -> None:
    _print_heading("Sites")
    for site in sorted(sites, key=lambda site: -site.snapshot.totals.sessions):
        totals, hosts = site.snapshot.totals, site.stats.profile.hosts
        aliases = f" (also {', '.join(hosts[1:])})" if hosts[1:] else ""
        sessions = _format_count(totals.sessions, "session")
        views = _format_count(totals.views, "page view")
        print_wrapped(f"{site.name}{aliases}: {sessions}, {views}", INDENT)
    if not sites:
        print_wrapped("None: no visitor's request got a successful response.", INDENT)


def _print_routes(sites: list[SiteOverview]) -> None:
    """Print each site's most viewed templates, with examples that several visitors have seen."""
    for site in sites:
        usage, router = site.snapshot.usage, site.snapshot.router
        routes = summarize_routes(usage, router, needs_visitors=True)
        if templates := [summary for summary in routes if router.is_template(summary.route)]:
            _print_heading("Routes" if len(sites) == 1 else f"Routes of {site.name}")
        for summary in templates[:MAX_ROUTES]:
            pages, views = (
                _format_count(summary.page_count, "page"),
                _format_count(summary.views, "view"),
            )
            click.echo(f"{INDENT}{summary.route}: {pages}, {views}")
            for example in summary.examples[:MAX_ROUTE_EXAMPLES]:
                click.echo(2 * INDENT + example)
        if len(templates) > MAX_ROUTES:
            click.echo(f"{INDENT}{len(templates) - MAX_ROUTES:,} more")


def _print_table(heading: str, counts: Mapping[str, int], total: int) -> None:
    """Print the largest non-zero `counts` with their share of `total`."""
    rows = (+Counter(counts)).most_common()
    if len(rest := rows[MAX_ROWS:]) > 1:
        rows[MAX_ROWS:] = [(f"{len(rest)} more", sum(count for _, count in rest))]
    if rows:
        _print_heading(heading)
    for label, count in rows:
        click.echo(f"{INDENT}{count:{len(f'{total:,}')},} {count / total:6.1%}  {label}")


def _print_rejected_lines(stats: LineStats, total: int) -> None:
    _print_table("Ignored and unparsed lines", stats.reasons, total)
    examples = list({sample.shape: sample for sample in reversed(stats.unparsed)}.values())
    for sample in sorted(examples, key=stats.unparsed.index)[:MAX_MASKED_SAMPLES]:
        print_wrapped(
            f"{sample.file}, line {sample.line:,}, with letters and digits masked:", INDENT
        )
        click.echo(2 * INDENT + sample.shape)


def _print_robots(robots: Mapping[str, int], total: int) -> None:
    ai_counts = {name: count for name, count in robots.items() if name in get_ai_crawlers()}
    _print_table("Robots, by name or by detection rule", robots, total)
    _print_table("AI crawlers among them", ai_counts, total)


def _print_advice(report: DiagnosticReport) -> None:
    _print_heading("For better results")
    advice = collect_advice(report)
    for item in advice:
        print_wrapped(item.text, INDENT)
        for step in item.steps:
            print_wrapped(step, 2 * INDENT)
        for line in item.configuration.splitlines():
            click.echo(2 * INDENT + line)
        click.echo()
    if not advice:
        print_wrapped("Nothing to change.", INDENT)
