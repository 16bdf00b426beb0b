"""The known logs, and which file holds each.

A file is compared with every known log that begins with the same lines. It may be that log under a
new name, which is resumed from its position; a copy, which is ignored; or a new log.
"""

from collections import defaultdict
from collections.abc import Callable
from itertools import takewhile
from pathlib import Path

from agents.files import CorruptFileError, is_zip_archive, open_input
from agents.tail.discovery import DiscoveredFile, FileIndex, Inode
from agents.tail.fingerprint_index import INDEXED_FINGERPRINT_COUNT, FingerprintIndex
from agents.tail.position import (
    CONTEXT_BYTES,
    ContentCursor,
    ContentMatch,
    DigestFunction,
    TailPosition,
    match_content,
)
from schemas.times import DAY
from stream.core.state import Table

HEAD_BYTES = 128 << 10
MAX_REMOVED_LOGS = 1000
"""The number of positions kept for logs whose file no longer exists."""
MIN_REMOVED_AGE_S = DAY
"""No position is evicted sooner, since its directory may only be unmounted."""


class LogCatalog:
    """Matches the files of `index` with the logs in `positions`."""

    def __init__(
        self, positions: Table[int, TailPosition], index: FileIndex, digest: DigestFunction
    ) -> None:
        self._positions, self._index, self._digest = positions, index, digest
        self._fingerprints = FingerprintIndex()
        self.key_by_inode: dict[Inode, int] = {}
        self.removed_keys: dict[int, None] = {}
        """The logs that no file holds, in order of removal."""
        self.copy_inodes: dict[int, set[Inode]] = defaultdict(set)
        """The files that were taken for a copy of each log."""

    def load_positions(self) -> None:
        """Index the stored positions, after the first scan of the files."""
        for key, position in self._positions.items():
            self._fingerprints.put(key, position.fingerprints)
            signature = position.signature
            if signature and not position.removed_time and self._index.get_file(signature.inode):
                self.release_inode(signature.inode)
                self.key_by_inode[signature.inode] = key
            else:
                self.removed_keys[key] = None

    def assign_file(self, key: int, position: TailPosition, file: DiscoveredFile) -> None:
        """Record that `file` holds the log `key`."""
        if position.signature and self.key_by_inode.get(position.signature.inode) == key:
            del self.key_by_inode[position.signature.inode]
        self.key_by_inode[file.signature.inode] = key
        self.removed_keys.pop(key, None)
        position.signature, position.removed_time, position.is_caught_up = file.signature, 0, False
        self._positions.put(key, position)
        self.update_fingerprints(key)

    def release_inode(self, inode: Inode) -> int | None:
        """Record that `inode` no longer holds its log, and return the key of that log, if any."""
        if (key := self.key_by_inode.pop(inode, None)) is not None:
            self.removed_keys[key] = None
        return key

    def update_fingerprints(self, key: int) -> None:
        self._fingerprints.put(key, self._positions[key].fingerprints)

    def fingerprint_file(self, file: DiscoveredFile, *, is_complete: bool) -> TailPosition | None:
        """Return a position at the start of `file`, or `None` if it has no complete line yet.

        If `is_complete`, the last line needs no line feed.
        """
        if file.path.lower().endswith(".zip") and is_zip_archive(Path(file.path)):
            raise CorruptFileError(f"{file.path} is a zip archive; unpack it, or use `analyze`")
        position = TailPosition()
        with open_input(file.path) as reader:
            head = reader.read(HEAD_BYTES)
        position.add_fingerprints(0, head, self._digest)
        is_complete |= reader.is_compressed or len(head) == HEAD_BYTES
        has_open_line = bool(head) and not head.endswith(b"\n")
        max_count = INDEXED_FINGERPRINT_COUNT if len(head) < HEAD_BYTES else 1
        if is_complete and has_open_line and len(position.fingerprints) < max_count:
            position.fingerprints.append((len(head), self._digest(head[-CONTEXT_BYTES:])))
        return position if position.fingerprints else None

    def find_log(
        self,
        file: DiscoveredFile,
        start: TailPosition,
        get_max_copy_size: Callable[[int], float | None],
    ) -> tuple[int, bool] | None:
        """Return the known log that `file`, with the fingerprints of `start`, holds, and whether
        the file is only a copy.

        `get_max_copy_size` returns the size that a plain copy of a log can have, or `None` if the
        log is neither open nor waiting.
        """
        keys = self._fingerprints.find_keys(start.fingerprints)
        for key in sorted(keys, key=lambda key: (-len(self._positions[key].fingerprints), -key)):
            position = self._positions[key]
            known = position.fingerprints[:INDEXED_FINGERPRINT_COUNT]
            if any(map(tuple.__ne__, start.fingerprints, known)):
                continue
            with open_input(file.path) as reader:
                match = match_content(ContentCursor(reader), position, self._digest)
                has_more = match is ContentMatch.SAME and bool(reader.read(1))
            if match is ContentMatch.DIFFERENT:
                continue
            if (max_copy_size := get_max_copy_size(key)) is not None:
                if reader.is_compressed or file.signature.size <= max_copy_size:
                    return key, True
                continue
            if match is ContentMatch.SAME:
                is_needed = has_more or not position.is_caught_up
                if position.is_skipped:
                    is_needed = bool(file.role.patterns)
                return key, not is_needed and self._is_held_elsewhere(key, file)
            is_rewritten = position.signature and position.signature.inode == file.signature.inode
            if reader.is_compressed or not is_rewritten:
                return key, True
        return None

    def _is_held_elsewhere(self, key: int, file: DiscoveredFile) -> bool:
        signature = self._positions[key].signature
        if not signature or key in self.removed_keys or signature.inode == file.signature.inode:
            return False
        holder = self._index.get_file(signature.inode)
        return bool(holder and holder.signature == signature)

    def evict_logs(self, now: float) -> list[int]:
        """Remove the positions of the oldest removed logs beyond the limit. Return their keys."""
        excess_count = len(self.removed_keys) - MAX_REMOVED_LOGS

        def is_evictable(item: tuple[int, int]) -> bool:
            removed_time = self._positions[item[1]].removed_time
            return item[0] < excess_count and 0 < removed_time < now - MIN_REMOVED_AGE_S

        keys = [key for _, key in takewhile(is_evictable, enumerate(self.removed_keys))]
        for key in keys:
            del self.removed_keys[key]
            self._positions.remove(key)
            self._fingerprints.discard(key)
            self.copy_inodes.pop(key, None)
        return keys
