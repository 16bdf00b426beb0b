"""Writes a log in real time to a rotating file, as a running server would."""

import os
from pathlib import Path

from clicksift.simulator.log import SimulatedLog
from schemas.times import MAX_WATERMARK

MAX_BYTES = 100 << 20
WRITE_BYTES = 1 << 20


class LiveLogWriter:
    """Appends to `path`. At `max_bytes` the file is rotated to ``path.1``, so two files are
    retained.
    """

    def __init__(self, log: SimulatedLog, path: Path, max_bytes: int = MAX_BYTES) -> None:
        self._path, self._max_bytes = path, max_bytes
        path.open("ab").close()
        self._seconds = log.generate_seconds()
        self._next_time, self._next_text = next(self._seconds, (MAX_WATERMARK, ""))

    @property
    def has_ended(self) -> bool:
        return self._next_time == MAX_WATERMARK

    def write_until(self, now: float) -> None:
        """Write the lines of every second that has ended by the event time `now`."""
        while self._next_time + 1 <= now:
            buffer, first_time = bytearray(), self._next_time
            while self._next_time + 1 <= now and len(buffer) < min(WRITE_BYTES, self._max_bytes):
                buffer += self._next_text.encode()
                self._next_time, self._next_text = next(self._seconds, (MAX_WATERMARK, ""))
            self._append_lines(buffer, first_time)

    def _append_lines(self, lines: bytearray, event_time: int) -> None:
        """Append `lines`, which start at `event_time`, after rotating the file if it is full."""
        path = self._path
        if path.is_file() and path.stat().st_size >= self._max_bytes:
            # Set the modification time to that of its lines, or a tailer would wait for more.
            os.utime(path.replace(path.with_name(f"{path.name}.1")), (event_time, event_time))
        with path.open("ab") as file:
            file.write(lines)
