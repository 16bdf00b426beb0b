"""The topics and snapshots of a small pipeline, stopped midway, for later releases to open.

``python -m tests.contract.kafka_golden`` writes the file of the current format version. The file of
a released version must never change.
"""

from base64 import b64decode, b64encode
from pathlib import Path

from agents.kafka.cluster_config import SETUP_PARTITION, ClusterConfig
from schemas.format_version import FORMAT_VERSION
from schemas.kafka.messages import RelayedBatch, RelayedLine
from schemas.kafka.wire import PartitionId, Topic, encode_record
from schemas.times import HOUR
from stream.distributed.routing import list_task_partitions
from tests.support.kafka.in_memory_broker import InMemoryBroker
from tests.support.traffic import make_visit, sort_by_time

GOLDEN_DIRECTORY = Path(__file__).parent / "versions"
PARTITION_COUNT = 2
VISITS = [make_visit(n * HOUR // 6, ["/", "/a", "/b"], client=n, interval_s=100) for n in range(18)]
LINES = [
    log_line.encode()
    for log_line in sort_by_time(log_line for visit in VISITS for log_line in visit)
]
SHIPPED_LINE_COUNT = 44
"""The file ends in the middle of a visit."""


def record_topics():
    broker = InMemoryBroker(PARTITION_COUNT)
    broker.ship_lines(0, LINES, stop=SHIPPED_LINE_COUNT, chunk_size=15, is_backfill=False)
    broker.advance_time(12)
    for partition_id in broker.tasks:
        broker.save_snapshot(partition_id)
    broker.write(1, RelayedBatch("logs/0", False, [RelayedLine(0, "/log", "web", 2**63 - 1, b"")]))
    broker.advance_time(2)
    for index, partition_id in enumerate(list_task_partitions(PARTITION_COUNT)):
        broker.save_snapshot(partition_id)
        broker.topics[PartitionId(Topic.STATE, index)] = [
            (0, chunk) for chunk in broker.chunks[partition_id]
        ]
    config = ClusterConfig(broker.cluster.settings, PARTITION_COUNT, b"key", 1)
    broker.topics[SETUP_PARTITION] = [(0, encode_record(config))]
    return "".join(
        f"{partition_id.topic} {partition_id.partition} {timestamp} {b64encode(value).decode()}\n"
        for partition_id, records in sorted(broker.topics.items())
        for timestamp, value in records
    )


def load_topics(path):
    """Return a broker with the topics in the file `path`, whose tasks have read nothing yet."""
    broker = InMemoryBroker(PARTITION_COUNT)
    for row in path.read_text().splitlines():
        topic, partition, timestamp, value = row.split()
        broker.topics[PartitionId(Topic(topic), int(partition))].append(
            (int(timestamp), b64decode(value))
        )
        broker.now = max(broker.now, int(timestamp))
    return broker


if __name__ == "__main__":
    GOLDEN_DIRECTORY.mkdir(exist_ok=True)
    (GOLDEN_DIRECTORY / f"{FORMAT_VERSION}.txt").write_text(record_topics())
