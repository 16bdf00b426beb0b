"""Unit tests of sequenced messages, snapshots and envelopes."""

import json
import os

import pytest
from msgspec import msgpack

from schemas.errors import UserError
from schemas.hits import EMPTY_HITS
from schemas.kafka.messages import ClockTick, VisitTransfer
from schemas.kafka.wire import MAGIC, MAX_RECORD_BYTES, PartitionId, Topic, decode_record
from stream.distributed import line_deduplicator
from stream.distributed.channel import FRAME_DECODER, SequencedChannel
from stream.distributed.envelopes import extract_line
from stream.distributed.snapshots import SnapshotAssembler, SnapshotEncoder
from stream.parsing.enrichment.hasher import KeyedHasher
from stream.parsing.tokenizer.lines import MAX_LINE_BYTES
from tests.support.state_store import InMemoryStateStore

SENDER, RECEIVER = PartitionId(Topic.LINES, 0), PartitionId(Topic.HITS, 0)
LOG_LINE = '192.0.2.1 - - [03/Mar/2025:00:00:00 +0000] "GET / HTTP/1.1" 200 5'


def encode_frames(channel, message):
    records = channel.encode_message(RECEIVER, message)
    assert all(len(record.value) <= MAX_RECORD_BYTES for record in records)
    return [decode_record(record.value, FRAME_DECODER) for record in records]


def test_only_the_next_sequence_number_is_accepted():
    sender, receiver = SequencedChannel(SENDER), SequencedChannel(RECEIVER)
    (first,), (second,) = encode_frames(sender, ClockTick()), encode_frames(sender, ClockTick())
    assert not receiver.accept_frame(second)
    assert list(receiver.gaps) == ["lines/0"]
    accepted = [
        bool(receiver.accept_frame(frame)) for frame in (first, first, second, first, second)
    ]
    assert accepted == [True, False, True, False, False]
    assert not receiver.gaps


def test_parts_of_two_encodings_of_a_message_never_mix():
    variants = [VisitTransfer("", EMPTY_HITS.pack(), os.urandom(2_000_000)) for _ in range(2)]
    zombie, successor = (encode_frames(SequencedChannel(SENDER), message) for message in variants)
    receiver = SequencedChannel(RECEIVER)
    assert not any(map(receiver.accept_frame, [zombie[0], successor[0], zombie[1], successor[1]]))
    receiver = InMemoryStateStore().restart_stage(receiver, SequencedChannel(RECEIVER))
    assert receiver.accept_frame(successor[2]) == msgpack.encode(variants[1])
    assert not receiver.accept_frame(zombie[2])


def test_newer_wire_version_raises_user_error():
    with pytest.raises(UserError, match="upgrade"):
        decode_record(MAGIC + b"\x63anything", FRAME_DECODER)


def make_entry(key, value):
    return None, "stage", "table", key, value


def assemble_snapshots(*snapshots):
    assembler = SnapshotAssembler()
    for chunk in (chunk for chunks in snapshots for chunk in chunks):
        assembler.add_chunk(chunk)
    return assembler.offset, {key: value[:1] for *_, key, value in assembler.iter_entries()}


def test_complete_snapshot_with_highest_offset_is_restored():
    owner, zombie = SnapshotEncoder("owner"), SnapshotEncoder("zombie")
    full = owner.encode_chunks(10, [make_entry(b"a", b"1"), make_entry(b"b", b"1")], is_full=True)
    large = owner.encode_chunks(
        20, [make_entry(b"a", None), make_entry(b"c", b"2" * 2_000_000)], is_full=False
    )
    last = owner.encode_chunks(30, [make_entry(b"b", b"3")], is_full=False)
    stale = zombie.encode_chunks(15, [make_entry(b"z", b"9")], is_full=True)
    assert assemble_snapshots(full, large, last, stale) == (30, {b"b": b"3", b"c": b"2"})
    assert assemble_snapshots(full, large[:-1]) == (10, {b"a": b"1", b"b": b"1"})
    assert assemble_snapshots(full, large[1:], stale, last) == (15, {b"z": b"9"})
    assert assemble_snapshots(large, last) == (0, {})
    assert owner.needs_full_snapshot
    assert not zombie.needs_full_snapshot


def extract_test_line(value):
    value = value if isinstance(value, bytes | None) else json.dumps(value).encode()
    return extract_line(0, value, KeyedHasher(b"key"))


@pytest.mark.parametrize(
    "envelope",
    [
        {
            "message": LOG_LINE,
            "log": {"offset": 7, "file": {"path": "/a"}},
            "host": {"name": "web"},
        },
        {"message": LOG_LINE, "file": "/a", "offset": 7, "host": "web", "source_type": "file"},
        {"@timestamp": 1.5, "log": f"{LOG_LINE}\n", "path": "/a", "offset": 7, "hostname": "web"},
    ],
    ids=["Filebeat", "Vector", "Fluent Bit"],
)
def test_line_is_extracted_from_envelope(envelope):
    line = extract_test_line(envelope)
    assert (line.text, line.file, line.host) == (LOG_LINE.encode(), "/a", "web")
    assert (
        line.dedup_hash
        == extract_test_line({"log": LOG_LINE, "file": "/a", "offset": 7, "host": "web"}).dedup_hash
        != 0
    )


def test_duplicate_requires_same_host_file_offset_and_text():
    sent = {"message": LOG_LINE, "file": "/a", "offset": 0, "host": "web"}
    others = [{"message": "rotated"}, {"file": "/b"}, {"offset": 70}, {"host": "www"}]
    lines = [extract_test_line(sent | other) for other in [{}, *others, {}]]
    lines += [extract_test_line({"message": LOG_LINE}), extract_test_line({"message": LOG_LINE})]
    assert line_deduplicator.LineDeduplicator().deduplicate_by_hash(lines) == lines[:5] + lines[6:]


def test_dedup_hashes_are_bounded_and_restored(monkeypatch):
    monkeypatch.setattr(line_deduplicator, "MAX_HASHES", 10)
    lines = [extract_test_line({"message": LOG_LINE, "file": "/a", "offset": n}) for n in range(30)]
    stage = line_deduplicator.LineDeduplicator()
    for line in lines:
        stage.deduplicate_by_hash([line])
    assert (
        InMemoryStateStore()
        .restart_stage(stage, line_deduplicator.LineDeduplicator())
        .deduplicate_by_hash(lines)
        == lines[:20]
    )


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (LOG_LINE.encode() + b"\r\n", LOG_LINE.encode()),
        (b'{"status": 200}', b'{"status": 200}'),
        (b'{"message": ', b'{"message": '),
        (b'{"message": "\xff"}', b'{"message": "\xff"}'),
        (b'{"message": "one\\ntwo", "log": 5, "host": [], "offset": "x"}', b"one two"),
        (b'{"log":' + b"[" * 5000, b'{"log":' + b"[" * 5000),
        (b"x" * 900_000, b"x" * (MAX_LINE_BYTES + 1)),
        (msgpack.encode({"log": LOG_LINE}), None),
        (None, None),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_any_record_gives_at_most_one_line(value, text):
    assert extract_test_line(value).text == text
