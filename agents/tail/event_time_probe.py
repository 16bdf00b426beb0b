"""Estimates the event time of a sample of lines, by which the logs of a backlog are ordered."""

from schemas.settings.pipeline import Settings
from schemas.times import MIN_WATERMARK
from stream.core.cipher import KEYLESS_CIPHER
from stream.parsing.formats.reader import FormatReader
from stream.parsing.formats.spec import FormatStack
from stream.parsing.fragments import split_and_join_lines

MAX_SOURCES = 1000


class EventTimeProbe:
    """Tokenizes lines without building hits. Importing the tokenizer is most of the cost."""

    def __init__(self, settings: Settings) -> None:
        self._reader = FormatReader(settings, (), 0)
        self._formats: dict[str, list[FormatStack]] = {}

    def find_start_time(self, source: str, lines: bytes) -> int:
        """Return the earliest event time in `lines` of `source`, or `MIN_WATERMARK` if none."""
        if not lines:
            return MIN_WATERMARK
        if len(self._formats) >= MAX_SOURCES:
            self._formats.clear()
        line_buffer, _ = split_and_join_lines(lines, {}, KEYLESS_CIPHER)
        tokenized = self._reader.tokenize_block(line_buffer, self._formats.get(source, []))
        self._formats[source] = tokenized.formats
        times = (int(run.block.event_times[run.rows].min()) for run in tokenized.runs)
        return min(times, default=MIN_WATERMARK)
