"""Tails logs and writes their lines to the `lines` topic, one block at a time.

The commit order:

1. A new log is saved under its key before any of its lines are sent.
2. A block is read, and written with the index of its first line until it is acknowledged.
3. Periodically, between blocks, the positions and line counts are saved.

After a crash, the lines since the last checkpoint are sent again, possibly in different blocks, and
the workers drop them by line index. While the broker is down, one block waits in memory and the
rest stay in the logs.
"""

import asyncio
import logging
import math
import secrets
import socket
import time
from collections.abc import Iterator, Sequence

from msgspec import structs

from agents.kafka.client import KafkaClient
from agents.pacing import POLL_INTERVAL_S
from agents.state.store import StateStore
from agents.state.visitor_key import generate_secret
from agents.tail.notices import NoticeLogger
from agents.tail.scheduler import TailScheduler
from agents.tail.tailer import Tailer
from schemas.errors import UserError
from schemas.kafka.messages import TICK_INTERVAL_S, LineBatch, LineChunk, LogStatus
from schemas.kafka.wire import MAX_RECORD_BYTES, OutputRecord, PartitionId, Topic, encode_record
from schemas.settings.pipeline import Settings
from schemas.stage_ids import NO_SITE, StageId
from schemas.times import MIN_WATERMARK
from stream.core.stage import Stage
from stream.core.state import Table
from stream.distributed.routing import get_partition
from stream.parsing.enrichment.hasher import KeyedHasher
from stream.parsing.tokenizer.lines import MAX_LINE_BYTES

MAX_BLOCK_BYTES = 8 << 20
MAX_BLOCK_LINES = 100_000
"""The approximate limit on the lines in a block. A worker is unresponsive while it parses one."""
RECORD_FILL_RATIO = 0.7
"""The target size of a compressed block, as a fraction of `MAX_RECORD_BYTES`.

Each record causes about a dozen more downstream, so few large records are cheapest.
"""
CHECKPOINT_INTERVAL_S = 1.0
SLOW_WRITE_WARNING_S = 5
"""A write that takes longer than this logs a warning."""
MAX_LISTED_LOGS = 2000

log = logging.getLogger("clicksift")


class ShippedLineCounts(Stage):
    """The number of lines shipped from each log."""

    def __init__(self) -> None:
        super().__init__()
        self.line_counts: Table[int, int] = self.declare_table("lines", int)


