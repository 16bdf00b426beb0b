"""Every table and message that an earlier format wrote to Kafka is still readable.

``N-samples.json.xz`` holds records that version N wrote: a setup record, one message of each tag,
and task snapshots from several moments of one run, chosen so that each table has rows in one.
"""

import json
import lzma
from base64 import b64decode

import pytest
from msgspec import msgpack

from agents.kafka.cluster_config import decode_cluster_config
from schemas.format_version import FORMAT_VERSION
from schemas.kafka.messages import ClosedSessions, Message
from schemas.kafka.wire import MAGIC, PartitionId, Topic, decode_record, encode_record
from stream.distributed.channel import FRAME_DECODER
from stream.distributed.snapshots import SnapshotAssembler, SnapshotEncoder
from stream.distributed.task import ClusterContext
from stream.distributed.topology import TASK_CLASSES
from stream.migrations import load_migration, migrate_message
from tests.contract.kafka_golden import GOLDEN_DIRECTORY
from tests.contract.table_checks import GOLDEN_VERSIONS, check_restored, check_row_counts

NON_KAFKA_STAGE_IDS = {"tailer", "counts"}


def load_samples(version):
    return json.loads(
        lzma.decompress((GOLDEN_DIRECTORY / f"{version}-samples.json.xz").read_bytes())
    )


def create_task(samples, topic, partition=0):
    config = decode_cluster_config(b64decode(samples["setup"]))
    cluster = ClusterContext(config.settings, config.partition_count, config.secret)
    return TASK_CLASSES[Topic(topic)](cluster, PartitionId(Topic(topic), partition))


def assemble_snapshot(records):
    assembler = SnapshotAssembler()
    for record in records:
        assembler.add_record(record)
    return assembler


def test_the_samples_of_version_1_cover_its_schema():
    samples, schema = load_samples(1), load_migration(2).schema
    assert {name for snapshot in samples["snapshots"] for name in snapshot["entries"]} >= {
        f"{stage_id}.{table}"
        for stage_id, tables in schema.tables.items()
        if stage_id not in NON_KAFKA_STAGE_IDS
        for table in tables
    }
    assert {message["tag"] for message in samples["messages"]} == set(schema.messages)


@pytest.mark.parametrize("version", GOLDEN_VERSIONS)
def test_every_table_of_every_task_is_restored(version):
    samples = load_samples(version)
    for snapshot in samples["snapshots"]:
        assembler = assemble_snapshot(map(b64decode, snapshot["records"]))
        assert assembler.offset == snapshot["offset"]
        migrated_entries = list(assembler.iter_entries())
        check_row_counts(version, snapshot["entries"], migrated_entries)
        task = create_task(samples, snapshot["topic"], snapshot["partition"])
        task.restore(assembler.offset, migrated_entries)
        check_restored(migrated_entries, task.take_changes(full=True))


@pytest.mark.parametrize("version", GOLDEN_VERSIONS)
def test_every_message_is_decoded(version):
    samples = load_samples(version)
    for sample in samples["messages"]:
        record = b64decode(sample["record"])
        if sample["topic"] == Topic.SESSIONS:
            payload = migrate_message(version, decode_record(record, FRAME_DECODER).data)
            assert all(
                session.views for session in msgpack.decode(payload, type=ClosedSessions).sessions
            )
        else:
            assert isinstance(create_task(samples, sample["topic"]).decode_message(record), Message)


@pytest.mark.parametrize("version", GOLDEN_VERSIONS)
def test_visits_in_transfer_are_opened(version):
    samples = load_samples(version)
    (sample,) = (item for item in samples["messages"] if item["tag"] in ("Moved", "visit_transfer"))
    task = create_task(samples, Topic.HITS)
    task.process_record(0, 0, b64decode(sample["record"]))
    assert any(
        stage_id == "sessionizer" and table == "visits"
        for _, stage_id, table, _, _ in task.take_changes(full=True)
    )


def test_an_old_snapshot_is_used_until_its_successor_is_complete(monkeypatch):
    monkeypatch.setattr("schemas.kafka.wire.PART_BYTES", 50_000)
    snapshot = load_samples(1)["snapshots"][0]
    old_records, offset = list(map(b64decode, snapshot["records"])), snapshot["offset"]
    entries = list(assemble_snapshot(old_records).iter_entries())
    chunks = SnapshotEncoder("upgraded").encode_chunks(offset + 1, entries, is_full=True)
    new_records = list(map(encode_record, chunks))
    assert new_records[0][len(MAGIC)] == FORMAT_VERSION
    for written_count, expected_offset in [
        (1, offset),
        (len(chunks) - 1, offset),
        (len(chunks), offset + 1),
    ]:
        assembler = assemble_snapshot(old_records + new_records[:written_count])
        assert (assembler.offset, list(assembler.iter_entries())) == (expected_offset, entries)


@pytest.mark.parametrize(
    "message", [7, [], ["Unknown"], {"0": 1}, ["Shipment", 1], ["Relayed", "", False, 7]]
)
def test_a_malformed_old_record_of_the_lines_topic_is_only_counted(message):
    task = create_task(load_samples(1), Topic.LINES)
    record = MAGIC + b"\x01" + encode_record(message)[len(MAGIC) + 1 :]
    task.process_record(0, 0, record)
    assert sum(task.registry.error_counts.values()) == 1
