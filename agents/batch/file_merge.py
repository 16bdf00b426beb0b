"""Parses finished logs block by block, merging the files by event time."""

import logging
from collections.abc import Collection, Iterator
from contextlib import suppress
from hashlib import blake2b
from heapq import heappop, heappush
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from agents.batch.line_order import is_newest_first, reverse_line_order
from agents.files import STANDARD_INPUT, DecompressingReader, UnreadableFileError, open_input
from schemas.hits import Hits
from schemas.settings.pipeline import Settings
from schemas.times import MIN_WATERMARK
from stream.parsing.diagnostics import BARE_CR_MESSAGE, has_bare_carriage_returns
from stream.parsing.parser import LogParser
from stream.parsing.source import LogSource
from stream.parsing.tokenizer.json_document import DOCUMENT_START, JsonDocumentFlattener
from stream.parsing.tokenizer.lines import LineSplitter

BLOCK_BYTES = 2 << 20
DIGEST_EDGE_BYTES = 16 << 10
PEEK_BYTES = 8 << 10
MAX_PEEK_BLOCKS = 128
"""An optional file is not a log if no line parses in this many blocks of `PEEK_BYTES`."""
MAX_SKIP_WARNINGS = 5
MAX_OPEN_FILES = 16
"""The maximum number of files that are merged at once. Further ones wait for one to end."""


class ParsedBlock(NamedTuple):
    hits_by_site: dict[str, Hits]
    robot_hits: list[Hits]
    copied_line_count: int
    """The block's line count if it repeats a block of another file and was not parsed; else 0."""
    file_offset: int
    """The number of bytes of the file on disk that have been read."""


class FileMerger:
    """Reads the files of `sizes`, which maps each name to its size in bytes."""

    def __init__(
        self,
        sizes: dict[str, int],
        settings: Settings,
        file_errors: dict[str, str] | None,
        optional_files: Collection[str] = (),
    ) -> None:
        """An unreadable file raises, unless `file_errors` is given to record its message.

        One of `optional_files` that is not a log is skipped, and its lines are not counted.
        """
        self._sizes, self._settings, self._file_errors = sizes, settings, file_errors
        self._optional_files = optional_files
        self._total_bytes = sum(sizes.values()) or 1
        self.progress = 0.0
        """The fraction of all the files' bytes that has been read."""

    def parse_blocks(self, parser: LogParser) -> Iterator[tuple[int, ParsedBlock]]:
        """Yield a file's index and next block, always from the file with the lowest event time."""
        names, sources_by_digest = list(self._sizes), dict[bytes, LogSource]()
        unopened = sorted(self._peek_start_times(), reverse=True)
        # Each entry is an open file's event time, index, byte offset and remaining blocks.
        open_heap: list[tuple[int, int, int, Iterator[ParsedBlock]]] = []
        while unopened or open_heap:
            can_open = unopened and len(open_heap) < MAX_OPEN_FILES
            if can_open and (not open_heap or unopened[-1] < open_heap[0][:2]):
                start_time, file_index = unopened.pop()
                blocks = _parse_file(parser, names[file_index], sources_by_digest)
                heappush(open_heap, (start_time, file_index, 0, blocks))
            _, file_index, previous_offset, blocks = heappop(open_heap)
            name = names[file_index]
            if block := self._read_next_block(name, blocks):
                offset = min(block.file_offset, self._sizes[name])
                self.progress += (offset - previous_offset) / self._total_bytes
                event_time = parser.sources[name].confirmed_time
                heappush(open_heap, (event_time, file_index, offset, blocks))
                yield file_index, block

    def _read_next_block(self, name: str, blocks: Iterator[ParsedBlock]) -> ParsedBlock | None:
        try:
            return next(blocks, None)
        except UnreadableFileError as error:
            if self._file_errors is None:
                raise
            self._file_errors[name] = str(error)
            return None

    def _peek_start_times(self) -> list[tuple[int, int]]:
        """Return the first event time and the index of each file that is not skipped."""
        if len(self._sizes) == 1 and not self._optional_files:
            return [(MIN_WATERMARK, 0)]
        parser = LogParser(structs.replace(self._settings, site=()), b"")
        start_times, skip_reasons = [], {}
        for index, name in enumerate(self._sizes):
            source = _peek_source(parser, name)
            if source.error_message and name in self._optional_files:
                skip_reasons[name] = source.error_message
            else:
                start_times.append((source.first_time, index))
        if self._file_errors is not None:
            self._file_errors |= skip_reasons
        else:
            _warn_of_skipped_files(list(skip_reasons.values()))
        return start_times


