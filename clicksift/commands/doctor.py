"""``clicksift doctor``."""

from typing import Any

import click

from clicksift.commands import options
lazy from clicksift.doctor.diagnostics import diagnose_logs
lazy from clicksift.doctor.display import print_diagnostics


@click.command()
@options.logs
@options.config
@options.site
@options.sessions
@options.keep_robots
def doctor(logs: tuple[str, ...], **flags: Any) -> None:
    """Say how logs are read, and what to change in the server for better results.

    Each LOG is a file, which may be compressed, a zip archive, a directory, or - for standard
    input.
    """
    settings = options.load_settings_from_flags(flags)

    report = diagnose_logs(logs, settings)
    print_diagnostics(report)
    if report.has_rejected_files:
        raise click.exceptions.Exit(1)
