"""``clicksift ship``."""

import logging
from contextlib import closing, suppress
from pathlib import Path
from typing import Any
lazy import asyncio
lazy import signal

import click

from clicksift.commands import kafka_options, options
from schemas.errors import UserError
lazy from agents.kafka.client import open_client
lazy from agents.kafka.connection import KafkaConnection
lazy from agents.kafka.shipper import Shipper
lazy from agents.kafka.topics import prepare_lines_topic
lazy from agents.state.store import open_store
lazy from agents.tail.patterns import check_patterns
lazy from schemas.settings.pipeline import Settings

log = logging.getLogger("clicksift")


@click.command()
@options.logs
@kafka_options.broker
@options.state
@options.once
@kafka_options.topic_prefix
@options.config
@options.site
def ship(logs: tuple[str, ...], broker: str, state: Path, once: bool, **flags: Any) -> None:
    """Follow growing logs into Kafka, for workers to read.

    Each LOG is a file, a directory, a glob in quotes, or - for standard input.
    """
    settings = kafka_options.load_settings(flags)

    connection = KafkaConnection(broker, settings.kafka)
    check_patterns(logs)
    with open_store(state, write=True) as store:
        shipper = Shipper(logs, settings, store, is_backfill=once)
        with closing(shipper.tailer):
            has_finished = asyncio.run(_run_shipper(shipper, connection, settings, once))
            incomplete_paths = [
                follower.path
                for follower in shipper.tailer.followers.values()
                if follower.has_partial_line
            ]
    for path in incomplete_paths if once else ():
        log.info("The last line of %s has no trailing newline, so it was not shipped.", path)
    log.info("Shipped %s new lines.", f"{shipper.shipped_line_count:,}")
    if once and not has_finished:
        raise UserError("interrupted before the end of the logs; run the command again to resume")
    if once and shipper.tailer.file_errors:
        raise UserError(
            f"some logs could not be read: {'; '.join(shipper.tailer.file_errors.values())}"
        )


async def _run_shipper(
    shipper: Shipper, connection: KafkaConnection, settings: Settings, once: bool
) -> bool:
    """Run `shipper`. Return True if it finished, and False if a signal stopped it."""
    current_task = asyncio.current_task()
    assert current_task
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(signal_number, current_task.cancel)
    with suppress(asyncio.CancelledError):
        # If a first backfill finds no broker, the address is probably wrong, so it does not wait.
        async with open_client(connection, retry_forever=shipper.has_shipped or not once) as client:
            partition_count = await prepare_lines_topic(client, settings)
            await client.start_producer()
            await shipper.run(client, partition_count)
            return True
    return False
