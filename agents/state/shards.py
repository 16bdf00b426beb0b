"""Stores a stage's keyed changes in the state file, at a cost proportional to the changes.

Keys are hashed to shards. A checkpoint appends one row to each shard that has changes, and later
rows override earlier ones. Once a shard's garbage may exceed its live bytes, its rows are compacted
into one. So the file stays within about twice the size of the state, and is never rewritten at
once. A large value gets a row of its own instead, which is replaced on change and overrides the
shards.
"""

import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from zlib import crc32

from msgspec import msgpack

from agents.state.database import add_checksum, verify_checksum
from stream.core.stage import StateChange

SHARD_COUNT = 32
LARGE_VALUE_BYTES = 2048
LARGE_VALUE_SHARD = -1
"""The pseudo shard number of a row that holds one large value."""
MIN_GARBAGE_BYTES = 4096
COMPACTION_RATIO = 3
"""The number of bytes that a checkpoint may compact for each byte of garbage that it adds."""

type _Entries = dict[bytes, bytes | None]
"""Maps ``table name + b" " + key`` to the value, or to `None` for a deleted key."""
_ENTRIES_DECODER = msgpack.Decoder(_Entries)
_WHERE = "WHERE site = ? AND stage = ? AND shard = ?"


@dataclass
class _ShardStats:
    live_bytes: int = 0
    """The size of the shard's entries at its last compaction."""
    entry_count: int = 0
    garbage_bytes: int = 0
    """The bytes appended since then, plus an estimate of the bytes deleted."""


class StageShards:
    """The stored state of one stage of one site."""

    def __init__(self, database: sqlite3.Connection, site: str, stage_id: str) -> None:
        self._database, self._stage_key = database, (site, stage_id)
        self._shard_stats: dict[int, _ShardStats] = defaultdict(_ShardStats)
        self._large_value_serials: dict[bytes, int] = {}
        """The serial number of each large value's row."""

    def load_entries(self) -> Iterator[tuple[str, bytes, bytes]]:
        """Yield the table name, key and value of every stored entry."""
        for entry_key, value in self._load_raw_entries():
            table_name, _, key = entry_key.partition(b" ")
            if value is not None:
                yield table_name.decode(), key, value

    def _load_raw_entries(self) -> Iterator[tuple[bytes, bytes | None]]:
        for serial, entries in self._read_rows(LARGE_VALUE_SHARD):
            self._large_value_serials |= dict.fromkeys(entries, serial)
            yield from entries.items()
        query = "SELECT shard, sum(length(value)) FROM state WHERE site = ? AND stage = ?"
        for shard, stored_bytes in self._database.execute(
            f"{query} AND shard != {LARGE_VALUE_SHARD} GROUP BY shard", self._stage_key
        ):
            entries = self._read_shard(shard)
            size = len(msgpack.encode(entries))
            self._shard_stats[shard] = _ShardStats(size, len(entries), stored_bytes - size)
            yield from entries.items()

    def save_changes(self, changes: list[StateChange]) -> None:
        """Write `changes`, then compact the shards with the most garbage, within a budget."""
        by_shard: dict[int, _Entries] = defaultdict(dict)
        for table_name, key, value in changes:
            entry_key = table_name.encode() + b" " + key
            if entry_key in self._large_value_serials:
                query = "DELETE FROM state WHERE serial = ?"
                self._database.execute(query, (self._large_value_serials.pop(entry_key),))
            if value and len(value) >= LARGE_VALUE_BYTES:
                self._large_value_serials[entry_key] = self._insert_row(
                    LARGE_VALUE_SHARD, msgpack.encode({entry_key: value})
                )
            else:
                by_shard[crc32(key) % SHARD_COUNT][entry_key] = value
        added_garbage_bytes = sum(map(self._append_entries, by_shard, by_shard.values()))
        self._compact_shards(COMPACTION_RATIO * added_garbage_bytes)

    def _compact_shards(self, budget_bytes: int) -> None:
        """Compact shards that are mostly garbage, until they total more than `budget_bytes`."""
        candidates = [
            (stats.live_bytes - stats.garbage_bytes, shard)
            for shard, stats in self._shard_stats.items()
            if stats.garbage_bytes > max(stats.live_bytes, MIN_GARBAGE_BYTES)
        ]
        for _, shard in sorted(candidates):
            if budget_bytes < 0:
                break
            budget_bytes -= (
                self._shard_stats[shard].live_bytes + self._shard_stats[shard].garbage_bytes
            )
            self._compact_shard(shard)

    def _append_entries(self, shard: int, entries: _Entries) -> int:
        """Append a row of `entries` to `shard`. Return the bytes of garbage that this adds."""
        self._insert_row(shard, value := msgpack.encode(entries))
        stats, size = self._shard_stats[shard], len(value)
        deleted_count = list(entries.values()).count(None)
        if not (stats.live_bytes or deleted_count):
            stats.live_bytes, stats.entry_count = size, len(entries)
            return 0
        garbage_bytes = size + deleted_count * stats.live_bytes // max(stats.entry_count, 1)
        stats.garbage_bytes += garbage_bytes
        return garbage_bytes

    def _compact_shard(self, shard: int) -> None:
        entries = self._read_shard(shard)
        self._database.execute(f"DELETE FROM state {_WHERE}", (*self._stage_key, shard))
        self._shard_stats[shard] = _ShardStats()
        if entries:
            self._append_entries(shard, entries)

    def _insert_row(self, shard: int, value: bytes) -> int:
        """Append a row with `value` to `shard`, and return the row's serial number."""
        key_columns = *self._stage_key, shard
        query = "INSERT INTO state VALUES (NULL, ?, ?, ?, ?, ?)"
        row = *key_columns, *add_checksum(value, *key_columns)
        return self._database.execute(query, row).lastrowid or 0

    def _read_shard(self, shard: int) -> _Entries:
        """Return the live entries of `shard`, without those that a large value overrides."""
        entries: _Entries = {}
        for _, row_entries in self._read_rows(shard):
            entries |= row_entries
        large = self._large_value_serials
        return {k: value for k, value in entries.items() if value is not None and k not in large}

    def _read_rows(self, shard: int) -> Iterator[tuple[int, _Entries]]:
        """Yield the serial number and the entries of each row of `shard`, oldest first."""
        key_columns = *self._stage_key, shard
        query = f"SELECT serial, value, crc FROM state {_WHERE} ORDER BY serial"
        for serial, value, crc in self._database.execute(query, key_columns):
            yield serial, _ENTRIES_DECODER.decode(verify_checksum(value, crc, *key_columns))
