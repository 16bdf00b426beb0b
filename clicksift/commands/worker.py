"""``clicksift worker``."""

import os
import sys
import traceback
from functools import partial
from typing import Any
lazy import asyncio

import click

from clicksift.commands import kafka_options, options
from schemas.errors import UserError
lazy from agents.http.address import ListenAddress
lazy from agents.http.server import HttpEndpoints, serve_http
lazy from agents.kafka import health
lazy from agents.kafka.client import open_client
lazy from agents.kafka.cluster_config import register_cluster_config
lazy from agents.kafka.connection import KafkaConnection
lazy from agents.kafka.topics import prepare_topics
lazy from agents.kafka.worker import Worker
lazy from agents.metrics import MetricsExporter
lazy from agents.notify.receivers import load_receivers
lazy from clicksift.report.live import KafkaReportSource, LiveReport
lazy from schemas.settings.pipeline import Settings


@click.command()
@kafka_options.broker
@options.listen_if_free
@kafka_options.topic_prefix
@kafka_options.input_topic
@click.option(
    "--skip-expired", is_flag=True, help="Skip raw lines that Kafka deleted before they were read."
)
@options.add_settings_options
def worker(broker: str, listen: str | None, skip_expired: bool, **flags: Any) -> None:
    """Process the lines that shippers send to Kafka. Start as many as needed."""
    settings = kafka_options.load_settings(flags)

    asyncio.run(_run_worker(broker, listen, settings, skip_expired))


async def _run_worker(
    broker: str, listen: str | None, settings: Settings, skip_expired: bool
) -> None:
    connection, receivers = KafkaConnection(broker, settings.kafka), load_receivers()
    address = None if listen is None else ListenAddress.parse(listen)
    async with open_client(connection) as client:
        partition_count = await prepare_topics(client, settings)
        await client.start_producer()
        cluster = await register_cluster_config(client, settings, partition_count)
        kafka_worker = Worker(client, cluster, receivers, skip_expired=skip_expired)
        async with serve_http(address, endpoints := _create_endpoints(kafka_worker)):
            await _run_and_exit(kafka_worker, endpoints)


async def _run_and_exit(kafka_worker: Worker, endpoints: HttpEndpoints) -> None:
    """Run `kafka_worker`, then exit the process: Faust cannot be stopped without a broker."""
    exit_status = 1
    try:
        with kafka_worker.client.connection.translate_errors():
            await kafka_worker.run()
        exit_status = 0
    except UserError as error:
        print(f"clicksift: {error}", file=sys.stderr)
    except BaseException:
        traceback.print_exc()
    await endpoints.report.close()
    sys.stderr.flush()
    os._exit(exit_status)


def _create_endpoints(kafka_worker: Worker) -> HttpEndpoints:
    # The page is built from the checkpoints, so every worker shows every site.
    connection = kafka_worker.client.connection
    page = LiveReport(KafkaReportSource(str(connection), connection.settings))
    exporter = MetricsExporter()

    async def get_metrics() -> bytes:
        return health.render_metrics(kafka_worker, exporter)

    return HttpEndpoints(page, get_metrics, partial(health.get_unhealthy_reason, kafka_worker))
