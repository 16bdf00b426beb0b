"""Chooses the two periods of ``compare``, compares each site's sessions, and prints the changes."""

from typing import NamedTuple, Self

import click
from msgspec import json

from clicksift.results.source import ResultSource
from clicksift.results.terminal import print_wrapped
from clicksift.selection_flags import SelectionFlags, TimeBound, parse_period
from schemas.alerts import Alert, build_alert_record
from schemas.errors import UserError
from schemas.times import WEEK, format_time
from stream.insights.comparison import Period, compare_periods
from stream.insights.session_table import collect_table

MAX_PRINTED_CHANGES, MAX_PRINTED_EVIDENCE = 15, 3

type TimeRange = tuple[int, int]


class PeriodFlags(NamedTuple):
    """The values of ``--baseline`` and ``--current``."""

    baseline: tuple[TimeBound, TimeBound] | None
    current: tuple[TimeBound, TimeBound] | None

    @classmethod
    def parse(cls, baseline: str | None, current: str | None, timezone: str) -> Self:
        return cls(
            None if baseline is None else parse_period("--baseline", baseline, timezone),
            None if current is None else parse_period("--current", current, timezone),
        )

    def resolve(self, end_time: int) -> tuple[TimeRange, TimeRange]:
        """Return both ranges for a log that ends at `end_time`. A missing one adjoins the other."""
        baseline, current = (
            bounds and (bounds[0].resolve(end_time), bounds[1].resolve(end_time)) for bounds in self
        )
        if not current:
            start, end = baseline or (end_time - 2 * WEEK, end_time - WEEK)
            current = end, 2 * end - start
        baseline = baseline or (2 * current[0] - current[1], current[0])
        if baseline[0] >= baseline[1] or current[0] >= current[1]:
            raise UserError("the START of a period must be earlier than its END")
        if max(baseline[0], current[0]) < min(baseline[1], current[1]):
            raise UserError("--baseline and --current overlap")
        return baseline, current


class SiteComparison(NamedTuple):
    name: str
    baseline: Period
    current: Period
    changes: list[Alert]


def compare_sites(
    source: ResultSource, selection_flags: SelectionFlags, period_flags: PeriodFlags
) -> list[SiteComparison]:
    """Compare each site that has sessions in both periods. Raise `UserError` if none has."""
    log_start, log_end = source.get_time_range()
    selection = selection_flags.resolve(log_end)
    start, end = max(log_start, selection.since), min(log_end, selection.until)
    ranges = [(max(since, start), min(until, end)) for since, until in period_flags.resolve(end)]
    comparisons = []
    for site in source.list_sites():
        router, periods = site.snapshot.router, []
        for since, until in ranges:
            batches = selection._replace(since=since, until=until).filter_batches(
                source.read_sessions(site.key), router
            )
            periods.append(Period(since, until, collect_table(batches, router)))
        baseline, current = periods
        if len(baseline.table) and len(current.table):
            changes = compare_periods(baseline, current, source.overview.settings.alerts)
            comparisons.append(SiteComparison(site.name, baseline, current, changes))
    if not comparisons:
        span = f"the log's are from {format_time(log_start)} to {format_time(log_end)}"
        raise UserError(
            f"one of the two periods has no sessions: {span if log_end else 'the log has none'}; "
            "choose others, such as --baseline 2d/1d --current 1d/0s"
        )
    return sorted(comparisons, key=lambda comparison: -len(comparison.current.table))


def print_records(comparisons: list[SiteComparison]) -> None:
    for name, _, _, changes in comparisons:
        for change in changes:
            click.echo(json.encode(build_alert_record(name, change)))


def print_changes(comparisons: list[SiteComparison]) -> None:
    for name, baseline, current, changes in comparisons:
        click.secho(name, bold=True)
        for label, (start, end, table) in (("Baseline:", baseline), ("Current: ", current)):
            span = f"{format_time(start).removesuffix(' UTC')} to {format_time(end)}"
            click.echo(f"{label} {span}, {table.format_count(len(table))} sessions")
        click.echo()
        for rank, change in enumerate(changes[:MAX_PRINTED_CHANGES], 1):
            click.secho(
                f"{rank:>2}. {change.severity.title()}, about {change.sessions:,} sessions",
                bold=True,
            )
            print_wrapped(change.text, indent="    ")
            for evidence in change.evidence[:MAX_PRINTED_EVIDENCE]:
                print_wrapped(f"Also: {evidence.text}", indent="    ")
        if len(changes) > MAX_PRINTED_CHANGES:
            click.echo(f"--json lists {len(changes) - MAX_PRINTED_CHANGES:,} more.")
        if not changes:
            click.echo("Nothing differs by more than ordinary days do.")
        click.echo()
