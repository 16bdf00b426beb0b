"""``clicksift analyze``."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from clicksift.commands import options
lazy from clicksift import result_writer
lazy from clicksift.results import terminal
lazy from clicksift.results.logs import process_logs


@click.command()
@options.logs
@options.out
@options.add_selection_options
@options.parquet
@options.add_settings_options
def analyze(logs: tuple[str, ...], out: Path, parquet: bool, **flags: Any) -> None:
    """Read finished logs, print the findings and write an output directory.

    Each LOG is a file, which may be compressed, a zip archive, a directory, or - for standard
    input.
    """
    settings = options.load_settings_from_flags(flags)
    selection = options.parse_selection_flags(flags, settings.timezone)
    result_writer.check_writable(out, with_parquet=parquet)
    with ExitStack() as stack:
        source = process_logs(logs, settings, stack)
        source = source.select(selection.resolve(source.get_time_range()[1]))
        results = result_writer.write_results(out, source, with_parquet=parquet, concurrent=True)
    terminal.print_results(results, out)
