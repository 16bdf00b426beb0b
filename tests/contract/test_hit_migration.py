"""Hits of format version 1 had one column, `platform`, for the device and the browser."""

from zlib import crc32

import numpy as np
from msgspec import msgpack

from schemas.hits import ROBOT_NAME_COLUMN, Hits, LineOutcome, PackedHits
from stream.distributed.routing import partition_by_platform
from stream.migrations import migrate_message

V1_HIT_DTYPE = np.dtype("<i8,<i8,<i8,<i8,<u4,<u4,<i4,<i4,<i4,<i4,<u2,u1,<u2")
DICTIONARY = ["/a", "", "Mac Safari", "iPhone other", "no user agent"]


def migrate_hits(platform_codes, kind):
    rows = [(1, 2, 3, 4, 5, 6, 0, 1, 1, code, 200, kind, 32) for code in platform_codes]
    packed = [np.array(rows, V1_HIT_DTYPE).tobytes(), DICTIONARY]
    message = msgpack.decode(migrate_message(1, msgpack.encode(["Parsed", {"site": packed}])))
    return Hits.unpack(PackedHits(*message[1]["site"]))


def test_platform_is_split_and_other_columns_are_unchanged():
    hits = migrate_hits([2, 3, 2], LineOutcome.PAGE)
    assert hits.decode_column("device") == ["Mac", "iPhone", "Mac"]
    assert hits.decode_column("browser") == ["Safari", "other", "Safari"]
    assert hits.decode_column("target") == ["/a"] * 3
    columns = ["event_time", "user_agent_hash", "status", "flags"]
    assert hits.rows[columns].tolist() == [(1, 6, 200, 32)] * 3


def test_robot_name_with_spaces_is_not_split():
    hits = migrate_hits([4], LineOutcome.ROBOT)
    assert hits.decode_column(ROBOT_NAME_COLUMN) == ["no user agent"]


def test_hits_are_routed_to_the_same_partitions_as_in_version_1():
    hits = migrate_hits([2, 3, 2], LineOutcome.PAGE)
    expected = [crc32(DICTIONARY[code].encode()) % 1000 for code in (2, 3, 2)]
    assert partition_by_platform(hits, 1000).tolist() == expected
