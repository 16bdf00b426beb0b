"""Temporary files for data that grows with the input. They hold no client addresses."""

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from tempfile import TemporaryFile, gettempdir
from typing import Any, NamedTuple

from msgspec import msgpack

from schemas.alerts import Alert
from schemas.batches import Sessions
from schemas.errors import UserError
from stream.pipeline.site_analytics import SiteOutput


class FileExtent(NamedTuple):
    offset: int
    length: int


class SpillFile[T]:
    """Values of `value_type` in an unnamed temporary file, which is deleted when `stack` closes."""

    def __init__(self, value_type: Any, stack: ExitStack) -> None:
        self._file = stack.enter_context(TemporaryFile(buffering=0))  # noqa: SIM115
        self._decoder = msgpack.Decoder(value_type)

    def write(self, value: T) -> FileExtent:
        offset, remaining = self._file.seek(0, os.SEEK_END), memoryview(msgpack.encode(value))
        try:
            while remaining:
                remaining = remaining[self._file.write(remaining) :]
        except OSError as error:
            raise UserError(
                f"cannot write a temporary file in {gettempdir()}: {error.strerror}; "
                "free some space there, or set TMPDIR to another directory"
            ) from error
        return FileExtent(offset, self._file.tell() - offset)

    def read(self, extent: FileExtent) -> T:
        """Return the value at `extent`, without moving the file offset, which a fork shares."""
        value: T = self._decoder.decode(os.pread(self._file.fileno(), extent.length, extent.offset))
        return value


class SpillSink:
    """A pipeline sink that keeps each site's sessions on disk and its alerts in memory."""

    def __init__(self, stack: ExitStack) -> None:
        self._spill: SpillFile[Sessions] = SpillFile(Sessions, stack)
        self._extents: dict[str, list[FileExtent]] = defaultdict(list)
        self._alerts: dict[str, list[Alert]] = defaultdict(list)

    def add(self, site: str, output: SiteOutput) -> None:
        if output.sessions:
            self._extents[site].append(self._spill.write(output.sessions))
        self._alerts[site] += output.alerts

    def clear(self) -> None:
        self._extents.clear()
        self._alerts.clear()

    def read_sessions(self, site: str) -> Iterator[Sessions]:
        return map(self._spill.read, self._extents[site])

    def get_alerts(self, site: str) -> list[Alert]:
        return self._alerts[site]
