"""Split a byte stream into blocks of complete lines, in bounded memory."""

MAX_LINE_BYTES = 64 << 10


class LineSplitter:
    """Buffers an incomplete last line until its line feed arrives.

    An overlong line is truncated to `MAX_LINE_BYTES + 1` bytes, so it is still detected as too
    long.
    """

    def __init__(self) -> None:
        self._partial_line = b""
        self.pending_bytes = 0
        """The number of input bytes consumed since the last complete line."""

    def feed_bytes(self, data: bytes) -> bytes:
        """Consume `data` and return the lines that it completes."""
        boundary = data.rfind(b"\n") + 1
        if not boundary:
            self._partial_line = (self._partial_line + data)[: MAX_LINE_BYTES + 1]
            self.pending_bytes += len(data)
            return b""
        lines = self._partial_line + memoryview(data)[:boundary]
        self._partial_line = data[boundary : boundary + MAX_LINE_BYTES + 1]
        self.pending_bytes = len(data) - boundary
        return lines

    def flush(self) -> bytes:
        """Return the buffered last line of a file that does not end with a line feed."""
        return self.feed_bytes(b"\n") if self.pending_bytes else b""
