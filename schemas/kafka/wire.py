"""The topics and the record format: a magic number, a version byte, and zstd of msgpack.

Decoding executes no code and uses bounded memory for any input.
"""

from collections.abc import Callable
from compression import zstd
from enum import StrEnum
from typing import Any, NamedTuple

from msgspec import DecodeError, Struct, msgpack

from schemas.errors import UserError
from schemas.format_version import FORMAT_VERSION

MAGIC = b"\xc1Csft"
MAX_RECORD_BYTES = 960_000
"""Below the 1 MB that brokers and clients allow by default."""
PART_BYTES = 900_000
"""Longer messages and snapshots are split into parts that fit a record even if incompressible."""
MAX_DECOMPRESSED_BYTES = 32 << 20


class Topic(StrEnum):
    """A pipeline's topics, without the topic prefix."""

    LINES = "lines"
    HITS = "hits"
    CONTROL = "control"
    ACTIVITY = "activity"
    SESSIONS = "sessions"
    PATTERNS = "patterns"
    ALERTS = "alerts"
    STATE = "state"
    SETUP = "setup"


class PartitionId(NamedTuple):
    """One partition of one topic."""

    topic: Topic
    partition: int

    def __str__(self) -> str:
        return f"{self.topic}/{self.partition}"


class OutputRecord(NamedTuple):
    """A record to write to `destination`."""

    destination: PartitionId
    value: bytes
    key: bytes | None = None


class MessageFrame(Struct, array_like=True):
    """One part of a message. `sequence_number` counts `sender`'s messages to one partition."""

    sender: str
    sequence_number: int
    checksum: int
    """The message's CRC-32. A replay may encode it differently, and parts must not mix."""
    part_index: int
    part_count: int
    data: bytes


class SnapshotChunk(Struct, array_like=True):
    """One part of a snapshot: the full state if `is_full`, else the writer's latest changes."""

    writer_id: str
    sequence_number: int
    is_full: bool
    offset: int
    """The offset of the first input record that the snapshot does not include."""
    part_index: int
    part_count: int
    data: bytes


class UndecodableError(Exception):
    """The bytes are not a record of the expected type."""


def encode_record(value: Any) -> bytes:
    """Return `value` as the bytes of a record in the current wire format."""
    return MAGIC + bytes([FORMAT_VERSION]) + zstd.compress(msgpack.encode(value), 1)


def get_record_version(record: bytes | None) -> int:
    """Return the format version of `record`.

    Raise `UndecodableError` if it has no valid header, and `UserError` if the version is newer.
    """
    if not record or not record.startswith(MAGIC) or len(record) == len(MAGIC):
        raise UndecodableError
    if (version := record[len(MAGIC)]) > FORMAT_VERSION:
        raise UserError(f"a record has the newer format version {version}; upgrade Clicksift")
    if not version:
        raise UndecodableError
    return version


def decode_record[T](
    record: bytes | None,
    decoder: msgpack.Decoder[T],
    migrate: Callable[[int, bytes], bytes] | None = None,
) -> T:
    """Return the value in `record`, decoded by `decoder`.

    `migrate(version, payload)` first converts the payload to the current format. Frames and chunks
    need none: only the data that they carry differs between versions. Raise `UndecodableError` for
    malformed bytes, and `UserError` for a newer format version.
    """
    version = get_record_version(record)
    compressed = (record or b"")[len(MAGIC) + 1 :]
    try:
        payload = zstd.ZstdDecompressor().decompress(compressed, MAX_DECOMPRESSED_BYTES)
        return decoder.decode(migrate(version, payload) if migrate else payload)
    except (zstd.ZstdError, DecodeError, ValueError) as error:
        raise UndecodableError from error


def split_into_parts(data: bytes) -> list[bytes]:
    """Split `data` into parts of at most `PART_BYTES`."""
    return [data[start : start + PART_BYTES] for start in range(0, len(data), PART_BYTES)]
