"""The Faust app: one agent for each topic that tasks read.

Faust delivers records and assigns partitions to workers. Its commits, tables, producer and web
server are disabled, because they lose or expose data.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, Protocol

import faust
from aiokafka import errors
from faust.app.base import BootStrategy

from agents.kafka import library_patches
from agents.kafka.client import InputRecord
from agents.kafka.connection import WORKER_GROUP, KafkaConnection
from schemas.kafka.wire import PartitionId, Topic
from stream.distributed.topology import TASK_CLASSES

BUFFERED_RECORDS = 32
HEARTBEAT_INTERVAL_S = 1


class ConsumerListener(Protocol):
    """Receives a `FaustConsumer`'s records, rebalances and errors."""

    async def process_record(self, partition_id: PartitionId, record: InputRecord) -> None: ...
    def on_partitions_assigned(self, partition_ids: set[PartitionId]) -> None: ...
    def on_partitions_revoked(self) -> None: ...
    def on_error(self, error: BaseException) -> None: ...


class FaustConsumer:
    """A member of the workers' consumer group, which passes all it receives to `listener`."""

    def __init__(self, connection: KafkaConnection, listener: ConsumerListener) -> None:
        self._listener = listener
        self._topics = {connection.add_prefix(topic): topic for topic in TASK_CLASSES}
        takeover_s = connection.settings.takeover_s
        app: Any = _FaustApp(
            connection.add_prefix(WORKER_GROUP),
            broker=[f"kafka://{address}" for address in connection.addresses],
            broker_credentials=_build_credentials(connection.security),
            broker_client_id="clicksift",
            broker_session_timeout=takeover_s,
            broker_request_timeout=takeover_s + 90,
            broker_heartbeat_interval=HEARTBEAT_INTERVAL_S,
            broker_max_poll_interval=24 * 3600,
            broker_max_poll_records=BUFFERED_RECORDS,
            consumer_auto_offset_reset="earliest",
            stream_buffer_maxsize=BUFFERED_RECORDS,
            stream_recovery_delay=0,
            stream_wait_empty=False,
            table_standby_replicas=0,
            topic_allow_declare=False,
            topic_disable_leader=True,
            key_serializer="raw",
            value_serializer="raw",
            web_enabled=False,
            loop=asyncio.get_running_loop(),
        )
        self._app = app
        library_patches.redirect_crashes(app, listener.on_error)
        library_patches.disable_table_directories(app)
        for name, topic in self._topics.items():
            channel = app.topic(name, acks=False, allow_empty=True)
            app.agent(channel, name=topic.value)(self._create_agent(topic))
        app.on_partitions_assigned.connect(self._on_partitions_assigned)
        app.on_partitions_revoked.connect(self._on_partitions_revoked)

    async def start(self) -> None:
        self._app.finalize()
        await self._app.start()

    async def leave_group(self) -> None:
        """Leave the consumer group, so that the other workers take over immediately."""
        await library_patches.call_in_consumer_thread(self._app, library_patches.stop_consumer)

    async def commit_offsets(self, offsets: dict[Any, int]) -> None:
        """Commit `offsets`. Failures are ignored: offsets are hints, and are committed again."""
        with suppress(errors.KafkaError, TimeoutError):
            await library_patches.call_in_consumer_thread(
                self._app, lambda consumer: consumer.commit(offsets)
            )

    def _create_agent(self, topic: Topic) -> Callable[[Any], Awaitable[None]]:
        async def consume_stream(stream: Any) -> None:
            async for event in stream.events():
                message = event.message
                record = InputRecord(message.offset, int(message.timestamp), message.value)
                partition_id = PartitionId(topic, message.partition)
                try:
                    await self._listener.process_record(partition_id, record)
                except Exception as error:
                    # Faust would skip the record and continue.
                    self._listener.on_error(error)

        return consume_stream

    async def _on_partitions_assigned(self, app: Any, *partitions: Any, **_: Any) -> None:
        (assignment,) = partitions
        self._listener.on_partitions_assigned(
            {PartitionId(self._topics[name], partition) for name, partition in assignment}
        )

    async def _on_partitions_revoked(self, app: Any, *partitions: Any, **_: Any) -> None:
        self._listener.on_partitions_revoked()


class _ConsumerOnlyBootStrategy(BootStrategy):
    enable_kafka_producer = False


class _FaustApp(faust.App):
    BootStrategy = _ConsumerOnlyBootStrategy


def _build_credentials(security: dict[str, Any]) -> Any:
    if "sasl_mechanism" in security:
        return faust.SASLCredentials(
            username=security["sasl_plain_username"],
            password=security["sasl_plain_password"],
            mechanism=security["sasl_mechanism"],
            ssl_context=security.get("ssl_context"),
        )
    return faust.SSLCredentials(security["ssl_context"]) if "ssl_context" in security else None
