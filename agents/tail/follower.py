"""Reads one open file from a position, in blocks of complete lines."""

import os
from contextlib import ExitStack
from pathlib import Path

from agents.files import DecompressingReader
from agents.tail.discovery import DiscoveredFile, get_signature
from agents.tail.position import CONTEXT_BYTES, ContentCursor, DigestFunction, TailPosition
from stream.parsing.tokenizer.lines import LineSplitter


class FileTruncatedError(Exception):
    """The file no longer holds the bytes that were read from it, or its path has another file."""


class FileFollower:
    """An open log file. Reading advances `position` in place."""

    def __init__(
        self, file: DiscoveredFile, position: TailPosition, digest: DigestFunction
    ) -> None:
        self.file, self.position, self._digest = file, position, digest
        with ExitStack() as stack:
            self._file = stack.enter_context(Path(file.path).open("rb"))
            self._refresh_status()
            if self.signature.inode != file.signature.inode:
                raise FileTruncatedError
            self._cursor = ContentCursor(DecompressingReader(self._file, file.path))
            stack.pop_all()
        self._splitter = LineSplitter()
        self._is_positioned = False

    @property
    def path(self) -> str:
        return self.file.path

    @property
    def source(self) -> str:
        return self.file.role.source

    @property
    def modified_time(self) -> float:
        return self.signature.modified_time

    @property
    def is_caught_up(self) -> bool:
        return self.position.is_caught_up

    @property
    def unread_bytes(self) -> int:
        """The bytes on disk past the position, as of the last check."""
        offset = self._file.tell() if self.is_compressed else self.position.offset
        return 0 if self.is_caught_up else max(self.signature.size - offset, 0)

    @property
    def is_compressed(self) -> bool:
        return self._cursor.reader.is_compressed

    @property
    def has_partial_line(self) -> bool:
        return self._splitter.pending_bytes > 0

    def close(self) -> None:
        self._file.close()

    def has_unread_data(self) -> bool:
        """Refresh `signature`, and return whether the file may hold bytes past the position."""
        self._refresh_status()
        return not self.position.is_caught_up or self.signature != self.position.signature

    def read(self, size: int, *, is_complete: bool) -> bytes:
        """Read up to `size` bytes, return the lines that they complete, and advance past them.

        If the file `is_complete`, its last line needs no line feed.
        """
        cursor, position = self._cursor, self.position
        self._refresh_status()
        if not self._is_positioned:
            self._seek_to_position()
        context, start = self._read_with_context(size), cursor.offset - len(cursor.preceding_bytes)
        data = context[len(cursor.preceding_bytes) :]
        cursor.offset += len(data)
        cursor.preceding_bytes = context[-CONTEXT_BYTES:]
        position.signature = self.signature
        position.is_caught_up = len(data) < size
        lines = self._splitter.feed_bytes(data)
        if position.is_caught_up and is_complete:
            lines += self._splitter.flush()
        if lines:
            position.add_fingerprints(start, context, self._digest)
            position.offset = cursor.offset - self._splitter.pending_bytes
            end = position.offset - start
            position.digest = self._digest(context[max(end - CONTEXT_BYTES, 0) : end])
        return lines

    def _refresh_status(self) -> None:
        status = os.fstat(self._file.fileno())
        self.signature, self.changed_time = get_signature(status), status.st_ctime

    def _seek_to_position(self) -> None:
        cursor, position = self._cursor, self.position
        is_long_enough = cursor.advance_to(position.offset)
        if position.offset and not (
            is_long_enough and self._digest(cursor.preceding_bytes) == position.digest
        ):
            raise FileTruncatedError
        self._is_positioned = True

    def _read_with_context(self, size: int) -> bytes:
        """Return the cursor's preceding bytes, followed by up to `size` new bytes."""
        cursor = self._cursor
        if self.is_compressed:
            return cursor.preceding_bytes + cursor.reader.read(size)
        # Read the old and new bytes in one call, so that no truncation can occur between them.
        context_length = len(cursor.preceding_bytes)
        data = os.pread(self._file.fileno(), context_length + size, cursor.offset - context_length)
        if not data.startswith(cursor.preceding_bytes):
            raise FileTruncatedError
        return data
