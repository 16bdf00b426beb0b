"""Splits a task's snapshots into chunks, and reassembles the latest state from any chunks.

A chain is one writer's full snapshot and the consecutive incremental snapshots after it. Every
chain is a valid state of the task, whichever worker wrote it, so the one with the highest offset is
restored. A snapshot with a missing chunk is ignored, with all later ones in its chain.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from msgspec import msgpack

from schemas.errors import UserError
from schemas.format_version import FORMAT_VERSION
from schemas.kafka.wire import SnapshotChunk, decode_record, get_record_version, split_into_parts
from stream.distributed.task import SnapshotEntry
from stream.migrations import MigrationError, migrate_entries
from stream.migrations.migration import StateEntry

MAX_INCREMENTAL_SNAPSHOTS = 100
MIN_REWRITE_BYTES = 1 << 20
_ENTRIES_DECODER = msgpack.Decoder(list[SnapshotEntry])
_CHUNK_DECODER = msgpack.Decoder(SnapshotChunk)


class SnapshotEncoder:
    """Encodes one writer's snapshots. A full one is due when the increments outgrow the last."""

    def __init__(self, writer_id: str) -> None:
        self._writer_id = writer_id
        self._sequence_number = self._remaining_increments = self._remaining_bytes = 0

    @property
    def needs_full_snapshot(self) -> bool:
        return self._remaining_increments <= 0 or self._remaining_bytes <= 0

    def require_full_snapshot(self) -> None:
        self._remaining_increments = 0

    def encode_chunks(
        self, offset: int, entries: list[SnapshotEntry], *, is_full: bool
    ) -> list[SnapshotChunk]:
        """Return the chunks of the next snapshot: `entries`, as of the input `offset`."""
        data = msgpack.encode(entries)
        self._sequence_number += 1
        self._remaining_increments = (
            MAX_INCREMENTAL_SNAPSHOTS if is_full else self._remaining_increments - 1
        )
        self._remaining_bytes = (
            max(len(data), MIN_REWRITE_BYTES) if is_full else self._remaining_bytes - len(data)
        )
        parts = split_into_parts(data)
        return [
            SnapshotChunk(
                self._writer_id,
                self._sequence_number,
                is_full,
                offset,
                part_index,
                len(parts),
                part,
            )
            for part_index, part in enumerate(parts)
        ]


@dataclass
class _SnapshotChain:
    offset: int = 0
    sequence_number: int = 0
    format_version: int = FORMAT_VERSION
    snapshots: list[bytes] = field(default_factory=list)


class SnapshotAssembler:
    """Finds the chain with the highest offset, given one task's chunks in the order written."""

    def __init__(self) -> None:
        self._best = _SnapshotChain()
        self._chains: dict[str, _SnapshotChain] = {}
        self._parts: dict[tuple[str, int], list[bytes]] = {}

    def add_record(self, record: bytes | None) -> None:
        """Add the chunk in a `record` of the `state` topic, or raise `UndecodableError`."""
        self.add_chunk(decode_record(record, _CHUNK_DECODER), get_record_version(record))

    def add_chunk(self, chunk: SnapshotChunk, format_version: int = FORMAT_VERSION) -> None:
        parts = self._parts.setdefault((chunk.writer_id, chunk.sequence_number), [])
        if chunk.part_index == len(parts):
            parts.append(chunk.data)
        if len(parts) < chunk.part_count:
            return
        del self._parts[chunk.writer_id, chunk.sequence_number]
        if chunk.is_full:
            self._chains[chunk.writer_id] = _SnapshotChain(
                sequence_number=chunk.sequence_number - 1, format_version=format_version
            )
        chain = self._chains.get(chunk.writer_id)
        if chain and chunk.sequence_number == chain.sequence_number + 1:
            chain.offset, chain.sequence_number = chunk.offset, chunk.sequence_number
            chain.snapshots.append(b"".join(parts))
            if chain.offset >= self._best.offset:
                self._best = chain

    @property
    def offset(self) -> int:
        """The input offset at which the best chain resumes, or 0 if there is none."""
        return self._best.offset

    def iter_entries(self) -> Iterator[SnapshotEntry]:
        """Return the latest value of each live key in the best chain, in the current format."""
        latest = {
            entry[:-1]: entry
            for snapshot in self._best.snapshots
            for entry in _ENTRIES_DECODER.decode(snapshot)
        }
        entries = (entry for entry in latest.values() if entry[-1] is not None)
        if self._best.format_version == FORMAT_VERSION:
            return entries
        return _migrate_snapshot(self._best.format_version, entries)


def _migrate_snapshot(version: int, entries: Iterable[SnapshotEntry]) -> Iterator[SnapshotEntry]:
    """Yield the current form of `entries`.

    The topic is not rewritten. A new writer begins with a full snapshot, and the old chain stays
    the best one until that is complete.
    """
    entries_by_site: dict[str | None, list[StateEntry]] = defaultdict(list)
    for site, stage_id, table, key, value in entries:
        assert value is not None
        entries_by_site[site].append((stage_id, table, key, value))
    try:
        for site, site_entries in entries_by_site.items():
            yield from ((site, *entry) for entry in migrate_entries(version, site_entries))
    except MigrationError as error:
        raise UserError(f"a snapshot is damaged ({error}); use a new --topic-prefix") from error