class Shipper:
    """Ships the logs that match `patterns`, and checkpoints its positions in `store`."""

    def __init__(
        self, patterns: Sequence[str], settings: Settings, store: StateStore, *, is_backfill: bool
    ) -> None:
        self.has_shipped = store.get_metadata("shipper") is not None
        prefix = settings.kafka.topic_prefix.encode()
        if store.get_metadata("topic_prefix") not in (None, prefix):
            raise UserError(
                "--state was created with a different --topic-prefix; use a new --state"
            )
        store.set_metadata("topic_prefix", prefix)
        shipper_id = store.get_metadata("shipper") or secrets.token_hex(8).encode()
        secret = store.get_metadata("shipper_secret") or generate_secret()
        store.set_metadata("shipper", shipper_id)
        store.set_metadata("shipper_secret", secret)
        self._batch_template = LineBatch(shipper_id.decode(), settings.site, is_backfill, [])
        self._store = store
        store.check_stages_claimed(lambda _, stage_id: stage_id in StageId)
        self.tailer = Tailer(patterns, KeyedHasher(secret), [store.directory])
        if is_backfill:
            self.tailer.completion_timeout_s = -math.inf
        self._scheduler = TailScheduler(self.tailer, settings)
        self._notice_logger = NoticeLogger()
        self._counts = ShippedLineCounts()
        self._stages: list[tuple[str, str, Stage]] = []
        self._restore_stage(StageId.SHIPPER_TAILER, self.tailer)
        self._restore_stage(StageId.SHIPPER_LINE_COUNTS, self._counts)
        self.shipped_line_count = 0
        """The number of lines that this run has sent."""
        self._next_checkpoint_time = self._next_heartbeat_time = 0.0
        self._target_block_bytes = 0
        self._has_logged_start = False

    async def run(self, client: KafkaClient, partition_count: int) -> None:
        """Ship lines until cancelled, or until the end of a backfill or of standard input."""
        self._client = client
        self._destination = PartitionId(
            Topic.LINES, get_partition(self._batch_template.shipper_id, partition_count)
        )
        while True:
            if self._scheduler.is_scan_due():
                self._scan_logs()
            if await self._ship_block():
                continue
            if self.tailer.has_input_ended:
                break
            if self._batch_template.is_backfill and not self.tailer.is_awaiting_input:
                self._scan_logs()
                if not self._scheduler.list_backlogs():
                    break
            elif time.monotonic() >= self._next_heartbeat_time:
                await self._write_record(self._encode_batch(log_statuses=self._get_log_statuses()))
                self._save_checkpoint()
            else:
                await asyncio.sleep(POLL_INTERVAL_S)
        self._scan_logs()
        await self._write_record(self._encode_batch(is_final=True))
        self._save_checkpoint()

    def _restore_stage(self, stage_id: StageId, stage: Stage) -> None:
        self._store.restore_stage(NO_SITE, stage_id, stage)
        self._stages.append((NO_SITE, stage_id, stage))

    def _scan_logs(self) -> None:
        self._store.check_file_exists()
        last_key = self.tailer.last_key
        for key in self._counts.line_counts.keys() & self._scheduler.scan_files():
            self._counts.line_counts.remove(key)
        if self.tailer.last_key != last_key:
            self._save_checkpoint()
        status = structs.replace(self.tailer.get_status(), host=socket.gethostname())
        self._batch_template.tail_status = status
        self._notice_logger.log_new_notices(status.notices)

    def _save_checkpoint(self) -> None:
        self._store.write_checkpoint(self._stages, MIN_WATERMARK)
        self._next_checkpoint_time = time.monotonic() + CHECKPOINT_INTERVAL_S

    async def _ship_block(self) -> bool:
        """Ship a block of the log with the lowest event time. Return False when a poll ends."""
        if not self._scheduler.get_backlogs():
            self._scheduler.list_backlogs()
        size = min(max(self._target_block_bytes, MAX_RECORD_BYTES), MAX_BLOCK_BYTES)
        # A scan may checkpoint, so none runs until these lines are acknowledged.
        if not (block := self._scheduler.read_block(size)):
            return False
        if lines := block.lines:
            key, sent_line_count = block.log.key, self._counts.line_counts.get(block.log.key, 0)
            age_s = max(int(time.time() - block.log.arrival_time), 0)
            modified_time = max(int(block.modified_time), 0)
            chunk = LineChunk(
                str(key), block.path, sent_line_count, lines, block.log.source, age_s, modified_time
            )
            values = list(self._encode_chunk(chunk, is_last=True))
            for value in values:
                await self._write_record(value)
            line_count = chunk.get_end_line_index() - sent_line_count
            self._counts.line_counts.increment(key, line_count)
            self.shipped_line_count += line_count
            growth_factor = RECORD_FILL_RATIO * MAX_RECORD_BYTES / sum(map(len, values))
            self._target_block_bytes = int(
                len(lines) * min(growth_factor, MAX_BLOCK_LINES / line_count)
            )
        if time.monotonic() >= self._next_checkpoint_time:
            self._save_checkpoint()
        return True

    def _get_log_statuses(self) -> list[LogStatus]:
        """Return the next log of each source that has a backlog, earliest first."""
        return [
            LogStatus(str(unread.key), True, unread.source, unread.start_time)
            for unread in sorted(self._scheduler.list_backlogs())[:MAX_LISTED_LOGS]
        ]

    def _encode_batch(self, **fields: object) -> bytes:
        """Return the record of a `LineBatch` from this shipper, with `fields`."""
        return encode_record(structs.replace(self._batch_template, **fields))

    def _encode_chunk(self, chunk: LineChunk, *, is_last: bool) -> Iterator[bytes]:
        """Yield `chunk` as one record or, if it does not fit, recursively in halves."""
        statuses = self._get_log_statuses()
        if not is_last:
            statuses.append(LogStatus(chunk.log_id, True, chunk.source))
        value = self._encode_batch(log_statuses=statuses, chunk=chunk)
        if len(value) <= MAX_RECORD_BYTES:
            yield value
            return
        lines = [line[: MAX_LINE_BYTES + 1] + b"\n" for line in chunk.lines.split(b"\n")[:-1]]
        half = len(lines) // 2
        for start, part in ((0, lines[:half]), (half, lines[half:])):
            if part:
                half_chunk = structs.replace(
                    chunk, first_line_index=chunk.first_line_index + start, lines=b"".join(part)
                )
                yield from self._encode_chunk(half_chunk, is_last=is_last and start == half)

    async def _write_record(self, value: bytes) -> None:
        """Write `value` and wait for its acknowledgement, warning after `SLOW_WRITE_WARNING_S`."""
        write_future = asyncio.ensure_future(
            self._client.write([OutputRecord(self._destination, value)])
        )
        try:
            if not (await asyncio.wait([write_future], timeout=SLOW_WRITE_WARNING_S))[0]:
                log.warning(
                    "No response from the broker at %s; waiting for it. No lines are lost.",
                    self._client.connection,
                )
                await write_future
                log.info("Reached the broker.")
            write_future.result()
        finally:
            write_future.cancel()
        self._next_heartbeat_time = time.monotonic() + TICK_INTERVAL_S
        if not self._has_logged_start:
            self._has_logged_start, connection = True, self._client.connection
            log.info(
                "Shipping to the topic %s at %s.", connection.add_prefix(Topic.LINES), connection
            )
