"""Records a sample of every table and message that the Kafka tasks write, for later releases.

``python -m tests.contract.kafka_samples`` writes the file of the current format version. The file
of a released version must never change.
"""

import json
import lzma
import sys
from base64 import b64encode
from collections import Counter
from contextlib import ExitStack, chdir
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from msgspec import msgpack, structs

from agents.kafka.cluster_config import ClusterConfig
from schemas.format_version import FORMAT_VERSION
from schemas.kafka.messages import Message, RelayedBatch, RelayedLine, VisitTransfer
from schemas.kafka.wire import MessageFrame, PartitionId, Topic, encode_record
from schemas.settings.kafka import KafkaSettings
from stream.distributed.channel import SequencedChannel
from stream.distributed.snapshots import SnapshotEncoder
from stream.distributed.task import Task
from stream.distributed.tasks.analyze import AnalysisTask
from stream.distributed.topology import TASK_CLASSES
from tests.contract import golden_state
from tests.contract.kafka_golden import GOLDEN_DIRECTORY
from tests.support.kafka.in_memory_broker import InMemoryBroker
from tests.support.traffic import make_line, make_visit, sort_by_time

MAX_MESSAGE_BYTES = 30_000
LINES_PER_TICK = 6000


class SampleCollector:
    """Collects candidate snapshots and messages while it patches `Task`."""

    def __init__(self):
        self.snapshots = {}
        """Maps a set of non-empty tables to the first snapshot that had those."""
        self.messages = {}
        """Maps a tag to the rank, the destination and the best message so far."""
        self.declared_tables = set()

    def add_snapshot(self, task):
        entries = task.take_changes(full=True)
        tables = frozenset((stage_id, table) for _, stage_id, table, _, _ in entries)
        self.snapshots.setdefault(tables, (task.partition_id, task.offset, entries))
        self.declared_tables |= {
            (stage_id, table)
            for _, stage_id, stage in task._iter_stages()
            for table in stage._tables
        }

    def add_message(self, destination, message):
        """Prefer a transfer that has visits, and then the largest message within the limit."""
        size, tag = len(msgpack.encode(message)), message.__struct_config__.tag
        has_visits = isinstance(message, VisitTransfer) and bool(msgpack.decode(message.visits))
        rank = has_visits, size if size <= MAX_MESSAGE_BYTES else -size
        if tag not in self.messages or rank > self.messages[tag][0]:
            self.messages[tag] = rank, destination, message

    def install_patches(self, stack):
        process_record, send_message, write = (
            Task.process_record,
            Task.send_message,
            InMemoryBroker.write,
        )

        def process_and_collect(task, *record):
            output = process_record(task, *record)
            self.add_snapshot(task)
            return output

        def send_and_collect(task, destination, message):
            self.add_message(destination, message)
            send_message(task, destination, message)

        def write_and_collect(broker, partition, message):
            if isinstance(message, Message):
                self.add_message(PartitionId(Topic.LINES, partition), message)
            write(broker, partition, message)

        stack.enter_context(patch.object(Task, "process_record", process_and_collect))
        stack.enter_context(patch.object(Task, "send_message", send_and_collect))
        stack.enter_context(patch.object(InMemoryBroker, "write", write_and_collect))

    def select_snapshots(self):
        """Yield few snapshots that together have rows in every table (a greedy set cover)."""
        missing_tables = set(self.declared_tables)
        while missing_tables:
            tables = max(self.snapshots, key=lambda tables: len(tables & missing_tables))
            if not tables & missing_tables:
                sys.exit(f"change the traffic so that it fills {sorted(missing_tables)}")
            missing_tables -= tables
            yield self.snapshots[tables]


