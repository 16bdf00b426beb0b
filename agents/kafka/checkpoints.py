"""Stores a task's snapshots in its own partition of the `state` topic.

The records before a full snapshot are deleted once it is written, so a restore reads at most about
twice the state. If a writer finds another's records between its own, one of the two is a zombie.
The writer then makes its next snapshot a full one, and deletes nothing until its input offset has
reached the other's.
"""

import logging
import secrets
from contextlib import suppress
from typing import Any

from aiokafka import errors
from aiokafka.admin import RecordsToDelete

from agents.kafka.client import KafkaClient, OffsetExpiredError
from schemas.kafka.wire import (
    OutputRecord,
    PartitionId,
    Topic,
    UndecodableError,
    encode_record,
)
from stream.distributed.routing import list_task_partitions
from stream.distributed.snapshots import SnapshotAssembler, SnapshotEncoder
from stream.distributed.task import Task

log = logging.getLogger("clicksift")


class CheckpointStore:
    """Saves and restores the snapshots of `task`."""

    def __init__(self, client: KafkaClient, task: Task[Any]) -> None:
        self._client, self._task = client, task
        self._state_partition = PartitionId(
            Topic.STATE, list_task_partitions(task.cluster.partition_count).index(task.partition_id)
        )
        self._encoder = SnapshotEncoder(secrets.token_hex(8))
        self._end_offset = self._max_input_offset = 0

    async def read_snapshots(self) -> SnapshotAssembler:
        """Read all stored chunks into an assembler, without changing the task."""
        while True:
            offsets = await self._client.get_offset_range(self._state_partition)
            assembler = SnapshotAssembler()
            # Records are deleted here only after a newer full snapshot is written, so read again.
            with suppress(OffsetExpiredError):
                async for record in self._client.read(self._state_partition, offsets):
                    with suppress(UndecodableError):
                        assembler.add_record(record.value)
                self._end_offset, self._max_input_offset = offsets.stop, assembler.offset
                return assembler

    async def restore_task(self) -> None:
        assembler = await self.read_snapshots()
        self._task.restore(assembler.offset, assembler.iter_entries())

    async def write_snapshot(self) -> None:
        """Write the task's next snapshot. After a full one, delete the older records."""
        is_full = self._encoder.needs_full_snapshot
        chunks = self._encoder.encode_chunks(
            self._task.offset, self._task.take_changes(full=is_full), is_full=is_full
        )
        offsets = await self._client.write(
            OutputRecord(self._state_partition, encode_record(chunk)) for chunk in chunks
        )
        if offsets != list(range(self._end_offset, self._end_offset + len(chunks))):
            self._encoder.require_full_snapshot()
            await self.read_snapshots()
            return
        self._end_offset = offsets[-1] + 1
        if is_full and offsets[0] and self._task.offset >= self._max_input_offset:
            await self._delete_before(offsets[0])

    async def _delete_before(self, offset: int) -> None:
        partition = self._client.get_topic_partition(self._state_partition)
        try:
            await self._client.admin.delete_records({partition: RecordsToDelete(offset)})
        except errors.TopicAuthorizationFailedError:
            log.warning("Not authorized to delete old snapshots from %s.", partition.topic)
        except errors.KafkaError, TimeoutError:
            pass  # The next full snapshot deletes these too.
