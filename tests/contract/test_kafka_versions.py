"""The Kafka data of every format version is still readable. See kafka_golden.py to add one."""

import pytest

from agents.kafka.cluster_config import SETUP_PARTITION, decode_cluster_config
from schemas.kafka.wire import PartitionId, Topic
from schemas.times import HOUR
from stream.distributed.routing import list_task_partitions
from tests.contract import kafka_golden
from tests.contract.table_checks import GOLDEN_VERSIONS
from tests.support.traffic import make_visit

for_each_version = pytest.mark.parametrize("version", GOLDEN_VERSIONS)


@for_each_version
def test_cluster_config_is_readable(version):
    broker = kafka_golden.load_topics(kafka_golden.GOLDEN_DIRECTORY / f"{version}.txt")
    ((_, value),) = broker.topics[SETUP_PARTITION]
    assert decode_cluster_config(value).partition_count == kafka_golden.PARTITION_COUNT


@for_each_version
@pytest.mark.parametrize("start", ["snapshots", "records"])
def test_stopped_pipeline_resumes(version, start):
    broker = kafka_golden.load_topics(kafka_golden.GOLDEN_DIRECTORY / f"{version}.txt")
    if start == "snapshots":
        for index, partition_id in enumerate(list_task_partitions(kafka_golden.PARTITION_COUNT)):
            broker.chunks[partition_id] = [
                value for _, value in broker.topics[PartitionId(Topic.STATE, index)]
            ]
            broker.restart_task(partition_id)
            assert broker.tasks[partition_id].offset == len(broker.topics[partition_id]) > 0
    assert broker.read_sessions()
    later = [log_line.encode() for log_line in make_visit(9 * HOUR, ["/"] * 60, client=99)]
    broker.ship_lines(
        0, kafka_golden.LINES + later, start=kafka_golden.SHIPPED_LINE_COUNT, is_backfill=False
    )
    broker.advance_time(4)
    assert not broker.status.error_counts
    assert sum(broker.status.line_stats.outcomes.values()) == len(kafka_golden.LINES + later) + 1
    paths = [[view.page for view in session.views] for session in broker.read_sessions()]
    assert paths == [["/", "/a", "/b"]] * len(kafka_golden.VISITS)
