"""Prints results to the terminal. Text from a log is never interpreted as markup."""

import shutil
import sys
import textwrap
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import click
lazy from rich.console import Console
lazy from rich.progress import Progress

from clicksift.findings import format_percent
from clicksift.results.collection import PipelineResults, SiteResults
from stream.insights.breakdowns import count_segment_values

MAX_WIDTH = 100
MAX_SITES = 5
MAX_TOP_VALUES = 5
NO_FINDINGS_MESSAGE = "Nothing stands out from chance."


@contextmanager
def show_progress_bar() -> Iterator[Callable[[float], None]]:
    """Yield a callback that shows a completed fraction on standard error, if that is a terminal."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    # Automatic refresh would start a thread, and the caller forks while the bar is shown.
    with Progress(console=Console(stderr=True), transient=True, auto_refresh=False) as bar:
        task = bar.add_task("Analyzing", total=1.05)
        yield lambda fraction: bar.update(task, completed=fraction, refresh=True)


def print_results(results: PipelineResults, output_directory: Path) -> None:
    for site in results.sites[:MAX_SITES]:
        _print_site(site)
    if len(results.sites) > MAX_SITES:
        print_wrapped(f"The report has {len(results.sites) - MAX_SITES} more sites.")
    sorted_outcomes = sorted(results.outcome_counts.items(), key=lambda entry: -entry[1])
    outcomes = ", ".join(
        f"{format_percent(line_count, results.line_count)} {name}"
        for name, line_count in sorted_outcomes
        if line_count
    )
    print_wrapped(
        f"{results.line_count:,} line{'s' * (results.line_count != 1)}"
        + (outcomes and f": {outcomes}")
    )
    for note in results.notes:
        print_wrapped(f"Note: {note}")
    click.echo(f"Report: {click.format_filename(output_directory / 'report.html')}")


def _print_site(site: SiteResults) -> None:
    if site.warning:
        print_wrapped(f"Warning: {site.warning}")
        click.echo()
    click.secho(site.name, bold=True)
    print_wrapped(site.summary_text)
    click.echo()
    for rank, finding in enumerate(site.findings, 1):
        click.secho(f"{rank:>2}. {finding.title}", bold=True)
        print_wrapped(f"{finding.text} {finding.advice}", indent="    ")
    if not site.findings and len(site.table):
        print_wrapped(NO_FINDINGS_MESSAGE)
        _print_top_values(site)
    click.echo()
    for note in site.notes[bool(site.warning) :]:
        print_wrapped(f"Note: {note}")


def _print_top_values(site: SiteResults) -> None:
    """Print the most viewed pages, and the sources and errors with the most sessions."""
    stride = site.table.stride
    sources = count_segment_values(site.table, "source")
    for title, counts in {
        "Top pages, by views": [(summary.page, summary.views) for summary in site.pages],
        "Top sources, by sessions": [(source, count * stride) for source, count in sources],
        "Top errors, by sessions": [
            (f"{group.status} {group.item}", len(group.sessions) * stride) for group in site.errors
        ],
    }.items():
        click.secho(f"\n{title}", bold=True)
        for name, count in counts[:MAX_TOP_VALUES]:
            click.echo(f"{count:>9,}  {name}")
        if not counts:
            click.echo("    None that several visitors share.")


def print_wrapped(text: str, indent: str = "") -> None:
    width = min(shutil.get_terminal_size((MAX_WIDTH, 0)).columns, MAX_WIDTH)
    wrapper = textwrap.TextWrapper(
        width, indent, indent, break_long_words=False, break_on_hyphens=False
    )
    click.echo(wrapper.fill(text))
