"""Drops retransmitted raw lines, regardless of how they were split into records."""

from array import array

from msgspec import Struct

from schemas.kafka.messages import LineChunk, RelayedLine
from stream.core.stage import Stage
from stream.core.state import AppendLog, Table

MAX_LOGS = 20_000
MAX_HASHES = 250_000
"""The number of recent lines from input topics among which a duplicate is detected."""


class _LogCursor(Struct, array_like=True, forbid_unknown_fields=True):
    """A log's next expected line, the offset of its last record, and its parser."""

    next_line_index: int
    last_offset: int
    parser_key: str


class LineDeduplicator(Stage):
    """Deduplicates shipped lines by line index, and relayed lines by offset and by hash."""

    def __init__(self) -> None:
        super().__init__()
        self._cursors: Table[str, _LogCursor] = self.declare_table("cursors", _LogCursor)
        self._offsets: Table[str, int] = self.declare_table("offsets", int)
        self._hash_batches: AppendLog[bytes] = self.declare_log("hash_batches", bytes)
        self._hashes: set[int] = set()

    def after_restore(self) -> None:
        self._hashes = {
            dedup_hash for batch in self._hash_batches.values() for dedup_hash in array("q", batch)
        }

    def accept_chunk(self, log_key: str, chunk: LineChunk, parser_key: str, offset: int) -> bytes:
        """Return the lines of `chunk` that follow those already accepted from `log_key`."""
        next_index = self._cursors[log_key].next_line_index if log_key in self._cursors else 0
        end_index = chunk.get_end_line_index()
        self._cursors.put(log_key, _LogCursor(max(end_index, next_index), offset, parser_key))
        if next_index <= chunk.first_line_index:
            return chunk.lines
        if next_index >= end_index:
            return b""
        return chunk.lines.split(b"\n", next_index - chunk.first_line_index)[-1]

    def touch_log(self, log_key: str, parser_key: str, offset: int) -> None:
        """Record that the relayed log `log_key` was used at `offset`, which delays its eviction."""
        self._cursors.put(log_key, _LogCursor(0, offset, parser_key))

    def evict_logs(self) -> list[tuple[str, str]]:
        """Above `MAX_LOGS`, evict the least recently used. Return their log and parser keys."""
        if len(self._cursors) <= MAX_LOGS:
            return []
        keys_by_age = sorted(
            self._cursors, key=lambda log_key: (self._cursors[log_key].last_offset, log_key)
        )
        return [
            (log_key, self._cursors.remove(log_key).parser_key)
            for log_key in keys_by_age[: -MAX_LOGS * 9 // 10]
        ]

    def deduplicate_by_offset(
        self, input_partition: str, lines: list[RelayedLine]
    ) -> list[RelayedLine]:
        """Return those `lines` of `input_partition` that no relay has delivered before."""
        next_offset = self._offsets.get(input_partition, 0)
        if new_lines := [line for line in lines if line.offset >= next_offset]:
            self._offsets.put(input_partition, new_lines[-1].offset + 1)
        return new_lines

    def deduplicate_by_hash(self, lines: list[RelayedLine]) -> list[RelayedLine]:
        """Return those `lines` whose `dedup_hash` is 0 or not among the last `MAX_HASHES`."""
        unique_lines, new_hashes = [], array("q")
        for line in lines:
            if line.dedup_hash not in self._hashes:
                unique_lines.append(line)
                if line.dedup_hash:
                    self._hashes.add(line.dedup_hash)
                    new_hashes.append(line.dedup_hash)
        if new_hashes:
            self._hash_batches.append(new_hashes.tobytes())
        while len(self._hashes) > MAX_HASHES:
            self._hashes.difference_update(array("q", self._hash_batches.pop_oldest()))
        return unique_lines
