"""A read position that identifies its log under any file name, even after compression.

A log is identified by its content: by keyed hashes of the bytes before some of its line ends. Names
change, inodes are reused, and two logs may begin with the same lines.
"""

from collections.abc import Callable
from enum import Enum, auto

from msgspec import Struct

from agents.files import DecompressingReader
from agents.tail.discovery import FileSignature

CONTEXT_BYTES = 4096
DENSE_FINGERPRINT_COUNT = 16
SKIP_BYTES = 1 << 20

type DigestFunction = Callable[[bytes], int]


class TailPosition(Struct, array_like=True, forbid_unknown_fields=True):
    fingerprints: list[tuple[int, int]] = []
    """Pairs of offset and digest: at each of the first line ends, then when the offset doubles."""
    offset: int = 0
    """The end of the last line that was returned."""
    digest: int = 0
    """The digest of the `CONTEXT_BYTES` before `offset`."""
    signature: FileSignature | None = None
    """The signature of the file that most recently held the log."""
    is_caught_up: bool = False
    """Whether that file was read to its end."""
    is_skipped: bool = False
    """Whether the log had been rotated before the first run, and so is not read."""
    source: str = ""
    is_current: bool = False
    """Whether the file was the one that its server appends to."""
    removed_time: int = 0
    """When it was confirmed that no file holds the log, or 0."""

    def add_fingerprints(self, start: int, data: bytes, digest: DigestFunction) -> None:
        """Fingerprint line ends in `data`, the log's content from offset `start`.

        A line end is skipped if `data` lacks the `CONTEXT_BYTES` that precede it.
        """
        while True:
            last_offset = self.fingerprints[-1][0] if self.fingerprints else 0
            min_offset = (
                last_offset if len(self.fingerprints) < DENSE_FINGERPRINT_COUNT else 2 * last_offset
            )
            end = data.find(b"\n", max(min_offset - start, CONTEXT_BYTES - 1 if start else 0)) + 1
            if not end:
                return
            self.fingerprints.append((start + end, digest(data[max(end - CONTEXT_BYTES, 0) : end])))


class ContentMatch(Enum):
    DIFFERENT = auto()
    PREFIX = auto()
    """The content matches as far as it goes, but ends before the position."""
    SAME = auto()


class ContentCursor:
    """Moves forward through a file's content, keeping the last `CONTEXT_BYTES` that it passed."""

    def __init__(self, reader: DecompressingReader) -> None:
        self.reader = reader
        self.offset = 0
        self.preceding_bytes = b""

    def advance_to(self, offset: int) -> bool:
        """Advance to `offset`. Return `False` if the content ends before it."""
        if not self.reader.is_compressed and offset - self.offset > CONTEXT_BYTES:
            self.offset = self.reader.raw.seek(offset - CONTEXT_BYTES)
        while self.offset < offset:
            data = self.reader.read(min(offset - self.offset, SKIP_BYTES))
            if not data:
                return False
            self.offset += len(data)
            self.preceding_bytes = (self.preceding_bytes + data)[-CONTEXT_BYTES:]
        return True


def match_content(
    cursor: ContentCursor, position: TailPosition, digest: DigestFunction
) -> ContentMatch:
    """Compare the file under `cursor`, which must be at offset 0, with the log of `position`."""
    checks = sorted(
        [*position.fingerprints, *[(position.offset, position.digest)] * bool(position.offset)]
    )
    for offset, expected in checks:
        if not cursor.advance_to(offset):
            return ContentMatch.PREFIX
        if digest(cursor.preceding_bytes) != expected:
            return ContentMatch.DIFFERENT
    return ContentMatch.SAME
