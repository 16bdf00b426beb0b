"""Copies input topics, which have one line per record, to the `lines` topic in batches.

All lines of one file go to one partition, whose task can then drop retransmitted lines. The commit
order:

1. Fetch records, and extract the line from each.
2. Write the lines to `lines` with their offsets, and wait for the acknowledgement.
3. Commit the offsets. After a crash before this step, the task drops duplicates by offset.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from aiokafka import AIOKafkaConsumer, errors

from agents.kafka.client import POLL_TIMEOUT_MS, KafkaClient
from agents.kafka.library_patches import stop_consumer
from schemas.kafka.messages import RelayedBatch, RelayedLine
from schemas.kafka.wire import (
    MAX_DECOMPRESSED_BYTES,
    MAX_RECORD_BYTES,
    OutputRecord,
    PartitionId,
    Topic,
    encode_record,
)
from stream.distributed.envelopes import extract_line
from stream.distributed.routing import get_partition
from stream.distributed.task import ClusterContext
from stream.parsing.enrichment.hasher import KeyedHasher

RELAY_GROUP = "relays"
MAX_POLL_RECORDS = 10_000


class InputTopicRelay:
    """Consumes the topics in `kafka.input_topics`, and writes their lines to `lines`."""

    def __init__(self, client: KafkaClient, cluster: ClusterContext) -> None:
        self._client, self._partition_count = client, cluster.partition_count
        self._hasher = KeyedHasher(cluster.secret)
        self.lags: dict[tuple[str, int], int] = {}
        """The number of unread records in each assigned (topic, partition)."""

    async def run(self) -> None:
        """Relay records until cancelled. Return immediately if there are no input topics."""
        connection = self._client.connection
        if not connection.settings.input_topics:
            return
        consumer = AIOKafkaConsumer(
            *connection.settings.input_topics,
            **connection.client_options,
            group_id=connection.add_prefix(RELAY_GROUP),
            enable_auto_commit=False,
            auto_offset_reset="earliest",
            isolation_level="read_committed",
            session_timeout_ms=connection.settings.takeover_s * 1000,
            heartbeat_interval_ms=1000,
        )
        try:
            await consumer.start()
            while True:
                await self._relay_batch(consumer)
        finally:
            await stop_consumer(consumer)

    async def _relay_batch(self, consumer: Any) -> None:
        fetched = await consumer.getmany(timeout_ms=POLL_TIMEOUT_MS, max_records=MAX_POLL_RECORDS)
        offsets = {partition: records[-1].offset + 1 for partition, records in fetched.items()}
        self.lags = {key: lag for key, lag in self.lags.items() if key in consumer.assignment()}
        for partition, offset in offsets.items():
            self.lags[partition] = max((consumer.highwater(partition) or 0) - offset, 0)
        for partition, records in fetched.items():
            input_partition = "/".join(map(str, partition))
            has_backlog = self.lags[partition] > len(records)
            lines_by_partition: dict[int, list[RelayedLine]] = defaultdict(list)
            for record in records:
                line = extract_line(record.offset, record.value, self._hasher)
                routing_key = f"{line.host} {line.file}" if line.file else input_partition
                lines_by_partition[get_partition(routing_key, self._partition_count)].append(line)
            for partition_index, lines in lines_by_partition.items():
                for value in _encode_batches(input_partition, has_backlog, lines):
                    await self._client.write(
                        [OutputRecord(PartitionId(Topic.LINES, partition_index), value)]
                    )
        if offsets:
            with suppress(errors.KafkaError, errors.IllegalStateError):
                await consumer.commit(offsets)


def _encode_batches(
    input_partition: str, has_backlog: bool, lines: list[RelayedLine]
) -> Iterator[bytes]:
    """Yield `lines` as encoded `RelayedBatch` records, halving them until each fits a record."""
    text_bytes = sum(len(line.text or b"") for line in lines)
    if text_bytes < MAX_DECOMPRESSED_BYTES // 4:
        value = encode_record(RelayedBatch(input_partition, has_backlog, lines))
        if len(value) <= MAX_RECORD_BYTES:
            yield value
            return
    yield from _encode_batches(input_partition, has_backlog, lines[: len(lines) // 2])
    yield from _encode_batches(input_partition, has_backlog, lines[len(lines) // 2 :])
