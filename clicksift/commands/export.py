"""``clicksift export``."""

import logging
from contextlib import ExitStack
from pathlib import Path
from typing import Any
lazy import asyncio

import click

from clicksift.commands import kafka_options, options
from schemas.errors import UserError
lazy from agents.batch.spill import SpillSink
lazy from agents.kafka.client import open_client
lazy from agents.kafka.cluster_config import load_cluster_config
lazy from agents.kafka.connection import KafkaConnection
lazy from agents.kafka.results import ClusterResults, read_sessions, wait_for_results
lazy from clicksift import result_writer
lazy from clicksift.results import checkpoint, terminal
lazy from clicksift.results.source import ResultSource
lazy from schemas.settings.pipeline import Settings
lazy from schemas.times import parse_duration

log = logging.getLogger("clicksift")


@click.command()
@click.option("--state", type=options.PATH_TYPE, metavar="DIR", help="The state of `watch`.")
@click.option("--broker", metavar="HOST:PORT", help=kafka_options.BROKER_HELP)
@options.out
@options.add_selection_options
@options.parquet
@kafka_options.topic_prefix
@options.config
@click.option(
    "--wait", default="1m", metavar="TIME", help="How long running workers may take to catch up."
)
def export(
    state: Path | None, broker: str | None, out: Path, parquet: bool, wait: str, **flags: Any
) -> None:
    """Write the output directory of a running or stopped pipeline."""
    if (state is None) == (broker is None):
        raise UserError("give either --state, for `watch`, or --broker, for workers")

    result_writer.check_writable(out, with_parquet=parquet)
    with ExitStack() as stack:
        if state is not None:
            source = checkpoint.load_finalized_source(state, stack)
        else:
            settings = kafka_options.load_settings(flags)
            source = _load_kafka_source(str(broker), settings, wait, stack)
        selection = options.parse_selection_flags(flags, source.overview.settings.timezone)
        source = source.select(selection.resolve(source.get_time_range()[1]))
        results = result_writer.write_results(out, source, with_parquet=parquet)
    terminal.print_results(results, out)


def _load_kafka_source(
    broker: str, settings: Settings, wait: str, stack: ExitStack
) -> ResultSource:
    """Return the source of the workers' results, after a wait of at most `wait`."""
    try:
        wait_s = parse_duration(wait)
    except ValueError as error:
        raise UserError(f"--wait: {error}") from error
    sink = SpillSink(stack)

    async def read_results() -> ClusterResults:
        async with open_client(KafkaConnection(broker, settings.kafka)) as client:
            cluster_results = await wait_for_results(
                client, await load_cluster_config(client), wait_s
            )
            await read_sessions(client, cluster_results, sink)
            return cluster_results

    cluster_results = asyncio.run(read_results())
    cluster_results.flush_sessions(sink, {})
    overview = cluster_results.get_overview()
    if open_visit_count := sum(site.stats.open_visit_count for site in overview.sites):
        log.info("%s visits are still open, and not in these results.", f"{open_visit_count:,}")
    return ResultSource(
        overview,
        lambda site: cluster_results.get_alerts(site) + sink.get_alerts(site),
        sink.read_sessions,
        uses_window=True,
    )
