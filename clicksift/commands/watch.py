"""``clicksift watch``."""

import logging
from contextlib import closing
from pathlib import Path
from typing import Any
lazy import asyncio

import click

from clicksift.commands import options
from schemas.errors import UserError
lazy from agents import jit_warmup
lazy from agents.http.address import ListenAddress
lazy from agents.notify.receivers import load_receivers
lazy from agents.state.store import open_store
lazy from agents.tail.patterns import check_patterns
lazy from agents.watch.driver import WatchDriver
lazy from agents.watch.service import WatchService
lazy from clicksift.report.live import LiveReport, StateDirectorySource

log = logging.getLogger("clicksift")


@click.command()
@options.logs
@options.state
@click.option("--listen", default="127.0.0.1:9477", metavar="HOST:PORT", help="Where to serve.")
@options.once
@options.add_settings_options
def watch(logs: tuple[str, ...], state: Path, listen: str, once: bool, **flags: Any) -> None:
    """Follow growing logs, and serve a report and Prometheus metrics.

    Each LOG is a file, a directory, a glob in quotes, or - for standard input.
    """
    settings = options.load_settings_from_flags(flags)

    address, receivers = ListenAddress.parse(listen), load_receivers()
    check_patterns(logs)
    with jit_warmup.compile_in_background(), open_store(state, write=True) as store:
        driver = WatchDriver(logs, settings, store, [receiver.name for receiver in receivers])
        service = WatchService(driver, receivers)
        with closing(driver.tailer):
            if once:
                _read_to_end(driver)
                asyncio.run(service.deliver_once())
            else:
                report = LiveReport(StateDirectorySource(bytes(state)))
                asyncio.run(service.serve_until_stopped(address, report))
    if once and driver.tailer.file_errors:
        raise UserError(f"not all was read: {'; '.join(driver.tailer.file_errors.values())}")


def _read_to_end(driver: WatchDriver) -> None:
    outcomes = driver.pipeline.parser.outcomes
    initial_line_count = sum(outcomes.values())
    driver.read_to_end()
    for follower in driver.tailer.followers.values():
        if follower.has_partial_line:
            log.info("The last line of %s has no line end, so it waits for one.", follower.path)
    log.info("Read %s new lines.", f"{sum(outcomes.values()) - initial_line_count:,}")
