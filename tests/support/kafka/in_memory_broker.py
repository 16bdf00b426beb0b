"""Runs the real tasks and wire formats on in-memory topics, in a random schedule."""

import random
from collections import defaultdict

from msgspec import msgpack

from agents.kafka.results import ClusterResults
from schemas.kafka.messages import (
    TICK_INTERVAL_S,
    ClockTick,
    ClosedSessions,
    LineBatch,
    LineChunk,
    LogStatus,
)
from schemas.kafka.wire import (
    PartitionId,
    Topic,
    decode_record,
    encode_record,
    get_record_version,
)
from schemas.settings.pipeline import Settings
from stream.distributed.channel import FRAME_DECODER, SequencedChannel
from stream.distributed.routing import CONTROL_PARTITION, list_task_partitions
from stream.distributed.snapshots import SnapshotAssembler, SnapshotEncoder
from stream.distributed.task import ClusterContext
from stream.distributed.topology import TASK_CLASSES
from stream.migrations import migrate_message

START_TIME = 1_900_000_000


class InMemoryBroker:
    """Topics as lists of (timestamp, value), with the tasks that read them."""

    def __init__(self, partition_count=3, seed=0, crash_probability=0.0, **settings):
        self.cluster = ClusterContext(Settings(**settings), partition_count, b"key")
        self.now = START_TIME
        self.topics = defaultdict(list)
        self.paused = set()
        self.crash_count = 0
        self._rng, self._crash_probability = random.Random(seed), crash_probability
        self.chunks, self._encoders, self.tasks = defaultdict(list), {}, {}
        for partition_id in list_task_partitions(partition_count):
            self.restart_task(partition_id)

    def write(self, partition, message):
        value = message if isinstance(message, bytes | None) else encode_record(message)
        self.topics[PartitionId(Topic.LINES, partition)].append((self.now, value))

    def ship_lines(self, partition, lines, *, start=0, stop=None, chunk_size=700, **options):
        """Send `lines[start:stop]` to `partition` as a shipper would, in chunks."""
        stop = len(lines) if stop is None else stop
        for first in range(start, stop, chunk_size):
            last = min(first + chunk_size, stop)
            chunk = LineChunk("1", "access.log", first, b"".join(lines[first:last]))
            self.send_batch(partition, has_backlog=last < len(lines), chunk=chunk, **options)

    def send_batch(self, partition, *, has_backlog=False, is_backfill=True, sites=(), **fields):
        """Send a `LineBatch` with `fields` to `partition`. Without a chunk it is a heartbeat."""
        logs = [LogStatus("1", has_backlog)]
        shipper_id = fields.pop("shipper_id", f"shipper {partition}")
        self.write(partition, LineBatch(shipper_id, sites, is_backfill, logs, **fields))

    def advance_time(self, seconds, on_tick=lambda: None):
        """Write the ticks of `seconds` of broker time, running the tasks after each."""
        for _ in range(0, seconds, TICK_INTERVAL_S):
            self.now += TICK_INTERVAL_S
            on_tick()
            for partition in range(self.cluster.partition_count):
                self.write(partition, ClockTick())
            self.run_tasks()

    def run_tasks(self):
        """Process all unread records in a random task order, with random crashes and snapshots."""
        while ready := [
            partition_id
            for partition_id, task in self.tasks.items()
            if task.offset < len(self.topics[partition_id]) and partition_id not in self.paused
        ]:
            partition_id = self._rng.choice(ready)
            task = self.tasks[partition_id]
            output = task.process_record(task.offset, *self.topics[partition_id][task.offset])
            should_crash = self._rng.random() < self._crash_probability
            output.sort(key=lambda record: record.destination == CONTROL_PARTITION)
            for record in output[: self._rng.randint(0, len(output)) if should_crash else None]:
                self.topics[record.destination].append((self.now, record.value))
            if should_crash:
                self.crash_count += 1
                self.restart_task(partition_id)
            elif self._rng.random() < 3 * self._crash_probability:
                self.save_snapshot(partition_id)

    def save_snapshot(self, partition_id):
        task, is_full = self.tasks[partition_id], self._encoders[partition_id].needs_full_snapshot
        chunks = self._encoders[partition_id].encode_chunks(
            task.offset, task.take_changes(full=is_full), is_full=is_full
        )
        self.chunks[partition_id] += map(encode_record, chunks)

    def restart_task(self, partition_id):
        assembler = SnapshotAssembler()
        for chunk in self.chunks[partition_id]:
            assembler.add_record(chunk)
        self.tasks[partition_id] = TASK_CLASSES[partition_id.topic](self.cluster, partition_id)
        self.tasks[partition_id].restore(assembler.offset, assembler.iter_entries())
        self._encoders[partition_id] = SnapshotEncoder(str(self._rng.random()))

    @property
    def results(self):
        partitions = range(self.cluster.partition_count)
        return ClusterResults(
            self.cluster, [self.tasks[PartitionId(Topic.ACTIVITY, n)] for n in partitions]
        )

    @property
    def status(self):
        return self.results.tasks[0].status

    def read_messages(self, topic, message_type):
        for partition_id, records in list(self.topics.items()):
            channel = SequencedChannel(partition_id)
            for _, value in records if partition_id.topic is topic else ():
                if payload := channel.accept_frame(decode_record(value, FRAME_DECODER)):
                    yield msgpack.decode(
                        migrate_message(get_record_version(value), payload), type=message_type
                    )

    def read_sessions(self, site=""):
        closed = self.read_messages(Topic.SESSIONS, ClosedSessions)
        return [
            session for message in closed if message.site == site for session in message.sessions
        ]
