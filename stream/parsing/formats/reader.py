"""Tokenize a source's lines with its known formats, and detect new formats as they appear.

A line is parsed by the first of the source's formats that matches. If none does, its format is
detected, and a new format is tried first from that line on. The result therefore depends only on
the lines and their order, and a log whose format changes loses no line.
"""

from collections.abc import Collection
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from schemas.arrays import ByteArray, Int64Array
from schemas.settings.pipeline import Settings
from stream.parsing.formats.compiled import CompiledFormat
from stream.parsing.formats.detection import FIELDS_DIRECTIVE, detect_format
from stream.parsing.formats.directives import parse_log_format
from stream.parsing.formats.spec import FROM_HEADER, FROM_SETTINGS, FormatSpec, FormatStack
from stream.parsing.formats.tokenized_block import TokenizedBlock
from stream.parsing.tokenizer.block import LineBuffer
from stream.parsing.tokenizer.fields import COMMENT, FORMAT_MISMATCH, OK, START, STOP, TOO_LONG
from stream.parsing.tokenizer.timestamps import DefaultTimeZone

MAX_FORMATS = 8
"""The number of formats stored per source, in addition to those from the settings."""
MAX_COMPILED_FORMATS = 32
MIN_LINE_BYTES = len("1700000000 /")
"""Shorter lines are not tokenized: their spans would take far more memory than their text."""
INITIAL_CHUNK_LINES = 64
"""The chunk size after a format change. It then doubles, so frequent changes cost linear time."""


class FormatRun(NamedTuple):
    """The lines of a block that one format has parsed."""

    stack: FormatStack
    block: TokenizedBlock
    rows: Int64Array
    """The indices of those lines in `block`."""
    line_indices: Int64Array
    """The indices of those lines among all the input lines."""


class TokenizedLines(NamedTuple):
    """The lines of a block with their parse statuses, and the source's formats after it."""

    lines: LineBuffer
    runs: list[FormatRun]
    formats: list[FormatStack]


class FormatReader:
    """Tokenizes blocks of lines of any format. It holds no state of a source."""

    def __init__(self, settings: Settings, id_cookies: Collection[str], seed: int) -> None:
        """`id_cookies` names the cookies that identify visitors. `seed` keys the field hashes."""
        zone = DefaultTimeZone(settings.timezone)
        self._configured_specs = [
            parse_log_format(text, id_cookies) for text in settings.log_format
        ]
        self._get_compiled = lru_cache(MAX_COMPILED_FORMATS)(
            lambda spec: CompiledFormat(spec, zone, seed)
        )

    def tokenize_block(self, lines: LineBuffer, formats: list[FormatStack]) -> TokenizedLines:
        """Tokenize `lines`, given the source's known `formats`."""
        stored_specs = {stack[-1] for stack in formats if stack[-1].origin == FROM_SETTINGS}
        if stored_specs != set(self._configured_specs):
            formats = [stack for stack in formats if stack[-1].origin == FROM_HEADER]
        runs = []
        count = len(lines.parse_statuses)
        start, detect_from, chunk_size = 0, 0, count if formats else INITIAL_CHUNK_LINES
        while start < count:
            stop = min(start + chunk_size, count)
            chunk_runs, parse_statuses = self._tokenize_chunk(lines, start, stop, formats)
            change_index, new_formats = self._find_format_change(
                lines, start, detect_from, parse_statuses, formats
            )
            lines.parse_statuses[start:change_index] = parse_statuses[: change_index - start]
            for stack, tokenized, rows, line_indices in chunk_runs:
                if size := int(line_indices.searchsorted(change_index)):
                    runs.append(FormatRun(stack, tokenized, rows[:size], line_indices[:size]))
            chunk_size = 2 * chunk_size if change_index == stop else INITIAL_CHUNK_LINES
            start, formats = change_index, new_formats
            # The line that changed the formats is tokenized again, but not detected again.
            detect_from = change_index + (change_index < stop)
        return TokenizedLines(lines, runs, formats)

    def _tokenize_chunk(
        self, lines: LineBuffer, start: int, stop: int, formats: list[FormatStack]
    ) -> tuple[list[FormatRun], ByteArray]:
        """Try each of `formats` on ``lines[start:stop]``. Return the runs and parse statuses."""
        parse_statuses, bounds = lines.parse_statuses[start:stop].copy(), lines.bounds[start:stop]
        is_pending = parse_statuses == OK
        parse_statuses[is_pending] = FORMAT_MISMATCH
        pending = (is_pending & (bounds[:, STOP] - bounds[:, START] >= MIN_LINE_BYTES)).nonzero()[0]
        runs = []
        for stack in formats:
            if not len(pending):
                break
            inner = lines.select_lines(indices := start + pending)
            for wrapper in stack[:-1]:
                inner = self._get_compiled(wrapper).unwrap_lines(inner)
            block = self._get_compiled(stack[-1]).tokenize_lines(inner)
            new_statuses, old_statuses = block.lines.parse_statuses, parse_statuses[pending]
            rows = (new_statuses == OK).nonzero()[0]
            failed = (new_statuses >= TOO_LONG).nonzero()[0]
            runs.append(FormatRun(stack, block, rows, indices[rows]))
            parse_statuses[pending] = new_statuses
            if len(pending := pending[failed]):
                parse_statuses[pending] = np.maximum(new_statuses[failed], old_statuses[failed])
        return runs, parse_statuses

    def _find_format_change(
        self,
        lines: LineBuffer,
        start: int,
        detect_from: int,
        parse_statuses: ByteArray,
        formats: list[FormatStack],
    ) -> tuple[int, list[FormatStack]]:
        """Return the first line from `detect_from` on that changes `formats`, and the new list.

        `parse_statuses` covers the chunk at `start`. If no line changes them, the index is its end.
        """
        if not np.count_nonzero(parse_statuses):
            return start + len(parse_statuses), formats
        candidates = start + np.flatnonzero(
            (parse_statuses > TOO_LONG) | (parse_statuses == COMMENT)
        )
        candidates = candidates[candidates >= detect_from]
        for line, text in zip(candidates.tolist(), lines.get_bytes(candidates), strict=True):
            should_detect = parse_statuses[line - start] != COMMENT or FIELDS_DIRECTIVE in text
            if (
                should_detect
                and (new_formats := self._add_formats(*detect_format(text), formats)) != formats
            ):
                return line, new_formats
        return start + len(parse_statuses), formats

    def _add_formats(
        self, wrappers: FormatStack, specs: list[FormatSpec], formats: list[FormatStack]
    ) -> list[FormatStack]:
        """Return `formats` with the newly detected `specs`, inside `wrappers`, added in front."""
        if specs and specs[0].origin == FROM_HEADER:
            declared = [(*wrappers, spec) for spec in specs]
            formats = [
                stack for stack in formats if stack[-1].origin != FROM_HEADER or stack in declared
            ]
        # A configured format may begin with text that only resembles a wrapper.
        stacks = [(*outer, spec) for outer in (wrappers, ()) for spec in self._configured_specs]
        stacks += [(*wrappers, spec) for spec in specs]
        if not (new_stacks := [stack for stack in dict.fromkeys(stacks) if stack not in formats]):
            return formats
        configured = [stack for stack in new_stacks + formats if stack[-1].origin == FROM_SETTINGS]
        others = [stack for stack in new_stacks + formats if stack[-1].origin != FROM_SETTINGS]
        return configured[: MAX_FORMATS * len(self._configured_specs)] + others[:MAX_FORMATS]