def run_shop():
    """Run the traffic of the golden state file, with invalid, incomplete and relayed records."""
    golden_state.write_logs()
    broker = InMemoryBroker(2, **structs.asdict(golden_state.SETTINGS))
    broker.now = golden_state.STOP_TIME
    broker.write(1, b"junk")
    early_frame, first_part = (
        MessageFrame("a", 2, 0, 0, 1, b""),
        MessageFrame("b", 1, 0, 0, 2, b"x"),
    )
    broker.topics[PartitionId(Topic.HITS, 0)] += [
        (broker.now, encode_record(frame)) for frame in (early_frame, first_part)
    ]
    lines = Path("shop.log").read_bytes().splitlines(keepends=True)
    for start in range(0, len(lines), LINES_PER_TICK):
        stop = min(start + LINES_PER_TICK, len(lines))
        broker.ship_lines(0, lines, start=start, stop=stop, chunk_size=2000, is_backfill=False)
        broker.advance_time(2)
    relayed_lines = [
        RelayedLine(offset, "/log", "web", offset + 1, line)
        for offset, line in enumerate([*Path("young.log").read_bytes().splitlines(), b"junk"])
    ]
    broker.write(1, RelayedBatch("logs/0", False, relayed_lines))
    broker.advance_time(80, lambda: broker.send_batch(0, is_backfill=False))
    return broker.cluster


def run_visit_transfer():
    """Run a site whose first visitor id appears while visits are open."""
    lines = [line for n in range(60) for line in make_visit(n * 90, ["/", "/a", "/b"], client=n)]
    last_line = make_line(5900, "/", client=99, cookie="uid=visitor")
    lines = [line.encode() for line in sort_by_time([*lines, last_line])]
    broker = InMemoryBroker(4, kafka=KafkaSettings(grace_s=1))
    broker.ship_lines(0, lines, stop=len(lines) - 1, is_backfill=False)
    broker.advance_time(6)
    broker.ship_lines(0, lines, start=len(lines) - 1)
    broker.send_batch(0, is_final=True)
    broker.advance_time(6)


def describe_snapshot(partition_id, offset, entries):
    chunks = SnapshotEncoder("writer").encode_chunks(offset, entries, is_full=True)
    return {
        **partition_id._asdict(),
        "offset": offset,
        "entries": Counter(f"{stage_id}.{table}" for _, stage_id, table, _, _ in entries),
        "records": [b64encode(encode_record(chunk)).decode() for chunk in chunks],
    }


def describe_message(tag, destination, message):
    (frame,) = SequencedChannel(destination).encode_message(destination, message)
    record = encode_record(message) if destination.topic is Topic.LINES else frame.value
    return {"tag": tag, "topic": destination.topic, "record": b64encode(record).decode()}


def record_samples():
    collector, transfer_collector = SampleCollector(), SampleCollector()
    with ExitStack() as stack:
        stack.enter_context(chdir(stack.enter_context(TemporaryDirectory())))
        for name, value in golden_state.REDUCED_LIMITS.items():
            stack.enter_context(patch(name, value))
        with_receiver = {Topic.ACTIVITY: lambda *arguments: AnalysisTask(*arguments, ["webhook"])}
        stack.enter_context(patch.dict(TASK_CLASSES, with_receiver))
        collector.install_patches(stack)
        cluster = run_shop()
    with ExitStack() as stack:
        transfer_collector.messages = collector.messages
        transfer_collector.install_patches(stack)
        run_visit_transfer()
    config = ClusterConfig(cluster.settings, cluster.partition_count, cluster.secret, 1)
    return {
        "setup": b64encode(encode_record(config)).decode(),
        "snapshots": [describe_snapshot(*snapshot) for snapshot in collector.select_snapshots()],
        "messages": [
            describe_message(tag, destination, message)
            for tag, (_, destination, message) in sorted(collector.messages.items())
        ],
    }


if __name__ == "__main__":
    data = lzma.compress(json.dumps(record_samples(), indent=1).encode())
    (GOLDEN_DIRECTORY / f"{FORMAT_VERSION}-samples.json.xz").write_bytes(data)
