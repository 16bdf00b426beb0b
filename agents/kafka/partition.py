"""Runs the task of one partition, so that each input record is processed exactly once.

The commit order:

1. The task processes a record. The next offset to read is part of its state.
2. Its records for other topics are written and acknowledged.
3. Only then is its message to the `control` topic written and acknowledged, so a watermark never
   precedes the hits that it covers.
4. Periodically, between records, a snapshot is written in chunks and acknowledged.
5. Older snapshots are deleted.
6. The offset is committed. It is only a hint of where to start reading.

After a crash at any step, the task restarts from its last complete snapshot and repeats its later
output. The receivers drop the duplicates by sequence number.
"""

import asyncio
import logging
import math
import time
from typing import Any

from agents.kafka.checkpoints import CheckpointStore
from agents.kafka.client import InputRecord, KafkaClient, OffsetExpiredError
from agents.pacing import MAINTENANCE_DUTY_CYCLE
from schemas.errors import UserError
from schemas.kafka.wire import Topic
from stream.distributed.routing import CONTROL_PARTITION
from stream.distributed.task import Task

BACKLOG_CHECKPOINT_FACTOR = 6
"""Multiplies the checkpoint interval during a backlog, when the state is large and transient."""

log = logging.getLogger("clicksift")


class PartitionRunner:
    """Restores `task`, passes it records in offset order, writes its output and checkpoints it."""

    def __init__(self, client: KafkaClient, task: Task[Any], *, skip_expired: bool = False) -> None:
        self.task = task
        self.is_restored = self.is_dirty = False
        self.is_revoked = False
        """True once another worker may own the partition: nothing more is read or saved."""
        self.checkpoint_time = time.time()
        self.last_progress_time = time.monotonic()
        self._next_checkpoint_time = self._last_checkpoint_start = self.last_progress_time
        self._client = client
        self._checkpoints = CheckpointStore(client, task)
        self._skip_expired = skip_expired and task.partition_id.topic is Topic.LINES
        self._lock = asyncio.Lock()

    async def process_record(self, record: InputRecord) -> None:
        """Process `record`, after fetching and processing any earlier records that were missed."""
        async with self._lock:
            await self._process_until(record.offset)
            await self._run_task(record)

    async def catch_up(self, end_offset: int) -> None:
        """Fetch and process all records before `end_offset`."""
        async with self._lock:
            await self._process_until(end_offset)

    @property
    def is_busy(self) -> bool:
        return self._lock.locked()

    def request_checkpoint(self) -> None:
        """Make a checkpoint due immediately."""
        if self.is_restored:
            self.is_dirty = True
            self._next_checkpoint_time = self._last_checkpoint_start = -math.inf

    def is_checkpoint_due(self, *, is_lagging: bool) -> bool:
        """Return whether to checkpoint now. `is_lagging` means that the worker has a backlog."""
        due_time = self._next_checkpoint_time
        if is_lagging or self.task.has_backlog:
            interval_s = self._client.connection.settings.checkpoint_s * BACKLOG_CHECKPOINT_FACTOR
            due_time = max(due_time, self._last_checkpoint_start + interval_s)
        return self.is_dirty and time.monotonic() >= due_time

    async def save_checkpoint(self) -> int | None:
        """Run steps 4 and 5. Return the offset to commit, or None if nothing was saved."""
        async with self._lock:
            if self.is_revoked or not self.is_dirty:
                return None
            start_time, self.is_dirty = time.monotonic(), False
            await self._checkpoints.write_snapshot()
            interval_s = self._client.connection.settings.checkpoint_s
            pause_s = min(time.monotonic() - start_time, interval_s) / MAINTENANCE_DUTY_CYCLE
            self.checkpoint_time = time.time()
            self._next_checkpoint_time = start_time + max(interval_s, pause_s)
            self._last_checkpoint_start = start_time
            return self.task.offset

    async def _process_until(self, offset: int) -> None:
        """Restore the task if necessary, and process all records before `offset`."""
        if not self.is_restored:
            await self._checkpoints.restore_task()
            self.is_restored = True
        while self.task.offset < offset and not self.is_revoked:
            try:
                async for record in self._client.read(
                    self.task.partition_id, range(self.task.offset, offset)
                ):
                    await self._run_task(record)
                return
            except OffsetExpiredError:
                await self._handle_expired_records()

    async def _handle_expired_records(self) -> None:
        """Skip the deleted records if `skip_expired` allows it, else raise `UserError`."""
        partition_id, next_offset = self.task.partition_id, self.task.offset
        start = (await self._client.get_offset_range(partition_id)).start
        topic = self._client.connection.add_prefix(partition_id.topic)
        name = f"partition {partition_id.partition} of {topic}"
        problem = f"{name} no longer holds record {next_offset}, which no checkpoint includes"
        if not self._skip_expired or start <= next_offset:
            can_skip = partition_id.topic is Topic.LINES and start > next_offset
            remedy = "pass --skip-expired to continue" if can_skip else "use a new --topic-prefix"
            raise UserError(f"{problem}; {remedy}")
        log.warning("%s; skipping %s records.", problem.capitalize(), start - next_offset)
        self.task.offset = start

    async def _run_task(self, record: InputRecord) -> None:
        """Run steps 1 to 3. A failure leaves the state ahead of the topics, so revoke it."""
        if self.is_revoked or record.offset < self.task.offset:
            return
        try:
            output = self.task.process_record(*record)
            await self._client.write(
                item for item in output if item.destination != CONTROL_PARTITION
            )
            await self._client.write(
                item for item in output if item.destination == CONTROL_PARTITION
            )
        except BaseException:
            self.is_revoked = True
            raise
        for warning in self.task.warnings:
            log.warning("%s", warning)
        self.is_dirty, self.last_progress_time = True, time.monotonic()
