"""``clicksift compare``."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from clicksift.commands import options
from schemas.errors import UserError
lazy from clicksift.results import checkpoint, comparison
lazy from clicksift.results.logs import process_logs


@click.command()
@click.argument("logs", metavar="[LOG...]", nargs=-1)
@click.option("--state", type=options.PATH_TYPE, metavar="DIR", help="The state of `watch`.")
@click.option("--baseline", metavar="START/END", help="[default: the period before --current]")
@click.option("--current", metavar="START/END", help="[default: the last seven days]")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON record for each change.")
@options.add_selection_options
@options.add_settings_options
def compare(logs: tuple[str, ...], state: Path | None, as_json: bool, **flags: Any) -> None:
    """Print what differs between two periods, most important first.

    START and END are dates, times, or durations before the end of the log: 2026-03-24/2026-03-31
    or 14d/7d.
    """
    if bool(logs) == (state is not None):
        raise UserError("give either logs, or --state for the sessions of `watch`")
    with ExitStack() as stack:
        source = checkpoint.load_finalized_source(state, stack) if state else None
        settings = source.overview.settings if source else options.load_settings_from_flags(flags)
        selection = options.parse_selection_flags(flags, settings.timezone)
        periods = comparison.PeriodFlags.parse(
            flags["baseline"], flags["current"], settings.timezone
        )
        source = source or process_logs(logs, settings, stack)
        comparisons = comparison.compare_sites(source, selection, periods)
    (comparison.print_records if as_json else comparison.print_changes)(comparisons)
