"""Reassemble the long lines that a container runtime has split.

CRI tags every part but the last with ``P``. Docker's JSON driver splits at 16 KiB, and ends only
the last part with a line feed. Standard output and standard error may interleave.
"""

import re
from typing import NamedTuple

import numpy as np

from stream.core.cipher import Cipher
from stream.parsing.tokenizer.block import LineBuffer
from stream.parsing.tokenizer.fields import START, STOP, ParseStatus
from stream.parsing.tokenizer.lines import MAX_LINE_BYTES

DOCKER_PART_BYTES = 16 << 10
_CRI_LINE = re.compile(rb"(\d{4}-\S{15,40} (stdout|stderr) ([FP])\S*+(?: |$))(.*)", re.S)
_DOCKER_LINE = re.compile(rb'(\{"log":")((?:[^"\\]|\\.)*+)(","stream":"(stdout|stderr)".*)', re.S)
_DOCKER_LINE_END = re.compile(rb"\\n(?<!\\\\n)\Z")
_CRI_MARKERS = (b" stdout P", b" stderr P")
_ISO_SEPARATOR_OFFSET, _ISO_SEPARATOR = len("2000-01-21"), ord("T")

type Fragments = dict[bytes, bytes]
"""The encrypted text so far of each stream's unfinished line."""


class _LinePart(NamedTuple):
    stream: bytes
    head: bytes
    text: bytes
    tail: bytes
    is_last: bool


def split_and_join_lines(
    block: bytes, fragments: Fragments, cipher: Cipher
) -> tuple[LineBuffer, Fragments]:
    """Return the lines of `block`, which follows `fragments`, and the fragments after it.

    The last part of a split line holds all of it. The other parts have the status `FRAGMENT`.
    """
    lines = LineBuffer.from_block(block)
    if not fragments and not _may_have_fragments(lines):
        return lines, fragments
    texts, fragment_indices = block.split(b"\n"), []
    pending = {
        stream: (cipher.decrypt_text(data) or "").encode("latin-1")
        for stream, data in fragments.items()
    }
    for index, line in enumerate(texts):
        if not (part := _parse_part(line)):
            continue
        text = (pending.pop(part.stream, b"") + part.text)[: MAX_LINE_BYTES + 1]
        if part.is_last:
            texts[index] = part.head + text + part.tail
        else:
            pending[part.stream] = text
            fragment_indices.append(index)
    lines = LineBuffer.from_block(b"\n".join(texts))
    lines.parse_statuses[fragment_indices] = ParseStatus.FRAGMENT
    return lines, {
        stream: cipher.encrypt_text(text.decode("latin-1"))
        for stream, text in pending.items()
        if text
    }


def _may_have_fragments(lines: LineBuffer) -> bool:
    """Return False only if no line is a fragment. This is much faster than `_parse_part`."""
    starts = lines.bounds[:, START]
    if np.count_nonzero(lines.bounds[:, STOP] - starts >= DOCKER_PART_BYTES):
        return True
    has_iso_times = np.count_nonzero(lines.data[starts + _ISO_SEPARATOR_OFFSET] == _ISO_SEPARATOR)
    return bool(has_iso_times) and any(marker in lines.buffer for marker in _CRI_MARKERS)


def _parse_part(line: bytes) -> _LinePart | None:
    """Return the pieces of a runtime's `line`, or None if it is not in a runtime's format."""
    if line[_ISO_SEPARATOR_OFFSET:].startswith(b"T") and (match := _CRI_LINE.match(line)):
        return _LinePart(match[2], match[1].rstrip() + b" ", match[4], b"", match[3] == b"F")
    if match := _DOCKER_LINE.match(line):
        is_last = len(match[2]) < DOCKER_PART_BYTES or bool(_DOCKER_LINE_END.search(match[2][-3:]))
        return _LinePart(match[4], match[1], match[2], match[3], is_last)
    return None