def _peek_source(parser: LogParser, name: str) -> LogSource:
    """Parse the file `name` up to its first request. A pipe is not read, so it sorts first."""
    if name != STANDARD_INPUT and not Path(name).is_fifo() and not Path(name).is_char_device():
        with suppress(UnreadableFileError), open_input(name) as reader:
            for lines in islice(_read_line_blocks(reader, PEEK_BYTES), MAX_PEEK_BLOCKS):
                parser.process(name, name, lines)
                if parser.sources[name].first_time:
                    break
    return parser.sources.pop(name, LogSource())


def _warn_of_skipped_files(reasons: list[str]) -> None:
    logger = logging.getLogger("clicksift")
    for reason in reasons[:MAX_SKIP_WARNINGS]:
        logger.warning("Skipped: %s", "".join(filter(str.isprintable, reason)))
    if len(reasons) > MAX_SKIP_WARNINGS:
        logger.warning(
            "Skipped %d more files; `doctor` lists them.", len(reasons) - MAX_SKIP_WARNINGS
        )


def _parse_file(
    parser: LogParser, name: str, sources_by_digest: dict[bytes, LogSource]
) -> Iterator[ParsedBlock]:
    """Yield the blocks of file `name`, without parsing those that repeat another file's prefix.

    `sources_by_digest` is shared by all files. It maps the digest of each prefix to the state of
    the source after it.
    """
    digest = blake2b(digest_size=16)
    is_reversed: bool | None = None
    with open_input(name) as reader:
        for lines in _read_line_blocks(reader, BLOCK_BYTES):
            if (
                name not in parser.sources
                and lines.count(b"\n") == 1
                and has_bare_carriage_returns(lines)
            ):
                raise UnreadableFileError(f"{reader.name} {BARE_CR_MESSAGE}")
            file_offset = reader.raw.tell() if reader.raw.seekable() else 0
            # A copy of a file, even a compressed one, splits into the same blocks.
            digest.update(
                b"%d %s %s" % (len(lines), lines[:DIGEST_EDGE_BYTES], lines[-DIGEST_EDGE_BYTES:])
            )
            if original := sources_by_digest.get(digest.digest()):
                # A longer copy's remainder is parsed with the header of the shared prefix.
                parser.sources.put(name, structs.replace(original))
                yield ParsedBlock({}, [], lines.count(b"\n"), file_offset)
            else:
                robot_hits: list[Hits] = []
                hits_by_site = parser.process(name, reader.name, lines, robot_hits)
                sources_by_digest[digest.digest()] = structs.replace(parser.sources[name])
                if is_reversed is None and hits_by_site:
                    is_reversed = is_newest_first(list(hits_by_site.values()))
                if is_reversed:
                    hits_by_site = {
                        site: reverse_line_order(hits) for site, hits in hits_by_site.items()
                    }
                    robot_hits = list(map(reverse_line_order, robot_hits))
                yield ParsedBlock(hits_by_site, robot_hits, 0, file_offset)
            if parser.sources[name].is_unparseable:
                break
    if name in parser.sources and (error_message := parser.sources[name].error_message):
        raise UnreadableFileError(error_message)


def _read_line_blocks(reader: DecompressingReader, block_bytes: int) -> Iterator[bytes]:
    """Yield blocks of complete lines. A JSON document gives one line for each of its objects."""
    splitter, data = LineSplitter(), reader.read(block_bytes)
    flattener = JsonDocumentFlattener() if DOCUMENT_START.match(data) else None
    while data:
        if lines := splitter.feed_bytes(flattener.flatten_chunk(data) if flattener else data):
            yield lines
        data = reader.read(block_bytes)
    if lines := splitter.flush():
        yield lines
