"""Reads standard input without blocking, as a log that has no stored position."""

import os
import select
import time

from stream.parsing.tokenizer.lines import LineSplitter

STANDARD_INPUT_NAME = "standard input"
FULL_READ_BYTES = 32 << 10
REFILL_TIMEOUT_S = 0.02
"""How long to wait for a fast writer after a read of `FULL_READ_BYTES` has emptied its pipe."""


class StandardInputFollower:
    """Has the interface of `FileFollower`, for the file descriptor `descriptor`."""

    path = source = STANDARD_INPUT_NAME
    unread_bytes = 0
    is_compressed = False

    def __init__(self, descriptor: int = 0) -> None:
        self.is_caught_up, self.has_ended = True, False
        self._descriptor, self._splitter = descriptor, LineSplitter()

    @property
    def modified_time(self) -> float:
        return time.time()

    @property
    def has_partial_line(self) -> bool:
        return self._splitter.pending_bytes > 0

    def close(self) -> None:
        pass

    def has_unread_data(self, timeout_s: float = 0) -> bool:
        """Return whether data or the end of the input arrives within `timeout_s`."""
        return not self.has_ended and bool(select.select([self._descriptor], [], [], timeout_s)[0])

    def read(self, size: int) -> bytes:
        """Read up to `size` bytes that are available, and return the lines that they complete."""
        data, timeout_s = bytearray(), 0.0
        while len(data) < size and self.has_unread_data(timeout_s):
            data += (part := os.read(self._descriptor, size - len(data)))
            self.has_ended = not part
            timeout_s = REFILL_TIMEOUT_S if len(part) >= FULL_READ_BYTES else 0
        self.is_caught_up = len(data) < size
        lines = self._splitter.feed_bytes(bytes(data))
        return lines + self._splitter.flush() if self.has_ended else lines
