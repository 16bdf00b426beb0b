"""Reads and writes partitions directly, outside any consumer group.

A write returns once every in-sync replica has it. Reads and writes retry while a broker is
unavailable; any other failure is raised.
"""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, NamedTuple

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition, errors
from aiokafka.admin import AIOKafkaAdminClient

from agents.kafka.connection import RETRY_INTERVAL_S, KafkaConnection
from agents.kafka.library_patches import close_producer, disable_batch_expiry, stop_consumer
from schemas.kafka.wire import OutputRecord, PartitionId

FETCH_WAIT_MS = 100
POLL_TIMEOUT_MS = 1000


class InputRecord(NamedTuple):
    """A record that was read from a partition."""

    offset: int
    timestamp: int
    """The record's Kafka timestamp, in seconds."""
    value: bytes | None


class OffsetExpiredError(Exception):
    """The requested records have been deleted."""


async def retry_until_available[T](request: Callable[[], Awaitable[T]]) -> T:
    """Await `request()`, retrying every `RETRY_INTERVAL_S` seconds without a deadline.

    Timeouts and retriable `KafkaError`s are retried. Any other error propagates.
    """
    while True:
        try:
            return await request()
        except (errors.KafkaError, TimeoutError) as error:
            is_timeout = isinstance(error, TimeoutError | errors.KafkaTimeoutError)
            if not (is_timeout or getattr(error, "retriable", False)):
                raise
        await asyncio.sleep(RETRY_INTERVAL_S)


class KafkaClient:
    """An admin client, a producer and a pool of consumers, which `stack` closes."""

    def __init__(self, connection: KafkaConnection, stack: AsyncExitStack) -> None:
        self.connection = connection
        self.admin = AIOKafkaAdminClient(**connection.client_options)
        self._stack = stack
        self._producer: Any = None
        self._idle_consumers: list[Any] = []

    async def start_producer(self) -> None:
        producer = AIOKafkaProducer(**self.connection.client_options, enable_idempotence=True)
        self._stack.push_async_callback(close_producer, producer)
        disable_batch_expiry(producer)
        await producer.start()
        self._producer = producer

    def get_topic_partition(self, partition_id: PartitionId) -> Any:
        """Return the aiokafka `TopicPartition` for `partition_id`, with the topic prefix."""
        return TopicPartition(
            self.connection.add_prefix(partition_id.topic), partition_id.partition
        )

    async def write(self, records: Iterable[OutputRecord]) -> list[int]:
        """Write `records`, wait for their acknowledgements, and return their offsets."""
        futures = [await self._send_record(record) for record in records]
        return [metadata.offset for metadata in await asyncio.gather(*futures)]

    async def _send_record(self, record: OutputRecord) -> Any:
        topic, partition = self.get_topic_partition(record.destination)
        return await retry_until_available(
            lambda: self._producer.send(topic, record.value, record.key, partition)
        )

    async def get_end_offsets(self, partitions: list[Any]) -> dict[Any, int]:
        """Return the offset that the next record will get, for each of `partitions`."""
        async with self._acquire_consumer() as consumer:
            return dict(await retry_until_available(lambda: consumer.end_offsets(partitions)))

    async def get_offset_range(self, partition_id: PartitionId) -> range:
        """Return the offsets that `partition_id` currently holds."""
        partition = self.get_topic_partition(partition_id)
        async with self._acquire_consumer() as consumer:
            starts = await retry_until_available(lambda: consumer.beginning_offsets([partition]))
        return range(starts[partition], (await self.get_end_offsets([partition]))[partition])

    async def read(self, partition_id: PartitionId, offsets: range) -> AsyncGenerator[InputRecord]:
        """Yield the records of `partition_id` at `offsets`, or raise `OffsetExpiredError`."""
        if not offsets:
            return
        partition, position = self.get_topic_partition(partition_id), offsets.start
        async with self._acquire_consumer() as consumer:
            consumer.assign([partition])
            consumer.seek(partition, position)
            while position < offsets.stop:
                try:
                    fetched = await consumer.getmany(timeout_ms=POLL_TIMEOUT_MS)
                except errors.OffsetOutOfRangeError as error:
                    raise OffsetExpiredError from error
                for record in fetched.get(partition, ()):
                    if record.offset < offsets.stop:
                        yield InputRecord(record.offset, record.timestamp // 1000, record.value)
                position = await consumer.position(partition)

    @asynccontextmanager
    async def _acquire_consumer(self) -> AsyncIterator[Any]:
        """Provide a consumer from the pool for exclusive use."""
        if self._idle_consumers:
            consumer = self._idle_consumers.pop()
        else:
            consumer = await retry_until_available(self._create_consumer)
        try:
            yield consumer
        finally:
            consumer.unsubscribe()
            self._idle_consumers.append(consumer)

    async def _create_consumer(self) -> Any:
        consumer = AIOKafkaConsumer(
            **self.connection.client_options,
            auto_offset_reset="none",
            fetch_max_wait_ms=FETCH_WAIT_MS,
        )
        try:
            await consumer.start()
        except BaseException:
            await stop_consumer(consumer)
            raise
        self._stack.push_async_callback(stop_consumer, consumer)
        return consumer


@asynccontextmanager
async def open_client(
    connection: KafkaConnection, *, retry_forever: bool = False
) -> AsyncIterator[KafkaClient]:
    """Provide a client once a broker is reachable, and translate Kafka errors to `UserError`."""
    with connection.translate_errors():
        await connection.wait_for_broker(retry_forever=retry_forever)
        async with AsyncExitStack() as stack:
            client = KafkaClient(connection, stack)
            stack.push_async_callback(client.admin.close)
            await client.admin.start()
            yield client
